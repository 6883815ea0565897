package decide_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

// podHolders has a manifest for each kind of workload, with a place for its pod spec.
var podHolders = map[string]string{
	"Deployment":            `apiVersion: apps/v1, spec: {template: {spec: {%s}}}`,
	"StatefulSet":           `apiVersion: apps/v1, spec: {template: {spec: {%s}}}`,
	"DaemonSet":             `apiVersion: apps/v1, spec: {template: {spec: {%s}}}`,
	"ReplicaSet":            `apiVersion: apps/v1, spec: {template: {spec: {%s}}}`,
	"ReplicationController": `apiVersion: v1, spec: {template: {spec: {%s}}}`,
	"Job":                   `apiVersion: batch/v1, spec: {template: {spec: {%s}}}`,
	"CronJob":               `apiVersion: batch/v1, spec: {jobTemplate: {spec: {template: {spec: {%s}}}}}`,
	"Pod":                   `apiVersion: v1, spec: {%s}`,
	"Widget":                `apiVersion: example.com/v1, spec: {groups: [{name: workers, template: {spec: {%s}}}]}`,
}

// withPodSpecs returns the delivery of a workload with one pod spec, and a copy with another.
func withPodSpecs(t *testing.T, kind, sent, live, retained string) (decide.Delivery, *unstructured.Unstructured) {
	h := newHub(t)
	widget := h.Types[schema.GroupKind{Group: "apps", Kind: "DaemonSet"}].DeepCopy()
	widget.Spec.SourceType.Group, widget.Spec.SourceType.Kind = "example.com", "Widget"
	widget.Spec.PathDefinition.PodTemplates = []string{"spec.groups.*.template"}
	h.Types[widget.GVK().GroupKind()] = widget
	h.policy("main", "Duplicate", "lima")
	manifest := func(spec string) string {
		return fmt.Sprintf(`{kind: %s, metadata: {name: web, labels: {%s}}, `+podHolders[kind]+`}`, kind, bound, spec)
	}
	ref := h.add(manifest(sent))
	if retained != "" {
		h.Sources[ref].SetAnnotations(map[string]string{corev1alpha1.RetainFieldsAnnotation: retained})
	}
	return h.settle().delivery(ref, "lima"), object(t, manifest(live))
}

func grantNames(grants []decide.Grant) string {
	var names []string
	for _, grant := range grants {
		names = append(names, grant.What)
	}
	return strings.Join(names, ", ")
}

