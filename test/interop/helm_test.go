package interop

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// release is one Helm release in a namespace of its own.
type release struct {
	t         *testing.T
	hub       *stock.Hub
	namespace string
}

func (r release) helm(args ...string) string {
	r.t.Helper()
	return r.hub.Helm(args...).With("--namespace", r.namespace).Must(r.t)
}

func (r release) kubectl(member int, args ...string) stock.Command {
	return r.hub.Kubectl("--context", fmt.Sprint("member-", member), "--namespace", r.namespace).With(args...)
}

func (r release) member(n int) kubernetes.Interface {
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(r.hub.Flotilla("kubeconfig", "--member", fmt.Sprint("member-", n)).Must(r.t)))
	require.NoError(r.t, err)
	return kubernetes.NewForConfigOrDie(config)
}

// running is what each member runs now, as "replicas×tag" or "-". Helm has waited, so nothing waits here.
func (r release) running(members []kubernetes.Interface) (found []string) {
	for _, member := range members {
		list, err := member.AppsV1().Deployments(r.namespace).List(r.t.Context(), metav1.ListOptions{})
		require.NoError(r.t, err)
		state := "-"
		for _, d := range list.Items {
			_, tag, _ := strings.Cut(d.Spec.Template.Spec.Containers[0].Image, ":")
			state = fmt.Sprintf("%d×%s", d.Status.AvailableReplicas, tag)
		}
		found = append(found, state)
	}
	return found
}

func helmNamespace(name, labels, more string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}\n---\n%s", name, labels, more)
}

func helmPolicy(name, spec string) string {
	return helmNamespace(name, "flotilla.sh/propagation-policy: all", fmt.Sprintf(
		"{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: all, namespace: %s}, spec: {%s}}", name, spec))
}

const helmThirds = "schedulingMode: Divide, placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}, {cluster: member-3, preferences: {weight: 1}}]"

