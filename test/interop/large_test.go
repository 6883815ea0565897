package interop

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

const sitePolicy = `---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: OverridePolicy
metadata: {name: site, namespace: shop}
spec: {overrideRules: [{overriders: {labels: [{operator: addIfAbsent, value: {site: %s}}]}}]}
`

// protobufConfigMaps sends as "kubectl create configmap" does. No API server takes these objects as JSON.
func protobufConfigMaps(config *rest.Config) corev1client.ConfigMapInterface {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("shop")
}

// Of the datastores, etcd has the lowest limit.
func TestAFullConfigMapPassesThroughEtcdToAStockMember(t *testing.T) {
	t.Parallel()
	controls, random := make([]byte, corev1.MaxSecretSize), rand.New(rand.NewPCG(1, 0))
	for i := range controls {
		controls[i] = byte(random.IntN(' '))
	}
	markup := strings.Repeat("<\u2028", corev1.MaxSecretSize/4)

	ctx, options := t.Context(), stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--datastore", datastoreEtcd(t).url}}
	hub, cluster := stock.TestHub(t, options), stock.TestCluster(t, stock.ClusterOptions{})
	require.NoError(t, cluster.StartControllers("serviceaccount", "serviceaccount-token"))
	hub.Join("stock", cluster).Must(t)
	for _, kubectl := range []stock.Command{cluster.Kubectl(), hub.Kubectl()} {
		kubectl.With("create", "namespace", "shop").Must(t)
	}
	hub.Kubectl("apply", "-f", "-").Input(joinPolicy + fmt.Sprintf(sitePolicy, "north")).Must(t)

	sources, copies := protobufConfigMaps(hub.Config), protobufConfigMaps(cluster.Config)
	holding := func(value string) *corev1.ConfigMap {
		labels := map[string]string{corev1alpha1.PropagationPolicyNameLabel: "everywhere", corev1alpha1.OverridePolicyNameLabel: "site"}
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "big", Labels: labels}, Data: map[string]string{"value": value}}
	}
	arrives := func(value string) {
		t.Helper()
		joinEventually(t, func(c *assert.CollectT) {
			live, err := copies.Get(ctx, "big", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, "north", live.Labels["site"])
			assert.True(c, live.Data["value"] == value, "the data differs")
		})
	}

	t.Log("the member's own object is adopted, and updated")
	_, err := copies.Create(ctx, holding(markup), metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = sources.Create(ctx, holding(string(controls)), metav1.CreateOptions{})
	require.NoError(t, err)
	hub.Kubectl("-n", "shop", "wait", "--timeout", stock.Patience.String(), "--for", "create", "federatedobject/big-configmaps").Must(t)
	assert.Contains(t, hub.Flotilla("adopt", "-n", "shop").Must(t), "data.value")
	arrives(string(controls))

	t.Log("plan reads it")
	planned, _ := hub.Flotilla("plan", "-f", "-").Input(fmt.Sprintf(sitePolicy, "south")).Run(ctx) // It exits 1 for a change.
	assert.Contains(t, planned.Stdout, "south", planned.Stderr)

	t.Log("a copy that is frozen at an older version is created again")
	_, err = sources.Update(ctx, holding(markup), metav1.UpdateOptions{})
	require.NoError(t, err)
	arrives(markup)
	unbound := holding(string(controls))
	unbound.Labels = nil
	_, err = sources.Update(ctx, unbound, metav1.UpdateOptions{})
	require.NoError(t, err)
	awaitOutput(t, hub.Kubectl("-n", "shop", "get", "federatedobject/big-configmaps", "-o", "jsonpath={.spec.frozen[*].clusters[*]}"), "stock")
	require.NoError(t, copies.Delete(ctx, "big", metav1.DeleteOptions{}))
	arrives(markup)
}
