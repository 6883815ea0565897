package deliver

import (
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// Order is a courtesy: past this, a copy is created whether or not what it needs has come.
const longestWait = 10 * time.Second

// awaitPrerequisites returns how long to put off creating a copy, so that its
// namespace, its followers and its namespace's RBAC get there first.
func (s *session) awaitPrerequisites(t task) time.Duration {
	if first, pending := s.pendingGroundwork(t); pending {
		// It may be at the end of a restart's backlog.
		s.queue.Add(t.priority, first)
	} else if !s.followerPending(t) {
		return 0
	}
	waited := s.since(s.held, t.ref)
	if waited > longestWait {
		return 0
	}
	return min(listingPoll+waited/4, time.Second)
}

// pendingGroundwork returns the copy's namespace, or one of that namespace's RBAC objects, if it has yet to come.
func (s *session) pendingGroundwork(t task) (resource.Ref, bool) {
	namespace := resource.Ref{GroupKind: resource.NamespaceKind, Name: t.ref.Namespace}
	if t.ref.Namespace != "" && s.onItsWay(namespace) {
		return namespace, true
	}
	binding := t.Federated.GetSpec().Binding
	if _, hasPods := podspec.Path(t.ref.GroupKind); hasPods && binding != nil && binding.Namespace != "" {
		for _, ref := range s.Catalog.Groundwork(t.ref.Namespace) {
			if !s.attempted(ref) && (s.onItsWay(ref) || s.followsHere(ref)) {
				return ref, true
			}
		}
	}
	return resource.Ref{}, false
}

func (s *session) followerPending(t task) bool {
	return slices.ContainsFunc(t.Federated.GetSpec().Needs, func(need corev1alpha1.Need) bool {
		ref := resource.NeedRef(need)
		if len(need.Clusters) > 0 && !slices.Contains(need.Clusters, t.Member) || s.attempted(ref) {
			return false
		}
		source := s.Catalog.Source(ref)
		return source != nil && decide.Follows(source, t.Federated) && !slices.Contains(s.Catalog.Attached(t.ref), ref)
	})
}

func (s *session) followsHere(ref resource.Ref) bool {
	source := s.Catalog.Stored(ref)
	return source != nil && slices.ContainsFunc(source.Anchors, s.placedHere) && decide.MayFollow(source.Decode())
}

func (s *session) placedHere(ref resource.Ref) bool {
	federated := s.Catalog.Federated(ref)
	return federated != nil && resource.IsPlaced(federated.GetSpec(), s.member.Name)
}

// attempted reports whether an object's turn has come, whatever came of it.
func (s *session) attempted(ref resource.Ref) bool {
	result, tried := s.result(ref)
	return tried && !result.Gone
}

// onItsWay reports whether an object is bound for this member and has not had its turn.
func (s *session) onItsWay(ref resource.Ref) bool {
	if s.attempted(ref) {
		return false
	}
	if s.Catalog.Federated(ref) != nil {
		return s.placedHere(ref)
	}
	// It was stored a moment ago, and has not been decided yet.
	source := s.Catalog.Source(ref)
	return source != nil && !resource.KeptOnHub(source) && (ref.GroupKind == resource.NamespaceKind || decide.Bind(s.Catalog, source).Via != "")
}
