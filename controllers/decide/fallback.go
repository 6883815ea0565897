package decide

import (
	"context"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// A source can have several bindings at once, of which the first counts. When that one is lost, the source
// "falls back" to the next. Nobody has chosen that one anew, so it is no order to remove anything.

// fallsBack reports whether a source's present binding counts only because the one that placed its copies is lost.
func fallsBack(now corev1alpha1.Binding, stored corev1alpha1.GenericFederatedObject) bool {
	previous := stored.GetSpec()
	before, decision := orZero(previous.Binding), orZero(previous.Decision)
	samePolicy := now.Policy != nil && now.Policy.Kind == decision.PolicyKind && now.Policy.Name == decision.PolicyName
	switch {
	case now.Via == "" || previous.Decision == nil || samePolicy:
		return false
	case now.Via != corev1alpha1.BoundByLabel && orZero(previous.LostBinding).Via == corev1alpha1.BoundByLabel:
		// Its namespace may have lost its label too, and have got it back first.
		return true
	case before.Via == "":
		return false
	case sameBinding(now, before):
		return previous.LostBinding != nil && !sameBinding(now, *previous.LostBinding)
	case now.Via == corev1alpha1.BoundByLabel:
		// It had both labels, and has lost the first.
		return now.Policy.Namespace == "" && stored.GetLabels()[corev1alpha1.ClusterPropagationPolicyNameLabel] == now.Policy.Name && before.Via == now.Via
	case before.Via == corev1alpha1.BoundByLabel:
		return true
	case before.Namespace != now.Namespace:
		return before.Namespace == stored.GetNamespace()
	case before.Policy == nil || now.Policy == nil:
		return now.Policy == nil
	}
	// The namespace's own policy has just been deleted, and a cluster-wide one has its name.
	return now.Policy.Name == before.Policy.Name && now.Policy.Namespace == "" && previous.LostBinding == nil
}

func sameBinding(a, b corev1alpha1.Binding) bool {
	return a.Via == b.Via && a.Namespace == b.Namespace && ptr.Equal(a.Policy, b.Policy)
}

// fallBack places a source by the binding that is left to it, if that takes nothing away
// or the user has asked for it. Otherwise it reports false, and leaves no trace in f.
func (f *federation) fallBack(ctx context.Context, binding, lost corev1alpha1.Binding, leaders leaders, boundByNamespace bool) (placement, bool) {
	if f.withdrawOrdered(lost.Namespace) || f.rebalanceOrdered() {
		return f.placeOwn(ctx, binding, nil, boundByNamespace, false), true
	}
	losesStages := f.keptMembership() != nil && f.whyExempt() == "" && f.membership(binding, nil, leaders) == nil
	if f.labelMistake(lost) != "" || losesStages {
		return placement{}, false
	}
	trial := *f
	trial.problems, trial.annotations = slices.Clone(f.problems), maps.Clone(f.annotations)
	own := trial.placeOwn(ctx, binding, nil, boundByNamespace, false)
	// A binding that has a problem now may remove copies once that is solved.
	if own.stalled || len(trial.problems) > len(f.problems) || f.takesAway(own) {
		f.result.SkippedWebhook, f.result.Retry = trial.result.SkippedWebhook, trial.result.Retry
		return placement{}, false
	}
	*f = trial
	return own, true
}

// takesAway reports whether a placement leaves a member fewer replicas or followers than it has, or a Secret less confined.
func (f *federation) takesAway(own placement) bool {
	before, after := f.previousShares(), whole(own.members[corev1alpha1.PlacementController])
	maps.Copy(after, chosen(own.decision))
	for member := range before {
		if _, stays := after[member]; !stays || f.count(after, member) < f.count(before, member) {
			return true
		}
	}
	led := f.storedAnnotation(corev1alpha1.EnableFollowerSchedulingAnnotation) == "true"
	return (led && !own.leads) || (f.ref.GroupKind == resource.SecretKind && len(after) > len(before))
}

// labelMistake describes the empty or misspelt policy label that stands in place of a lost one. It is "" if there is none.
func (f *federation) labelMistake(lost corev1alpha1.Binding) string {
	kind, metadata, keys := f.ref.GroupKind, annotation.Of(f.source), BindingLabels
	if lost.Via != corev1alpha1.BoundByLabel {
		namespace := f.world.Namespace(lost.Namespace)
		if lost.Policy == nil || namespace == nil {
			return ""
		}
		kind, metadata, keys = resource.NamespaceKind, annotation.Of(namespace), []string{corev1alpha1.DefaultPropagationPolicyLabel}
	}
	for _, typo := range annotation.Typos(kind, metadata) {
		if slices.Contains(keys, typo.Meant.Name) {
			return typo.String()
		}
	}
	for _, key := range keys {
		if value, set := metadata.Labels[key]; set && value == "" {
			return "Label " + key + " is empty."
		}
	}
	return ""
}
