package admission

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// trialTime bounds how long a request waits for the count of what it removes. The first
// leastTried decisions are made in any case, so that a busy hub still counts a small application exactly.
const (
	trialTime  = time.Second
	leastTried = 50
)

// mostWarningsOfAKind keeps a change that affects many objects from burying its other warnings.
const mostWarningsOfAKind = 5

// policyWriteWarnings say what a new or edited policy removes.
func (h *hubState) policyWriteWarnings(ctx context.Context, r *typed.Request[corev1alpha1.PropagationPolicy]) []string {
	key := types.NamespacedName{Namespace: r.GetNamespace(), Name: r.Object.Name}
	users, before := h.usersOf(key), change{policyKey: key}
	if r.Old != nil {
		before.policy = &r.Old.Spec
	} else {
		users = append(users, h.takenOverBy(key)...)
	}
	subject := fmt.Sprintf("This change to %s %s", r.GetKind().Kind, key.Name)
	return append(h.removalWarnings(ctx, subject, users, before, change{policyKey: key, policy: &r.Object.Spec}), h.switchOffWarnings(r, users)...)
}

func (h *hubState) usersOf(policy types.NamespacedName) []corev1alpha1.GenericFederatedObject {
	return h.BoundTo(resource.Ref{GroupKind: catalog.PropagationPolicyKind, Namespace: policy.Namespace, Name: policy.Name})
}

// takenOverBy returns the users of a new policy's namesakes that it may bind instead:
// a namespace's label names its own policy, or else a cluster-wide one.
func (h *hubState) takenOverBy(policy types.NamespacedName) (users []corev1alpha1.GenericFederatedObject) {
	if policy.Namespace != "" {
		return slices.DeleteFunc(h.usersOf(types.NamespacedName{Name: policy.Name}), func(user corev1alpha1.GenericFederatedObject) bool {
			return user.GetSpec().Binding.Namespace != policy.Namespace
		})
	}
	for _, namespace := range h.Namespaces() {
		if namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel] == policy.Name && h.PropagationPolicy(namespace.Name, policy.Name) == nil {
			users = append(users, h.usersOf(types.NamespacedName{Namespace: namespace.Name, Name: policy.Name})...)
		}
	}
	return users
}

// removalWarnings say how many copies of the users and their followers a change removes, and from
// where, which workloads it takes away from their data, and which typo keeps it from being carried out. subject names the change.
func (h *hubState) removalWarnings(ctx context.Context, subject string, users []corev1alpha1.GenericFederatedObject, from, to change) (warnings []string) {
	before, after := newTrial(ctx, h, from), newTrial(ctx, h, to)
	unreached, skipped := tryOut(ctx, inTrialOrder(users), before, after)
	unknown, why := unreached.Union(skipped).Len(), "without calling a scheduler webhook"
	if len(unreached) > 0 {
		why = "in time"
	}

	removed, dataLeft, typos := map[string]int{}, []string(nil), []string(nil)
	for ref, next := range after.decided {
		stored := h.Federated(ref)
		if stored == nil || next == nil {
			continue
		}
		for member := range h.deletedAmong(placed(before.Federated(ref)).Difference(placed(next)), stored, next) {
			removed[member]++
		}
		if text := decide.DataLeftBehind(stored, next); text != "" {
			dataLeft = append(dataLeft, text)
		}
		for _, problem := range next.GetSpec().Problems {
			if problem.Reason == decide.ReasonMisnamedMember && !slices.Contains(stored.GetSpec().Problems, problem) {
				typos = append(typos, problem.Message)
			}
		}
	}

	unchecked := fmt.Sprintf(`%s could not be checked %s; "flotilla plan" checks all.`, message.Count(unknown, "object", "objects"), why)
	switch {
	case len(removed) > 0 && unknown > 0:
		warnings = []string{fmt.Sprintf("%s removes at least %s. %s", subject, message.CopiesFrom(removed), unchecked)}
	case len(removed) > 0:
		warnings = []string{fmt.Sprintf("%s removes %s.", subject, message.CopiesFrom(removed))}
	case unknown > 0:
		warnings = []string{fmt.Sprintf("%s may remove copies: %s", subject, unchecked)}
	}
	if len(typos) > 0 {
		warnings = append(warnings, slices.Min(typos)) // They differ only in which dropped member they name.
	}
	var unstaged []string
	for ref := range after.unstaged {
		if from.policy == nil || from.policy.Rollout == nil {
			unstaged = append(unstaged, unstagedWarning(ref))
		}
	}
	return slices.Concat(warnings, firstFew(dataLeft, "workload", "workloads"), firstFew(unstaged, "object", "objects"))
}

