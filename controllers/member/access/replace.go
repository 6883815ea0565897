package access

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

const (
	// AgentKeyAnnotation on a FederatedCluster is the fingerprint of the one key that may register it again.
	AgentKeyAnnotation = "flotilla.sh/agent-key"
	// MadeForAnnotation marks a Secret that join made, with the member's name. Hand-written ones are never deleted.
	MadeForAnnotation = "flotilla.sh/made-for-member"
)

// identityAnnotations together say which cluster a member is, and who may speak for it.
var identityAnnotations = []string{ClusterIDAnnotation, AgentKeyAnnotation, health.IncarnationAnnotation, infrav1.KinkClusterUIDAnnotation}

// ForReplacement returns the request with the name tied to no cluster, so that any may take it which could join as a new member.
func (r ClaimRequest) ForReplacement() ClaimRequest {
	r.ClusterID, r.Joined = "", false
	return r
}

// Replace gives a FederatedCluster to a cluster, and voids its agent's certificate. The caller adds the way
// to reach the cluster, and stores it all in one write. The cluster may be the old one, reached in another way.
func Replace(member *corev1alpha1.FederatedCluster, cluster Identity) {
	if member.Annotations[ClusterIDAnnotation] != cluster.ClusterID {
		metav1.SetMetaDataAnnotation(&member.ObjectMeta, health.ReplacementAnnotation, health.ReplacementOrdered)
		// The hub's own pauses protect what another of its runs has written, and none has written to this cluster.
		if pause := member.Spec.Pause; pause != nil && pause.Reason != corev1alpha1.PauseRequested && cluster.Claim.Run == "" {
			member.Spec.Pause = nil
		}
	}
	for _, key := range identityAnnotations {
		delete(member.Annotations, key)
	}
	metav1.SetMetaDataAnnotation(&member.ObjectMeta, ClusterIDAnnotation, cluster.ClusterID)
	metav1.SetMetaDataAnnotation(&member.ObjectMeta, health.IncarnationAnnotation, string(uuid.NewUUID()))
}

// UndoReplace gives a member back the identity that it had before. The caller restores the spec.
func UndoReplace(member, before *corev1alpha1.FederatedCluster) {
	if member.Annotations[ClusterIDAnnotation] != before.Annotations[ClusterIDAnnotation] {
		metav1.SetMetaDataAnnotation(&member.ObjectMeta, health.ReplacementAnnotation, health.ReplacementOrdered)
	}
	for _, key := range identityAnnotations {
		delete(member.Annotations, key)
		if value, had := before.Annotations[key]; had {
			metav1.SetMetaDataAnnotation(&member.ObjectMeta, key, value)
		}
	}
	// The hub lets no update drop the incarnation, so the first one has to be named too.
	metav1.SetMetaDataAnnotation(&member.ObjectMeta, health.IncarnationAnnotation, string(health.Incarnation(before)))
}

// FailingCondition returns the condition that says why the hub cannot use a member, or nil. A direct join is undone unless it turns nil.
func FailingCondition(cluster *corev1alpha1.FederatedCluster) *corev1alpha1.ClusterCondition {
	if offline := cluster.Condition(corev1alpha1.ClusterOffline); offline != nil && offline.Status == corev1.ConditionTrue {
		return offline
	}
	if cluster.IsReady() {
		return nil
	}
	return cluster.Condition(corev1alpha1.ClusterReady)
}

// MayBeUndone reports whether a direct join that has replaced a member may yet give it back, since the hub has not found the cluster usable.
func MayBeUndone(member *corev1alpha1.FederatedCluster) bool {
	usable := member.Status.ObservedGeneration >= member.Generation && FailingCondition(member) == nil
	return member.Spec.Connection != corev1alpha1.ConnectionAgent && !usable
}

// DeleteSecrets deletes from the hub the credentials that joins have stored for a member, except for the Secret in use.
func DeleteSecrets(ctx context.Context, hub client.Client, member, inUse string) error {
	var secrets corev1.SecretList
	if err := hub.List(ctx, &secrets, client.InNamespace(Namespace)); err != nil {
		return err
	}
	for _, secret := range secrets.Items {
		if secret.Annotations[MadeForAnnotation] != member || secret.Name == inUse {
			continue
		}
		if err := hub.Delete(ctx, &secret); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// RetireSandbox stops the sandbox that a replaced member was, if any, from asking for the name back. The sandbox keeps running.
func RetireSandbox(ctx context.Context, hub client.Client, member string) error {
	var sandboxes infrav1.KinkClusterList
	if err := hub.List(ctx, &sandboxes); err != nil {
		return fmt.Errorf("list the sandboxes: %w", err)
	}
	for _, sandbox := range sandboxes.Items {
		if sandbox.Spec.MemberName != member || !ptr.Deref(sandbox.Spec.Join, true) {
			continue
		}
		if err := hub.Patch(ctx, &sandbox, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"join":false}}`))); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("set spec.join to false in KinkCluster %s/%s: %w", sandbox.Namespace, sandbox.Name, err)
		}
	}
	return nil
}

// RemoveAgent takes an agent and its identity out of a cluster that the hub now dials.
func RemoveAgent(ctx context.Context, kube kubernetes.Interface) error {
	if err := kube.AppsV1().Deployments(Namespace).Delete(ctx, AgentName, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete Deployment %s/%s: %w", Namespace, AgentName, err)
	}
	for _, name := range []string{AgentJoinSecret, AgentName} {
		if err := kube.CoreV1().Secrets(Namespace).Delete(ctx, name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete Secret %s/%s: %w", Namespace, name, err)
		}
	}
	return nil
}
