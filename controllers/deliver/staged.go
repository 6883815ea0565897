package deliver

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file keeps a session in step with its member's views. One view can depend on any object of its unit,
// so a change queues the unit, and a worker then queues the objects whose views differ.

// view returns an object as the member is to hold it.
func (s *session) view(ref resource.Ref) revision.View { return s.Catalog.For(s.member.Name, ref) }

// taskFor makes the task that delivers or withdraws a view.
func (s *session) taskFor(ref resource.Ref, view revision.View, config *corev1alpha1.FederatedTypeConfig, priority queue.Priority) task {
	return task{
		Delivery: view.Delivery(config, s.member.Name, s.HubID), view: view,
		ref: ref, client: s.member.Dynamic.Resource(config.GVR()).Namespace(ref.Namespace), priority: priority,
	}
}

// unitsConcerned returns the units in which a change on the hub may alter what any member is to hold.
func unitsConcerned(hub *catalog.Catalog, change catalog.Change) (units []resource.Ref) {
	addUnitOf := func(federated corev1alpha1.GenericFederatedObject) {
		if unit, marked := resource.UnitOf(federated); marked {
			units = append(units, unit)
		}
	}
	switch change.Topic {
	case catalog.Rollout:
		if change.MovesMembers() {
			units = append(units, change.Ref)
		}
	case catalog.Revision:
		units = append(units, change.Ref)
	case catalog.Removal:
		units = hub.UnitsNaming(change.Ref)
	case catalog.Source:
		if units = hub.UnitsNaming(change.Ref); len(units) > 0 && hub.Federated(change.Ref) != nil {
			return nil // The federated object tells of what matters.
		}
	case catalog.Members, catalog.Setting, catalog.Type:
		namespace := change.Ref.Namespace
		if change.Topic == catalog.Setting && change.Ref.GroupKind == resource.NamespaceKind {
			namespace = change.Ref.Name
		}
		for _, rollout := range hub.AllRollouts() {
			if namespace == "" || namespace == rollout.Namespace {
				units = append(units, resource.UnitRef(rollout.Namespace, rollout.Spec.Policy))
			}
		}
	case catalog.Federated:
		units = hub.UnitsNaming(change.Ref)
		for _, federated := range []corev1alpha1.GenericFederatedObject{change.Before, change.After} {
			if addUnitOf(federated); federated != nil && hub.AnyRollout() {
				for _, need := range federated.GetSpec().Needs {
					addUnitOf(hub.Federated(resource.NeedRef(need)))
				}
			}
		}
	}
	return units
}

// followViews queues the objects of a unit whose views have changed since they were last handled.
func (s *session) followViews(unit resource.Ref, priority queue.Priority) {
	refs := sets.New(s.Catalog.UnitRefs(unit)...)
	for ref, seen := range s.views.Range {
		// The unit may have ended, or dropped the object with a revision.
		if seen.(seenView).unit == unit {
			refs.Insert(ref.(resource.Ref))
		}
	}
	for ref := range refs {
		stored, known := s.views.Load(ref)
		seen, _ := stored.(seenView)
		if view := s.view(ref); seen.key != view.Key() || (known && !view.Staged()) {
			s.queue.Add(priority, ref)
		}
	}
}

// seenView is a staged object's view as it was last handled.
type seenView struct {
	unit resource.Ref
	key  revision.Key
}

// beginAttempt returns the view to act on, and tells the subscribers if it has changed, since not every view leads to a result.
func (s *session) beginAttempt(ref resource.Ref, priority queue.Priority) revision.View {
	view := s.view(ref)
	var stored any
	if view.Staged() {
		stored, _ = s.views.Swap(ref, seenView{view.Unit, view.Key()})
	} else {
		stored, _ = s.views.LoadAndDelete(ref)
	}
	if seen, _ := stored.(seenView); seen.key != view.Key() {
		// A change that followViews has just compared with the former key would otherwise be missed.
		if s.view(ref).Key() != view.Key() {
			s.queue.Add(priority, ref)
		}
		s.notify(ref, priority)
	}
	return view
}

// awaitingRevision is the result for an object that the member's revision lacks.
func awaitingRevision(view revision.View) Result {
	return resultOf(corev1alpha1.WaitingForTurn, fmt.Sprintf("It is not in the member's revision, and is written at its turn in rollout %s.", view.Unit.Name)).Result
}

// keptByRevision is the result for an order that waits for the member's turn.
func keptByRevision(view revision.View) Result {
	return resultOf(corev1alpha1.WaitingForTurn, fmt.Sprintf("It is in the member's revision, and stays until its turn in rollout %s.", view.Unit.Name)).Result
}

// CleanedUp reports whether a member has removed what only a revision that it has left gave it. It is false while that is not known.
func (d *Deliverer) CleanedUp(member string, unit resource.Ref, left int64) bool {
	s := d.session(member)
	if s == nil {
		return false
	}
	for _, stored := range d.Catalog.Revisions(unit) {
		if stored.Spec.Revision == left && slices.ContainsFunc(revision.Names(stored), s.awaitsRemoval) {
			return false
		}
	}
	return true
}

// awaitsRemoval reports whether a rollout has the member give up a copy, which it has yet to do.
func (s *session) awaitsRemoval(ref resource.Ref) bool {
	view := s.view(ref)
	if !view.TakenBack || s.Catalog.Type(ref.GroupKind) == nil {
		return false
	}
	result, tried := s.resultFor(ref, view, view.Federated)
	return !tried || !result.Gone
}

// resultFor returns the last result for a name, if that is of this view and of this federated object.
func (s *session) resultFor(ref resource.Ref, view revision.View, federated corev1alpha1.GenericFederatedObject) (Result, bool) {
	result, found := s.result(ref)
	if found && federated != nil && result.UID == federated.GetUID() && result.Generation == federated.GetGeneration() && result.view == view.Key() {
		return result, true
	}
	return Result{}, false
}
