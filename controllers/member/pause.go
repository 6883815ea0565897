package member

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// ReasonResumed is the reason of a Paused condition that is false.
const ReasonResumed = "Resumed"

// paused reports whether the hub must not write to the member. Another hub's run stops writes before the pause is stored.
func (m *monitor) paused() bool {
	cluster := m.cluster()
	return cluster.IsPaused() || (!cluster.Status.TakeOver && m.otherRun(cluster) != nil)
}

// DescribePause says why a member with spec.pause gets no writes, and the way out.
func DescribePause(cluster *corev1alpha1.FederatedCluster) string {
	text := cluster.Name + " is paused, so the hub writes nothing to it."
	if why := strings.TrimSpace(cluster.Spec.Pause.Message); why != "" {
		text += " " + strings.TrimSuffix(why, ".") + "."
	}
	if cluster.DeletionTimestamp != nil {
		return text + fmt.Sprintf(` It cannot leave until you run "flotilla resume %s", or "flotilla unjoin %[1]s --force" to leave it untouched.`, cluster.Name)
	}
	return text + fmt.Sprintf(` To see what would change there, run "flotilla resume %s --dry-run".`, cluster.Name)
}

// applyPause makes a member's status follow spec.pause. idle says that no write is in flight.
func applyPause(cluster *corev1alpha1.FederatedCluster, idle bool, now time.Time) {
	s := statusBuilder{status: cluster.Status, now: metav1.NewTime(now).Rfc3339Copy()}
	switch pause := cluster.Spec.Pause; {
	case pause != nil:
		s.status.TakeOver = !health.IsSandbox(cluster)
		if idle {
			s.set(corev1alpha1.ClusterPaused, corev1.ConditionTrue, pause.Reason, DescribePause(cluster))
		}
	case cluster.IsPaused():
		s.set(corev1alpha1.ClusterPaused, corev1.ConditionFalse, ReasonResumed, cluster.Name+" has been resumed.")
	}
	cluster.Status = s.status
}

// recordPause makes one event when a member is paused or resumed, or the reason changes.
func (m *monitor) recordPause(before, after *corev1alpha1.FederatedCluster) {
	switch paused := conditionOf(after.Status, corev1alpha1.ClusterPaused); paused.Reason {
	case conditionOf(before.Status, corev1alpha1.ClusterPaused).Reason:
	case ReasonResumed:
		m.event(corev1.EventTypeNormal, ReasonResumed, paused.Message)
	case corev1alpha1.PauseOtherHub:
		m.event(corev1.EventTypeWarning, paused.Reason, paused.Message)
	default:
		m.event(corev1.EventTypeNormal, string(corev1alpha1.ClusterPaused), paused.Message)
	}
}

// PauseRestored pauses the members of a hub that has been restored from a backup, before its fleet
// starts. Its sandboxes were restored with it, and no other hub can have written to them.
func PauseRestored(ctx context.Context, hub client.Client, taken time.Time) error {
	restored := fmt.Sprintf("This hub was restored from a backup of %s, and the member may hold later changes.", taken.UTC().Format("2006-01-02 15:04:05 UTC"))
	// Just after an upgrade of the CRD, the API server may still drop spec.pause. So only a list that shows it everywhere will do.
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (done bool, err error) {
		var clusters corev1alpha1.FederatedClusterList
		if err := hub.List(ctx, &clusters); err != nil {
			return false, fmt.Errorf("list the restored members: %w", err)
		}
		done = true
		for _, cluster := range clusters.Items {
			// A pause that the backup holds keeps its reason.
			if health.IsSandbox(&cluster) || cluster.Spec.Pause != nil {
				continue
			}
			before := cluster.DeepCopy()
			done, cluster.Spec.Pause = false, &corev1alpha1.Pause{Reason: corev1alpha1.PauseRestored, Message: restored}
			if err := hub.Patch(ctx, &cluster, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("pause restored member %s: %w", cluster.Name, err)
			}
		}
		return done, nil
	})
}
