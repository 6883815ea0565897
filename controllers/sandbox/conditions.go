package sandbox

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

// retryBlocked is how soon to look again at a blocker whose end no watch reports.
const retryBlocked = 2 * time.Second

// blocker is why something is not Ready. It is a result to show, not a failure to log.
type blocker struct{ reason, message string }

func (p *blocker) Error() string { return p.message }

func blockedf(reason, format string, args ...any) error {
	return &blocker{reason, fmt.Sprintf(format, args...)}
}

// splitBlocker tells a blocker from a failure. At most one of its results is set.
func splitBlocker(err error) (*blocker, error) {
	if p, ok := errors.AsType[*blocker](err); ok {
		return p, nil
	}
	return nil, err
}

// transient reports whether the blocker is a normal stage, whose end a watch reports.
func (p *blocker) transient() bool {
	return p.reason == infrav1.StartingReason || p.reason == infrav1.StoppedReason || p.reason == infrav1.DeletingReason
}

// setCondition records a condition that holds, with the given message, unless there is a blocker.
func setCondition(conditions *[]metav1.Condition, generation int64, kind, message string, p *blocker) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: message, ObservedGeneration: generation}
	if p != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, p.reason, p.message
	}
	meta.SetStatusCondition(conditions, condition)
}

func setPaused(conditions *[]metav1.Condition, generation int64, paused bool) {
	var not *blocker
	if !paused {
		not = &blocker{reason: "NotPaused"}
	}
	setCondition(conditions, generation, infrav1.PausedCondition, "Edits and deletion wait until the pause ends; what runs keeps running.", not)
}

func readyReason(conditions []metav1.Condition) string {
	if ready := meta.FindStatusCondition(conditions, infrav1.ReadyCondition); ready != nil {
		return ready.Reason
	}
	return ""
}
