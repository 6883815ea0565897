package view

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (s state) explainPropagated(ctx context.Context, hub *hubclient.Client, o *overview.Object, source *unstructured.Unstructured, problems []overview.Problem) *Explanation {
	w, _ := s.Workload(o)
	e := &Explanation{Health: w.Health, Summary: summarize(o, w), Problems: problems}
	copies := map[string]overview.Copy{}
	var lagging []string
	for _, c := range w.Copies {
		copies[c.Member] = c
		if !c.Stale && c.Health != overview.Healthy && c.Health != overview.NotRun && (o.RunsPods || o.HasConditions) && health.Delivery(o.Federated, c.Member).Status == corev1alpha1.ClusterPropagationOK {
			lagging = append(lagging, c.Member)
		}
	}
	for _, m := range s.Clusters {
		c, holds := copies[m.Name]
		v := s.verdict(o, w, m.Name)
		v.Chosen, v.Replicas, v.Stale, v.Revision = holds && !c.Leaving, c.Replicas, c.Stale, c.Revision
		e.Members = append(e.Members, v)
	}

	podSteps := explainPods(ctx, hub, e, faultyPods(o, w))
	world := s.World(ctx, hub)
	e.note("Rollout", s.rolloutLines(o)...)
	e.note("Behind", s.behindLines(world, o)...)
	e.note("Binding", bindingLine(o.Spec.Binding), replicasLine(o))
	e.note("Overrides", s.overrideLines(world, o)...)
	e.note("Brings along", s.followerLines(o)...)
	e.note("Moving", moveLines(o)...)
	e.note("Data", dataLines(o)...)
	if stored := s.RolloutFor(o); stored != nil && stored.Status.Phase != fleetv1alpha1.RolloutComplete {
		e.Next = append(e.Next, rolloutStep(overview.RolloutOf(stored)))
	}
	adviseNext(e, o, w, lagging, len(podSteps) > 0)
	e.Next = append(e.Next, podSteps...)
	s.noteUnsentCRD(ctx, hub, e, o)
	if source.GetName() == "" || s.Type(o.GroupKind()) == nil {
		return e
	}
	// Deciding again shows the changes that the policy keeps from moving anything.
	if next, err := world.Decide(source); err == nil && len(next.Deferred) > 0 {
		e.note("Not acted on", next.Deferred...)
		for i, v := range e.Members {
			// The stored reason quotes labels that the member may not have any more.
			changed := slices.ContainsFunc(next.Deferred, func(line string) bool { return strings.HasPrefix(line, v.Member+" ") })
			if changed && v.Reason == schedule.ReasonLabelsMismatch {
				e.Members[i].Why = "skipped: did not match when this was decided"
			}
		}
		e.next("To decide afresh:", ShellWords("flotilla", "rebalance", o.Argument())+namespaceFlag(o.Ref))
		if binding := o.Spec.Binding; binding != nil && binding.Policy != nil {
			e.next("Or, for all the objects of its policy:", schedule.RebalanceCommand(binding.Policy.Namespace, binding.Policy.Name))
		}
	}
	return e
}

func summarize(o *overview.Object, w overview.Workload) string {
	staying, delivered, failing := 0, 0, 0
	for _, c := range w.Copies {
		if !c.Leaving {
			staying++
			if c.Health == overview.Healthy && !c.Waiting && (o.RunsPods || !c.Frozen) {
				delivered++
			} else if c.Health == overview.Failed {
				failing++
			}
		}
	}
	// Where a kind's status is not collected, only its problems tell that a copy is not ready.
	faulty := slices.ContainsFunc(o.Federated.GetStatus().Clusters, func(entry corev1alpha1.PropagationStatus) bool { return len(health.Failures(entry)) > 0 })
	by := ""
	switch {
	case unbound(o):
		by = " (it has lost its binding)"
	case w.BoundBy.GroupKind() == overview.PlacementKind:
		by = fmt.Sprintf(" (Placement %s)", w.BoundBy.Name)
	case w.BoundBy.Name != "":
		by = fmt.Sprintf(" (policy %s)", w.BoundBy.Source().Key())
	}
	switch {
	case o.Federated.GetDeletionTimestamp() != nil && len(o.Spec.Placements) == 0:
		return fmt.Sprintf("It is being deleted, and is still in %s.", plural(len(o.Federated.GetStatus().Clusters), "member"))
	case resource.DryRun(o.Federated):
		return fmt.Sprintf("This is a dry run: it would go to %s%s.", plural(staying, "member"), by)
	case staying == 0:
		return fmt.Sprintf("It is placed in no member%s.", by)
	case unbound(o) && w.Replicas == nil:
		return fmt.Sprintf("It has lost its binding, and stays as it was in %s.", plural(staying, "member"))
	case w.Replicas != nil:
		return fmt.Sprintf("%d of %s ready in %s%s.", w.Replicas.Ready, pluralWithVerb(w.Replicas.Desired, "replica"), plural(staying, "member"), by)
	case o.HasConditions:
		return fmt.Sprintf("It is ready in %d of %s%s.", delivered, plural(staying, "member"), by)
	case failing > 0 && (o.GroupKind() == resource.CronJobKind || !o.RunsPods && faulty):
		return fmt.Sprintf("It is failing in %d of %s%s.", failing, plural(staying, "member"), by)
	case o.GroupKind() == resource.CronJobKind:
		// A CronJob never completes, and this says no more than that it is there: it may be suspended, or not due yet.
	case o.RunsPods:
		return fmt.Sprintf("It is complete in %d of %s%s.%s", delivered, plural(staying, "member"), by, missedRuns(w))
	}
	// These members are well, but what they have is not the hub's version.
	withoutCopy := slices.DeleteFunc(slices.Clone(w.Copies), func(c overview.Copy) bool {
		return c.Leaving || c.Frozen || c.Health != overview.Healthy || !health.LacksCopy(o.Federated, c.Member)
	})
	if len(withoutCopy) > 0 {
		return fmt.Sprintf("It is up to date in %d of %s%s, and not needed in %d.", delivered-len(withoutCopy), plural(staying, "member"), by, len(withoutCopy))
	}
	return fmt.Sprintf("It is up to date in %d of %s%s.", delivered, plural(staying, "member"), by)
}

