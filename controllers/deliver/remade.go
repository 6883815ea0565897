package deliver

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file has what happens when an object is made again before a member has removed the copy of the deleted one.

const (
	// keptDataAnnotation on the copy of a claim or a volume has the UID of the deleted source whose data it still holds.
	keptDataAnnotation = "flotilla.sh/data-of-deleted"
	// decisionWait is how long a copy is kept for a new source that has no federated object, and may never get one.
	decisionWait = 2 * time.Second
	remadePoll   = 100 * time.Millisecond
)

// remadeAs returns the UID of the living object that has taken the name of a task's deleted one, or "".
func (s *session) remadeAs(t task) types.UID {
	deleted := resource.SourceUID(t.Federated)
	if federated := s.Catalog.Federated(t.ref); federated != nil && !resource.Generated(federated) && federated.GetUID() != deleted {
		return federated.GetUID()
	}
	if source := s.Catalog.Stored(t.ref); source != nil && source.UID != deleted && source.DeletionTimestamp == nil {
		return source.UID
	}
	return ""
}

// awaitUnlistedSource holds an order that may take data while the name is in use again, but the catalog cannot show that:
// the kind has no type config, or listing it has failed. It returns nil if the order may go ahead.
func (s *session) awaitUnlistedSource(ctx context.Context, t task) *outcome {
	if _, _, listed := s.Catalog.Lookup(t.ref); listed {
		if s.remadeAs(t) != "" {
			return &outcome{after: remadePoll} // The catalog has learnt of it while the member was asked.
		}
		return nil
	}
	// The order has the version in which the source was served, and the type config may name one that is not.
	deleted := t.order.Spec.Object
	served := schema.GroupVersionResource{Group: deleted.Group, Version: deleted.Version, Resource: deleted.Resource}
	source, err := s.Catalog.Dynamic().Resource(served).Namespace(deleted.Namespace).Get(ctx, deleted.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return new(deletionFailed(fmt.Errorf("ask the hub whether it has been made again: %w", err)))
	case source.GetUID() == deleted.UID || source.GetDeletionTimestamp() != nil:
		return nil
	}
	return new(waiting(corev1alpha1.WaitingForRemoval, "It has been made again, so its copy and its data stay until the hub can propagate its kind. Check the kind's type config.", unwatchedPoll))
}

// successor returns the federated object that has taken the name of a task's deleted one, if this member is to hold its copy.
func (s *session) successor(t task) corev1alpha1.GenericFederatedObject {
	federated := s.hub.Federated(t.ref)
	if !s.involved(federated) || resource.SourceUID(federated) != s.remadeAs(t) || s.leaves(federated) || resource.DryRun(federated) {
		return nil
	}
	return federated
}

// ofLaterSource reports whether a copy is that of the object which now has the name of a task's deleted one.
func (s *session) ofLaterSource(t task, live metav1.Object) bool {
	uid, federated, source := sourceOf(live), s.Catalog.Federated(t.ref), s.Catalog.Stored(t.ref)
	living := (federated != nil && resource.SourceUID(federated) == uid) || (source != nil && source.UID == uid)
	return living && uid != resource.SourceUID(t.Federated)
}

// ofAnotherOrder reports whether a copy is that of another deleted object, which has an order of its own. That order may
// yet be dropped as needless, so the task's is not done until the copy has gone, and takes a copy that no order names.
func (s *session) ofAnotherOrder(t task, live metav1.Object) bool {
	return slices.ContainsFunc(s.pendingOrders(t.ref), func(o order) bool { return o.Spec.Object.UID == sourceOf(live) && o.Name != t.order.Name })
}

// overtakenByRun reports whether the run of the hub's present Job has replaced the copy that an order is for, and no earlier
// Job of that name is still to run. The order must not wait for that run, which may be suspended or have failed.
func (s *session) overtakenByRun(o order) bool {
	ref := resource.RemovedRef(o.Removal)
	source, live := s.Catalog.Stored(ref), s.cached(ref)
	if ref.GroupKind != resource.JobKind || source == nil || live == nil || live.SourceUID != source.UID || source.UID == o.Spec.Object.UID {
		return false
	}
	return !slices.ContainsFunc(s.debts(ref.Namespace), func(d debt) bool { return d.ref() == ref && d.uid() != source.UID && !d.closed() })
}

func sourceOf(live metav1.Object) types.UID {
	return types.UID(live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation])
}

// yielding is the outcome of an order that leaves its copy to something else, and does not hold up the name's federated object.
func yielding(message string) outcome {
	o := resultOf(corev1alpha1.WaitingForRemoval, message)
	o.yields = true
	return o
}

// passOn gives the copy of a deleted object to the one that was made in its place. It returns nil if the copy has to go.
func (s *session) passOn(ctx context.Context, t task, live *unstructured.Unstructured) (*outcome, error) {
	uid, federated := s.remadeAs(t), s.Catalog.Federated(t.ref)
	undecided := federated == nil && (t.order.firstTried.IsZero() || time.Since(t.order.firstTried) < decisionWait)
	// The federated object of an earlier source is still on its way out.
	outdated := federated != nil && resource.SourceUID(federated) != uid
	switch {
	case uid == "" || outdated || undecided:
		return &outcome{after: remadePoll}, nil
	case resource.IsStorage(t.ref.GroupKind):
		return new(s.keepData(ctx, t, live, uid)), nil
	}

	successor := s.successor(t)
	if successor == nil || t.order.refused || s.Catalog.Type(t.ref.GroupKind) == nil {
		return nil, nil
	}
	if next := (decide.Delivery{Federated: successor, Type: t.Type, Member: t.Member, HubID: t.HubID}); next.MustReplace(live) {
		return nil, nil
	}
	if holds, err := s.holdsDeletedClaim(ctx, t, live); holds || err != nil {
		return nil, err
	}
	return new(yielding("A new object of this name is being written over it.")), nil
}

