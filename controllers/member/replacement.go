package member

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// ReasonReplaced on the Ready condition means that the member has been given another cluster, which has yet to answer.
const ReasonReplaced = "ClusterReplaced"

// settleTime is how long the controllers have to rewrite what they stored of a member's old cluster, once the new one is Ready.
const settleTime = 2 * time.Minute

// needsNewMonitor reports whether a FederatedCluster has stopped standing for the cluster that its monitor knows.
func needsNewMonitor(before, after *corev1alpha1.FederatedCluster) bool {
	ordered := func(cluster *corev1alpha1.FederatedCluster) bool {
		return cluster.Annotations[health.ReplacementAnnotation] == health.ReplacementOrdered
	}
	return after.UID != before.UID || health.Incarnation(after) != health.Incarnation(before) || (ordered(after) && !ordered(before))
}

// followReplacement takes a replacement one step further. It comes before any contact with the new cluster, and each step can be repeated.
func (m *monitor) followReplacement(ctx context.Context) (err error) {
	switch cluster := m.cluster(); {
	case !health.JustReplaced(cluster):
	case cluster.Annotations[health.ReplacementAnnotation] == health.ReplacementOrdered:
		before, after, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) { forgetOldCluster(cluster, time.Now()) })
		if err != nil {
			return err
		}
		m.recordTransition(before, after)
		_, _, err = m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, health.ReplacementAnnotation, health.ReplacementSettling)
		})
		return err
	case cluster.IsReady() && m.elapsed(m.started, settleTime) && m.elapsed(cluster.Condition(corev1alpha1.ClusterReady).LastTransitionTime.Time, settleTime):
		_, _, err = m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
			delete(cluster.Annotations, health.ReplacementAnnotation)
		})
	}
	return err
}

// forgetOldCluster takes out of a member's status what was learned from its old cluster.
//
// The member stays Joined, and the old kinds and capacity stand in until the new cluster has shown its own,
// which it must before it is Ready. Without them the scheduler would take the member's work away.
func forgetOldCluster(cluster *corev1alpha1.FederatedCluster, now time.Time) {
	kept := []corev1alpha1.ClusterConditionType{corev1alpha1.ClusterJoined, corev1alpha1.ClusterReady, corev1alpha1.ClusterPaused, ConditionPendingRemovals, ConditionOwedJobs}
	s := statusBuilder{status: cluster.Status, now: metav1.NewTime(now).Rfc3339Copy()}
	s.status.Conditions = slices.DeleteFunc(s.status.Conditions, func(c corev1alpha1.ClusterCondition) bool {
		return !slices.Contains(kept, c.Type) || (c.Type == corev1alpha1.ClusterJoined && c.Status != corev1.ConditionTrue)
	})
	s.set(corev1alpha1.ClusterReady, corev1.ConditionFalse, ReasonReplaced, "It has been given another cluster, which the hub has yet to hear from.")
	s.status.KubernetesVersion, s.status.Simulated, s.status.Resources.SchedulableNodes = "", false, nil
	// A cluster that was restored from the old one, or was this member before, has a run in its claim that is no other hub's.
	s.status.KnownRuns, s.status.TakeOver = nil, !health.IsSandbox(cluster)
	cluster.Status = s.status
}

// knownKinds are those that the member's cluster is believed to serve.
func knownKinds(cluster *corev1alpha1.FederatedCluster) []corev1alpha1.APIResource {
	if health.JustReplaced(cluster) && cluster.Status.KubernetesVersion == "" {
		return nil
	}
	return cluster.Status.APIResourceTypes
}
