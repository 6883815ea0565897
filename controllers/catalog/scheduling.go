package catalog

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
)

// Placements returns every Placement, in no order.
func (c *Catalog) Placements() []*schedulingv1alpha1.Placement {
	return all[*schedulingv1alpha1.Placement](c.placements.List())
}

// Locations returns every Location, in no order.
func (c *Catalog) Locations() []*schedulingv1alpha1.Location {
	return all[*schedulingv1alpha1.Location](c.locations.List())
}

// Namespaces returns every namespace of the hub, in no order.
func (c *Catalog) Namespaces() []*corev1.Namespace {
	return all[*corev1.Namespace](c.namespaces.List())
}

func (c *Catalog) schedulingChanged(_, _ client.Object, initial bool) {
	c.publish(Change{Topic: Scheduling, Priority: queue.PriorityOf(initial)})
}
