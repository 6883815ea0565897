package view

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (h *Hub) explainPropagated(ctx context.Context, s *state, o *object, source *unstructured.Unstructured) *Explanation {
	w, problems := s.survey(o)
	e := &Explanation{Health: w.Health, Summary: summarize(o, w), Problems: problems}
	policy := s.policy(w.BoundBy)
	if policy != nil {
		e.Problems = append(e.Problems, s.strangers(policy)...)
	}
	copies := map[string]Copy{}
	var lagging []string
	for _, c := range w.Copies {
		copies[c.Member] = c
		if c.Stale {
			e.Problems = append(e.Problems, memberProblems(s.memberNamed[c.Member])...)
		} else if c.Health != Healthy && o.runsPods && o.delivery(c.Member).Status == corev1alpha1.ClusterPropagationOK {
			lagging = append(lagging, c.Member)
		}
	}
	for _, m := range s.members {
		c, holds := copies[m.Name]
		v := s.verdict(o, w, m.Name)
		v.Chosen, v.Replicas, v.Stale = holds && !c.Leaving, c.Replicas, c.Stale
		e.Members = append(e.Members, v)
	}
	e.Problems = append(e.Problems, h.podTroubles(ctx, o, lagging)...)
	for _, found := range s.scattered() {
		if found.Object == o.Ref || slices.Contains(found.workloads, o.Ref) {
			e.Problems = append(e.Problems, found.Problem)
		}
	}

	e.note("Binding", bindingLines(o, w)...)
	e.note("Overrides", h.overrideLines(ctx, s, o)...)
	e.note("Brings along", s.followerLines(o)...)
	e.note("Moving", moveLines(o)...)
	adviseNext(e, o, w, lagging)
	if deferred := h.deferred(ctx, s, o, source, policy); len(deferred) > 0 {
		e.note("Not acted on", deferred...)
		e.next("To decide afresh:", command("flotilla", "rebalance", o.Argument())+o.namespaceFlag())
	}
	return e
}

func summarize(o *object, w Workload) string {
	staying, delivered := 0, 0
	for _, c := range w.Copies {
		if !c.Leaving {
			staying++
			if c.Health == Healthy {
				delivered++
			}
		}
	}
	by := ""
	switch {
	case w.BoundBy.groupKind() == placementKind:
		by = fmt.Sprintf(" (Placement %s)", w.BoundBy.Name)
	case w.BoundBy.Name != "":
		by = fmt.Sprintf(" (policy %s)", w.BoundBy.source().Key())
	}
	switch {
	case o.federated.GetDeletionTimestamp() != nil:
		return fmt.Sprintf("It is being deleted, and is still in %s.", Count(len(o.federated.GetStatus().Clusters), "member"))
	case resource.DryRun(o.federated):
		return fmt.Sprintf("This is a dry run: it would go to %s%s.", Count(staying, "member"), by)
	case staying == 0:
		return fmt.Sprintf("It is placed in no member%s.", by)
	case w.Replicas != nil:
		return fmt.Sprintf("%d of %s ready in %s%s.", w.Replicas.Ready, agree(w.Replicas.Desired, "replica"), Count(staying, "member"), by)
	case o.runsPods:
		return fmt.Sprintf("It is complete in %d of %s%s.", delivered, Count(staying, "member"), by)
	}
	return fmt.Sprintf("It is up to date in %d of %s%s.", delivered, Count(staying, "member"), by)
}

func agree(n int64, noun string) string {
	if n == 1 {
		return Count(n, noun) + " is"
	}
	return Count(n, noun) + " are"
}

// verdict gives the reason and its words. The scheduler's are shown as it wrote them.
func (s *state) verdict(o *object, w Workload, member string) Verdict {
	decision, placers := o.decision(member), o.placers(member)
	v := Verdict{Member: member, Reason: decision.Reason}
	var reasons []string
	for _, controller := range placers {
		reason, why := "OtherController", "placed by "+controller
		switch controller {
		case corev1alpha1.SchedulerController:
			reason, why = decision.Reason, decision.Message
			if !decision.Chosen {
				reason, why = "Kept", "kept where it was"
			}
		case corev1alpha1.PlacementController:
			reason, why = "Placement", "a Placement sends its namespace there"
		case corev1alpha1.FollowerController:
			reason, why = "Follows", "follows "+few(s.leadersIn(o, member))
		case corev1alpha1.NamespaceController:
			reason, why = "Namespace", "every member gets every namespace"
		case corev1alpha1.MultiClusterServiceController:
			reason, why = "MultiClusterService", "provides or consumes its MultiClusterService"
		case resource.HandoverController:
			reason, why = "Handover", "stays until its replacement is ready"
		case resource.RetainController:
			reason, why = "Retained", "kept, because its data is there"
		}
		if len(reasons) == 0 {
			v.Reason = reason
		}
		reasons = append(reasons, why)
	}
	switch {
	case !decision.Chosen && decision.Message != "":
		reasons = append(reasons, "skipped: "+strings.TrimPrefix(decision.Message, "skipped: "))
	case len(placers) > 0:
	case w.BoundBy.groupKind() == placementKind:
		v.Reason, reasons = "NotChosen", []string{"skipped: no Placement of its namespace chose it"}
	case len(o.spec.Follows) > 0:
		v.Reason, reasons = "NotNeeded", []string{"skipped: nothing there needs it"}
	default:
		v.Reason, reasons = "NotConsidered", []string{"skipped: no decision has considered it"}
	}
	if slices.ContainsFunc(o.spec.Withdrawn, func(entry corev1alpha1.Withdrawal) bool { return entry.Cluster == member }) {
		reasons = append(reasons, "its copy is yet to be removed")
	}
	v.Why = strings.Join(reasons, "; ")
	return v
}

