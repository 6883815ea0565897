package catalog

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func removalIndex(object client.Object) []string {
	ref := resource.RemovedRef(object.(*fleetv1alpha1.Removal))
	return []string{"source " + ref.String(), "kind " + ref.GroupKind.String(), "namespace " + ref.Namespace}
}

// removalChanged publishes under the deleted object's name. A change of status alone is no change.
func (c *Catalog) removalChanged(before, after client.Object, initial bool) {
	if !sameSpec(before, after) {
		c.publish(Change{Topic: Removal, Ref: resource.RemovedRef(cmp.Or(after, before).(*fleetv1alpha1.Removal)), Priority: queue.PriorityOf(initial)})
	}
}

// AllRemovals returns every order that some member has yet to carry out.
func (c *Catalog) AllRemovals() []*fleetv1alpha1.Removal {
	return all[*fleetv1alpha1.Removal](c.removals.List())
}

// Removals returns the orders for the deleted objects of one name, oldest first.
func (c *Catalog) Removals(ref resource.Ref) []*fleetv1alpha1.Removal {
	found := all[*fleetv1alpha1.Removal](c.removals.ByIndex("source " + ref.String()))
	slices.SortFunc(found, func(a, b *fleetv1alpha1.Removal) int { return resource.CompareAge(a, b) })
	return found
}

// RemovalsIn returns the orders for the objects that were in a namespace.
func (c *Catalog) RemovalsIn(namespace string) []*fleetv1alpha1.Removal {
	return all[*fleetv1alpha1.Removal](c.removals.ByIndex("namespace " + namespace))
}

// RemovalsOfKind returns the orders for the deleted objects of a kind.
func (c *Catalog) RemovalsOfKind(kind schema.GroupKind) []*fleetv1alpha1.Removal {
	return all[*fleetv1alpha1.Removal](c.removals.ByIndex("kind " + kind.String()))
}

func owedIndex(object client.Object) []string {
	owed := object.(*fleetv1alpha1.OwedJob)
	keys := []string{"namespace " + owed.Namespace}
	for _, ref := range resource.OwedRefs(owed) {
		keys = append(keys, "keeps "+ref.String())
	}
	return keys
}

// owedChanged publishes under the Job's name. A change of status alone is no change.
func (c *Catalog) owedChanged(before, after client.Object, initial bool) {
	if !sameSpec(before, after) {
		c.publish(Change{Topic: Owed, Ref: resource.KeptRef(cmp.Or(after, before).(*fleetv1alpha1.OwedJob).Spec.Job), Priority: queue.PriorityOf(initial)})
	}
}

// AllOwed returns every Job that some member owes.
func (c *Catalog) AllOwed() []*fleetv1alpha1.OwedJob {
	return all[*fleetv1alpha1.OwedJob](c.owed.List())
}

// OwedIn returns the owed Jobs of a namespace, in no order.
func (c *Catalog) OwedIn(namespace string) []*fleetv1alpha1.OwedJob {
	return all[*fleetv1alpha1.OwedJob](c.owed.ByIndex("namespace " + namespace))
}

// OwedWith returns the owed Jobs that are an object, or that need it.
func (c *Catalog) OwedWith(ref resource.Ref) []*fleetv1alpha1.OwedJob {
	return all[*fleetv1alpha1.OwedJob](c.owed.ByIndex("keeps " + ref.String()))
}

// AwaitOwed returns once the catalog has every OwedJob that is stored now, or ctx has ended.
// Each kind has a watch of its own, so it may otherwise see a workload's change ahead of the Job that must come first.
func (c *Catalog) AwaitOwed(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, longestLag/10, true, func(ctx context.Context) (bool, error) { // Only the end of ctx is an error.
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(fleetv1alpha1.SchemeGroupVersion.WithKind("OwedJobList"))
		if c.client.List(ctx, &list) != nil {
			return false, nil
		}
		return !slices.ContainsFunc(list.Items, func(owed metav1.PartialObjectMetadata) bool { return c.owed.WaitFor(ctx, &owed) != nil }), nil
	})
}
