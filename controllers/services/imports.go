package services

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// reconcileImport creates, updates or deletes the member's import, with its derived Service and slices. imp is nil if it has none.
func (r *memberReconciler) reconcileImport(ctx context.Context, service types.NamespacedName, self endpoints.MemberState, fleet fleetExports,
	imp *mcsv1beta1.ServiceImport, existing []*discoveryv1.EndpointSlice,
) (err error) {
	exports := fleet.exports
	if imp != nil {
		exports = plan.WithPlaceholders(fleet.exports, fleet.unlisted, imp)
	}
	merged, userWritten := plan.Merge(exports), imp != nil && !plan.IsGenerated(imp)

	switch namespace := r.namespaces.Get(types.NamespacedName{Name: service.Namespace}); {
	case namespace == nil || namespace.DeletionTimestamp != nil:
		return nil
	case merged == nil && (fleet.pending || len(fleet.unlisted) > 0):
		// It is too soon to say that nobody exports it.
		return nil
	case imp != nil && imp.DeletionTimestamp != nil, merged == nil && (!userWritten || !plan.ServedWithoutExports(imp)):
		return r.deleteImport(ctx, service, imp, existing)
	case imp == nil:
		imp, err = r.importClient.create(ctx, mcsv1beta1.ServiceImportKindName, plan.Import(service, merged, nil))
	case !userWritten:
		imp, err = r.importClient.patch(ctx, imp, plan.Import(service, merged, imp))
	}
	if err != nil {
		return err
	}

	status := plan.ImportStatus{Import: imp, Exports: exports}
	providers, simulated, allListed := fleet.providers(self, imp, exports)
	var derived *corev1.Service
	if derived, status.Err = r.reconcileDerived(ctx, service, imp, merged); derived != nil {
		if imp, err = r.importClient.patch(ctx, imp, plan.WithAddresses(imp, derived, merged)); err != nil {
			return err
		}
		// Endpoints are kept current even when the derived Service is not.
		target := plan.Target{HubID: r.controller.HubID, Service: service, Import: imp, Derived: derived.Name}
		status.Err = cmp.Or(status.Err, r.apply(ctx, target.Diff(plan.Copies(providers, existing, nil), existing)))
	}
	if status.Err = r.stableError(failureKey{service, true}, status.Err); isRace(status.Err) {
		return status.Err
	}
	status.Unsupported = familyRefused(status.Err)

	next := imp.DeepCopy()
	next.Status.EndpointSliceObjects, next.Status.Clusters = mcsv1beta1.EndpointSliceObjectsPresent, nil
	for _, export := range exports {
		next.Status.Clusters = append(next.Status.Clusters, mcsv1beta1.ClusterStatus{Cluster: plan.ClusterID(export.Member)})
	}
	if allListed || status.Err != nil {
		setConditions(&next.Status.Conditions, imp.Generation, status.Ready(), plan.Reachability(providers, simulated))
	}
	if ready, known := r.controller.importReady(service, providers); known {
		setConditions(&next.Status.Conditions, imp.Generation, ready)
	} else if len(exports) == 0 {
		setConditions(&next.Status.Conditions, imp.Generation, plan.NoExporterToBeReady())
	}
	_, err = r.importClient.patch(ctx, imp, next, "status")
	return cmp.Or(status.Err, err)
}

// providers also returns the simulated exporters that the importer does not get, and
// whether the slices of every exporter that can be read are listed.
func (fleet fleetExports) providers(self endpoints.MemberState, imp *mcsv1beta1.ServiceImport, exports []plan.Export) (providers []plan.Provider, simulated []string, allListed bool) {
	allListed = true
	for _, export := range exports {
		m := fleet.members[export.Member]
		if m.Simulated && !self.Simulated {
			simulated = append(simulated, m.Name)
			continue
		}
		provider := plan.Provider{Name: m.Name, Failed: m.Failed, Local: m.Incarnation == self.Incarnation}
		// A placeholder does not know which ports its member offers.
		if !slices.Contains(fleet.unlisted, m.Name) {
			provider.Listed, provider.Slices, provider.Ports = m.Listed, m.Slices, plan.RoutedPorts(imp, export)
		}
		allListed = allListed && (provider.Listed || !m.Ready || m.Err != nil)
		providers = append(providers, provider)
	}
	// If the import was deleted by hand, unlisted exporters have no placeholder, but their slices must stay.
	for _, name := range fleet.unlisted {
		if !slices.ContainsFunc(exports, func(e plan.Export) bool { return e.Member == name }) {
			providers = append(providers, plan.Provider{Name: name, Failed: fleet.members[name].Failed})
		}
	}
	return providers, simulated, allListed
}

// deleteImport removes what the hub made for an import. It does not count on the member to collect garbage.
func (r *memberReconciler) deleteImport(ctx context.Context, service types.NamespacedName, imp *mcsv1beta1.ServiceImport, existing []*discoveryv1.EndpointSlice) error {
	if err := r.apply(ctx, plan.Changes{Delete: existing}); err != nil {
		return err
	}
	for _, derived := range r.derivedServices(service) {
		if err := r.deleteDerived(ctx, derived); err != nil {
			return err
		}
	}
	if imp != nil && plan.IsGenerated(imp) && imp.DeletionTimestamp == nil {
		return r.importClient.delete(ctx, imp)
	}
	return nil
}
