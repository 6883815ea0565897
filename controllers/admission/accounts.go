package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Propagated reports whether a ServiceAccount goes to members. It waits for Connect, and takes one that it cannot judge for propagated.
func (p *Plugin) Propagated(ctx context.Context, account *corev1.ServiceAccount) bool {
	if wait.PollUntilContextCancel(ctx, statePoll, true, func(context.Context) (bool, error) { return p.state.Load() != nil, nil }) != nil {
		return true
	}
	state, source := p.state.Load(), metadataOnly(corev1.SchemeGroupVersion.WithKind(resource.ServiceAccountKind.Kind), account.Namespace, account)
	if state.Type(resource.ServiceAccountKind) == nil {
		return false
	}
	stored := state.federatedOf(resource.RefOf(source), account)
	return (stored != nil && resource.Generated(stored)) || state.isBound(source)
}
