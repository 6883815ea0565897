package sandbox

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

// retryProblem is how soon to look again at a problem whose end no watch reports.
const retryProblem = 2 * time.Second

// A problem is why something is not Ready. It is a result to show, not a failure to log.
type problem struct{ reason, message string }

func (p *problem) Error() string { return p.message }

func problemf(reason, format string, args ...any) error {
	return &problem{reason, fmt.Sprintf(format, args...)}
}

// split tells a problem from a failure. At most one of its results is set.
func split(err error) (*problem, error) {
	if p, ok := errors.AsType[*problem](err); ok {
		return p, nil
	}
	return nil, err
}

// expected reports whether the problem is a normal stage, which ends with an event.
func (p *problem) expected() bool {
	return p.reason == infrav1.StartingReason || p.reason == infrav1.StoppedReason || p.reason == infrav1.DeletingReason
}

// setCondition records a condition that holds, with the given message, unless there is a problem.
func setCondition(conditions *[]metav1.Condition, generation int64, kind, message string, p *problem) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: message, ObservedGeneration: generation}
	if p != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, p.reason, p.message
	}
	meta.SetStatusCondition(conditions, condition)
}

func setPaused(conditions *[]metav1.Condition, generation int64, paused bool) {
	var not *problem
	if !paused {
		not = &problem{reason: "NotPaused"}
	}
	setCondition(conditions, generation, infrav1.PausedCondition, "Edits and deletion wait until the pause ends; what runs keeps running.", not)
}

func readyReason(conditions []metav1.Condition) string {
	if ready := meta.FindStatusCondition(conditions, infrav1.ReadyCondition); ready != nil {
		return ready.Reason
	}
	return ""
}
