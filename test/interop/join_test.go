package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

const joinPolicy = `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: everywhere, namespace: shop}
spec: {schedulingMode: Duplicate}
`

const joinBinding = "kubeadmiral.io/propagation-policy-name=everywhere"

func joinEventually(t *testing.T, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, stock.Patience, 25*time.Millisecond)
}

// joinReleased checks that nothing of a hub's claim or rights is left in a cluster.
func joinReleased(t *testing.T, cluster *stock.Cluster) {
	t.Helper()
	joinEventually(t, func(c *assert.CollectT) {
		_, err := cluster.Kube.CoreV1().Namespaces().Get(t.Context(), "kube-admiral-system", metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err), "the system namespace: %v", err)
		_, err = cluster.Kube.RbacV1().ClusterRoleBindings().Get(t.Context(), "kubeadmiral-controller-manager:kubeadmiral-member", metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err), "the hub's binding: %v", err)
	})
}

func TestJoinTwoStockClustersAndRunAChartOnThem(t *testing.T) {
	ctx := t.Context()
	etcd, err := stock.StartEtcd(ctx, t.TempDir(), nil)
	require.NoError(t, err)
	t.Cleanup(etcd.Kill)
	oslo := stock.TestCluster(t, stock.ClusterOptions{Etcd: etcd, ServiceCIDR: "10.1.0.0/16"})
	lima := stock.TestCluster(t, stock.ClusterOptions{Etcd: etcd, ServiceCIDR: "10.2.0.0/16"})
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})

	assert.Contains(t, hub.Flotilla("join", "oslo", "--member-kubeconfig", oslo.Kubeconfig, "--label", "region=eu").Must(t), "clusterJoined")
	hub.Flotilla("join", "lima", "--member-kubeconfig", lima.TokenKubeconfig).Must(t)
	assert.Regexp(t, `oslo +True +True +v1\.34`, hub.Kubectl("get", "fcluster", "-l", "region=eu").Must(t))

	assert.Regexp(t, `Server Version: v1\.\d+\.\d+`, hub.Kubectl("version").Must(t))
	assert.Regexp(t, `propagationpolicies +pp +core.kubeadmiral.io/v1alpha1`, hub.Kubectl("api-resources").Must(t))
	assert.Contains(t, hub.Kubectl("explain", "federatedcluster.spec.apiEndpoint").Must(t), "host[:port]")

	chart := filepath.Join(t.TempDir(), "web")
	hub.Helm("create", chart).Must(t)
	render := func(args ...string) string {
		return hub.Helm("template", "web", chart, "--skip-tests").With(args...).Must(t)
	}
	shop := hub.Kubectl("-n", "shop")
	hub.Kubectl("create", "namespace", "shop").Must(t)
	shop.With("apply", "-f", "-").Input(joinPolicy).Must(t)
	shop.With("apply", "-f", "-").Input(render()).Must(t)
	shop.With("label", "-f", "-", joinBinding).Input(render()).Must(t)

	deployed := func(replicas int32) map[*stock.Cluster]*appsv1.Deployment {
		t.Helper()
		copies := map[*stock.Cluster]*appsv1.Deployment{}
		for cluster, serviceRange := range map[*stock.Cluster]string{oslo: "10.1.", lima: "10.2."} {
			joinEventually(t, func(c *assert.CollectT) {
				deployment, err := cluster.Kube.AppsV1().Deployments("shop").Get(ctx, "web", metav1.GetOptions{})
				require.NoError(c, err)
				assert.Equal(c, replicas, *deployment.Spec.Replicas)
				assert.Contains(c, deployment.Spec.Template.Spec.Containers[0].Image, "nginx")
				assert.Equal(c, "true", deployment.Labels["kubeadmiral.io/managed"])
				copies[cluster] = deployment
				service, err := cluster.Kube.CoreV1().Services("shop").Get(ctx, "web", metav1.GetOptions{})
				require.NoError(c, err)
				assert.True(c, strings.HasPrefix(service.Spec.ClusterIP, serviceRange), service.Spec.ClusterIP)
				_, err = cluster.Kube.CoreV1().ServiceAccounts("shop").Get(ctx, "web", metav1.GetOptions{})
				assert.NoError(c, err)
			})
		}
		return copies
	}
	deployed(1)

	// Edit.
	watching := shop.With("get", "deployments", "--watch", "-o", `jsonpath=replicas={.spec.replicas}{"\n"}`).Background(t)
	require.NoError(t, watching.AwaitOutput(ctx, "replicas=1"))
	assert.Empty(t, shop.With("diff", "-f", "-").Input(render()).Must(t))
	scaled := render("--set", "replicaCount=3")
	difference, _ := shop.With("diff", "-f", "-").Input(scaled).Run(ctx)
	assert.Equal(t, 1, difference.ExitCode, difference.Stderr)
	assert.Contains(t, difference.Stdout, "+  replicas: 3")
	shop.With("apply", "--server-side", "-f", "-").Input(scaled).Must(t)
	require.NoError(t, watching.AwaitOutput(ctx, "replicas=3"))
	before := deployed(3)

	// Restart: members are neither rewritten nor shown as changed, and later edits arrive.
	members := func() []corev1alpha1.FederatedCluster {
		var list corev1alpha1.FederatedClusterList
		require.NoError(t, json.Unmarshal([]byte(hub.Kubectl("get", "fcluster", "-o", "json").Must(t)), &list))
		// The first write to a member after a restart records the new run, and nothing else may change.
		for i := range list.Items {
			list.Items[i].ResourceVersion, list.Items[i].Status.KnownRuns = "", nil
		}
		return list.Items
	}
	recorded := members()
	require.NoError(t, hub.Stop())
	require.NoError(t, hub.Start(ctx))

	// Delete.
	shop.With("delete", "service", "web", "--cascade=foreground").Must(t)
	for _, cluster := range []*stock.Cluster{oslo, lima} {
		_, err := cluster.Kube.CoreV1().Services("shop").Get(ctx, "web", metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err), "the Service's copy: %v", err)
		deployment, err := cluster.Kube.AppsV1().Deployments("shop").Get(ctx, "web", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, before[cluster], deployment)
	}
	assert.Equal(t, recorded, members())

	assert.Contains(t, hub.Flotilla("unjoin", "oslo").Must(t), "keep running")
	hub.Flotilla("unjoin", "lima", "--delete-copies").Must(t)
	assert.Equal(t, "deployment.apps/web\n", oslo.Kubectl("-n", "shop", "get", "deployments", "-o", "name").Must(t))
	assert.Empty(t, lima.Kubectl("-n", "shop", "get", "deployments", "-o", "name").Must(t))
	joinReleased(t, oslo)
	joinReleased(t, lima)
	assert.Empty(t, hub.Kubectl("get", "fcluster,secrets", "-n", "kube-admiral-system", "-o", "name").Must(t))
}

func joinWriteFile(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), mode))
	return path
}

// joinKubeconfig writes a kubeconfig whose cluster and user have the given fields.
func joinKubeconfig(t *testing.T, dir, cluster, user string) string {
	return joinWriteFile(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: wanted
clusters:
- {name: other, cluster: {server: "https://127.0.0.1:1"}}
- {name: wanted, cluster: {%s}}
users:
- {name: wanted, user: {%s}}
contexts:
- {name: other, context: {cluster: other, user: wanted}}
- {name: wanted, context: {cluster: wanted, user: wanted}}
`, cluster, user), 0o600)
}
