package admission

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Losses is an admission plugin that warns of the copies and the data that a request takes from members.
// It refuses nothing, and says nothing until Connect is called. It belongs after Plugin, which refuses invalid policies.
type Losses struct {
	state atomic.Pointer[lossState]
}

// Catalog is the hub's state, with the lists that tell which objects a request affects.
type Catalog interface {
	decide.HubState
	Namespaces() []*corev1.Namespace
	BoundTo(policy resource.Ref) []corev1alpha1.GenericFederatedObject
	FederatedIn(namespace string) []corev1alpha1.GenericFederatedObject
}

// Copies is the part of a deliver.Deliverer that tells what the members hold.
type Copies interface {
	State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState
}

type lossState struct {
	hub     *hubState
	catalog Catalog
	copies  Copies
}

// Connect gives the plugin the hub's state, whose caches must have synced.
func (l *Losses) Connect(cached Catalog, copies Copies, live Getter, settings decide.Settings) {
	// What counts is where everything ends up, so no move waits for its handover.
	settings.HandoverTimeout, settings.SkipWebhooks = 0, true
	l.state.Store(&lossState{&hubState{Cache: cached, live: live, settings: settings}, cached, copies})
}

// Handles implements admission.Interface.
func (*Losses) Handles(operation admission.Operation) bool { return operation != admission.Connect }

// Validate implements admission.ValidationInterface.
func (l *Losses) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	state := l.state.Load()
	switch {
	case state == nil || a.GetSubresource() != "" || isTerminating(a):
		return nil
	case a.GetOperation() == admission.Delete:
		state.warnOfDeletion(ctx, a)
		return nil
	}
	return typed.Validating(state.warnOfPolicy, corev1alpha1.Resource("propagationpolicies"), corev1alpha1.Resource("clusterpropagationpolicies")).Validate(ctx, a, o)
}

// deletedAmong returns those of the members where stored has a copy that is deleted, and not left running, when next drops them.
func (s *lossState) deletedAmong(members sets.Set[string], stored, next corev1alpha1.GenericFederatedObject) sets.Set[string] {
	deleted := sets.New[string]()
	for member := range members {
		if !resource.IsPlaced(stored.GetSpec(), member) || resource.DryRun(stored) || health.Delivery(stored, member).Status.Occupied() {
			continue
		}
		// Only the copy itself says whether it was adopted. One that cannot be seen is taken to be the hub's making.
		var live metav1.Object = &metav1.ObjectMeta{}
		if seen := s.copies.State(member, resource.SourceRef(stored), stored).Copy; seen != nil {
			live = seen.Decode()
		}
		if !decide.Orphans(next, member, live) {
			deleted.Insert(member)
		}
	}
	return deleted
}