func TestHelmRunsUnmodifiedChartsAcrossTheFleet(t *testing.T) {
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--sandbox", "3"}})
	chart := filepath.Join(t.TempDir(), "web")
	hub.Helm("create", chart).Must(t)
	var members []kubernetes.Interface
	for n := 1; n <= 3; n++ {
		members = append(members, release{t: t, hub: hub}.member(n))
	}

	for namespace, tt := range map[string]struct {
		setup  stock.Command
		values string
		// shares are each member's replicas out of 3; 0 is no copy.
		shares [3]int
	}{
		"placed": {shares: [3]int{3, 0, 0}, setup: hub.Kubectl("apply", "-f", "-").Input(helmNamespace("placed", "site: one",
			"{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: one}, spec: {locationSelectors: [{}], namespaceSelector: {matchLabels: {site: one}}}}"))},
		"charts":  {shares: [3]int{3, 3, 3}, setup: hub.Kubectl("apply", "-f", "../../examples/helm/namespace.yaml")},
		"divided": {shares: [3]int{1, 1, 1}, setup: hub.Kubectl("apply", "-f", "-").Input(helmPolicy("divided", helmThirds))},
		"scaled": {shares: [3]int{1, 1, 1}, values: ",autoscaling.enabled=true,ingress.enabled=true",
			setup: hub.Kubectl("apply", "-f", "-").Input(helmPolicy("scaled", "schedulingMode: Duplicate"))},
	} {
		t.Run(namespace, func(t *testing.T) {
			t.Parallel()
			r := release{t, hub, namespace}
			tt.setup.Must(t)
			want := func(tag string) (states []string) {
				for _, share := range tt.shares {
					states = append(states, map[bool]string{true: fmt.Sprintf("%d×%s", share, tag), false: "-"}[share > 0])
				}
				return states
			}

			r.helm("install", "web", chart, "--wait", "--set", "replicaCount=3,image.tag=v1"+tt.values)
			assert.Equal(t, want("v1"), r.running(members))
			assert.Contains(t, r.helm("test", "web"), "Succeeded")
			assert.Equal(t, "Succeeded", r.kubectl(1, "get", "pod", "web-test-connection", "-o", "jsonpath={.status.phase}").Must(t))
			assert.Empty(t, r.kubectl(1, "get", "secrets", "-o", "name").Must(t), "release records stay on the hub")
			if tt.values != "" {
				r.kubectl(2, "get", "hpa/web", "ingress/web").Must(t)
			}

			r.helm("upgrade", "web", chart, "--wait", "--reuse-values", "--set", "image.tag=v2")
			assert.Equal(t, want("v2"), r.running(members))
			r.helm("rollback", "web", "--wait")
			assert.Equal(t, want("v1"), r.running(members))

			hub.Kubectl("diff", "--server-side", "--field-manager", "helm", "--namespace", namespace, "-f", "-").Input(helmOwned(r)).Must(t)
			labels := hub.Kubectl("get", "federatedobjects,collectedstatuses,propagatedversions", "-n", namespace, "-o", "jsonpath={.items[*].metadata['labels','annotations']}").Must(t)
			assert.Contains(t, labels, "apps/v1")
			assert.NotContains(t, labels, "app.kubernetes.io", "generated objects carry no ownership marks")

			r.helm("uninstall", "web", "--wait", "--cascade", "foreground")
			assert.Equal(t, []string{"-", "-", "-"}, r.running(members))
			for n := range members {
				assert.Empty(t, r.kubectl(n+1, "get", "service,serviceaccount,hpa,ingress", "--selector", "app.kubernetes.io/instance=web", "-o", "name").Must(t))
			}
		})
	}

	t.Run("kube-system", func(t *testing.T) {
		t.Parallel()
		r := release{t, hub, "kube-system"}
		hub.Kubectl("apply", "-f", "-").Input(helmPolicy(r.namespace, "schedulingMode: Duplicate, placement: [{cluster: member-3}]")).Must(t)
		hub.Kubectl("create", "configmap", "plain", "--namespace", r.namespace).Must(t)

		r.helm("install", "web", chart, "--wait", "--set", "image.tag=v1")
		assert.Equal(t, []string{"-", "-", "1×v1"}, r.running(members))
		assert.Contains(t, r.helm("test", "web"), "Succeeded")
		r.kubectl(3, "get", "configmap/plain").Fails(t)
		assert.Contains(t, hub.Flotilla("explain", "configmap/plain", "--namespace", r.namespace).Must(t), "only the objects of Helm releases")

		r.helm("uninstall", "web", "--wait", "--cascade", "foreground")
		assert.Equal(t, []string{"-", "-", "-"}, r.running(members))
	})

	t.Run("awkward", func(t *testing.T) {
		t.Parallel()
		r := release{t, hub, "awkward"}
		hub.Kubectl("apply", "-f", "-").Input(helmPolicy("awkward", "schedulingMode: Duplicate, placement: [{cluster: member-2}]")).Must(t)
		jobs, err := members[1].BatchV1().Jobs("awkward").Watch(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		defer jobs.Stop()

		result, err := hub.Helm("install", "awkward", "testdata/awkward", "--namespace", "awkward", "--wait").Run(t.Context())
		require.NoError(t, err)
		assert.Contains(t, result.Stderr, "flotilla enable gadget.awkward.example")
		hub.Flotilla("enable", "gadget.awkward.example").Must(t)

		const named = "deployment,service,pvc,networkpolicy,pdb,validatingwebhookconfiguration,gadget"
		fleet.Eventually(t, func(c *assert.CollectT) {
			_, err := r.kubectl(2, "get", named, "awkward").Run(t.Context())
			assert.NoError(c, err)
		})
		r.kubectl(2, "get", "apiservice/v1.metrics.awkward.example").Must(t)
		r.kubectl(2, "get", "configmap/awkward", "--namespace", "kube-system").Must(t)
		r.kubectl(1, "get", "validatingwebhookconfiguration/awkward").Fails(t)

		job, err := strconv.Atoi((<-jobs.ResultChan()).Object.(metav1.Object).GetResourceVersion())
		require.NoError(t, err)
		for _, access := range []string{"serviceaccount/setup", "clusterrole/awkward-setup", "clusterrolebinding/awkward-setup"} {
			written, err := strconv.Atoi(r.kubectl(2, "get", access, "-o", "jsonpath={.metadata.resourceVersion}").Must(t))
			require.NoError(t, err)
			assert.Less(t, written, job, "%s comes before the hook's Job", access)
		}

		hub.Kubectl("create", "configmap", "unguarded", "--namespace", "awkward").Must(t)
		hub.Kubectl("delete", "namespace", "awkward", "--timeout", "3m").Must(t)
		r.kubectl(2, "wait", "--for=delete", "namespace/awkward", "clusterrolebinding/awkward-setup", "--timeout", "3m").Must(t)
	})
}

// helmOwned is a release's manifest with the marks that Helm adds as it applies it.
func helmOwned(r release) string {
	return r.hub.Kubectl("annotate", "--local", "-o", "yaml", "-f", "-", "meta.helm.sh/release-name=web", "meta.helm.sh/release-namespace="+r.namespace).
		Input(r.helm("get", "manifest", "web")).Must(r.t)
}
