package decide_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/flotilla-sh/flotilla/controllers/decide"
)

func TestAPodIsSentWithoutTheLabelKeysThatTheHubMerged(t *testing.T) {
	const (
		merged   = `{key: rev, operator: In, values: ["1"]}`
		excluded = `{key: team, operator: NotIn, values: [a]}`
		own      = `{key: team, operator: NotIn, values: [b]}`
		required = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{%s}]}}`
	)
	tests := map[string]struct{ labels, place, keys, stored, want string }{
		"in a required term": {`rev: "1"`, required, "matchLabelKeys: [rev]", "matchExpressions: [" + merged + "]", ""},
		"in a preferred term": {`rev: "1"`, `affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {%s}}]}}`,
			"matchLabelKeys: [rev]", "matchExpressions: [" + merged + "]", ""},
		"in a spread constraint":      {`rev: "1"`, `topologySpreadConstraints: [{%s}]`, "matchLabelKeys: [rev]", "matchExpressions: [" + merged + "]", ""},
		"after its label has changed": {`rev: "2"`, required, "matchLabelKeys: [rev]", "matchExpressions: [" + merged + "]", ""},
		"but with the user's own expressions": {`rev: "1", team: a`, required, "matchLabelKeys: [rev], mismatchLabelKeys: [team]",
			"matchExpressions: [" + own + "," + merged + "," + excluded + "]", "matchExpressions: [" + own + "]"},
		"but with what a member would not add": {``, required, "matchLabelKeys: [rev]", "matchExpressions: [" + merged + "]", "matchExpressions: [" + merged + "]"},
		"and a Pod without keys as it is":      {`rev: "1"`, required, "topologyKey: zone", "matchExpressions: [" + merged + "]", "matchExpressions: [" + merged + "]"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			pod := func(selector string) string {
				return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {%s}}, spec: {%s}}`,
					tt.labels, fmt.Sprintf(tt.place, tt.keys+", labelSelector: {"+selector+"}"))
			}
			assert.Equal(t, object(t, pod(tt.want)).Object["spec"], decide.Template(object(t, pod(tt.stored))).Object["spec"])
		})
	}
}

func TestADefaultThatAnOverrideOutdatesIsNotSent(t *testing.T) {
	const (
		deployment = "apiVersion: apps/v1, kind: Deployment"
		service    = "apiVersion: v1, kind: Service"
		claim      = "apiVersion: v1, kind: PersistentVolumeClaim"
		pod        = "apiVersion: v1, kind: Pod"
		balanced   = "type: LoadBalancer, allocateLoadBalancerNodePorts: true, externalTrafficPolicy: Cluster"
		mirrored   = "dataSource: {name: a}, dataSourceRef: {name: a}"
		limited    = "containers: [{name: a, resources: {limits: {cpu: 500m}, requests: {cpu: 500m}}}]"
	)
	tests := map[string]struct{ head, spec, path, value, want string }{
		"a Deployment's rolling update": {deployment, "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%}}", "/spec/strategy/type", "Recreate", "strategy: {type: Recreate}"},
		"but not what the override says": {deployment, "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%}}", "/spec/strategy", "{type: Recreate, rollingUpdate: {maxSurge: 1}}",
			"strategy: {type: Recreate, rollingUpdate: {maxSurge: 1}}"},
		"a StatefulSet's rolling update": {"apiVersion: apps/v1, kind: StatefulSet", "updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}",
			"/spec/updateStrategy/type", "OnDelete", "updateStrategy: {type: OnDelete}"},
		"a Job's replacement policy": {"apiVersion: batch/v1, kind: Job", "podReplacementPolicy: TerminatingOrFailed", "/spec/podFailurePolicy", "{rules: []}", "podFailurePolicy: {rules: []}"},
		"a load balancer's fields":   {service, balanced, "/spec/type", "ClusterIP", "type: ClusterIP"},
		"but not a node port's":      {service, balanced, "/spec/type", "NodePort", "type: NodePort, externalTrafficPolicy: Cluster"},
		"nor for another override":   {service, balanced, "/spec/loadBalancerClass", "a", balanced + ", loadBalancerClass: a"},
		"an affinity's timeout":      {service, "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 9}}", "/spec/sessionAffinity", "None", "sessionAffinity: None"},
		"an alias's traffic policy":  {service, "type: ClusterIP, internalTrafficPolicy: Local", "/spec/type", "ExternalName", "type: ExternalName"},
		"a claim's dataSourceRef":    {claim, mirrored, "/spec/dataSource/name", "b", "dataSource: {name: b}"},
		"a claim's dataSource":       {claim, mirrored, "/spec/dataSourceRef/name", "b", "dataSourceRef: {name: b}"},
		"a request over its limit": {pod, limited, "/spec/containers/0/resources/limits/cpu", "100m",
			"containers: [{name: a, resources: {limits: {cpu: 100m}, requests: {cpu: 100m}}}]"},
		"but not one under it": {pod, limited, "/spec/containers/0/resources/limits/cpu", "900m",
			"containers: [{name: a, resources: {limits: {cpu: 900m}, requests: {cpu: 500m}}}]"},
		"a host port": {pod, "hostNetwork: true, containers: [{name: a, ports: [{containerPort: 80, hostPort: 80}]}]", "/spec/containers/0/ports/0/containerPort", "81",
			"hostNetwork: true, containers: [{name: a, ports: [{containerPort: 81}]}]"},
		"a Pod's sum of requests": {pod, "resources: {limits: {cpu: 900m}, requests: {cpu: 100m}}, containers: [{name: a, resources: {requests: {cpu: 100m}}}]",
			"/spec/containers/0/resources/requests/cpu", "200m", "resources: {limits: {cpu: 900m}, requests: {cpu: 200m}}, containers: [{name: a, resources: {requests: {cpu: 200m}}}]"},
		"an AppArmor profile": {pod, "containers: [{name: a, securityContext: {appArmorProfile: {type: RuntimeDefault}}}]",
			"/metadata/annotations/container.apparmor.security.beta.kubernetes.io~1a", "unconfined", "containers: [{name: a, securityContext: {}}]"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			h.overrides("tune", fmt.Sprintf(`{overrideRules: [{overriders: {jsonpatch: [{operator: add, path: %s, value: %s}]}}]}`, tt.path, tt.value))
			ref := h.add(fmt.Sprintf(`{%s, metadata: {name: web, labels: {%s, kubeadmiral.io/override-policy-name: tune},
				annotations: {container.apparmor.security.beta.kubernetes.io/a: runtime/default}}, spec: {%s}}`, tt.head, bound, tt.spec))
			spec := h.settle().copyIn(ref, "lima", nil).Object["spec"].(map[string]any)
			delete(spec, "replicas")
			assert.Equal(t, object(t, "{"+tt.head+", spec: {"+tt.want+"}}").Object["spec"], spec)
		})
	}
}
