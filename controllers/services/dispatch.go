package services

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// outcome is how the last pass over a MultiClusterService went in one member.
type outcome struct {
	// basis is what the pass went by, or cleared if it was to remove every copy.
	basis string
	err   error
}

const cleared = "cleared"

// exposure returns the MultiClusterService of that name if its type is CrossCluster.
func (c *Controller) exposure(service types.NamespacedName) *networkingv1alpha1.MultiClusterService {
	if mcs := stored[networkingv1alpha1.MultiClusterService](c.exposed, service); mcs != nil && mcs.Spec.Has(networkingv1alpha1.ExposureTypeCrossCluster) {
		return mcs
	}
	return nil
}

// survey gathers all that bears on a MultiClusterService, without I/O.
func (c *Controller) survey(service types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService) plan.CrossCluster {
	state := plan.CrossCluster{Spec: &mcs.Spec, Federated: c.federatedService(service)}
	if hubs := stored[corev1.Service](c.services, service); hubs != nil && hubs.DeletionTimestamp == nil {
		state.Service = hubs
	}
	sources := c.sources(service)
	for _, m := range c.Endpoints.Members() {
		if m.Leaving {
			continue
		}
		source := sources[m.Name]
		state.Members = append(state.Members, plan.Member{
			Provider: plan.Provider{Name: m.Name, Known: source.Known, Silent: m.Silent, Slices: source.Slices},
			Joined:   m.Joined, Ready: m.Ready, Simulated: m.Simulated,
			Refused: source.Refused, ReadErr: source.Err, Incompatible: errors.Is(source.Err, endpoints.ErrNotServed),
		})
	}
	return state
}

func (c *Controller) sources(service types.NamespacedName) map[string]endpoints.Source {
	sources := map[string]endpoints.Source{}
	for _, source := range c.Endpoints.Slices(service) {
		sources[source.Member] = source
	}
	return sources
}

// dispatch gives the member its copies for a MultiClusterService, or takes them away.
func (s *session) dispatch(ctx context.Context, service types.NamespacedName, self endpoints.Member) error {
	c := s.controller
	mcs, held := c.exposure(service), s.held(service, networkingv1alpha1.EndpointSliceDispatchController)
	target := plan.Target{HubID: c.HubID, Service: service}
	if mcs == nil {
		s.outcomes.Delete(service)
		// Karmada marks its copies in the same way.
		ours := slices.DeleteFunc(held, func(slice *discoveryv1.EndpointSlice) bool {
			return slice.Annotations[corev1alpha1.HubIDAnnotation] != c.HubID
		})
		return s.apply(ctx, target.Diff(nil, ours))
	}

	var copies []plan.Copy
	result := outcome{basis: cleared}
	if mcs.DeletionTimestamp == nil && !self.Emptying {
		state := c.survey(service, mcs)
		copies, result.basis = state.Copies(self.Name, held), state.Basis()
	}
	result.err = s.steady(failureKey{service: service}, s.apply(ctx, target.Diff(copies, held)))
	if !raced(result.err) {
		if before, _ := s.outcomes.Swap(service, result); before != any(result) {
			c.queue.Add(queue.Normal, service)
		}
	}
	return result.err
}

// outcomeIn returns how a MultiClusterService has fared in a member. answers is false if the member cannot be asked.
func (c *Controller) outcomeIn(m endpoints.Member, service types.NamespacedName) (result outcome, answers bool) {
	at := c.site(m.UID)
	if at == nil {
		_, answers = c.Fleet.Get(m.Name)
		return outcome{}, answers
	}
	s := at.session.Load()
	if s == nil {
		return outcome{}, false
	}
	if err := at.copies.State().Err; err != nil {
		return outcome{err: fmt.Errorf("list EndpointSlices: %w", err)}, false
	}
	last, _ := s.outcomes.Load(service)
	result, _ = last.(outcome)
	return result, true
}
