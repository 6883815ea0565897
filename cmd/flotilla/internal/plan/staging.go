package plan

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// staging sorts a plan's objects into those that wait for a unit's stages and those that skip them.
type staging struct {
	// before holds only the policies and the federated objects, as they were before the change.
	before  *decide.Snapshot
	changes map[resource.Ref]*unitChange
}

func newStaging(hub *snapshot.Contents) *staging {
	return &staging{
		before:  &decide.Snapshot{Objects: maps.Clone(hub.Objects), PropagationPolicies: maps.Clone(hub.PropagationPolicies), OverridePolicies: maps.Clone(hub.OverridePolicies)},
		changes: map[resource.Ref]*unitChange{},
	}
}

// add notes an object whose copies would change. It returns its Object.Staging.
func (s *staging) add(c comparison, result decide.Result) string {
	governing := c.after
	if result.Deleted || c.after == nil {
		governing = c.before
	}
	unit, staged := resource.UnitOf(governing)
	if !staged && result.Unstaged != "" {
		return "This skips the stages, since " + result.Unstaged + "."
	} else if !staged {
		return ""
	}
	membership := governing.GetSpec().Rollout
	hadCopies, hasCopies := hasAnyCopy(c.before), hasAnyCopy(c.after)
	switch {
	case !hasCopies && (c.ref.GroupKind == resource.JobKind || membership.Hook):
		return "This skips the stages, as the deletion of any Job or hook does."
	case hadCopies && !s.revised(c.hub, c.ref) && (hasCopies || !s.leaderRevised(c.hub, c.ref, sets.New[resource.Ref]())):
		return "This skips the stages, as any change of replica counts or placement does."
	case membership.Hook:
		return "As a hook, or what only Jobs use, it reaches the first stage at once, and the others with the revision that it belongs to."
	}

	change := s.changes[unit]
	if change == nil {
		change = &unitChange{policy: membership.Policy, members: sets.New[string]()}
		s.changes[unit] = change
	}
	change.objects = append(change.objects, c.ref.KindName())
	if !hasCopies && hadCopies {
		maps.Copy(change.members, resource.Placed(c.before.GetSpec()))
	}
	former := s.before.PropagationPolicies[types.NamespacedName{Namespace: membership.Policy.Namespace, Name: membership.Policy.Name}]
	change.switchedOn = change.switchedOn || (hadCopies && former != nil && former.Rollout == nil)
	return ""
}

// revised reports whether the change deletes an object that had a federated object, or edits what a revision holds of it.
func (s *staging) revised(hub *snapshot.Contents, ref resource.Ref) bool {
	was, now, source := s.before.Objects[ref], hub.Objects[ref], hub.Sources[ref]
	if was == nil || now == nil || source == nil || source.GetDeletionTimestamp() != nil {
		return was != nil
	}
	return digestOf(s.before, was, hub.Types[ref.GroupKind]) != digestOf(hub, now, hub.Types[ref.GroupKind])
}

// leaderRevised reports whether the change revises something that an object followed, directly or not.
func (s *staging) leaderRevised(hub *snapshot.Contents, ref resource.Ref, seen sets.Set[resource.Ref]) bool {
	was := s.before.Objects[ref]
	if was == nil || seen.Has(ref) {
		return false
	}
	seen.Insert(ref)
	return slices.ContainsFunc(was.GetSpec().Follows, func(leader corev1alpha1.LeaderReference) bool {
		return s.revised(hub, resource.LeaderRef(leader)) || s.leaderRevised(hub, resource.LeaderRef(leader), seen)
	})
}

func hasAnyCopy(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && !resource.DryRun(federated) && len(federated.GetSpec().Placements) > 0
}

// digestOf fingerprints what a revision would hold of a federated object.
func digestOf(hub decide.HubState, federated corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig) string {
	spec := federated.GetSpec()
	policies, _ := override.Bound(hub.OverridePolicy, resource.SourceRef(federated).GroupKind, federated.GetLabels(), orZero(spec.Binding).OverridePolicies)
	return revision.Digest("", spec.Template, config, policies)
}