func TestAdditions(t *testing.T) {
	const (
		plain   = `containers: [{name: app}]`
		meshed  = `containers: [{name: app}, {name: proxy, securityContext: {capabilities: {add: [NET_ADMIN]}}}]`
		logs    = `volumes: [{name: logs, hostPath: {path: /var/log}}], `
		mounted = `containers: [{name: app, volumeMounts: [{name: logs}]}]`
	)
	secured := func(context string) string { return `containers: [{name: app, securityContext: {` + context + `}}]` }
	for name, tt := range map[string]struct{ kind, sent, live, retained, standing, injected string }{
		"what the hub sends is no addition": {sent: logs + `hostPID: true, ` + meshed, live: logs + `hostPID: true, ` + meshed},
		"nor is what grants nothing": {sent: plain, live: `hostPID: false, serviceAccountName: default, volumes: [{name: a, emptyDir: {}}],
			containers: [{name: app, env: [{name: A}], volumeMounts: [{name: a}], securityContext: {privileged: false, runAsUser: 1000, capabilities: {drop: [ALL]}}}]`},
		"a sidecar":                   {sent: plain, live: meshed, standing: "container proxy, capability NET_ADMIN in proxy"},
		"an init container":           {sent: plain, live: plain + `, initContainers: [{name: app}]`, standing: "init container app"},
		"a host path":                 {sent: plain, live: logs + mounted, standing: "host path /var/log, a mount of host path /var/log in app"},
		"a mount of the hub's volume": {sent: logs + plain, live: logs + mounted, standing: "a mount of host path /var/log in app"},
		"another host path":           {sent: logs + plain, live: `volumes: [{name: logs, hostPath: {path: /}}], ` + plain, standing: "host path /"},
		"one more capability":         {sent: secured(`capabilities: {add: [CHOWN]}`), live: secured(`capabilities: {add: [CHOWN, SYS_ADMIN]}`), standing: "capability SYS_ADMIN in app"},
		"a container's privileges": {
			sent: plain, live: secured(`privileged: true, allowPrivilegeEscalation: true, runAsUser: 0, runAsNonRoot: false, procMount: Unmasked, appArmorProfile: {type: Unconfined}`),
			standing: "privileged mode in app, privilege escalation in app, the root user in app, leave to run as root in app, an unmasked /proc in app, unconfined AppArmor in app",
		},
		"a pod's privileges": {
			sent: plain, live: plain + `, serviceAccountName: admin, hostNetwork: true, hostPID: true, hostIPC: true, shareProcessNamespace: true,
				securityContext: {windowsOptions: {hostProcess: true}, seccompProfile: {type: Unconfined}, seLinuxOptions: {type: spc_t}, sysctls: [{name: kernel.msgmax}]}`,
			standing: "service account admin, the host's network, the host's processes, the host's IPC, a shared process namespace, " +
				"host process mode, unconfined seccomp, SELinux type spc_t, sysctl kernel.msgmax",
		},
		"a host port":                       {sent: plain, live: `containers: [{name: app, ports: [{hostPort: 80}]}]`, standing: "host port 80 in app"},
		"an older member's default for one": {sent: `hostNetwork: true, ` + plain, live: `hostNetwork: true, containers: [{name: app, ports: [{hostPort: 80}]}]`},
		"a value of another type":           {kind: "Widget", sent: plain, live: `hostPID: {a: b}, volumes: text, containers: [{name: app, securityContext: {privileged: [true]}}]`},
		"a retained sidecar":                {sent: plain, live: logs + meshed, retained: "spec.template.spec.containers.proxy", standing: "host path /var/log"},
		"a retained list":                   {sent: plain, live: meshed, retained: "spec.template.spec.containers"},
		"a name that only begins alike":     {sent: plain, live: meshed, retained: "spec.template.spec.containers.pro", standing: "container proxy, capability NET_ADMIN in proxy"},
		"a mesh in a bare Pod":              {kind: "Pod", sent: plain, live: meshed, injected: "container proxy, capability NET_ADMIN in proxy"},
		"the node in a bare Pod":            {kind: "Pod", sent: plain, live: logs + secured(`privileged: true`), standing: "host path /var/log, privileged mode in app"},
	} {
		t.Run(name, func(t *testing.T) {
			if tt.kind == "" {
				tt.kind = "Deployment"
			}
			delivery, live := withPodSpecs(t, tt.kind, tt.sent, tt.live, tt.retained)
			found := delivery.Additions(live)
			assert.Equal(t, tt.standing, grantNames(found.Standing))
			assert.Equal(t, tt.injected, grantNames(found.Injected))
		})
	}

	for kind := range podHolders {
		t.Run("the paths that a "+kind+" names accept its additions", func(t *testing.T) {
			delivery, live := withPodSpecs(t, kind, plain, logs+mounted, "")
			var paths []string
			for _, grant := range delivery.Additions(live).Standing {
				paths = append(paths, grant.Path())
			}
			require.Len(t, paths, 2)
			delivery, live = withPodSpecs(t, kind, plain, logs+mounted, strings.Join(paths, ","))
			assert.Zero(t, delivery.Additions(live))
		})
	}
}

func TestAnAdditionIsDescribedWithItsManager(t *testing.T) {
	delivery, live := withPodSpecs(t, "Pod", `containers: [{name: app}]`,
		`hostPID: true, containers: [{name: app}], ephemeralContainers: [{name: debugger, securityContext: {runAsUser: 0}}]`, "")
	live.SetManagedFields([]metav1.ManagedFieldsEntry{
		{Manager: "flotilla", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:containers":{"k:{\"name\":\"app\"}":{".":{},"f:name":{}}}}}`)},
		{Manager: "kubectl-debug", FieldsV1: metav1.NewFieldsV1(
			`{"f:spec":{"f:ephemeralContainers":{"k:{\"name\":\"debugger\"}":{".":{},"f:name":{},"f:securityContext":{"f:runAsUser":{}}}}}}`)},
	})
	assert.Equal(t, "The member's admission added the host's processes. Field manager kubectl-debug added ephemeral container debugger, the root user in debugger. "+
		"If that is as it should be, add spec.hostPID,spec.ephemeralContainers.debugger to the source's annotation flotilla.sh/retain-fields.",
		decide.DescribeGrants(delivery.Additions(live).Standing))
	assert.Empty(t, decide.DescribeGrants(nil))
}
