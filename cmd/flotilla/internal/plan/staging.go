package plan

import (
	"maps"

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
	// policiesBefore holds only the policies, as they were before the change.
	policiesBefore *decide.Snapshot
	changes        map[resource.Ref]*unitChange
}

func newStaging(hub *snapshot.Contents) *staging {
	return &staging{
		policiesBefore: &decide.Snapshot{PropagationPolicies: maps.Clone(hub.PropagationPolicies), OverridePolicies: maps.Clone(hub.OverridePolicies)},
		changes:        map[resource.Ref]*unitChange{},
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
	case hadCopies && hasCopies && digestOf(s.policiesBefore, c.before, c.typeBefore) == digestOf(c.hub, c.after, c.typeAfter):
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
	former := s.policiesBefore.PropagationPolicies[types.NamespacedName{Namespace: membership.Policy.Namespace, Name: membership.Policy.Name}]
	change.switchedOn = change.switchedOn || (hadCopies && former != nil && former.Rollout == nil)
	return ""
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
