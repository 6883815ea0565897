package catalog

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Topic says which of the catalog's answers has changed.
type Topic int

// Each topic but Members, Capacity and Scheduling is about one Ref.
const (
	// Source is a source's content or status.
	Source Topic = iota
	// Federated is a federated object, its status aside.
	Federated
	// Attached is the set of sources that name an object as their leader.
	Attached
	// Status is a change to the status of a source or of its federated object, or to its CollectedStatus or PropagatedVersion.
	Status
	// Setting is a policy, profile, webhook, type config, MultiClusterService or Namespace.
	Setting
	// Type is a kind's type config, or its SourceState. The Ref has only the kind.
	Type
	// Networking is any change, status included, to a kind in networkingStores, to a Service's federated object, or to the revisions that members hold of it.
	Networking
	// Members is anything about the members that can cause a new decision.
	Members
	// Capacity is the members' resources, which matter only to an object that waits for room.
	Capacity
	// Scheduling is any Placement or Location, its status included.
	Scheduling
	// Removal is an order to remove the copies of a deleted object, which the Ref names.
	Removal
	// Owed is a Job that members owe, which the Ref names.
	Owed
	// Rollout is a FleetRollout, its status included.
	Rollout
	// Revision is a FleetRevision or a RevisionTemplate. The Ref names its FleetRollout.
	Revision
)

// The kinds in a Setting's Ref. A cluster-wide policy has the same kind and no namespace.
var (
	PropagationPolicyKind   = schema.GroupKind{Kind: "PropagationPolicy"}
	OverridePolicyKind      = schema.GroupKind{Kind: "OverridePolicy"}
	TypeConfigKind          = corev1alpha1.Kind("FederatedTypeConfig")
	ProfileKind             = schema.GroupKind{Kind: "SchedulingProfile"}
	WebhookKind             = schema.GroupKind{Kind: "SchedulerPluginWebhookConfiguration"}
	MultiClusterServiceKind = schema.GroupKind{Kind: "MultiClusterService"}
)

// Change tells a subscriber to look again.
type Change struct {
	Topic Topic
	Ref   resource.Ref
	// Priority is Backlog for an object that is not new, only newly read, and Urgent for a failover.
	Priority queue.Priority
	// Before and After are set for Federated; nil where it does not exist.
	Before, After corev1alpha1.GenericFederatedObject
	// RolloutBefore and RolloutAfter are the same for Rollout.
	RolloutBefore, RolloutAfter *fleetv1alpha1.FleetRollout
}

// Subscribe calls notify, which must not block, after every later change.
func (c *Catalog) Subscribe(notify func(Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribers = append(slices.Clip(c.subscribers), notify)
}

func (c *Catalog) publish(change Change) {
	c.mu.RLock()
	subscribers := c.subscribers
	c.mu.RUnlock()
	for _, notify := range subscribers {
		notify(change)
	}
}

// sameSpec reports whether an update touched nothing but status.
func sameSpec(before, after client.Object) bool {
	return before != nil && after != nil && before.GetUID() == after.GetUID() && before.GetGeneration() == after.GetGeneration() &&
		before.GetDeletionTimestamp().Equal(after.GetDeletionTimestamp()) &&
		maps.Equal(before.GetLabels(), after.GetLabels()) && maps.Equal(before.GetAnnotations(), after.GetAnnotations())
}

func (c *Catalog) federatedChanged(before, after client.Object, initial bool) {
	change := Change{Topic: Federated, Priority: queue.PriorityOf(initial)}
	change.Before, _ = before.(corev1alpha1.GenericFederatedObject)
	change.After, _ = after.(corev1alpha1.GenericFederatedObject)
	change.Ref = resource.SourceRef(cmp.Or(change.After, change.Before))
	if change.Ref.GroupKind == resource.ServiceKind {
		c.publish(Change{Topic: Networking, Ref: change.Ref, Priority: change.Priority})
	}
	if sameSpec(before, after) && slices.Equal(before.GetFinalizers(), after.GetFinalizers()) && len(before.GetOwnerReferences()) == len(after.GetOwnerReferences()) {
		c.publish(Change{Topic: Status, Ref: change.Ref})
		return
	}
	if change.After != nil && c.AwaitsFailover(change.Before) && !resource.Placed(change.Before.GetSpec()).Equal(resource.Placed(change.After.GetSpec())) {
		change.Priority = queue.Urgent
	}
	c.publish(change)
}

// publisher returns a store's callback, which tells of each change under a topic. A Setting's status is no change.
func (c *Catalog) publisher(topic Topic, kind schema.GroupKind) func(before, after client.Object, initial bool) {
	return func(before, after client.Object, initial bool) {
		if topic != Setting || !sameSpec(before, after) {
			object := cmp.Or(after, before)
			c.publish(Change{Topic: topic, Ref: resource.Ref{GroupKind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}, Priority: queue.PriorityOf(initial)})
		}
	}
}

func (c *Catalog) recordChanged(before, _ client.Object, _ bool) {
	if before == nil {
		return
	}
	if owner := c.FederatedNamed(before.GetNamespace(), before.GetName()); owner != nil && metav1.IsControlledBy(before, owner) {
		c.publish(Change{Topic: Status, Ref: resource.SourceRef(owner)})
	}
}
