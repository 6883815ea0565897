package decide

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Result is the outcome of one decision about a source.
type Result struct {
	// Object is the federated object as it should be stored, or nil if there should be none.
	Object corev1alpha1.GenericFederatedObject
	// Leaving says that Object remains only until its copies are withdrawn.
	Leaving bool
	// Deleted says that the user has deleted the object. Object's withdrawals are then not stored in it, but in a Removal.
	Deleted bool
	// AwaitsFollowers says that a deleted Object must stay until its followers have learnt that they are to be left running.
	AwaitsFollowers bool
	// OrphansOnlyPods says that a deleted Object's copies go, and their pods stay. To its followers it is an orphan, since those pods use them.
	OrphansOnlyPods bool
	// Deferred lists the changes that the policy does not let cause a new decision.
	Deferred []string
	// Unstaged is a clause that says why the source's changes skip the stages that its policy or a leader has. It is mostly empty.
	Unstaged string
	// RecheckAt is when time alone may change the result; zero if never.
	RecheckAt time.Time
	// Retry is why scheduling failed. Object then keeps its members, and the decision should be repeated.
	Retry error
	// SkippedWebhook names the webhook that scheduling would have called, but for Settings.SkipWebhooks.
	// Object then keeps its members, and must not be stored.
	SkippedWebhook string
}

// federation is one decision about one source. Its steps return what they decide, and only read these inputs.
type federation struct {
	world    World
	settings Settings
	ref      resource.Ref
	config   *corev1alpha1.FederatedTypeConfig
	source   *unstructured.Unstructured
	// stored is nil, and previous empty, for a source that has no federated object yet.
	stored   corev1alpha1.GenericFederatedObject
	previous *corev1alpha1.GenericFederatedObjectSpec
	claims   workloadClaims

	// Any step may add to these three, which say more about the decision.
	problems    []corev1alpha1.Problem
	annotations map[string]string
	result      Result

	// ahead is nil until a leader is looked at.
	ahead *lookahead
}

// Federate runs every built-in stage for one source, whose kind must have a type config.
func Federate(ctx context.Context, world World, settings Settings, ref resource.Ref) (Result, error) {
	f := &federation{
		world: world, settings: settings, ref: ref,
		config: world.Type(ref.GroupKind), source: world.Source(ref), stored: world.Federated(ref),
		previous: &corev1alpha1.GenericFederatedObjectSpec{}, annotations: map[string]string{},
	}
	if f.stored != nil {
		f.previous = f.stored.GetSpec()
	}
	handWritten := f.stored != nil && !resource.Generated(f.stored)
	var err error
	switch {
	case f.deleted():
		f.result.Object, f.result.AwaitsFollowers = f.withdrawAll()
		f.result.Leaving, f.result.Deleted = true, true
	case f.unconverted():
		f.result.Object = f.keepUnconverted()
	case f.source != nil && !handWritten && f.heldBack():
		f.result.Object, err = f.holdBack()
	case f.source != nil && !handWritten && (!resource.KeptOnHub(f.source) || f.stored != nil):
		f.claims = f.findClaims()
		f.result.Object, f.result.Leaving, err = f.decide(ctx)
	case f.stored != nil:
		// There is nothing to decide from, so only the finished withdrawals are dropped.
		f.result.Object = clone(f.stored)
		f.result.Object.GetSpec().Withdrawn = f.unfinishedWithdrawals()
		if handWritten {
			f.result.Object.GetSpec().Problems, f.result.Object.GetSpec().Rollout = handWrittenProblems(f.stored), nil
		}
	}
	return f.result, err
}

