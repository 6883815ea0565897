package revision

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file has what a workload's copy takes from the other objects of the member's revision.

// withAutoscaler leaves a workload's replicas to the member for exactly as long as the member holds its autoscaler.
func (v *viewer) withAutoscaler(view View, ref resource.Ref, s standing) View {
	if v.config(ref).Spec.PathDefinition.ReplicasSpec == "" {
		return view
	}
	now := decide.AutoscalerOf(ref, view.Federated.GetAnnotations())
	then, scaled := v.autoscalersIn(s.own)[ref]
	switch {
	case now == then:
		return view
	case scaled:
		if former := v.view(then); !v.places(former.Federated) || (!former.Kept && !former.Outdated) {
			return view
		}
	default:
		if coming := v.view(now); !coming.Held && !coming.Outdated {
			return view
		}
	}
	view.Federated, view.autoscaler = editable(view.Federated), then.String()
	decide.SetAutoscaler(view.Federated.GetAnnotations(), then, v.hub.Source(ref))
	return view
}

// autoscalersIn returns the autoscalers of a revision by their targets.
func (v *viewer) autoscalersIn(revision *fleetv1alpha1.FleetRevision) map[resource.Ref]resource.Ref {
	return remember(v.slot(UnitOf(revision), resource.Ref{}, "autoscalers"), v.inputs(revision), func() map[resource.Ref]resource.Ref {
		found := map[resource.Ref]resource.Ref{}
		for i, object := range revision.Spec.Objects {
			if ref := resource.RevisionRef(object); resource.IsAutoscaler(v.config(ref)) {
				for _, target := range v.leadersNamedBy(ref, listed{&revision.Spec.Objects[i], revision}) {
					found[target] = ref
				}
			}
		}
		return found
	})
}

// configured adds the Configuration to the view of a workload.
func (v *viewer) configured(ref resource.Ref, view View) View {
	config := v.config(ref)
	if !view.versioned || !resource.HasPods(ref.GroupKind, config) {
		return view
	}
	s, delivery := v.standing(view.Unit), view.Delivery(config, v.member.Name, "")
	used := remember(v.slot(s.unit, ref, "configs"), v.inputs(config, view.Federated)+view.hash, delivery.Configs)
	if len(used) == 0 {
		return view
	}

	type lookup struct {
		config corev1alpha1.GenericFederatedObject
		staged bool
	}
	found, digest := map[resource.Ref]lookup{}, s.own.Spec.Salt
	for _, name := range used {
		held := v.view(name)
		// A hook Pod may have it ahead of its turn. The workload still restarts at that turn.
		if entry := s.entry(name); entry.found() && entry.Hook && held.Unit == s.unit && !held.versioned && v.places(held.Federated) {
			held = v.inRevision(name, held.Federated, entry, s)
		}
		// One that is nowhere may come with a later revision, and pods that can do without it read it only when they start.
		switch lacking := held.Held || (held.Federated == nil && !held.Kept); {
		case held.versioned:
			found[name] = lookup{held.Federated, true}
		case lacking, v.hub.Federated(name) == nil && !held.Kept:
			found[name] = lookup{nil, true}
		}
		if found[name].staged {
			digest += " " + name.String() + "=" + held.hash
		}
	}
	now := func(name resource.Ref) (corev1alpha1.GenericFederatedObject, bool) {
		return found[name].config, found[name].staged
	}
	first := v.joinedWith(ref, s)
	inputs := v.inputs(config, first) + digest
	view.Configuration = remember(v.slot(s.unit, ref, "configuration"), inputs, func() *decide.Configuration {
		return delivery.Configure(s.own.Spec.Salt, now, func(name resource.Ref) (corev1alpha1.GenericFederatedObject, bool) {
			return v.configIn(first, name, found[name].staged)
		})
	})
	view.hash += digest
	return view
}

// joinedWith returns the revision with which a listed workload came into its unit, or the member's own if that is earlier.
// One that joins late is added to the earlier revisions too, so only the age of its first template tells.
func (v *viewer) joinedWith(ref resource.Ref, s standing) *fleetv1alpha1.FleetRevision {
	oldest := slices.IndexFunc(s.revisions, func(r *fleetv1alpha1.FleetRevision) bool { return entryIn(ref, r).found() })
	joined := s.revisions[oldest]
	template := v.hub.RevisionTemplate(joined.Namespace, entryIn(ref, joined).Template)
	for _, revision := range s.revisions[oldest+1:] {
		if template != nil && revision.Spec.Revision <= s.own.Spec.Revision && !template.CreationTimestamp.Before(&revision.CreationTimestamp) {
			joined = revision
		}
	}
	return joined
}

// configIn returns a ConfigMap or Secret as one revision has it for the member. It reports false for one that is not staged there.
func (v *viewer) configIn(revision *fleetv1alpha1.FleetRevision, ref resource.Ref, stagedNow bool) (corev1alpha1.GenericFederatedObject, bool) {
	entry := entryIn(ref, revision)
	if !entry.found() {
		// Another unit's revisions say nothing of when the workload joined this one.
		listing := UnitsOf(v.hub.RevisionsListing(ref)...)
		return nil, stagedNow && (len(listing) == 0 || slices.Contains(listing, UnitOf(revision)))
	}
	template := v.hub.RevisionTemplate(revision.Namespace, entry.Template)
	if template == nil {
		return nil, false
	}
	content := recipe{
		config: v.config(ref), member: v.member, template: template.Spec.Template,
		rules: RulesOf(revision, *entry.RevisionObject), recorded: patchesOf(entry.Patches, v.member.Name),
	}.render()
	return v.holding(v.standIn(ref, entry.UID), content, nil), true
}
