package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons of a rollout's problem.
const (
	ReasonRolloutFailed     = "RolloutFailed"
	ReasonRolloutRolledBack = "RolloutRolledBack"
)

// RolloutOf describes a FleetRollout, with each member in its stage.
func RolloutOf(stored *fleetv1alpha1.FleetRollout) Rollout {
	status, policy := stored.Status, stored.Spec.Policy
	r := Rollout{
		Ref: RefTo(resource.RolloutKind, stored.Namespace, stored.Name), Policy: RefTo(corev1alpha1.Kind(policy.Kind), policy.Namespace, policy.Name),
		Phase: string(cmp.Or(status.Phase, fleetv1alpha1.RolloutProgressing)), Health: Progressing, Message: status.Message,
		Revision: status.Revision, GoodRevision: status.GoodRevision, Stage: status.Stage, Stages: []Stage{},
	}
	switch status.Phase {
	case fleetv1alpha1.RolloutComplete:
		r.Health = Healthy
	case fleetv1alpha1.RolloutRolledBack:
		r.Health = Degraded
	case fleetv1alpha1.RolloutFailed:
		r.Health = Failed
	}
	for _, entry := range status.Stages {
		stage := Stage{Name: entry.Name, State: string(entry.State), Message: entry.Message, Members: []StageMember{}}
		for _, m := range status.Members {
			if m.Stage == stage.Name {
				stage.Members = append(stage.Members, StageMember{m.Cluster, m.Revision, string(m.State), m.Reason, m.Message})
			}
		}
		r.Stages = append(r.Stages, stage)
	}
	return r
}

// Command is "flotilla rollout" with a verb, for this rollout. Names of policies and namespaces need no quoting.
func (r Rollout) Command(verb string) string {
	return fmt.Sprintf("flotilla rollout %s %s -n %s", verb, r.Policy.Argument(), r.Namespace)
}

// rolloutProblems has one problem for a rollout that has stopped. Its message has the way out.
// Waiting for an approval or a resume is what a user asked for.
func rolloutProblems(stored *fleetv1alpha1.FleetRollout) []Problem {
	r := RolloutOf(stored)
	switch stored.Status.Phase {
	case fleetv1alpha1.RolloutFailed:
		return []Problem{{Error, r.Ref, "", ReasonRolloutFailed, r.Message}}
	case fleetv1alpha1.RolloutRolledBack:
		return []Problem{{Warning, r.Ref, "", ReasonRolloutRolledBack, r.Message}}
	}
	return nil
}

func hasStopped(stored *fleetv1alpha1.FleetRollout) bool {
	return stored != nil && (stored.Status.Phase == fleetv1alpha1.RolloutFailed || stored.Status.Phase == fleetv1alpha1.RolloutRolledBack)
}

// stoppedRollout reports whether a problem is the fault for which a stopped rollout has failed in a member.
func (s *State) stoppedRollout(p Problem) bool {
	o := s.ObjectOf[p.Object.Source()]
	if o == nil || !hasStopped(s.RolloutFor(o)) {
		return false
	}
	entry, _ := s.RolloutEntry(o, p.Member)
	failed := entry.State == fleetv1alpha1.MemberFailed || entry.State == fleetv1alpha1.MemberUpdating && entry.Reason != ""
	return failed && strings.Contains(s.RolloutFor(o).Status.Message, o.Name) && (p.Reason == entry.Reason || strings.Contains(entry.Message, p.Message))
}

// withRollout lowers the health of an object whose present version some member has yet to get, although its copies are well.
func (s *State) withRollout(o *Object, w Workload, overall Health) Health {
	switch {
	case overall != Healthy && overall != Progressing, !slices.ContainsFunc(w.Copies, func(c Copy) bool { return c.Waiting }):
		return overall
	case hasStopped(s.RolloutFor(o)):
		return Degraded
	}
	return Progressing
}

// RolloutFor returns the FleetRollout of an object's unit, or nil.
func (s *State) RolloutFor(o *Object) *fleetv1alpha1.FleetRollout {
	if unit, staged := resource.UnitOf(o.Federated); staged {
		return s.Rollout(unit)
	}
	return nil
}

// RolloutEntry returns where a member stands in the rollout of an object's unit.
func (s *State) RolloutEntry(o *Object, member string) (fleetv1alpha1.RolloutMember, bool) {
	if cluster := s.Member(member); cluster != nil {
		return resource.RolloutEntry(s.RolloutFor(o), cluster)
	}
	return fleetv1alpha1.RolloutMember{}, false
}
