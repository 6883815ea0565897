package status

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// transient are the entries that need nothing from the object's owner.
var transient = []corev1alpha1.PropagationStatusType{
	corev1alpha1.ClusterPropagationOK, corev1alpha1.PendingCreate, corev1alpha1.WaitingForRemoval,
	corev1alpha1.WaitingForCascadingDeletion, corev1alpha1.ClusterNotReady, corev1alpha1.ClusterTerminating,
}

// warning says what the owner of an object with this status has to fix. The reason is empty if nothing.
func warning(status *corev1alpha1.GenericFederatedObjectStatus) (reason, text string) {
	var messages []string
	for _, c := range status.Conditions {
		if c.Reason == ReasonSourcesUnreadable || c.Type == corev1alpha1.ScheduledConditionType && c.Status == corev1.ConditionFalse {
			reason, messages = cmp.Or(reason, string(c.Reason)), append(messages, c.Message)
		}
	}
	for _, entry := range status.Clusters {
		repeated := entry.Status == corev1alpha1.ApplyOverridesFailed && reason == decide.ReasonOverrideFailed
		if !slices.Contains(transient, entry.Status) && !repeated {
			reason, messages = cmp.Or(reason, string(entry.Status)), append(messages, describe(entry))
		}
	}
	return reason, message.Sentences(messages, mostSentences)
}
