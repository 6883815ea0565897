package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// comparison is one federated object before and after; either may be nil.
type comparison struct {
	hub                   *snapshot.Contents
	lookup                Lookup
	ref                   resource.Ref
	typeBefore, typeAfter *corev1alpha1.FederatedTypeConfig
	before, after         corev1alpha1.GenericFederatedObject
}

func (c comparison) object() Object {
	object := Object{Ref: overview.RefOf(c.ref), DataLeft: decide.DataLeftBehind(c.before, c.after)}
	for _, member := range c.hub.Clusters {
		effect, gain := c.copyIn(member.Name)
		if effect.Action == "" {
			continue
		}
		if member.IsPaused() {
			effect.Message = cmp.Or(effect.Message, "once the member is resumed")
		} else if !member.IsReady() {
			effect.Message = cmp.Or(effect.Message, "once the member is ready")
		}
		object.Copies = append(object.Copies, effect)
		if gain > 0 {
			object.MovesTo = append(object.MovesTo, member.Name)
		} else if gain < 0 {
			object.MovesFrom = append(object.MovesFrom, member.Name)
		}
	}
	if object.MovesFrom == nil || object.MovesTo == nil {
		object.MovesFrom, object.MovesTo = nil, nil
	}
	if c.after != nil {
		for _, problem := range c.after.GetSpec().Problems {
			if c.before == nil || !slices.Contains(c.before.GetSpec().Problems, problem) {
				object.Problems = append(object.Problems, problem.Message)
			}
		}
		object.Problems = append(object.Problems, c.newPins()...)
	}
	return object
}

// newPins says why the change would leave a workload in a member that it is asked to leave.
func (c comparison) newPins() (lines []string) {
	for _, pin := range c.after.GetSpec().Pinned {
		if resource.IsWorkload(c.after) && (c.before == nil || !resource.IsPinned(c.before.GetSpec(), pin.Cluster)) {
			lines = append(lines, fmt.Sprintf("It stays in %s. %s", pin.Cluster, pin.Message))
		}
	}
	return lines
}

func hasCopy(federated corev1alpha1.GenericFederatedObject, member string) bool {
	return federated != nil && !resource.DryRun(federated) && resource.IsPlaced(federated.GetSpec(), member)
}

// copyIn returns the effect in one member. gain is positive if the member gets more work, and negative if it loses some.
func (c comparison) copyIn(member string) (effect Copy, gain int64) {
	effect.Member = member
	var old *unstructured.Unstructured
	if hasCopy(c.before, member) && !health.LacksCopy(c.before, member) {
		// A copy whose overrides fail today is compared as if it were not there.
		old, _ = decide.Delivery{Federated: c.before, Type: c.typeBefore, Member: member, HubID: c.hub.HubID()}.Copy(nil)
	}

	if !hasCopy(c.after, member) {
		if old == nil {
			return effect, 0
		}
		before, live := decide.Delivery{Federated: c.before, HubID: c.hub.HubID()}, c.lookup(member, c.typeAfter, c.ref)
		if live == nil {
			live = old
		} else if !before.Owns(live) {
			return effect, 0
		}
		if effect = removal(c.after, c.ref, member, live); effect.Action == Release {
			return effect, 0
		}
		if resource.IsDefaultAccount(c.ref) {
			return settingsWithdrawn(before, member, live), 0
		}
		effect.Diff = diff(old, nil)
		return effect, -1
	}

	delivery := decide.Delivery{Federated: c.after, Type: c.typeAfter, Member: member, HubID: c.hub.HubID()}
	if old == nil {
		if old = c.lookup(member, c.typeAfter, c.ref); old != nil && !delivery.Owns(old) {
			if delivery.UsesAsItIs(old) {
				return effect, 0
			}
			if conflict := delivery.Adopts(old); conflict != nil {
				return Copy{Member: member, Action: Blocked, Message: conflict.Message}, 0
			}
			effect.Message = takeover(delivery)
		}
	}
	next, err := delivery.Copy(old)
	if err != nil {
		return Copy{Member: member, Action: Blocked, Message: err.Error()}, 0
	}
	if effect.Diff = diff(old, next); old == nil {
		effect.Action = Create
		return effect, 1
	}
	if effect.Diff != "" || effect.Message != "" {
		effect.Action = Change
	}
	replicas := c.typeAfter.Spec.PathDefinition.ReplicasSpec
	return effect, resource.CountAt(next, replicas) - resource.CountAt(old, replicas)
}

// takeover says what becomes of an object in the member that the hub may write to and does not own.
func takeover(delivery decide.Delivery) string {
	if delivery.IsDefaultAccount() {
		return "adds settings to the member's own account"
	}
	return "adopts the object that is there"
}

// settingsWithdrawn is what happens to a default ServiceAccount in place of a deletion.
func settingsWithdrawn(delivery decide.Delivery, member string, live *unstructured.Unstructured) Copy {
	return Copy{Member: member, Action: Change, Message: "the account stays, without the hub's settings", Diff: diff(live, delivery.WithoutSettings(live))}
}

// removal says whether a copy that leaves a member is deleted or left there. federated is nil if it goes with its source.
func removal(federated corev1alpha1.GenericFederatedObject, ref resource.Ref, member string, live *unstructured.Unstructured) Copy {
	switch {
	case federated != nil && decide.Orphans(federated, member, live):
		return Copy{Member: member, Action: Release}
	case federated != nil && decide.SparesData(federated, member):
		return Copy{Member: member, Action: Release, Message: "its data stays"}
	case ref.GroupKind == resource.NamespaceKind, ref.GroupKind == resource.CRDKind:
		return Copy{Member: member, Action: Delete, Message: "unless it holds something that the hub does not manage"}
	}
	return Copy{Member: member, Action: Delete}
}
