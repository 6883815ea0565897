package admission

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// trialTime bounds how long the write of a policy waits for the count of what it removes.
const trialTime = time.Second

const mostWorkloadsNamed = 5

// warnOfPolicy says how many copies a new or edited policy removes, and from where, and which workloads it takes away from their data.
func (s *lossState) warnOfPolicy(ctx context.Context, r *typed.Request[corev1alpha1.PropagationPolicy]) error {
	var old *corev1alpha1.PropagationPolicySpec
	if r.Old != nil {
		if old = &r.Old.Spec; equality.Semantic.DeepEqual(*old, r.Object.Spec) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	namespace, name := r.GetNamespace(), r.Object.Name
	before, after := newTrial(ctx, s.hub, namespace, name, old), newTrial(ctx, s.hub, namespace, name, &r.Object.Spec)
	unknown := tryOut(ctx, s.usersOf(namespace, name, old == nil), before, after)
	timedOut := ctx.Err() != nil

	removed, dataLeft := map[string]int{}, []string(nil)
	for ref, next := range after.decided {
		stored := s.catalog.Federated(ref)
		if stored == nil || next == nil {
			continue
		}
		for member := range s.deletedAmong(placed(before.Federated(ref)).Difference(placed(next)), stored, next) {
			removed[member]++
		}
		if text := decide.DataLeftBehind(stored, next); text != "" {
			dataLeft = append(dataLeft, text)
		}
	}

	subject, unchecked := fmt.Sprintf("This change to %s %s", r.GetKind().Kind, name), "in time"
	if !timedOut {
		unchecked = "without calling a scheduler webhook"
	}
	unchecked = fmt.Sprintf(`%s could not be checked %s; "flotilla plan" checks all.`, message.Count(unknown, "object", "objects"), unchecked)
	switch {
	case len(removed) > 0 && unknown > 0:
		r.Warnf("%s removes at least %s. %s", subject, message.CopiesFrom(removed), unchecked)
	case len(removed) > 0:
		r.Warnf("%s removes %s.", subject, message.CopiesFrom(removed))
	case unknown > 0:
		r.Warnf("%s may remove copies: %s", subject, unchecked)
	}
	slices.Sort(dataLeft)
	r.Warnings = append(r.Warnings, dataLeft[:min(len(dataLeft), mostWorkloadsNamed)]...)
	if more := len(dataLeft) - mostWorkloadsNamed; more > 0 {
		r.Warnf(`%s data behind too; "flotilla plan" lists all.`, message.Count(more, "more workload leaves", "more workloads leave"))
	}
	return nil
}

// usersOf returns the sources that a policy may bind once it is stored. Workloads come first, since others
// stay where those do, and first among them those with data, in case the time runs out.
func (s *lossState) usersOf(namespace, name string, isNew bool) []resource.Ref {
	boundTo := func(namespace string) []corev1alpha1.GenericFederatedObject {
		return s.catalog.BoundTo(resource.Ref{GroupKind: catalog.PropagationPolicyKind, Namespace: namespace, Name: name})
	}
	users := boundTo(namespace)
	// A namespace's label names its own policy or else a cluster-wide one, so a new policy may take over from its namesake.
	switch {
	case isNew && namespace != "":
		users = append(users, slices.DeleteFunc(boundTo(""), func(user corev1alpha1.GenericFederatedObject) bool {
			return user.GetSpec().Binding.Namespace != namespace
		})...)
	case isNew:
		for _, labelled := range s.catalog.Namespaces() {
			if labelled.Labels[corev1alpha1.DefaultPropagationPolicyLabel] == name && s.catalog.PropagationPolicy(labelled.Name, name) == nil {
				users = append(users, boundTo(labelled.Name)...)
			}
		}
	}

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

// tryOut decides the users under the new policy, and then the followers of those that lose a member, until ctx ends.
// What loses a member is decided under the old policy too, since it may be leaving anyway. It returns how many are left unknown.
func tryOut(ctx context.Context, users []resource.Ref, before, after *trial) (unknown int) {
	waiting, queued, skipped := users, sets.New(users...), sets.New[resource.Ref]()
	for ; len(waiting) > 0 && ctx.Err() == nil; waiting = waiting[1:] {
		ref := waiting[0]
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
	return queued.Union(skipped).Len()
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
