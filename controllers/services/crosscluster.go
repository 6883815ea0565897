package services

import (
	"context"
	"errors"
	"fmt"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// outcome is how the last pass over a MultiClusterService went in one member.
type outcome struct {
	// inputs is the digest of what the pass read, or copiesRemoved if it was to remove every copy.
	inputs string
	err    error
}

const copiesRemoved = "removed"

// crossClusterService returns the MultiClusterService of that name if its type is CrossCluster.
func (c *Controller) crossClusterService(service types.NamespacedName) *networkingv1alpha1.MultiClusterService {
	if mcs := c.Catalog.MultiClusterService(service.Namespace, service.Name); mcs != nil && mcs.Spec.Has(networkingv1alpha1.ExposureTypeCrossCluster) {
		return mcs
	}
	return nil
}

// readCrossCluster gathers a MultiClusterService's inputs from the caches. The result has a participant for each of members.
func (c *Controller) readCrossCluster(mcs *networkingv1alpha1.MultiClusterService, members []endpoints.MemberSlices) plan.CrossCluster {
	state := plan.CrossCluster{Spec: &mcs.Spec, Federated: c.Catalog.FederatedService(watch.NameOf(mcs)), Older: c.Catalog.OlderServices(watch.NameOf(mcs))}
	if service := c.Catalog.Service(watch.NameOf(mcs)); service != nil && service.DeletionTimestamp == nil {
		state.Service = service
	}
	for _, m := range members {
		state.Members = append(state.Members, plan.Participant{
			Provider: plan.Provider{Name: m.Name, Listed: m.Listed, Failed: m.Failed, Slices: m.Slices},
			Joined:   m.Joined, Ready: m.Ready, Simulated: m.Simulated,
			InvalidAddresses: m.InvalidAddresses, ReadErr: m.Err, Incompatible: errors.Is(m.Err, endpoints.ErrNotServed),
		})
	}
	return state
}

// reconcileCrossCluster gives the member its copies for a MultiClusterService, or takes them away.
func (r *memberReconciler) reconcileCrossCluster(ctx context.Context, service types.NamespacedName, self endpoints.MemberState) error {
	c := r.controller
	mcs, existing := c.crossClusterService(service), r.copiesOf(service, networkingv1alpha1.EndpointSliceDispatchController)
	target := plan.Target{HubID: c.HubID, Service: service}
	if mcs == nil {
		r.outcomes.Delete(service)
		// Karmada's copies have the same labels, and must stay.
		ours := slices.DeleteFunc(existing, func(slice *discoveryv1.EndpointSlice) bool { return !resource.ManagedBy(slice, c.HubID) })
		return r.apply(ctx, plan.Changes{Delete: ours})
	}

	var copies []plan.Copy
	result := outcome{inputs: copiesRemoved}
	if mcs.DeletionTimestamp == nil && !self.Cascading {
		state := c.readCrossCluster(mcs, c.Endpoints.Slices(service))
		copies, result.inputs = state.Copies(self.Name, existing), state.InputsDigest()
	}
	result.err = r.stableError(failureKey{service: service}, r.apply(ctx, target.Diff(copies, existing)))
	if !isRace(result.err) {
		if before, _ := r.outcomes.Swap(service, result); before != any(result) {
			c.queue.Add(queue.Normal, service)
		}
	}
	return result.err
}

// outcomeIn returns a member's last outcome for a MultiClusterService, and whether a new one can be expected.
func (c *Controller) outcomeIn(m endpoints.MemberState, service types.NamespacedName) (result outcome, reachable bool) {
	caches := c.cachesOf(m.Incarnation)
	if caches == nil {
		_, reachable = c.Fleet.Get(m.Name)
		return outcome{}, reachable
	}
	r := caches.reconciler.Load()
	if r == nil {
		return outcome{}, false
	}
	err := caches.copies.State().Err
	if err != nil && !endpoints.Unanswered(err) {
		return outcome{err: fmt.Errorf("list EndpointSlices: %w", err)}, false
	}
	last, _ := r.outcomes.Load(service)
	result, _ = last.(outcome)
	return result, err == nil
}
