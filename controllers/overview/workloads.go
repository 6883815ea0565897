package overview

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Workload says how an object of any kind stands in its members, and what is wrong with it.
func (s *State) Workload(o *Object) (Workload, []Problem) {
	w := Workload{Ref: o.Ref, BoundBy: s.boundBy(o), Copies: []Copy{}}
	problems := s.withEvents(o.ownProblems(), o.Ref)
	var total Replicas
	counted := o.Replicas != nil
	for _, member := range sets.List(resource.Involved(o.Spec)) {
		if s.Member(member) == nil {
			continue
		}
		c, found := s.copyIn(o, member)
		problems = append(problems, found...)
		w.Copies = append(w.Copies, c)
		if c.Replicas != nil {
			counted = true
			total.Desired += o.desiredReplicas(c)
			if !c.Stale {
				total.Ready += c.Replicas.Ready
			}
		}
	}
	if decision := o.Spec.Decision; decision != nil {
		total.Desired += decision.Unplaced
	}
	if len(w.Copies) == 0 && o.Replicas != nil {
		total.Desired = *o.Replicas
	}
	if counted {
		// During a move both the old replicas and the new are ready.
		w.Replicas = &Replicas{min(total.Ready, total.Desired), total.Desired}
	}
	w.Health = s.withRollout(o, w, overallHealth(o, w, problems))
	return w, append(problems, s.missingDependencies(o, problems)...)
}

// ownProblems are those of the object as a whole, not of one copy.
func (o *Object) ownProblems() []Problem {
	var problems []Problem
	for _, p := range o.Spec.Problems {
		// An unknown member in a policy is reported once, on the policy.
		if p.Reason == decide.ReasonUnknownMember && o.Federated.GetAnnotations()[corev1alpha1.PlacementsAnnotation] == "" {
			continue
		}
		severity := Warning
		if decide.KeepsLastPlacement(p) || len(o.Placed) == 0 || p.Reason == decide.ReasonOverrideFailed {
			severity = Error
		}
		problems = append(problems, Problem{severity, o.Ref, p.Cluster, p.Reason, p.Message})
	}
	switch p := health.Propagation(o.Federated); p.State {
	case health.Failing:
		problems = append(problems, Problem{Error, o.Ref, "", p.Reason, p.Message})
	case health.Progressing:
		problems = append(problems, Problem{Warning, o.Ref, "", p.Reason, p.Message})
	}
	return problems
}

func (o *Object) Decision(member string) corev1alpha1.MemberDecision {
	if o.Spec.Decision != nil {
		for _, entry := range o.Spec.Decision.Members {
			if entry.Cluster == member {
				return entry
			}
		}
	}
	return corev1alpha1.MemberDecision{}
}

// Placers are the controllers that ask for a copy in member.
func (o *Object) Placers(member string) []string {
	var controllers []string
	for _, placement := range o.Spec.Placements {
		if slices.Contains(placement.Placement, corev1alpha1.ClusterReference{Cluster: member}) {
			controllers = append(controllers, placement.Controller)
		}
	}
	return controllers
}

