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

	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// offers is what the fleet exports under one name, as one importer sees it.
type offers struct {
	// exports are the valid ones that are known, oldest first.
	exports []plan.Export
	// unheard are the members that the importer has endpoints from, but whose exports have not been listed since the hub started.
	unheard []string
	// arriving says that some export is about to be known.
	arriving bool
	members  map[string]endpoints.Member
	sources  map[string]endpoints.Source
}

func (c *Controller) offers(service types.NamespacedName, imp *mcsv1beta1.ServiceImport, held []*discoveryv1.EndpointSlice) offers {
	o := offers{members: map[string]endpoints.Member{}, sources: c.sources(service)}
	for _, m := range c.Endpoints.Members() {
		if m.Leaving {
			continue
		}
		o.members[m.Name] = m
		if at := c.site(m.UID); at != nil && at.exports.State().Known {
			export := at.exports.Get(service)
			if export == nil {
				continue
			}
			if at.services.State().Known {
				if valid := plan.ExportOf(m.Name, export, at.services.Get(service)); valid != nil {
					o.exports = append(o.exports, *valid)
				}
				continue
			}
			o.arriving = true
		}
		if plan.Imports(m.Name, imp, held) {
			o.unheard = append(o.unheard, m.Name)
		}
	}
	slices.SortFunc(o.exports, plan.ByAge)
	return o
}

// standard sees to the member's export and import of one Service.
func (s *session) standard(ctx context.Context, service types.NamespacedName, self endpoints.Member) error {
	if !s.exports.State().Fresh || !s.imports.State().Fresh {
		return nil
	}
	// Read first: a listing that ends in between then leads to another pass.
	watching := s.services.State().Fresh && s.namespaces.State().Fresh
	export, imp, held := s.exports.Get(service), s.imports.Get(service), s.held(service, plan.ImportController)
	if export == nil && imp == nil && len(held)+len(s.derived(service)) == 0 && !s.controller.exported(service) {
		return nil
	}
	if s.watchServices(); !watching {
		return nil
	}
	if self.Emptying {
		return s.withdraw(ctx, service, imp, held)
	}
	o := s.controller.offers(service, imp, held)
	return errors.Join(s.keepImport(ctx, service, self, o, imp, held), s.reportExport(ctx, service, self, o, export))
}

func (s *session) reportExport(ctx context.Context, service types.NamespacedName, self endpoints.Member, o offers, export *mcsv1beta1.ServiceExport) error {
	if export == nil || export.DeletionTimestamp != nil {
		return nil
	}
	source, exported := o.sources[self.Name], s.services.Get(service)
	status := plan.ExportStatus{
		Service: exported, Export: plan.ExportOf(self.Name, export, exported),
		Simulated: self.Simulated, Collected: source.Known, Refused: source.Refused, Err: source.Err,
	}
	if len(o.unheard) == 0 {
		status.Merged = plan.Merge(o.exports)
	}
	next := export.DeepCopy()
	setConditions(&next.Status.Conditions, export.Generation, status.Conditions()...)
	_, err := s.exportClient.change(ctx, export, next, "status")
	return err
}

func setConditions(stored *[]metav1.Condition, generation int64, conditions ...metav1.Condition) {
	for _, condition := range conditions {
		condition.ObservedGeneration = generation
		meta.SetStatusCondition(stored, condition)
	}
}