// pluralWithVerb is "1 replica is" or "2 replicas are".
func pluralWithVerb(n int64, noun string) string {
	if n == 1 {
		return plural(n, noun) + " is"
	}
	return plural(n, noun) + " are"
}

// verdict says why an object is or is not in member. The scheduler's message is shown unchanged.
func (s state) verdict(o *overview.Object, w overview.Workload, member string) Verdict {
	decision, placers := o.Decision(member), o.Placers(member)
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
			reason, why = "Follows", "follows "+shortList(s.leadersIn(o, member))
		case corev1alpha1.NamespaceController:
			reason, why = "Namespace", "every member gets every namespace"
		case corev1alpha1.MultiClusterServiceController:
			reason, why = "MultiClusterService", "provides or consumes its MultiClusterService"
		case resource.HandoverController:
			reason, why = "Handover", "stays until its replacement is ready"
		case resource.RetainController:
			reason, why = "Retained", "kept, because its data is there"
			if o.GroupKind() == resource.CRDKind {
				why = "kept, because deleting a CRD deletes its resources"
			}
		}
		if lost := unbound(o) || (o.Spec.LostBinding != nil && o.Frozen.Has(member)); lost && controller != corev1alpha1.FollowerController {
			reason, why = decide.ReasonUnbound, "kept, though it has lost its binding"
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
	case slices.ContainsFunc(o.Spec.Problems, func(p corev1alpha1.Problem) bool {
		return p.Reason == decide.ReasonNotInLocation && p.Cluster == member
	}):
		v.Reason, reasons = decide.ReasonNotInLocation, []string{"skipped: no longer matches the Location of its namespace"}
	case w.BoundBy.GroupKind() == overview.PlacementKind:
		v.Reason, reasons = "NotChosen", []string{"skipped: no Placement of its namespace chose it"}
	case len(o.Spec.Follows) > 0:
		v.Reason, reasons = "NotNeeded", []string{"skipped: nothing there needs it"}
	default:
		v.Reason, reasons = "NotConsidered", []string{"skipped: no decision has considered it"}
	}
	// The scheduler's own message for a member that has stopped matching says as much.
	if o.Frozen.Has(member) && decision.Reason != schedule.ReasonUnmatched {
		reasons = append(reasons, "its copy gets no edits")
	}
	switch withdrawal, delivery := resource.WithdrawalFrom(o.Spec, member), health.Delivery(o.Federated, member); {
	case withdrawal.Provisional:
		reasons = append(reasons, "what becomes of its copy is decided when it returns")
	case withdrawal.Cluster != "" && (delivery.Status == corev1alpha1.WaitingForRemoval || delivery.Status == corev1alpha1.WaitingForTurn) && delivery.Message != "":
		reasons = append(reasons, "its copy is yet to be removed: "+delivery.Message)
	case withdrawal.Cluster != "":
		reasons = append(reasons, "its copy is yet to be removed")
	case delivery.Status == corev1alpha1.WaitingForTurn && o.Spec.Rollout != nil:
		reasons = append(reasons, "it waits for its turn: "+delivery.Message)
	case delivery.Status == corev1alpha1.WaitingForTurn:
		reasons = append(reasons, "the member is catching up: "+delivery.Message)
	case delivery.Status == corev1alpha1.ClusterPropagationOK && delivery.Message != "" && resource.SourceRef(o.Federated).GroupKind == resource.NamespaceKind:
		reasons = append(reasons, "it is used as it is: "+delivery.Message)
	case delivery.Status == corev1alpha1.ClusterPropagationOK && health.LacksCopy(o.Federated, member):
		reasons = append(reasons, "it has no copy: "+delivery.Message)
	}
	v.Why = strings.Join(reasons, "; ")
	return v
}