func (s *State) copyIn(o *Object, member string) (Copy, []Problem) {
	r, reported := o.reports[member]
	c := Copy{Member: member, Health: Unknown, Stale: !s.isReady(member), Frozen: o.Frozen.Has(member), Images: r.images}
	c.Leaving = !slices.ContainsFunc(o.Placers(member), func(controller string) bool { return controller != resource.HandoverController })
	if behind := s.Behind(o, member); behind != nil {
		c.Behind, c.Outdated = health.DescribeBehind(member, behind), behind.Outdated
	}
	if entry, staged := s.RolloutEntry(o, member); staged {
		c.Revision = entry.Revision
	}
	c.Waiting = o.Spec.Rollout != nil && health.Delivery(o.Federated, member).Status == corev1alpha1.WaitingForTurn
	c.OwesRun = r.State != health.Complete && s.owesRun(o, member)
	if r.Replicas != nil {
		c.Replicas = &Replicas{r.Replicas.Ready, r.Replicas.Desired}
	} else if share := cmp.Or(o.Decision(member).Replicas, o.Replicas); !reported && o.reports != nil && share != nil && !c.Leaving {
		c.Replicas = &Replicas{0, *share}
	}
	// A member without a ready node still gets writes, and the one that it refuses may be its cure.
	entry := health.Delivery(o.Federated, member)
	refused := health.MemberReady(s.Member(member)) && entry.Cluster != "" && health.DeliveryFailed(entry)
	if c.Stale && !refused {
		// The member's own problem says why, once, and not for each of its objects.
		return c, nil
	}
	if o.reports == nil {
		r.State = health.Complete // This kind's status is not collected, so delivery is all that counts.
	}
	state := health.CopyState(o.Federated, member, cmp.Or(r.State, health.Progressing), r.generation)
	c.Health = map[health.State]Health{health.Complete: Healthy, health.Progressing: Progressing, health.Failing: Failed}[state]
	if o.GroupKind() == resource.JobKind && triesAgain(entry) {
		c.Health = Degraded
	}
	if endedWithout(o, entry) && !c.OwesRun {
		c.Health = NotRun
	}

	overrideFailed := slices.ContainsFunc(o.Spec.Problems, func(p corev1alpha1.Problem) bool {
		return p.Cluster == member && p.Reason == decide.ReasonOverrideFailed
	})
	var problems []Problem
	// For a failed override, the object's own problem says the same.
	if repeated := entry.Status == corev1alpha1.ApplyOverridesFailed && overrideFailed; entry.Cluster != "" && health.DeliveryFailed(entry) && !repeated {
		problems = append(problems, Problem{Error, o.Ref, member, string(entry.Status), entry.Message})
	}
	for _, p := range entry.Problems {
		severity := Error
		if p.Reason == health.ReasonRemovalBlocked || health.IsNotice(p) {
			severity = Warning
		}
		problems = append(problems, Problem{severity, o.Ref, member, p.Reason, p.Message})
	}
	return c, problems
}

// triesAgain reports whether all that is wrong with a Job is that some of its runs have failed. One that has given up has another reason.
func triesAgain(entry corev1alpha1.PropagationStatus) bool {
	failedRuns := []string{health.ReasonPodFailed, health.ReasonCrashLoop, health.ReasonOOMKilled, health.ReasonEvicted}
	other := func(p corev1alpha1.CopyProblem) bool { return !slices.Contains(failedRuns, p.Reason) }
	failures := health.Failures(entry)
	return len(failures) > 0 && !slices.ContainsFunc(failures, other) && !health.DeliveryFailed(entry)
}

// desiredReplicas is what a copy adds to the workload's desired total. A copy that is held
// for a handover, or is in an unready member, may run more replicas than that.
func (o *Object) desiredReplicas(c Copy) int64 {
	if c.Leaving {
		return 0
	}
	held := slices.ContainsFunc(o.Spec.Held, func(h corev1alpha1.HeldReplicas) bool { return h.Cluster == c.Member })
	if share := o.Decision(c.Member).Replicas; share != nil && (held || c.Stale) {
		return *share
	}
	return c.Replicas.Desired
}

func overallHealth(o *Object, w Workload, problems []Problem) Health {
	seen := map[Health]bool{}
	for _, c := range w.Copies {
		// A copy in an unready member no longer counts once its replicas have moved.
		if moved := c.Leaving || c.Replicas != nil && o.desiredReplicas(c) == 0; !c.Stale || !moved {
			seen[c.Health] = true
		}
	}
	wrong := seen[Failed] || slices.ContainsFunc(problems, func(p Problem) bool { return p.Severity == Error })
	works := seen[Healthy] || seen[Degraded] || w.Replicas != nil && w.Replicas.Ready > 0
	switch {
	case wrong && !works:
		return Failed
	case seen[Unknown] && len(seen) == 1:
		return Unknown
	case wrong || seen[Unknown] || o.Spec.Decision != nil && o.Spec.Decision.Unplaced > 0:
		return Degraded
	case seen[Progressing] || len(seen) == 0 || o.Federated.GetStatus().SyncedGeneration != o.Federated.GetGeneration():
		return Progressing
	}
	return Healthy
}

func (s *State) boundBy(o *Object) Ref {
	binding := o.Spec.Binding
	switch {
	case binding == nil:
	case binding.Policy != nil:
		return RefTo(corev1alpha1.Kind(binding.Policy.Kind), binding.Policy.Namespace, binding.Policy.Name)
	case binding.Via == corev1alpha1.BoundByPlacement && len(s.placementsOf[binding.Namespace]) > 0:
		return RefTo(PlacementKind, "", s.placementsOf[binding.Namespace][0].Name)
	}
	return Ref{}
}
