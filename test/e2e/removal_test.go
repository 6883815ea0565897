package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func isUnmanaged(c *assert.CollectT, m *corev1.ConfigMap) {
	assert.NotContains(c, m.Labels, corev1alpha1.ManagedLabel)
}

func TestAnExistingObjectIsAdoptedOnlyOnRequestAndCanBeReleased(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	awaitObject[corev1.Namespace](member.clusterWide(), a.namespace)
	theirs := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "settings"}, Data: map[string]string{"value": "theirs"}}
	require.NoError(t, member.client.Create(t.Context(), theirs))

	const source = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {BOUND}, annotations: {%s}}, data: {value: ours}}`
	a.apply(appPolicy("Duplicate", 1, 1), fmt.Sprintf(source, "kubeadmiral.io/conflict-resolution: adopt"))
	awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=AlreadyExists member-2=OK"))
	a.awaitWarning("settings", "member-1", corev1alpha1.ClustersToAdoptAnnotation)
	awaitObject(member, "settings", holdsValue("theirs"))

	a.apply(fmt.Sprintf(source, `kubeadmiral.io/conflict-resolution: adopt, kubeadmiral.io/orphan: adopted, kubeadmiral.io/clusters-to-adopt: '{"clusters":["member-1"]}'`))
	assert.Equal(t, theirs.UID, awaitObject(member, "settings", holdsValue("ours")).UID)
	a.awaitWarning("settings")

	removeObject[corev1.ConfigMap](a.spot, "settings")
	awaitAbsent[corev1.ConfigMap](a.in(2), "settings")
	awaitObject(member, "settings", holdsValue("ours"), isUnmanaged)
}

func TestDeletingWithoutCascadeLeavesCopiesRunning(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "kept"))
	awaitObject(a.in(1), "settings", holdsValue("kept"))
	removeObject[corev1.ConfigMap](a.spot, "settings", client.PropagationPolicy(metav1.DeletePropagationOrphan))
	awaitObject(a.in(1), "settings", isUnmanaged)
}

func TestDeletingOnlyTheFederatedObjectRemovesNothing(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "one"))
	before, first := awaitObject[corev1.ConfigMap](a.in(1), "settings"), awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=OK"))

	deleteObject[corev1alpha1.FederatedObject](a.spot, "settings-configmaps")
	awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=OK"), func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.NotEqual(c, first.UID, f.UID)
	})
	assert.Equal(t, before.ResourceVersion, awaitObject[corev1.ConfigMap](a.in(1), "settings").ResourceVersion)
}

func TestDeletingANamespaceSparesWhatTheHubNeverMade(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1, 1), appDeployment("web", 1, ""), `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND}}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
	awaitObject(a.spot, "web", isRolledOut)
	// No type config covers this kind, as none does an operator's own.
	require.NoError(t, a.in(3).client.Create(t.Context(), &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "unheard-of"}, Data: runtime.RawExtension{Raw: []byte("{}")},
	}))
	theirs := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "theirs"}}
	require.NoError(t, a.in(1).client.Create(t.Context(), theirs))

	removeObject[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.Namespace](a.in(2).clusterWide(), a.namespace)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	assert.Nil(t, awaitObject[corev1.Namespace](a.in(1).clusterWide(), a.namespace).DeletionTimestamp)
	awaitObject[corev1.ConfigMap](a.in(1), "theirs")
	a.clusterWide().awaitWarning(a.namespace, "member-1", "configmap/theirs")
	assert.Nil(t, awaitObject[corev1.Namespace](a.in(3).clusterWide(), a.namespace).DeletionTimestamp)
}

func TestAnOwnersDeletionReachesTheCopiesOfWhatItOwns(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: Secret, metadata: {name: owner}}`)
	a.apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owned, labels: {BOUND}, ownerReferences: [{apiVersion: v1, kind: Secret, name: owner, uid: %s}]}}`,
		awaitObject[corev1.Secret](a.spot, "owner").UID))
	assert.Empty(t, awaitObject[corev1.ConfigMap](a.in(1), "owned").OwnerReferences)

	deleteObject[corev1.Secret](a.spot, "owner")
	awaitAbsent[corev1.ConfigMap](a.spot, "owned")
	awaitAbsent[corev1.ConfigMap](a.in(1), "owned")
}