// leadersIn names the leaders that are in member, or all if none is known to be.
func (s state) leadersIn(o *overview.Object, member string) []string {
	var here, all []string
	for _, leader := range o.Spec.Follows {
		ref := overview.Ref{Group: leader.Group, Kind: leader.Kind, Namespace: leader.Namespace, Name: leader.Name}
		if all = append(all, ref.Argument()); s.ObjectOf[ref.Source()] != nil && slices.Contains(s.ObjectOf[ref.Source()].Placed, member) {
			here = append(here, ref.Argument())
		}
	}
	if len(here) == 0 {
		return all
	}
	return here
}

// bindingLine is empty for an object that only follows others.
func bindingLine(binding *corev1alpha1.Binding) string {
	switch {
	case binding == nil || binding.Via == "":
		return ""
	case binding.Policy == nil:
		return fmt.Sprintf("A Placement sends all of namespace %s.", binding.Namespace)
	case binding.Via == corev1alpha1.BoundByLabel:
		return fmt.Sprintf("Its label names %s %s.", binding.Policy.Kind, binding.Policy.Name)
	}
	return fmt.Sprintf("%s %s is the default of namespace %s.", binding.Policy.Kind, binding.Policy.Name, binding.Namespace)
}

func replicasLine(o *overview.Object) string {
	switch {
	case o.Spec.Decision == nil || o.Replicas == nil:
		return ""
	case o.Spec.Decision.Mode == corev1alpha1.SchedulingModeDivide:
		return fmt.Sprintf("Its %s divided among the members.", pluralWithVerb(*o.Replicas, "replica"))
	}
	return fmt.Sprintf("Each member runs %s.", plural(*o.Replicas, "replica"))
}

func (s state) followerLines(o *overview.Object) []string {
	var lines []string
	for _, need := range o.Spec.Needs {
		if follower := s.ObjectOf[resource.NeedRef(need)]; follower != nil {
			lines = append(lines, follower.Argument())
		}
	}
	return lines
}

func moveLines(o *overview.Object) []string {
	var lines []string
	for _, held := range o.Spec.Held {
		if len(held.For) == 0 && !o.RunsPods && o.Replicas == nil {
			lines = append(lines, held.Cluster+" keeps its copy until the workloads of its namespace have left.")
			continue
		}
		what := "its copy"
		if held.Replicas != nil {
			what = plural(*held.Replicas, "replica")
		}
		lines = append(lines, fmt.Sprintf("%s keeps %s until the new ones are ready.", held.Cluster, what))
	}
	for _, pin := range o.Spec.Pinned {
		lines = append(lines, fmt.Sprintf("It stays in %s. %s", pin.Cluster, pin.Message))
	}
	return lines
}

func adviseNext(e *Explanation, o *overview.Object, w overview.Workload, lagging []string, podAtFault bool) {
	inMember := func(member string) string {
		return ShellWords("kubectl", "--context", member, "describe", o.Argument()) + namespaceFlag(o.Ref)
	}
	first := overview.Problem{}
	if len(e.Problems) > 0 {
		first = e.Problems[0]
	}
	switch {
	case first.Reason == decide.ReasonUnbound && o.Spec.Binding != nil && o.Spec.Binding.Via != "":
		e.next("Bind it again or, to let the binding above take over:", ShellWords("flotilla", "withdraw", o.Argument())+namespaceFlag(o.Ref))
	case first.Reason == decide.ReasonUnbound || first.Reason == decide.ReasonPlacementGone:
		e.next("Bind it again or, to remove its copies:", ShellWords("flotilla", "withdraw", o.Argument())+namespaceFlag(o.Ref))
	case first.Reason == decide.ReasonPolicyNotFound:
		e.next("To list the policies:", "kubectl get propagationpolicies,clusterpropagationpolicies"+namespaceFlag(o.Ref))
	case first.Reason == decide.ReasonOverrideFailed || first.Reason == decide.ReasonOverridePolicyNotFound || first.Reason == decide.ReasonOverrideUnmatched:
		e.next("To see the override policies:", "kubectl get overridepolicies,clusteroverridepolicies -o yaml"+namespaceFlag(o.Ref))
	case first.Object.GroupKind() == overview.MemberKind:
		e.next("To see what is wrong with "+first.Member+":", explainCommand(first.Object))
	case len(o.Spec.Problems) > 0 && w.BoundBy.GroupKind() == overview.PlacementKind:
		e.next("To see what is wrong with its Placement:", explainCommand(w.BoundBy))
	case first.Reason == decide.ReasonUnknownMember || len(o.Spec.Problems) > 0 && w.BoundBy.Name != "":
		e.next("To compare the policy with the members:", kubectl(w.BoundBy, "get", "-o", "yaml")+" && kubectl get federatedclusters --show-labels")
	case podAtFault:
		// The pod says more than its workload would.
	case first.Member != "":
		e.next("To look closer in "+first.Member+":", inMember(first.Member))
	case len(lagging) > 0:
		e.next(lagging[0]+" is not there yet. To look closer:", inMember(lagging[0]))
	case len(o.Placed) > 0:
		e.next("To see one of its copies:", inMember(o.Placed[0]))
	default:
		e.next("To see its events:", kubectl(o.Ref, "describe"))
	}
}
