package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// exportedObjects are as "kubectl get -o yaml" gives them from a cluster whose controllers have filled them in.
const exportedObjects = joinPolicy + `---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: everywhere}, spec: {schedulingMode: Duplicate}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: robot, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
secrets: [{name: robot-token-x7k2p}]
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: data
  labels: {kubeadmiral.io/cluster-propagation-policy-name: everywhere}
  annotations: {pv.kubernetes.io/bound-by-controller: "yes"}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  csi: {driver: example.com, volumeHandle: data}
  claimRef: {apiVersion: v1, kind: PersistentVolumeClaim, namespace: shop, name: data, uid: of-another-cluster, resourceVersion: "7"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: {kubeadmiral.io/propagation-policy-name: everywhere}
  annotations: {pv.kubernetes.io/bind-completed: "yes", pv.kubernetes.io/bound-by-controller: "yes"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: data}
`

const exportedToken = `
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: robot
  labels: {kubeadmiral.io/propagation-policy-name: everywhere}
  annotations: {kubernetes.io/service-account.name: robot, kubernetes.io/service-account.uid: of-another-cluster}
stringData: {token: of-another-cluster, ca.crt: of-another-cluster, namespace: shop}
`

func TestAStockMemberIssuesItsOwnTokensAndBindings(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), stock.TestCluster(t, stock.ClusterOptions{})
	require.NoError(t, cluster.StartControllers("serviceaccount", "serviceaccount-token", "persistentvolume-binder"))
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	hub.Join("stock", cluster).Must(t)
	hub.Kubectl("create", "namespace", "shop").Must(t)
	shop, member := hub.Kubectl("-n", "shop"), cluster.Kube.CoreV1()

	shop.With("apply", "-f", "-").Input(exportedObjects).Must(t)
	joinEventually(t, func(c *assert.CollectT) {
		account, err := member.ServiceAccounts("shop").Get(ctx, "robot", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Empty(c, account.Secrets)
	})
	applied, err := shop.With("apply", "-f", "-").Input(exportedToken).Run(ctx)
	require.NoError(t, err)
	assert.Contains(t, applied.Stderr, "not sent to members, which issue their own: data.ca.crt, data.namespace, data.token")

	// issued waits for the copies of one edit, and returns the token.
	issued := func(edit string) (token string) {
		joinEventually(t, func(c *assert.CollectT) {
			secret, err := member.Secrets("shop").Get(ctx, "robot", metav1.GetOptions{})
			require.NoError(c, err)
			claim, err := member.PersistentVolumeClaims("shop").Get(ctx, "data", metav1.GetOptions{})
			require.NoError(c, err)
			volume, err := member.PersistentVolumes().Get(ctx, "data", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, []string{edit, edit, edit}, []string{secret.Labels["edit"], claim.Labels["edit"], volume.Labels["edit"]})
			assert.Equal(c, corev1.ClaimBound, claim.Status.Phase)
			assert.Equal(c, claim.UID, volume.Spec.ClaimRef.UID)
			token = string(secret.Data[corev1.ServiceAccountTokenKey])
			assert.NotEmpty(c, token)
		})
		return token
	}
	token, config := issued(""), rest.AnonymousClientConfig(cluster.Config)
	config.BearerToken = token
	_, err = kubernetes.NewForConfigOrDie(config).Discovery().ServerGroups()
	require.NoError(t, err, "the member must accept the token")

	t.Log("what the member has issued stays through an edit on the hub")
	bound, err := member.PersistentVolumes().Get(ctx, "data", metav1.GetOptions{})
	require.NoError(t, err)
	changes, err := member.PersistentVolumes().Watch(ctx, metav1.ListOptions{ResourceVersion: bound.ResourceVersion})
	require.NoError(t, err)
	defer changes.Stop()
	shop.With("label", "secret/robot", "pvc/data", "pv/data", "edit=one").Must(t)
	assert.Equal(t, token, issued("one"))
	// The member's controller would bind the volume again, so the hub's own write is what counts.
	for volume := bound; volume.Labels["edit"] == ""; {
		volume = (<-changes.ResultChan()).Object.(*corev1.PersistentVolume)
		assert.Equal(t, bound.Spec.ClaimRef, volume.Spec.ClaimRef)
	}
}