// decide returns the federated object of a living source, as Result.Object and Result.Leaving describe it.
func (f *federation) decide(ctx context.Context) (object corev1alpha1.GenericFederatedObject, leaving bool, err error) {
	// 1. Find what sends the source to members. Most objects on a hub go nowhere, and end here.
	binding := Bind(f.world, f.source)
	lost, leaders, service := LostBinding(f.world, binding, f.stored), f.findLeaders(binding), f.multiClusterService()
	boundByNamespace := binding.Namespace != "" || leaders.boundByNamespace
	hadOwnLabel := binding.Via == corev1alpha1.BoundByLabel || orZero(lost).Via == corev1alpha1.BoundByLabel
	if resource.IsAutoscaler(f.config) && !hadOwnLabel && len(leaders.members) > 0 {
		// An autoscaler belongs where its target runs, not everywhere that its namespace goes.
		binding.Via, binding.Policy, lost = "", nil, nil
	}
	follows, fallback := len(leaders.members) > 0 || service != nil, lost != nil && binding.Via != "" && !sameBinding(binding, *lost)
	withdrawn := lost != nil && !fallback && f.withdrawOrdered(lost.Namespace)
	if withdrawn {
		binding.Via, binding.Policy, lost = "", nil, nil
	}
	wanted := binding.Via != "" || lost != nil || follows || f.ref.GroupKind == resource.NamespaceKind
	if !wanted && f.stored == nil {
		return nil, false, nil
	}

	// 2. Choose the members. This comes first, since overrides and needs differ from member to member.
	// The entries of third-party controllers are carried over.
	spec, own := entries(f.previous, false), placement{}
	switch {
	case Centralized(f.source, f.config):
		f.problem(ReasonUnsupported, CentralizedUnsupported)
		lost, leaders.lostBinding = nil, nil
		if len(entries(f.previous, true).Placements) > 0 && !f.withdrawOrdered("") {
			// The label is no order to remove the copies that it has.
			spec.Placements, spec.Decision, spec.Follows = f.previous.Placements, f.previous.Decision, f.previous.Follows
			own.frozen, leaders.edited, lost = resource.Placed(f.previous), nil, &corev1alpha1.Binding{}
		}
	case resource.Finished(f.source) && wanted && !withdrawn:
		if fallback {
			lost = nil
		}
		// A finished Job or Pod would run again in any new member.
		spec.Placements, spec.Decision, spec.Follows = f.previous.Placements, f.previous.Decision, f.previous.Follows
		own.stalled = lost != nil
	default:
		fellBack := false
		if fallback {
			own, fellBack = f.fallBack(ctx, binding, *lost, leaders, boundByNamespace)
		}
		if fellBack {
			lost = nil
		} else {
			own = f.placeOwn(ctx, binding, lost, boundByNamespace, follows)
		}
		f.confineSecret(&leaders, own, cmp.Or(lost, &binding))
		f.addPlacements(spec, own, leaders, service)
		if !withdrawn {
			f.pinStartedJob(spec, binding)
		}
	}
	lost = cmp.Or(lost, leaders.lostBinding)

	// 3. Find the override policies. Without one of them no copy can be correct, so step 2 is undone.
	policies, complete := f.overridePolicies(binding.OverridePolicies)
	if !complete && !withdrawn && (wanted || len(spec.Placements) > 0) {
		spec = f.previousSpec()
	}

	// 4. Find the unit. From here on, the previous version of a copy that it is about to stop governing is the one that the member holds.
	frozen, unit := f.frozenMembers(spec, own, leaders, complete), f.membership(binding, lost, leaders)
	joining := f.joins(unit)
	if spec.Rollout = unit; unit != nil {
		unit.Joining = joining
	} else {
		f.result.Unstaged = f.whyUnstaged(binding, leaders)
	}
	f.previous = f.asHeld(unit, frozen)

	// 5. Take the template. An edit waits while step 2 or 3 cannot be decided or the source joins its unit, and never reaches a frozen copy.
	edited := resource.Placed(spec).Difference(frozen)
	stalled := own.stalled || !complete || joining || resource.KeptOnHub(f.source) || (len(frozen) > 0 && len(edited) == 0)
	var template *unstructured.Unstructured
	if template, spec.Template, err = f.template(stalled); err != nil {
		return nil, false, fmt.Errorf("take the template of %s: %w", f.ref, err)
	}

	// 6. Work out each member's patches, which need the members and the template. Frozen versions get the room that is left.
	room := maxContentBytes - len(spec.Template.Raw)
	unpatched := frozen
	if joining {
		unpatched = resource.Placed(spec).Intersection(resource.Placed(f.previous))
	}
	patches := overridePatchesOf(f.previous, resource.Placed(spec))
	if complete {
		kept := overridePatchesOf(f.previous, unpatched)
		patches = slices.Concat(f.override(template, policies, edited.Difference(unpatched), room-patchBytes(kept...)), kept)
		f.repeatOverrideFailures(unpatched)
	}
	setOverridePatches(spec, patches)
	spec.Frozen = f.freeze(frozen, spec.Template, room-patchBytes(patchesBy(spec, corev1alpha1.OverridePolicyController)...))

	// 7. Warn of mistakes that do not change the decision.
	f.reportUnbound(lost, binding, leaders, frozen)
	f.reportReinterpreted()
	f.checkPodFits(spec)

	// 8. List what must follow the object. A patch can refer to a Secret too, so this comes after step 6.
	leads := own.leads && !f.dryRun()
	if leads && !resource.Finished(f.source) {
		spec.Needs = f.needs(template, spec.Overrides, edited, frozen, boundByNamespace)
		f.checkSecrets(spec, edited, binding)
	}

	// 9. Order the copies removed from the members that are not chosen any more.
	spec.Withdrawn = f.withdrawals(spec, f.released(leaders, service))
	for i, w := range spec.Withdrawn {
		spec.Withdrawn[i].Provisional = own.mayReturn.Has(w.Cluster) || leaders.mayReturn.Has(w.Cluster)
	}

	// 10. Put it all in a federated object, unless nothing is left for one to do.
	spec.Binding, spec.LostBinding, spec.Problems = &binding, cmp.Or(lost, own.lostBinding), f.problems
	spec.VolumeClaims, spec.Changed = f.claims.recorded, f.changed(spec)
	leaving = !wanted && len(spec.Placements) == 0
	if leaving && len(spec.Withdrawn) == 0 {
		return nil, true, nil
	}
	return f.assemble(spec, leads), leaving, nil
}

// template returns the source's template, decoded and encoded. While stalled, it is the stored one if that has copies.
func (f *federation) template(stalled bool) (*unstructured.Unstructured, apiextensionsv1.JSON, error) {
	if stalled && len(f.previous.Placements) > 0 {
		template, err := f.previous.TemplateObject()
		return template, f.previous.Template, err
	}
	template := Template(f.source)
	encoded, err := EncodeTemplate(template, f.previous.Template)
	return template, encoded, err
}

func (f *federation) recheckAt(when time.Time) {
	if !when.IsZero() && (f.result.RecheckAt.IsZero() || when.Before(f.result.RecheckAt)) {
		f.result.RecheckAt = when
	}
}

func (f *federation) now() metav1.Time {
	// Stored times have whole seconds.
	return metav1.NewTime(f.settings.Now).Rfc3339Copy()
}
