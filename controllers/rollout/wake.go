package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// batch gathers the reports of several copies and members into one pass.
	batch = 100 * time.Millisecond
	// longestPause bounds pauseAfter, since a pass may also be slow because the machine is.
	longestPause = 2 * time.Second
)

// pauseAfter keeps a large unit, whose passes take long, to about a fifth of a processor.
func pauseAfter(pass time.Duration) time.Duration {
	if pass < batch/4 {
		return 0
	}
	return min(4*pass, longestPause)
}

// wake queues units after a delay, or after their own pause if that is longer. A failover does not wait.
func (c *Controller) wake(delay time.Duration, priority queue.Priority, units ...resource.Ref) {
	for _, unit := range units {
		after := delay
		if stored, known := c.memories.Load(unit); known && priority != queue.Urgent {
			after = max(after, time.Duration(stored.(*memory).pause.Load()))
		}
		c.queue.AddAfter(after, priority, unit)
	}
}

func (c *Controller) hubChanged(change catalog.Change) {
	switch change.Topic {
	case catalog.Federated:
		c.wake(0, change.Priority, append(unitsOf(change.Before, change.After), c.Catalog.UnitsNaming(change.Ref)...)...)
	case catalog.Rollout, catalog.Revision:
		c.wake(0, change.Priority, change.Ref)
	case catalog.Setting:
		switch change.Ref.GroupKind {
		case catalog.OverridePolicyKind:
			c.wake(0, change.Priority, unitsOf(c.Catalog.BoundTo(change.Ref)...)...)
		case catalog.PropagationPolicyKind:
			c.wake(0, change.Priority, c.rolloutsIn(change.Ref.Namespace)...)
		}
	case catalog.Owed:
		c.wake(0, change.Priority, c.rolloutsIn(change.Ref.Namespace)...)
	case catalog.Source:
		// A revision keeps an object without a federated object for as long as its source seems to live.
		if units := c.Catalog.UnitsNaming(change.Ref); len(units) > 0 && c.Catalog.Federated(change.Ref) == nil {
			c.wake(batch, change.Priority, units...)
		}
		// A Job may end on the hub after its copies have last changed.
		if change.Ref.GroupKind == resource.JobKind {
			c.wake(batch, change.Priority, owed.UnitsOf(c.Catalog, change.Ref)...)
		}
	case catalog.Removal:
		c.copyChanged(change.Ref, change.Priority)
	case catalog.Type, catalog.Members:
		c.wake(batch, change.Priority, c.rolloutsIn("")...)
	}
}

// copyChanged costs next to nothing while every rollout is at rest.
func (c *Controller) copyChanged(ref resource.Ref, priority queue.Priority) {
	if c.restless.Load() == 0 {
		return
	}
	units := append(unitsOf(c.Catalog.Federated(ref)), c.Catalog.UnitsNaming(ref)...)
	if ref.GroupKind == resource.JobKind {
		units = append(units, owed.UnitsOf(c.Catalog, ref)...)
	}
	c.wakeRestless(priority, units)
}

func (c *Controller) findingsChanged(_ string, ref resource.Ref) {
	if ref.Name != "" {
		c.copyChanged(ref, queue.Normal)
	} else if c.restless.Load() > 0 {
		c.wakeRestless(queue.Normal, c.rolloutsIn(""))
	}
}

func (c *Controller) wakeRestless(priority queue.Priority, units []resource.Ref) {
	for _, unit := range units {
		if stored, known := c.memories.Load(unit); known && stored.(*memory).restless.Load() {
			c.wake(batch, min(priority, queue.Normal), unit)
		}
	}
}

// unitsOf returns the units that some federated objects, which may be nil, are in.
func unitsOf(objects ...corev1alpha1.GenericFederatedObject) []resource.Ref {
	units := sets.New[resource.Ref]()
	for _, federated := range objects {
		if unit, staged := resource.UnitOf(federated); staged {
			units.Insert(unit)
		}
	}
	return units.UnsortedList()
}

// rolloutsIn returns the units that have a FleetRollout in a namespace, or in any if that is empty.
func (c *Controller) rolloutsIn(namespace string) (units []resource.Ref) {
	for _, rollout := range c.Catalog.AllRollouts() {
		if namespace == "" || rollout.Namespace == namespace {
			units = append(units, resource.Ref{GroupKind: resource.RolloutKind, Namespace: rollout.Namespace, Name: rollout.Name})
		}
	}
	return units
}

// allUnits returns every unit that anything stored belongs to, some of them twice.
func (c *Controller) allUnits() []resource.Ref {
	units := append(unitsOf(c.Catalog.AllFederated()...), c.rolloutsIn("")...)
	revisions, _ := c.Catalog.All(&fleetv1alpha1.FleetRevisionList{})
	for _, stored := range revisions {
		units = append(units, resource.UnitRef(stored.GetNamespace(), stored.(*fleetv1alpha1.FleetRevision).Spec.Policy))
	}
	templates, _ := c.Catalog.All(&fleetv1alpha1.RevisionTemplateList{})
	for _, stored := range templates {
		units = append(units, resource.UnitRef(stored.GetNamespace(), stored.(*fleetv1alpha1.RevisionTemplate).Spec.Policy))
	}
	for _, job := range c.Catalog.AllOwed() {
		if unit, staged := resource.UnitOfOwed(job); staged {
			units = append(units, unit)
		}
	}
	return units
}