// leadersIn names the leaders that are in member, or all if none is known to be.
func (s *state) leadersIn(o *object, member string) []string {
	var here, all []string
	for _, leader := range o.spec.Follows {
		ref := Ref{Group: leader.Group, Kind: leader.Kind, Namespace: leader.Namespace, Name: leader.Name}
		if all = append(all, ref.Argument()); s.objectOf[ref.source()] != nil && slices.Contains(s.objectOf[ref.source()].placed, member) {
			here = append(here, ref.Argument())
		}
	}
	if len(here) == 0 {
		return all
	}
	return here
}

func bindingLines(o *object, w Workload) []string {
	var lines []string
	if binding := o.spec.Binding; binding != nil {
		switch binding.Via {
		case corev1alpha1.BoundByLabel:
			lines = append(lines, fmt.Sprintf("Its label names %s %s.", w.BoundBy.Kind, w.BoundBy.Name))
		case corev1alpha1.BoundByNamespace:
			lines = append(lines, fmt.Sprintf("%s %s is the default of namespace %s.", w.BoundBy.Kind, w.BoundBy.Name, binding.Namespace))
		case corev1alpha1.BoundByPlacement:
			lines = append(lines, fmt.Sprintf("A Placement sends all of namespace %s.", binding.Namespace))
		}
	}
	switch decision := o.spec.Decision; {
	case decision == nil || o.replicas == nil:
	case decision.Mode == corev1alpha1.SchedulingModeDivide:
		lines = append(lines, fmt.Sprintf("Its %s divided among the members.", agree(*o.replicas, "replica")))
	default:
		lines = append(lines, fmt.Sprintf("Each member runs %s.", Count(*o.replicas, "replica")))
	}
	return lines
}

func (s *state) followerLines(o *object) []string {
	var lines []string
	for _, need := range o.spec.Needs {
		if follower := s.objectOf[resource.NeedRef(need)]; follower != nil {
			lines = append(lines, follower.Argument())
		}
	}
	return lines
}

func moveLines(o *object) []string {
	var lines []string
	for _, held := range o.spec.Held {
		what := "its copy"
		if held.Replicas != nil {
			what = Count(*held.Replicas, "replica")
		}
		lines = append(lines, fmt.Sprintf("%s keeps %s until the new ones are ready, or the handover times out.", held.Cluster, what))
	}
	return lines
}

func adviseNext(e *Explanation, o *object, w Workload, lagging []string) {
	inMember := func(member string) string {
		return command("kubectl", "--context", member, "describe", o.Argument()) + o.namespaceFlag()
	}
	first := Problem{}
	if len(e.Problems) > 0 {
		first = e.Problems[0]
	}
	switch {
	case first.Reason == decide.ReasonPolicyNotFound:
		e.next("To list the policies:", "kubectl get propagationpolicies,clusterpropagationpolicies"+o.namespaceFlag())
	case first.Reason == decide.ReasonOverrideFailed || first.Reason == decide.ReasonOverridePolicyNotFound || first.Reason == decide.ReasonOverrideUnmatched:
		e.next("To see the override policies:", "kubectl get overridepolicies,clusteroverridepolicies -o yaml"+o.namespaceFlag())
	case first.Object.groupKind() == memberKind:
		e.next("To see what is wrong with "+first.Member+":", first.Object.ExplainCommand())
	case len(o.spec.Problems) > 0 && w.BoundBy.groupKind() == placementKind:
		e.next("To see why its Placement has no member:", w.BoundBy.ExplainCommand())
	case first.Reason == decide.ReasonUnknownMember || len(o.spec.Problems) > 0 && w.BoundBy.Name != "":
		e.next("To compare the policy with the members:", w.BoundBy.kubectl("get", "-o", "yaml")+" && kubectl get federatedclusters --show-labels")
	case first.Member != "":
		e.next("To look closer in "+first.Member+":", inMember(first.Member))
	case len(lagging) > 0:
		e.next(lagging[0]+" is not there yet. To look closer:", inMember(lagging[0]))
	case len(o.placed) > 0:
		e.next("To see one of its copies:", inMember(o.placed[0]))
	default:
		e.next("To see its events:", o.kubectl("describe"))
	}
}
