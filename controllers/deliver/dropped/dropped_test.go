package dropped

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func object(t *testing.T, head, fields string) *unstructured.Unstructured {
	encoded, err := yaml.YAMLToJSON([]byte("{" + head + ", " + fields + "}"))
	require.NoError(t, err)
	parsed := &unstructured.Unstructured{}
	require.NoError(t, parsed.UnmarshalJSON(encoded))
	return parsed
}

func TestFields(t *testing.T) {
	const (
		pod       = "apiVersion: v1, kind: Pod"
		annotated = pod + ", metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}"
		job       = "apiVersion: batch/v1, kind: Job"
		service   = "apiVersion: v1, kind: Service"
		claim     = "apiVersion: v1, kind: PersistentVolumeClaim"
		widget    = "apiVersion: example.com/v1, kind: Widget"
		profile   = "containers: [{name: a, securityContext: {appArmorProfile: {type: Unconfined}}}]"
	)
	crd := object(t, "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition", `spec: {versions: [{name: v1, schema: {openAPIV3Schema: {type: object,
      properties: {spec: {type: object, properties: {size: {type: integer, default: 3}, safe: {type: boolean, default: true},
      retry: {type: object, default: {}, properties: {times: {type: integer, default: 2}}}}}}}}}]}`)
	tests := map[string]struct{ head, sent, stored, unknown, want string }{
		"a false that differs from none is dropped": {head: pod, sent: "hostUsers: false", want: "spec.hostUsers"},
		"one that means none is not":                {head: pod, sent: `hostNetwork: false, hostname: "", volumes: [], overhead: {}, os: null`},
		"a misspelt field is":                       {head: pod, sent: "hostNetwrk: true", want: "spec.hostNetwrk"},
		"a changed value is not":                    {head: pod, sent: "containers: [{name: a, image: a}]", stored: "containers: [{name: a, image: mirror/a}]"},
		"an entry is found by its name": {head: pod, sent: "initContainers: [{name: a, restartPolicy: Always}]",
			stored: "initContainers: [{name: mesh, restartPolicy: Always}, {name: a}]", want: "spec.initContainers.a.restartPolicy"},
		"and is dropped whole": {head: pod, sent: "containers: [{name: a, volumeMounts: [{name: x, mountPath: /x}, {name: model, mountPath: /m}]}]",
			stored: "containers: [{name: a, volumeMounts: [{name: x, mountPath: /x}]}]", want: "spec.containers.a.volumeMounts.model"},
		"an entry without a name is found by its values": {head: pod, sent: "topologySpreadConstraints: [{topologyKey: zone, minDomains: 2}]",
			stored: "topologySpreadConstraints: [{topologyKey: host, minDomains: 2}, {topologyKey: zone}]", want: "spec.topologySpreadConstraints[0].minDomains"},
		"wherever it has moved": {head: pod, sent: "tolerations: [{key: a, value: b}]", stored: "tolerations: [{operator: Exists}, {key: a, value: b}]"},

		"the hub's defaults are not":        {head: job, sent: "suspend: false, completionMode: NonIndexed, podReplacementPolicy: TerminatingOrFailed"},
		"other values of theirs are":        {head: job, sent: "suspend: true, completionMode: Indexed", want: "spec.completionMode spec.suspend"},
		"a default that follows one is not": {head: job, sent: "podFailurePolicy: {rules: [{action: FailJob}]}, podReplacementPolicy: Failed", want: "spec.podFailurePolicy"},
		"nor a Service's": {head: service, sent: "type: LoadBalancer, internalTrafficPolicy: Cluster, allocateLoadBalancerNodePorts: true, clusterIPs: [None]",
			stored: "type: LoadBalancer"},
		"nor a whole section of defaults": {head: "apiVersion: apps/v1, kind: StatefulSet", sent: "persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}"},
		"nor a mirrored data source":      {head: claim, sent: "dataSource: {name: a}, dataSourceRef: {name: a}", stored: "dataSource: {name: a}"},
		"unless both are gone":            {head: claim, sent: "dataSource: {name: a}, dataSourceRef: {name: a}", want: "spec.dataSource spec.dataSourceRef"},
		"nor a mirrored AppArmor profile": {head: annotated, sent: profile, stored: "containers: [{name: a, securityContext: {}}]"},
		"unless it has no annotation":     {head: pod, sent: profile, stored: "containers: [{name: a, securityContext: {}}]", want: "spec.containers.a.securityContext.appArmorProfile"},

		"a custom resource's field is":     {head: widget, sent: "colour: red, size: 4, retry: {times: 5}", want: "spec.colour spec.retry spec.size"},
		"its CRD's defaults are not":       {head: widget, sent: "size: 3, safe: true, retry: {times: 2}"},
		"nor are its zero values":          {head: widget, sent: `colour: "", shiny: false, parts: []`},
		"unless the default is another":    {head: widget, sent: "safe: false", want: "spec.safe"},
		"or the member does not know them": {head: widget, sent: "parts: [{name: a, shiny: false}]", stored: "parts: [{name: a}]", unknown: "spec.parts[0].shiny", want: "spec.parts.a.shiny"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			write := Write{
				Sent: object(t, tt.head, "spec: {"+tt.sent+"}, status: {a: b}"), Stored: object(t, tt.head, "spec: {"+tt.stored+"}"),
				Unknown: strings.Fields(tt.unknown), CRD: func() *unstructured.Unstructured { return crd },
			}
			assert.Equal(t, tt.want, strings.Join(write.Fields(), " "))
		})
	}
}

func TestRegained(t *testing.T) {
	widget := func(spec string) *unstructured.Unstructured {
		return object(t, "apiVersion: example.com/v1, kind: Widget", "spec: {"+spec+"}")
	}
	sent, stored := widget("a: 1, b: 2, c: 3"), widget("a: 1")
	assert.False(t, Regained(sent, stored, widget("a: 1, d: 4")))
	assert.True(t, Regained(sent, stored, widget("a: 1, b: 2")), "one of two is enough")
}
