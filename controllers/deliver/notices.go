package deliver

import (
	"fmt"
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// withNotice records that an attempt has looked for one kind of notice. An empty message says that
// there is none. A notice that an attempt does not look for stays as it was.
func (o outcome) withNotice(reason, message string) outcome {
	noticed := map[string]string{}
	maps.Copy(noticed, o.noticed)
	noticed[reason] = fmt.Sprintf("%.*s", longestMessage, message)
	o.noticed = noticed
	return o
}

// lastNotices falls back on the stored status, which is how notices outlast a session without a write.
func (s *session) lastNotices(t task) []corev1alpha1.CopyProblem {
	if last, ok := s.result(t.ref); ok && last.UID == t.Federated.GetUID() {
		return last.Notices
	}
	return health.Notices(health.StandingDelivery(t.Federated, s.Catalog.Member(t.Member)))
}

// noticesAfter returns the notices that stand after an attempt, sorted by reason.
func noticesAfter(last []corev1alpha1.CopyProblem, o outcome) (notices []corev1alpha1.CopyProblem) {
	if noCopy := o.Status == corev1alpha1.CreationFailed || o.Status.Occupied(); noCopy {
		return nil
	}
	messages := map[string]string{}
	for _, notice := range last {
		messages[notice.Reason] = notice.Message
	}
	maps.Copy(messages, o.noticed)
	for _, reason := range slices.Sorted(maps.Keys(messages)) {
		if messages[reason] != "" {
			notices = append(notices, corev1alpha1.CopyProblem{Reason: reason, Message: messages[reason]})
		}
	}
	return notices
}
