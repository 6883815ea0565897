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

// keepImport makes, serves or removes the member's import. imp is nil if it has none.
func (s *session) keepImport(ctx context.Context, service types.NamespacedName, self endpoints.Member, o offers,
	imp *mcsv1beta1.ServiceImport, held []*discoveryv1.EndpointSlice,
) (err error) {
	exports := o.exports
	if imp != nil {
		exports = plan.WithStandIns(o.exports, o.unheard, imp)
	}
	merged, written := plan.Merge(exports), imp != nil && !plan.Generated(imp)

	switch namespace := s.namespaces.Get(types.NamespacedName{Name: service.Namespace}); {
	case namespace == nil || namespace.DeletionTimestamp != nil:
		return nil
	case merged == nil && (o.arriving || len(o.unheard) > 0):
		return nil
	case imp != nil && imp.DeletionTimestamp != nil, merged == nil && (!written || !plan.Served(imp)):
		return s.withdraw(ctx, service, imp, held)
	case imp == nil:
		imp, err = s.importClient.create(ctx, mcsv1beta1.ServiceImportKindName, plan.Import(service, merged, nil))
	case !written:
		imp, err = s.importClient.change(ctx, imp, plan.Import(service, merged, imp))
	}
	if err != nil {
		return err
	}

	status := plan.ImportStatus{Import: imp, Exports: exports}
	providers, withheld, collected := o.providers(self, imp, exports)
	var derived *corev1.Service
	if derived, status.Err = s.keepDerived(ctx, service, imp, merged); derived != nil {
		if imp, err = s.importClient.change(ctx, imp, plan.Addressed(imp, derived, merged)); err != nil {
			return err
		}
		// Endpoints are kept current even when the derived Service is not.
		target := plan.Target{HubID: s.controller.HubID, Service: service, Import: imp, Derived: derived.Name}
		status.Err = cmp.Or(status.Err, s.apply(ctx, target.Diff(plan.Copies(providers, held, nil), held)))
	}
	if status.Err = s.steady(failureKey{service, true}, status.Err); raced(status.Err) {
		return status.Err
	}
	status.Unsupported = familyRefused(status.Err)

	next := imp.DeepCopy()
	next.Status.EndpointSliceObjects, next.Status.Clusters = mcsv1beta1.EndpointSliceObjectsPresent, nil
	for _, export := range exports {
		next.Status.Clusters = append(next.Status.Clusters, mcsv1beta1.ClusterStatus{Cluster: plan.ClusterID(export.Member)})
	}
	if collected || status.Err != nil {
		setConditions(&next.Status.Conditions, imp.Generation, status.Ready(), plan.Reach(providers, withheld))
	}
	_, err = s.importClient.change(ctx, imp, next, "status")
	return cmp.Or(status.Err, err)
}

// providers also returns the simulated exporters that the importer does not get, and
// whether every exporter that answers has been heard.
func (o offers) providers(self endpoints.Member, imp *mcsv1beta1.ServiceImport, exports []plan.Export) (providers []plan.Provider, withheld []string, collected bool) {
	collected = true
	for _, export := range exports {
		m, source := o.members[export.Member], o.sources[export.Member]
		if m.Simulated && !self.Simulated {
			withheld = append(withheld, m.Name)
			continue
		}
		provider := plan.Provider{Name: m.Name, Silent: m.Silent, Local: m.UID == self.UID}
		// A stand-in does not know which ports its member offers.
		if !slices.Contains(o.unheard, m.Name) {
			provider.Known, provider.Slices, provider.Ports = source.Known, source.Slices, plan.Routes(imp, export)
		}
		collected = collected && (provider.Known || !m.Ready || source.Err != nil)
		providers = append(providers, provider)
	}
	// An import that was deleted by hand no longer speaks for them, but their slices may still be there.
	for _, name := range o.unheard {
		if !slices.ContainsFunc(exports, func(e plan.Export) bool { return e.Member == name }) {
			providers = append(providers, plan.Provider{Name: name, Silent: o.members[name].Silent})
		}
	}
	return providers, withheld, collected
}

// withdraw removes what the hub made for an import. It does not count on the member to collect garbage.
func (s *session) withdraw(ctx context.Context, service types.NamespacedName, imp *mcsv1beta1.ServiceImport, held []*discoveryv1.EndpointSlice) error {
	if err := s.apply(ctx, plan.Changes{Delete: held}); err != nil {
		return err
	}
	for _, derived := range s.derived(service) {
		if err := s.deleteDerived(ctx, derived); err != nil {
			return err
		}
	}
	if imp != nil && plan.Generated(imp) && imp.DeletionTimestamp == nil {
		return s.importClient.delete(ctx, imp)
	}
	return nil
}
