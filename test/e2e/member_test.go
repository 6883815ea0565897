package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const memberCRD = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "gauges.member.test"},
"spec": {"group": "member.test", "scope": "Namespaced", "names": {"kind": "Gauge", "plural": "gauges"},
"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`

func TestMemberHealthThroughOutagesAndChanges(t *testing.T) {
	ctx := t.Context()
	oslo, lima := newJoinSite(t), newJoinSite(t)
	f := fleet.Start(t, embed.Options{UnreadyAfter: time.Second})
	joinByHand(t, f, "oslo", oslo.frontConfig())
	joinByHand(t, f, "lima", lima.frontConfig())
	ready := func(t *testing.T, name string) *corev1alpha1.FederatedCluster {
		t.Helper()
		return joinAwait(t, f, name, corev1alpha1.ClusterReadyReason, "")
	}
	unreachable := func(t *testing.T, name, why string) *corev1alpha1.FederatedCluster {
		t.Helper()
		return joinAwait(t, f, name, corev1alpha1.ClusterNotReachableReason, why)
	}
	accountToken := func(c require.TestingT, name string) string {
		var secret corev1.Secret
		require.NoError(c, f.Client.Get(ctx, client.ObjectKey{Namespace: corev1alpha1.SystemNamespace, Name: name}, &secret))
		return string(secret.Data[corev1alpha1.ServiceAccountTokenKey])
	}
	assert.True(t, ready(t, "oslo").IsJoined())
	assert.NotEmpty(t, ready(t, "lima").Status.KubernetesVersion)
	assert.NotEmpty(t, accountToken(t, "oslo"))

	namespace := f.Namespace(t)
	put := func(t *testing.T, value string) {
		f.Apply(t, namespace, fmt.Sprintf(`
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all}
spec: {schedulingMode: Duplicate}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, labels: {kubeadmiral.io/propagation-policy-name: all}}
data: {value: %s}`, value))
	}
	holds := func(t *testing.T, site *joinSite, value string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			settings, err := site.kube.CoreV1().ConfigMaps(namespace).Get(ctx, "settings", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, value, settings.Data["value"])
		})
	}
	put(t, "first")
	holds(t, oslo, "first")
	holds(t, lima, "first")

	t.Run("capacity and the API are followed", func(t *testing.T) {
		cpu := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
		}
		core := oslo.kube.CoreV1()
		node, err := core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Status: corev1.NodeStatus{Allocatable: cpu("4")}}, metav1.CreateOptions{})
		require.NoError(t, err)
		node.Spec.Taints = nil // Admission taints a new node as not ready.
		_, err = core.Nodes().Update(ctx, node, metav1.UpdateOptions{})
		require.NoError(t, err)
		_, err = core.ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "runner"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = core.Pods("default").Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{
			NodeName: "n", ServiceAccountName: "runner", Containers: []corev1.Container{{Name: "c", Image: "c", Resources: corev1.ResourceRequirements{Limits: cpu("1500m")}}},
		}}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.NoError(t, core.RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
			SetHeader("Content-Type", "application/json").Body([]byte(memberCRD)).Do(ctx).Error())

		fleet.Eventually(t, func(c *assert.CollectT) {
			var cluster corev1alpha1.FederatedCluster
			require.NoError(c, f.Client.Get(ctx, client.ObjectKey{Name: "oslo"}, &cluster))
			assert.Equal(c, "2500m", cluster.Status.Resources.Available.Cpu().String())
			assert.True(c, slices.ContainsFunc(cluster.Status.APIResourceTypes, func(r corev1alpha1.APIResource) bool { return r.Kind == "Gauge" }))
		})
	})

	t.Run("a member that hangs delays no other, and catches up", func(t *testing.T) {
		// Its health check still passes, so the hub goes on trying.
		oslo.breakWith(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet {
				return false
			}
			<-t.Context().Done()
			return true
		})
		for _, value := range []string{"second", "third"} {
			put(t, value)
			holds(t, lima, value)
		}
		holds(t, oslo, "first")
		oslo.breakWith(nil)
		holds(t, oslo, "third")
	})

	t.Run("nodes that cannot be read", func(t *testing.T) {
		oslo.breakWith(func(w http.ResponseWriter, r *http.Request) bool {
			return strings.HasSuffix(r.URL.Path, "/nodes") && joinDown(w, r)
		})
		assert.True(t, joinAwait(t, f, "oslo", corev1alpha1.ClusterResourceCollectionFailedReason, "read its nodes").IsJoined())
		oslo.breakWith(nil)
		ready(t, "oslo")
	})

	t.Run("a hub that lost its link gives everyone time to return", func(t *testing.T) {
		oslo.breakWith(joinDown)
		lima.breakWith(joinDown)
		unreachable(t, "oslo", "the site is down")
		since := unreachable(t, "lima", "the site is down").Condition(corev1alpha1.ClusterReady).LastTransitionTime
		metrics, err := kubernetes.NewForConfigOrDie(f.Hub.RESTConfig()).RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		require.NoError(t, err)
		assert.True(t, strings.Contains(string(metrics), `flotilla_member_ready{member="oslo"} 0`))

		fleet.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, time.Since(since.Time), time.Second) })
		oslo.breakWith(nil)
		ready(t, "oslo")
		assert.True(t, unreachable(t, "lima", "").Condition(corev1alpha1.ClusterReady).LastTransitionTime.After(since.Time))
		lima.breakWith(nil)
		ready(t, "lima")
	})

	t.Run("changed credentials show the real error, and are mended in place", func(t *testing.T) {
		before, err := oslo.kube.CoreV1().ConfigMaps(namespace).Get(ctx, "settings", metav1.GetOptions{})
		require.NoError(t, err)
		config := oslo.frontConfig()
		config.CAData = lima.config.CAData
		joinByHand(t, f, "oslo", config)
		unreachable(t, "oslo", "certificate signed by unknown authority")
		joinByHand(t, f, "oslo", oslo.frontConfig())
		ready(t, "oslo")

		// The user's own credentials replace a token that the member no longer takes.
		rejected := accountToken(t, "oslo")
		oslo.breakWith(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Header.Get("Authorization") != "Bearer "+rejected {
				return false
			}
			w.WriteHeader(http.StatusUnauthorized)
			return true
		})
		fleet.Eventually(t, func(c *assert.CollectT) { assert.NotEqual(c, rejected, accountToken(c, "oslo")) })
		ready(t, "oslo")
		after, err := oslo.kube.CoreV1().ConfigMaps(namespace).Get(ctx, "settings", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, before, after)
	})

	t.Run("nothing is written at rest or on restart", func(t *testing.T) {
		ready(t, "lima")
		// A rejected token can turn ServicesReady false, until the next session has listed. A delivery shows that this has begun.
		put(t, "at-rest")
		holds(t, oslo, "at-rest")
		awaitObject(spot{t, f.Client, ""}, "oslo", func(c *assert.CollectT, cluster *corev1alpha1.FederatedCluster) {
			assert.Equal(c, corev1.ConditionTrue, cluster.Condition("ServicesReady").Status)
		})
		before := ready(t, "oslo")
		var probes, writes atomic.Int64
		require.NoError(t, f.Hub.Close())
		oslo.breakWith(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/healthz" {
				probes.Add(1)
			} else if r.Method != http.MethodGet {
				writes.Add(1)
			}
			return false
		})
		f.Restart(t)
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, probes.Load(), int64(5)) })
		assert.Equal(t, before.ResourceVersion, ready(t, "oslo").ResourceVersion)
		assert.Zero(t, writes.Load())
	})

	t.Run("a member that rejects the hub is removed by force", func(t *testing.T) {
		token := accountToken(t, "lima")
		lima.breakWith(func(w http.ResponseWriter, r *http.Request) bool {
			http.Error(w, "who is "+r.Header.Get("Authorization"), http.StatusUnauthorized)
			return true
		})
		assert.NotContains(t, fmt.Sprint(unreachable(t, "lima", "rejects the hub's credentials").Status), token)
		assert.Contains(t, joinCLI(t, f, "unjoin", "lima").Fails(t), "flotilla unjoin lima --force")
		assert.Nil(t, unreachable(t, "lima", "").DeletionTimestamp)

		left := joinCLI(t, f, "unjoin", "lima", "--force", "--delete-copies").Must(t)
		assert.Contains(t, left, "configmap/settings -n "+namespace)
		assert.Contains(t, left, "clusterrolebinding/"+corev1alpha1.MemberClusterRoleName)
		members, _ := joinRecords(t, f)
		assert.Equal(t, []string{"oslo"}, members)
	})

	t.Run("another cluster at the address is not mistaken for the member", func(t *testing.T) {
		put(t, "last")
		holds(t, oslo, "last")
		joinByHand(t, f, "oslo", lima.config)
		assert.True(t, joinAwait(t, f, "oslo", "ClusterIdentityChanged", "another cluster").IsJoined())
		joinByHand(t, f, "oslo", oslo.config)
		cluster := ready(t, "oslo")

		require.NoError(t, f.Client.Delete(ctx, cluster))
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.True(c, apierrors.IsNotFound(f.Client.Get(ctx, client.ObjectKeyFromObject(cluster), cluster)))
			assert.Empty(c, accountToken(c, "oslo"))
		})
		oslo.untouched(t)
		holds(t, oslo, "last")
	})
}