// holdsDeletedClaim reports whether a workload's pods use a claim that is being deleted, and so would keep it terminating for as long as they run.
func (s *session) holdsDeletedClaim(ctx context.Context, t task, live *unstructured.Unstructured) (bool, error) {
	for _, ref := range claimsUsed(t, live) {
		for _, o := range s.pendingOrders(ref) {
			claim, err := s.member.Metadata.Resource(claimsKind.GVR()).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return false, fmt.Errorf("read volume claim %s: %w", ref.Key(), err)
			}
			removal := task{Delivery: decide.Ordered(o.Removal, o.entry, s.HubID), ref: ref}
			kept := (o.late && s.remadeAs(removal) != "") || !s.orderedToGo(memberObject{claim, ref})
			if claim.DeletionTimestamp != nil || !kept {
				return true, nil
			}
		}
	}
	return false, nil
}

func claimsUsed(t task, workload *unstructured.Unstructured) []resource.Ref {
	used := slices.Concat(resource.UsedByPods(workload), resource.UsedByPodTemplates(workload, t.Type))
	return slices.DeleteFunc(used, func(ref resource.Ref) bool { return ref.GroupKind != resource.PVCKind })
}

// keepData makes a claim or a volume the copy of a new source, by its annotations alone, since the member may refuse the rest.
func (s *session) keepData(ctx context.Context, t task, live *unstructured.Unstructured, source types.UID) outcome {
	wanted := live.DeepCopy()
	wanted.SetAnnotations(labels.Merge(live.GetAnnotations(), labels.Set{corev1alpha1.SourceUIDAnnotation: string(source)}))
	s.noteKeptData(t, live, wanted)
	if _, err := t.client.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: resource.FieldManager}); err != nil {
		return failed(corev1alpha1.UpdateFailed, corev1alpha1.UpdateTimedOut, err)
	}
	regarding := sourceReference(t)
	regarding.UID = source
	s.eventOn(regarding, t, corev1.EventTypeWarning, health.ReasonDataKept, "Keep", "It was deleted and made again while %s was behind. Its copy there still holds the old data.", t.Member)
	return gone
}

// noteKeptData marks wanted if it gives a deleted claim or volume to another source. An owed Job's need may do so ahead of the order.
func (s *session) noteKeptData(t task, live, wanted *unstructured.Unstructured) {
	if resource.IsStorage(t.ref.GroupKind) && sourceOf(live) != sourceOf(wanted) && len(s.pendingOrders(t.ref)) > 0 {
		wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{keptDataAnnotation: string(sourceOf(live))}))
	}
}

// keptDataNotice says that a copy holds the data of a deleted source. It is empty for any other.
func keptDataNotice(live metav1.Object) string {
	if live.GetAnnotations()[keptDataAnnotation] == "" {
		return ""
	}
	return "It was deleted and made again while the member was behind, so its copy there still holds the old data. " +
		"To start empty, delete it in the member. To keep the data, remove its annotation " + keptDataAnnotation + " there."
}

// awaitDeleted puts off a new copy while its namespace, its CRD or a claim that it uses is that of a deleted object. The copy
// would go with it, or keep it from going. It returns nil if the copy may be created.
func (s *session) awaitDeleted(t task, wanted *unstructured.Unstructured) *outcome {
	holders := claimsUsed(t, wanted)
	if t.ref.Namespace != "" {
		holders = append(holders, resource.Ref{GroupKind: resource.NamespaceKind, Name: t.ref.Namespace})
	}
	if resource.IsCustom(t.ref.GroupKind) {
		holders = append(holders, resource.CRDRef(t.Type))
	}
	i := slices.IndexFunc(holders, s.aboutToGo)
	if i < 0 {
		return nil
	}
	// Most such waits are over before they are worth a write to the hub.
	waited := s.since(s.changedSince, t.ref)
	if waited < time.Second {
		return &outcome{after: remadePoll}
	}
	text := fmt.Sprintf("It is created once the deleted %s has gone from the member.", describe(holders[i], holders[i].Namespace))
	return new(waiting(corev1alpha1.WaitingForRemoval, text, min(waited/10, time.Second)))
}

// aboutToGo reports whether the member may hold the copy of a deleted object under a name.
func (s *session) aboutToGo(ref resource.Ref) bool {
	// The catalog shows a deletion as a missing source first, and has the Removal before it loses the federated object.
	view := s.view(ref)
	federated := view.Federated
	if view.HoldsRemovals() {
		return false
	}
	if s.involved(federated) && s.outlivesSource(federated) || len(s.pendingOrders(ref)) > 0 {
		return true
	}
	// The order for a namespace ends when its deletion begins.
	live := s.cached(ref)
	return live != nil && live.Managed && live.DeletionTimestamp != nil && s.involved(federated) && live.SourceUID != resource.SourceUID(federated)
}

// outlivesSource reports whether the source that a federated object was made from is known to have been deleted.
func (s *session) outlivesSource(federated corev1alpha1.GenericFederatedObject) bool {
	source, _, listed := s.Catalog.Lookup(resource.SourceRef(federated))
	return resource.Generated(federated) && listed && (source == nil || source.UID != resource.SourceUID(federated) || source.DeletionTimestamp != nil)
}