// firstFew sorts warnings that are each about one object, and counts those over the limit.
func firstFew(warnings []string, singular, plural string) []string {
	slices.Sort(warnings)
	if more := len(warnings) - mostWarningsOfAKind; more > 0 {
		return append(warnings[:mostWarningsOfAKind], fmt.Sprintf(`The same goes for %s; "flotilla plan" lists all.`, message.Count(more, "more "+singular, "more "+plural)))
	}
	return warnings
}

// inTrialOrder puts workloads first, since others stay where those do, and first among them those with data, in case the time runs out.
func inTrialOrder(users []corev1alpha1.GenericFederatedObject) []resource.Ref {
	var withData, workloads, others []resource.Ref
	for _, user := range users {
		switch ref := resource.SourceRef(user); {
		case len(user.GetSpec().VolumeClaims) > 0:
			withData = append(withData, ref)
		case resource.IsWorkload(user):
			workloads = append(workloads, ref)
		default:
			others = append(others, ref)
		}
	}
	return slices.Concat(withData, workloads, others)
}

// deletedAmong returns those of the members where stored has a copy that is deleted, and not left running, when next drops them.
func (h *hubState) deletedAmong(members sets.Set[string], stored, next corev1alpha1.GenericFederatedObject) sets.Set[string] {
	deleted := sets.New[string]()
	for member := range members {
		if !resource.IsPlaced(stored.GetSpec(), member) || resource.DryRun(stored) || health.LacksCopy(stored, member) {
			continue
		}
		// Only the copy itself says whether it was adopted. It is costly to decode, so it is read only if that matters.
		orphaned := decide.Orphans(next, member, &metav1.ObjectMeta{})
		if !orphaned && decide.Orphans(next, member, adopted) {
			seen := h.copies.State(member, resource.SourceRef(stored), stored).Copy
			orphaned = seen != nil && decide.Orphans(next, member, seen.Decode())
		}
		if !orphaned {
			deleted.Insert(member)
		}
	}
	return deleted
}

// adopted stands for any copy that the hub has adopted.
var adopted = &metav1.ObjectMeta{Annotations: map[string]string{corev1alpha1.AdoptedAnnotation: "true"}}

// tryOut decides the users after the change, and then the followers of those that lose a member, until the time is up.
// What loses a member is decided as before the change too, since it may be leaving anyway. skipped are those that cannot be decided here.
func tryOut(ctx context.Context, users []resource.Ref, before, after *trial) (unreached, skipped sets.Set[resource.Ref]) {
	waiting, queued, skipped := users, sets.New(users...), sets.New[resource.Ref]()
	deadline := time.Now().Add(trialTime)
	for tried := 0; tried < len(waiting) && ctx.Err() == nil && (tried < leastTried || time.Now().Before(deadline)); tried++ {
		ref := waiting[tried]
		queued.Delete(ref)
		previous := after.Federated(ref)
		if !after.decide(ref) {
			skipped.Insert(ref)
		}
		if !losesWork(previous, after.Federated(ref)) {
			continue
		}
		before.decide(ref)

		followers := slices.Clone(after.Attached(ref))
		for _, need := range previous.GetSpec().Needs {
			followers = append(followers, resource.NeedRef(need))
		}
		for _, follower := range followers {
			if !queued.Has(follower) && after.Federated(follower) != nil {
				waiting = append(waiting, follower)
				queued.Insert(follower)
			}
		}
	}
	return queued, skipped
}

// losesWork reports whether a decision drops a member, or changes what follows the object.
func losesWork(previous, next corev1alpha1.GenericFederatedObject) bool {
	if previous == nil || next == nil {
		return previous != nil
	}
	const leads = corev1alpha1.EnableFollowerSchedulingAnnotation
	sameFollowers := previous.GetAnnotations()[leads] == next.GetAnnotations()[leads] && equality.Semantic.DeepEqual(previous.GetSpec().Needs, next.GetSpec().Needs)
	return !sameFollowers || !placed(next).IsSuperset(placed(previous))
}

func placed(federated corev1alpha1.GenericFederatedObject) sets.Set[string] {
	if federated == nil {
		return nil
	}
	return resource.Placed(federated.GetSpec())
}
