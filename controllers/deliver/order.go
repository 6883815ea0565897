package deliver

import (
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// After longestWait, a copy is created whether or not what it needs has come.
const longestWait = 10 * time.Second

// awaitPrerequisites returns how long to put off creating a copy, so that its
// namespace, its followers and its namespace's RBAC get there first, and a CronJob stops where it was.
func (s *session) awaitPrerequisites(t task) time.Duration {
	first, pending := s.pendingPrerequisite(t)
	if pending {
		// It may be at the end of a restart's backlog.
		s.queue.Add(t.priority, first)
	} else if !s.stillScheduledElsewhere(t) {
		return 0
	}
	waited := s.since(s.heldSince, t.ref)
	if waited > longestWait {
		return 0
	}
	return min(listingPoll+waited/4, time.Second)
}

// pendingPrerequisite returns the copy's namespace, an RBAC object of that namespace or a follower, if one has yet to be delivered.
func (s *session) pendingPrerequisite(t task) (resource.Ref, bool) {
	namespace := resource.Ref{GroupKind: resource.NamespaceKind, Name: t.ref.Namespace}
	if t.ref.Namespace != "" && s.pendingHere(namespace) {
		return namespace, true
	}
	binding := t.Federated.GetSpec().Binding
	if resource.HasPods(t.ref.GroupKind, t.Type) && binding != nil && binding.Namespace != "" {
		for _, ref := range s.Catalog.Prerequisites(t.ref.Namespace) {
			if !s.attempted(ref) && (s.pendingHere(ref) || s.followsHere(ref)) {
				return ref, true
			}
		}
	}
	for _, need := range t.Federated.GetSpec().Needs {
		ref := resource.NeedRef(need)
		if len(need.Clusters) > 0 && !slices.Contains(need.Clusters, t.Member) || s.attempted(ref) {
			continue
		}
		// The member's revision may keep one whose source has gone, and may lack one whose source has come.
		if view := s.view(ref); view.HoldsRemovals() && s.delivers(view.Federated) {
			return ref, true
		} else if view.Held {
			continue
		}
		if source := s.Catalog.Source(ref); source != nil && decide.Follows(source, t.Federated) && !slices.Contains(s.Catalog.Attached(t.ref), ref) {
			return ref, true
		}
	}
	return resource.Ref{}, false
}

func (s *session) followsHere(ref resource.Ref) bool {
	source := s.Catalog.Stored(ref)
	if s.view(ref).Held {
		return false
	}
	// Not every EndpointSlice follows its Service, and no pod needs one to start.
	return source != nil && ref.GroupKind != resource.EndpointSliceKind && slices.ContainsFunc(source.Leaders, s.placedHere) && decide.MayFollow(source.Decode())
}

func (s *session) placedHere(ref resource.Ref) bool {
	federated := s.hub.Federated(ref)
	return federated != nil && resource.IsPlaced(federated.GetSpec(), s.member.Name)
}

// attempted reports whether delivery of an object has been tried, with or without success. An attempt on a deleted object of its name does not count.
func (s *session) attempted(ref resource.Ref) bool {
	result, tried := s.result(ref)
	federated := s.hub.Federated(ref)
	return tried && !result.Gone && result.Status != corev1alpha1.WaitingForRemoval && federated != nil && federated.GetUID() == result.UID && !s.aboutToGo(ref)
}

// pendingHere reports whether an object is bound for this member, and its delivery has not been tried.
func (s *session) pendingHere(ref resource.Ref) bool {
	if s.attempted(ref) {
		return false
	}
	if view := s.view(ref); view.Federated != nil || view.Staged() {
		return s.placedHere(ref)
	}
	// It was stored a moment ago, and has not been decided yet.
	source := s.Catalog.Source(ref)
	return source != nil && !resource.KeptOnHub(source) && (ref.GroupKind == resource.NamespaceKind || decide.Bind(s.Catalog, source).Via != "")
}
