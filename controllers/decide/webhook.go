package decide

import (
	"context"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

// skippedWebhook stands in for the scheduler webhook of that name, and fails every call with itself as the error.
type skippedWebhook string

func (w skippedWebhook) Error() string { return "webhook " + string(w) + " was not called" }

func (w skippedWebhook) Filter(context.Context, *schedule.Unit, *corev1alpha1.FederatedCluster) (bool, error) {
	return false, w
}

func (w skippedWebhook) Score(context.Context, *schedule.Unit, *corev1alpha1.FederatedCluster) (int64, error) {
	return 0, w
}

func (w skippedWebhook) Select(context.Context, *schedule.Unit, []schedule.MemberScore) ([]string, error) {
	return nil, w
}
