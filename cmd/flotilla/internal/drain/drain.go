// Package drain reports what has left a drained member, what it still runs, and whether waiting will change that.
package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// State says whether an object will leave.
type State string

const (
	// Moving is an object that the drain waits for.
	Moving State = "Moving"
	// Stays is an object that its data, its policy or its having started keeps in the member.
	Stays State = "Stays"
	// Stuck is an object that should move, and cannot.
	Stuck State = "Stuck"
	// Harmless is what is only worth telling: a finished Job, data that was to be left, or a copy in a member that is down.
	Harmless State = "Harmless"
)

// Fails reports whether an object in this state keeps a drain from succeeding, however long it waits.
func (s State) Fails() bool { return s == Stays || s == Stuck }

// Item is one object that the member still has.
type Item struct {
	// Object is namespace/kind/name, or kind/name if it is cluster-scoped.
	Object  string `json:"object"`
	State   State  `json:"state"`
	Message string `json:"message"`
	// With is the object for whose sake this one stays, if any.
	With string `json:"with,omitempty"`
}

func (i Item) staysWith(other string) Item {
	return Item{Object: i.Object, State: Stays, Message: "stays with " + other, With: other}
}

// remaining lists what the hub still has in the member, and the data that its workloads have left there.
func (in inspection) remaining(ctx context.Context) ([]Item, error) {
	byRef, namespaces := map[resource.Ref]Item{}, map[string]Item{}
	for ref, federated := range in.world.Objects {
		if ref.GroupKind == resource.NamespaceKind {
			continue
		}
		state, message, err := in.stateOf(ctx, federated)
		if err != nil {
			return nil, fmt.Errorf("inspect %s: %w", ref, err)
		}
		if state == Moving {
			state, message = withFailures(federated, message)
		}
		item := Item{Object: ref.Path(), State: state, Message: message}
		if namespace, pinned := in.pinnedNamespace(federated.GetSpec()); pinned && state == Stays {
			namespaces[namespace.Object], item = namespace, item.staysWith(namespace.Object)
		}
		if state != "" {
			byRef[ref] = item
		}
	}

	items, anchors := slices.Collect(maps.Values(namespaces)), in.anchors(byRef)
	for ref, item := range byRef {
		if anchor := anchors[in.accompanies(ref)]; anchor != "" {
			item = item.staysWith(anchor)
		}
		items = append(items, item)
	}
	for ref, item := range in.deleted() {
		if _, remade := byRef[ref]; !remade {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Object, b.Object) })
	return items, nil
}

// withFailures adds what delivery reports to the message of an object that is moving.
func withFailures(federated corev1alpha1.GenericFederatedObject, message string) (State, string) {
	if propagation := health.Propagation(federated); propagation.State == health.Failing {
		return Stuck, "cannot move: " + propagation.Message
	}
	entries := federated.GetStatus().Clusters
	if i := slices.IndexFunc(entries, health.DeliveryFailed); i >= 0 {
		message += fmt.Sprintf("; %s reports %s: %s", entries[i].Cluster, entries[i].Status, entries[i].Message)
	}
	return Moving, message
}

// anchors names, for each namespace that has one, a workload that stays and keeps the Services and the like beside it.
func (in inspection) anchors(items map[resource.Ref]Item) map[string]string {
	anchors := map[string]string{}
	for ref, item := range items {
		federated := in.world.Objects[ref]
		spec := federated.GetSpec()
		keepsOthers := resource.IsPinned(spec, in.member.Name) || resource.ClaimsIn(spec, in.member.Name).Cluster != ""
		if other := anchors[ref.Namespace]; item.State.Fails() && resource.IsWorkload(federated) && keepsOthers && (other == "" || item.Object < other) {
			anchors[ref.Namespace] = item.Object
		}
	}
	return anchors
}

// accompanies returns the namespace for whose workloads an object is held in the member, or "".
func (in inspection) accompanies(ref resource.Ref) string {
	federated := in.world.Objects[ref]
	spec := federated.GetSpec()
	held := slices.ContainsFunc(spec.Held, func(hold corev1alpha1.HeldReplicas) bool { return hold.Cluster == in.member.Name && len(hold.For) == 0 })
	if !held || resource.IsWorkload(federated) || spec.Binding == nil {
		return ""
	}
	return cmp.Or(spec.Binding.Namespace, ref.Namespace)
}
