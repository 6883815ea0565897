package view

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status"
)

// survey says how an object of any kind stands in its members, and what is wrong with it.
func (s *state) survey(o *object) (Workload, []Problem) {
	w := Workload{Ref: o.Ref, BoundBy: s.boundBy(o), Copies: []Copy{}}
	problems := o.ownProblems()
	var total Replicas
	counted := o.replicas != nil
	for _, member := range sets.List(resource.Involved(o.spec)) {
		if s.memberNamed[member] == nil {
			continue
		}
		c, problem := s.copyIn(o, member)
		if problem != nil {
			problems = append(problems, *problem)
		}
		w.Copies = append(w.Copies, c)
		if c.Replicas != nil {
			counted = true
			total.Desired += o.target(c)
			if !c.Stale {
				total.Ready += c.Replicas.Ready
			}
		}
	}
	if decision := o.spec.Decision; decision != nil {
		total.Desired += decision.Unplaced
	}
	if len(w.Copies) == 0 && o.replicas != nil {
		total.Desired = *o.replicas
	}
	if counted {
		// During a move both the old replicas and the new are ready.
		w.Replicas = &Replicas{min(total.Ready, total.Desired), total.Desired}
	}
	w.Health = overall(o, w, problems)
	if w.Health != Healthy {
		problems = append(problems, s.absentNeeds(o)...)
	}
	return w, problems
}

// ownProblems are those that lie in no one copy.
func (o *object) ownProblems() []Problem {
	var problems []Problem
	for _, p := range o.spec.Problems {
		// A policy's mistake is told once, on the policy.
		if p.Reason == decide.ReasonUnknownMember && o.federated.GetAnnotations()[corev1alpha1.PlacementsAnnotation] == "" {
			continue
		}
		severity := Warning
		if decide.KeepsLastPlacement(p) || len(o.placed) == 0 || p.Reason == decide.ReasonOverrideFailed {
			severity = Error
		}
		problems = append(problems, Problem{severity, o.Ref, p.Cluster, p.Reason, p.Message})
	}
	c := o.federated.GetStatus().Condition(corev1alpha1.PropagationConditionType)
	if c != nil && c.Status == corev1.ConditionFalse && (c.Reason == status.ReasonTypeNotEnabled || c.Reason == status.ReasonPendingControllers) {
		problems = append(problems, Problem{Warning, o.Ref, "", string(c.Reason), c.Message})
	}
	return problems
}

func (o *object) delivery(member string) corev1alpha1.PropagationStatus {
	for _, entry := range o.federated.GetStatus().Clusters {
		if entry.Cluster == member {
			return entry
		}
	}
	return corev1alpha1.PropagationStatus{Status: corev1alpha1.PendingCreate}
}

func (o *object) decision(member string) corev1alpha1.MemberDecision {
	if o.spec.Decision != nil {
		for _, entry := range o.spec.Decision.Members {
			if entry.Cluster == member {
				return entry
			}
		}
	}
	return corev1alpha1.MemberDecision{}
}

// placers are the controllers that ask for a copy in member.
func (o *object) placers(member string) []string {
	var controllers []string
	for _, placement := range o.spec.Placements {
		if slices.Contains(placement.Placement, corev1alpha1.ClusterReference{Cluster: member}) {
			controllers = append(controllers, placement.Controller)
		}
	}
	return controllers
}

func (s *state) copyIn(o *object, member string) (Copy, *Problem) {
	r, reported := o.reports[member]
	c := Copy{Member: member, Health: Progressing, Replicas: r.replicas, Stale: !s.isReady(member)}
	c.Leaving = !slices.ContainsFunc(o.placers(member), func(controller string) bool { return controller != resource.HandoverController })
	if share := cmp.Or(o.decision(member).Replicas, o.replicas); !reported && o.reports != nil && share != nil && !c.Leaving {
		c.Replicas = &Replicas{0, *share}
	}
	if c.Stale {
		// The member's own problem says why, once, and not for each of its objects.
		c.Health = Unknown
		return c, nil
	}

	switch entry := o.delivery(member); entry.Status {
	case corev1alpha1.ClusterPropagationOK:
		if r.failure != "" {
			c.Health = Failed
			return c, &Problem{Error, o.Ref, member, "CopyFailing", r.failure}
		}
		if r.settled || o.reports == nil {
			c.Health = Healthy
		}
	case corev1alpha1.PendingCreate, corev1alpha1.WaitingForRemoval, corev1alpha1.WaitingForCascadingDeletion, corev1alpha1.ClusterTerminating, corev1alpha1.ClusterNotReady:
	default:
		c.Health = Failed
		if !slices.ContainsFunc(o.spec.Problems, func(p corev1alpha1.Problem) bool {
			return p.Cluster == member && p.Reason == decide.ReasonOverrideFailed
		}) {
			return c, &Problem{Error, o.Ref, member, string(entry.Status), entry.Message}
		}
	}
	return c, nil
}

// target is what a copy adds to the wanted total. A copy that is held, or out of
// reach, may run more than its share.
func (o *object) target(c Copy) int64 {
	if c.Leaving {
		return 0
	}
	held := slices.ContainsFunc(o.spec.Held, func(h corev1alpha1.HeldReplicas) bool { return h.Cluster == c.Member })
	if share := o.decision(c.Member).Replicas; share != nil && (held || c.Stale) {
		return *share
	}
	return c.Replicas.Desired
}

func overall(o *object, w Workload, problems []Problem) Health {
	seen := map[Health]bool{}
	for _, c := range w.Copies {
		// Nothing depends on a silent member's copy once its work has moved.
		if moved := c.Leaving || c.Replicas != nil && o.target(c) == 0; !c.Stale || !moved {
			seen[c.Health] = true
		}
	}
	wrong := seen[Failed] || slices.ContainsFunc(problems, func(p Problem) bool { return p.Severity == Error })
	works := seen[Healthy] || w.Replicas != nil && w.Replicas.Ready > 0
	switch {
	case wrong && !works:
		return Failed
	case seen[Unknown] && len(seen) == 1:
		return Unknown
	case wrong || seen[Unknown] || o.spec.Decision != nil && o.spec.Decision.Unplaced > 0:
		return Degraded
	case seen[Progressing] || len(seen) == 0 || o.federated.GetStatus().SyncedGeneration != o.federated.GetGeneration():
		return Progressing
	}
	return Healthy
}

// absentNeeds is asked only about a workload that is not well, since a member may have its own.
func (s *state) absentNeeds(o *object) []Problem {
	var problems []Problem
	for _, need := range o.spec.Needs {
		if ref := resource.NeedRef(need); o.runsPods && s.objectOf[ref] == nil {
			problems = append(problems, Problem{Warning, o.Ref, "", "DependencyNotPropagated",
				fmt.Sprintf("Its pods use %s %s, which the hub does not send. Create it on the hub, unless members have their own.", ref.Kind, ref.Name)})
		}
	}
	return problems
}

func (s *state) boundBy(o *object) Ref {
	binding := o.spec.Binding
	switch {
	case binding == nil:
	case binding.Policy != nil:
		return refTo(corev1alpha1.Kind(binding.Policy.Kind), binding.Policy.Namespace, binding.Policy.Name)
	case binding.Via == corev1alpha1.BoundByPlacement:
		if placements := s.placementsOf(binding.Namespace); len(placements) > 0 {
			return refTo(placementKind, "", placements[0].Name)
		}
	}
	return Ref{}
}
