package status

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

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
		if health.DeliveryFailed(entry) && !repeated {
			reason, messages = cmp.Or(reason, string(entry.Status)), append(messages, describe(entry))
		}
	}
	return reason, message.Sentences(messages, mostSentences)
}
