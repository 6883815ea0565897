package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// TestSandboxes shares one hub, so that the other checks fill the 40 s that
// Kubernetes takes to notice a dead node.
func TestSandboxes(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	afterEviction := sandboxKillNode(t, f)

	example, err := os.ReadFile("../../examples/sandbox/sandbox.yaml")
	require.NoError(t, err)
	namespace := f.Namespace(t)
	assert.Empty(t, f.Apply(t, namespace, string(example)))
	oslo := sandboxAt{f.Client, namespace}
	oslo.awaitCluster(t, "oslo", "Joined", "Joined")
	for _, name := range []string{"oslo-small-0", "oslo-small-1", "oslo-small-2", "oslo-gpu"} {
		oslo.awaitMachine(t, name, "Ready", "Ready")
	}

	t.Run("nodes", func(t *testing.T) { sandboxNodes(t, oslo) })
	t.Run("workloads", func(t *testing.T) { sandboxWorkloads(t, oslo.inside(t, "oslo"), oslo.config(t, "oslo")) })
	t.Run("machines", func(t *testing.T) { sandboxMachines(t, oslo) })
	t.Run("membership", func(t *testing.T) { sandboxMembership(t, oslo) })
	t.Run("conflicts", func(t *testing.T) { sandboxConflicts(t, f, oslo) })
	t.Run("admission", func(t *testing.T) { sandboxAdmission(t, f) })
	t.Run("Cluster API", func(t *testing.T) { sandboxClusterAPI(t, f) })
	t.Run("a dead node's pods are replaced", afterEviction)
}

// sandboxAt is one namespace of the hub or of a sandbox.
type sandboxAt struct {
	client.Client
	namespace string
}

const sandboxKink = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: Kink"

func sandboxNamed(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (at sandboxAt) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: at.namespace, Name: name}
}

// tryCreate takes the fields of an object in YAML's flow style.
func (at sandboxAt) tryCreate(t *testing.T, fields string) (*unstructured.Unstructured, error) {
	t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte("{"+fields+"}"), object))
	object.SetNamespace(at.namespace)
	return object, at.Create(t.Context(), object, client.FieldValidation(metav1.FieldValidationStrict))
}

func (at sandboxAt) create(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object, err := at.tryCreate(t, fields)
	require.NoError(t, err)
	return object
}

func (at sandboxAt) patch(t *testing.T, object client.Object, patch string) {
	t.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(t, err)
	object.SetNamespace(at.namespace)
	require.NoError(t, at.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, body)))
}

func (at sandboxAt) remove(t *testing.T, object client.Object) {
	t.Helper()
	object.SetNamespace(at.namespace)
	require.NoError(t, at.Delete(t.Context(), object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

func (at sandboxAt) awaitGone(t *testing.T, object client.Object) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		err := at.Get(t.Context(), at.key(object.GetName()), object)
		assert.True(c, apierrors.IsNotFound(err), "%s is still there: %v", object.GetName(), err)
	})
}

// sandboxAwait returns the named object once it passes the check, which may be nil.
func sandboxAwait[T any, P interface {
	*T
	client.Object
}](t *testing.T, at sandboxAt, name string, check func(*assert.CollectT, P)) P {
	t.Helper()
	var object P
	fleet.Eventually(t, func(c *assert.CollectT) {
		object = new(T)
		require.NoError(c, at.Get(t.Context(), at.key(name), object))
		if check != nil {
			check(c, object)
		}
	})
	return object
}

func sandboxHasReason(c *assert.CollectT, conditions []metav1.Condition, kind, reason string) {
	condition := meta.FindStatusCondition(conditions, kind)
	require.NotNil(c, condition, "no %s condition", kind)
	assert.Equal(c, reason, condition.Reason, condition.Message)
}

func (at sandboxAt) awaitCluster(t *testing.T, name, kind, reason string) *infrav1.KinkCluster {
	t.Helper()
	return sandboxAwait(t, at, name, func(c *assert.CollectT, cluster *infrav1.KinkCluster) {
		sandboxHasReason(c, cluster.Status.Conditions, kind, reason)
	})
}

func (at sandboxAt) awaitMachine(t *testing.T, name, kind, reason string) *infrav1.KinkMachine {
	t.Helper()
	return sandboxAwait(t, at, name, func(c *assert.CollectT, machine *infrav1.KinkMachine) {
		sandboxHasReason(c, machine.Status.Conditions, kind, reason)
	})
}

// config reads a sandbox's kubeconfig Secret, as a user would.
func (at sandboxAt) config(t *testing.T, clusterName string) *rest.Config {
	t.Helper()
	secret := sandboxAwait[corev1.Secret](t, at, clusterName+"-kubeconfig", nil)
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	require.NoError(t, err)
	config.QPS = -1
	return config
}

// inside returns a sandbox's default namespace.
func (at sandboxAt) inside(t *testing.T, clusterName string) sandboxAt {
	t.Helper()
	c, err := client.New(at.config(t, clusterName), client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	return sandboxAt{c, metav1.NamespaceDefault}
}

func sandboxPing(t *testing.T, config *rest.Config) error {
	t.Helper()
	return kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/default").MaxRetries(0).Do(t.Context()).Error()
}

// awaitPods returns an app's pods once there are n, all of them ready.
func (at sandboxAt) awaitPods(t *testing.T, app string, n int) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	fleet.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, at.List(t.Context(), &pods, client.InNamespace(at.namespace), client.MatchingLabels{"app": app}))
		require.Len(c, pods.Items, n)
		for i := range pods.Items {
			assert.True(c, sandboxPodIs(&pods.Items[i], corev1.PodReady), "%s: %+v", pods.Items[i].Name, pods.Items[i].Status)
		}
	})
	return pods.Items
}

func sandboxPodIs(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// sandboxApp is a workload of kind whose pods are labelled app=name. Extra
// fields, each followed by a comma, go in its spec and in its pod spec.
func sandboxApp(kind, name, spec, podSpec string) string {
	return `apiVersion: apps/v1, kind: ` + kind + `, metadata: {name: ` + name + `}, spec: {` + spec + ` selector: {matchLabels: {app: ` + name + `}},
  template: {metadata: {labels: {app: ` + name + `}}, spec: {` + podSpec + ` containers: [{name: app, image: "app:1"}]}}}`
}
