package services

import (
	"context"
	"errors"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// fleetExports is what the fleet exports under one name, as one importer sees it.
type fleetExports struct {
	// exports are the valid ones that are known, oldest first.
	exports []plan.Export
	// unlisted are the members that the importer has endpoints from, but whose exports have not been listed since the hub started.
	unlisted []string
	// pending says that some member has an export, but its Services have not been listed yet.
	pending bool
	members map[string]endpoints.MemberSlices
}

func (c *Controller) readExports(service types.NamespacedName, imp *mcsv1beta1.ServiceImport, existing []*discoveryv1.EndpointSlice) fleetExports {
	fleet := fleetExports{members: map[string]endpoints.MemberSlices{}}
	for _, m := range c.Endpoints.Slices(service) {
		fleet.members[m.Name] = m
		if caches := c.cachesOf(m.Incarnation); caches != nil && caches.exports.State().Listed {
			export := caches.exports.Get(service)
			if export == nil {
				continue
			}
			if caches.services.State().Listed {
				if valid := plan.ExportOf(m.Name, export, caches.services.Get(service)); valid != nil {
					fleet.exports = append(fleet.exports, *valid)
				}
				continue
			}
			fleet.pending = true
		}
		if plan.ShowsExporter(m.Name, imp, existing) {
			fleet.unlisted = append(fleet.unlisted, m.Name)
		}
	}
	slices.SortFunc(fleet.exports, plan.ByAge)
	return fleet
}

// reconcileExportImport writes the member's import of one Service, and the status of its export.
func (r *memberReconciler) reconcileExportImport(ctx context.Context, service types.NamespacedName, self endpoints.MemberState) error {
	if !r.exports.State().Synced || !r.imports.State().Synced {
		return nil
	}
	// The state is read before the contents, so that a list that ends in between leads to another pass.
	watching := r.services.State().Synced && r.namespaces.State().Synced
	export, imp, existing := r.exports.Get(service), r.imports.Get(service), r.copiesOf(service, plan.ImportController)
	if export == nil && imp == nil && len(existing)+len(r.derivedServices(service)) == 0 && !r.controller.isExported(service) {
		return nil
	}
	if r.watchServices(); !watching {
		return nil
	}
	if self.Cascading {
		return r.deleteImport(ctx, service, imp, existing)
	}
	fleet := r.controller.readExports(service, imp, existing)
	return errors.Join(r.reconcileImport(ctx, service, self, fleet, imp, existing), r.updateExportStatus(ctx, service, self, fleet, export))
}

func (r *memberReconciler) updateExportStatus(ctx context.Context, service types.NamespacedName, self endpoints.MemberState, fleet fleetExports, export *mcsv1beta1.ServiceExport) error {
	if export == nil || export.DeletionTimestamp != nil {
		return nil
	}
	own, exported := fleet.members[self.Name], r.services.Get(service)
	status := plan.ExportStatus{
		Service: exported, Export: plan.ExportOf(self.Name, export, exported),
		Simulated: self.Simulated, Listed: own.Listed, InvalidAddresses: own.InvalidAddresses, Err: own.Err,
	}
	if len(fleet.unlisted) == 0 {
		status.Merged = plan.Merge(fleet.exports)
	}
	next := export.DeepCopy()
	setConditions(&next.Status.Conditions, export.Generation, status.Conditions()...)
	_, err := r.exportClient.patch(ctx, export, next, "status")
	return err
}

func setConditions(stored *[]metav1.Condition, generation int64, conditions ...metav1.Condition) {
	for _, condition := range conditions {
		condition.ObservedGeneration = generation
		meta.SetStatusCondition(stored, condition)
	}
}

// Imports returns the ServiceImports last seen in a member, which must not be changed.
func (c *Controller) Imports(member *corev1alpha1.FederatedCluster) []*mcsv1beta1.ServiceImport {
	if caches := c.cachesOf(health.Incarnation(member)); caches != nil {
		return caches.imports.List()
	}
	return nil
}
