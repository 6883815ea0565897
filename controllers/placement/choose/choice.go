package choose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// choice is what one Placement gets, and why.
type choice struct {
	*schedulingv1alpha1.Placement
	location, member string
	namespaces       []string
	inForce          *metav1.LabelSelector
	move             string

	// ready and scheduled are false if they have a reason.
	ready, scheduled verdict
	// noNamespace says why the spec selects no namespace.
	noNamespace string
	// holds say what each unfinished move waits for.
	holds []string
}

type verdict struct {
	reason, message string
}

// notReady keeps the first fault, of which later ones tend to be consequences.
func (c *choice) notReady(reason, format string, args ...any) {
	if c.ready.reason == "" {
		c.ready = verdict{reason, fmt.Sprintf(format, args...)}
	}
}

func (p *planner) choose(placement *schedulingv1alpha1.Placement) *choice {
	c := &choice{Placement: placement, member: placement.Status.SelectedCluster}
	if selected := placement.Status.SelectedLocation; selected != nil {
		c.location = selected.LocationName
	}
	p.load[c.member]--
	defer func() { p.load[c.member]++ }()

	p.selectNamespaces(c)
	candidates := p.candidates(c)
	var home *pool
	if at := slices.IndexFunc(candidates, func(l *pool) bool { return l.Name == c.location }); at >= 0 {
		home = candidates[at]
	}
	target := best(candidates, home)
	malformed := home != nil && home.malformed != nil
	if malformed {
		c.notReady(schedulingv1alpha1.InvalidSelectorReason, "spec.instanceSelector of Location %s is malformed: %v.", home.Name, home.malformed)
	}

	cause := p.causeToLeave(c, home, target != nil)
	switch {
	case cause == "":
	case target != nil:
		p.moveTo(c, target, cause)
	default:
		p.stay(c, candidates, home, cause)
	}
	return c
}

// best is the Location to choose a member from, or nil if none has an eligible one.
func best(candidates []*pool, home *pool) *pool {
	if home != nil && len(home.eligible) > 0 {
		return home
	}
	var best *pool
	for _, l := range candidates {
		if len(l.eligible) > 0 && (best == nil || len(l.eligible) > len(best.eligible)) {
			best = l
		}
	}
	return best
}

// causeToLeave says why the Placement needs another member, or "" if it does not.
func (p *planner) causeToLeave(c *choice, home *pool, canMove bool) string {
	member := p.members[c.member]
	switch {
	case c.member == "":
		return "it has no member"
	case member == nil:
		return c.member + " has left the fleet"
	case member.DeletionTimestamp != nil:
		return c.member + " is leaving the fleet"
	case taint(member, corev1.TaintEffectNoExecute) != nil:
		return fmt.Sprintf("%s has taint %s", c.member, taint(member, corev1.TaintEffectNoExecute).ToString())
	case home == nil:
		return fmt.Sprintf("Location %s is gone or no longer matches", c.location)
	case home.malformed == nil && !slices.Contains(home.members, c.member):
		return fmt.Sprintf("%s is no longer in Location %s", c.member, c.location)
	case ready(member):
		return ""
	}

	since := p.changed(member)
	if canMove {
		since = slices.MaxFunc([]time.Time{since, p.inTouchSince()}, time.Time.Compare)
	}
	// A restart starts the wait again, but need not take back what was reported.
	was := c.Condition(schedulingv1alpha1.PlacementScheduled)
	reported := !canMove && was != nil && was.Reason == schedulingv1alpha1.ScheduleNoValidTargetReason
	if due := since.Add(p.FailoverAfter); p.Now.Before(due) && !reported {
		p.recheckAt(due)
		return ""
	}
	return c.member + " is not ready"
}

// changed is when the member's readiness last changed, as far as this run of the hub can vouch.
func (p *planner) changed(member *corev1alpha1.FederatedCluster) time.Time {
	if c := member.Condition(corev1alpha1.ClusterReady); c != nil && c.LastTransitionTime.After(p.HubStarted) {
		return c.LastTransitionTime.Time
	}
	return p.HubStarted
}

// inTouchSince is when the longest-serving Ready member turned Ready. Before
// that the hub may have been the one cut off, and the first member to answer
// again must not be handed everything.
func (p *planner) inTouchSince() time.Time {
	since := p.Now
	for _, member := range p.Members {
		if changed := p.changed(member); ready(member) && changed.Before(since) {
			since = changed
		}
	}
	return since
}

func (p *planner) moveTo(c *choice, target *pool, cause string) {
	c.location = target.Name
	// Renaming a Location is no reason to restart an application without its volumes.
	if slices.Contains(target.eligible, c.member) {
		return
	}
	from := c.member
	c.member = slices.MinFunc(target.eligible, func(a, b string) int { return cmp.Or(cmp.Compare(p.load[a], p.load[b]), cmp.Compare(a, b)) })
	if from != "" {
		c.move = fmt.Sprintf("Moving from %s to %s because %s.", from, c.member, cause)
	}
}

// stay is for a Placement that needs a member when no candidate has an eligible one.
func (p *planner) stay(c *choice, candidates []*pool, home *pool, cause string) {
	bound := len(c.namespaces) > 0 && c.location != ""
	if p.members[c.member] == nil || (!bound && home == nil) {
		c.member = ""
	}
	remains := ""
	if c.member != "" {
		remains = fmt.Sprintf(" It stays on %s meanwhile.", c.member)
	}

	switch {
	case c.member == "" && len(candidates) > 0:
		c.location = candidates[0].Name
		c.scheduled = verdict{schedulingv1alpha1.ScheduleNoValidTargetReason,
			"No matching Location has a member that is ready and untainted. Join or uncordon one, or widen a selector."}
	case home != nil:
		c.scheduled = verdict{schedulingv1alpha1.ScheduleNoValidTargetReason,
			fmt.Sprintf("%s, and no matching Location has another member that is ready and untainted.%s", cause, remains)}
	case bound:
		c.notReady(schedulingv1alpha1.LocationInvalidReason,
			"Location %s is gone or no longer matches, and no other can take over. Restore it or correct spec.locationSelectors.", c.location)
		c.scheduled = verdict{schedulingv1alpha1.ScheduleLocationNotFound, fmt.Sprintf("Location %s cannot be used.%s", c.location, remains)}
	default:
		c.location = ""
		if len(c.Spec.LocationSelectors) == 0 {
			c.notReady(schedulingv1alpha1.LocationNotMatchReason, "spec.locationSelectors is missing, so it matches no Location; [{}] matches all.")
		}
		c.notReady(schedulingv1alpha1.LocationNotMatchReason, "No Location matches spec.locationSelectors. Correct them, or label a Location to match.")
		c.scheduled = verdict{schedulingv1alpha1.ScheduleLocationNotFound, "No Location is selected."}
	}
}

func (c *choice) status(now time.Time) schedulingv1alpha1.PlacementStatus {
	status := schedulingv1alpha1.PlacementStatus{Phase: schedulingv1alpha1.PlacementPending, SelectedCluster: c.member, NamespaceSelector: c.inForce}
	if c.location != "" {
		status.SelectedLocation = &schedulingv1alpha1.LocationReference{Path: cmp.Or(c.Spec.LocationWorkspace, "root"), LocationName: c.location}
		status.Phase = schedulingv1alpha1.PlacementUnbound
		if len(c.namespaces) > 0 {
			status.Phase = schedulingv1alpha1.PlacementBound
		}
	}

	ready, scheduled := c.ready, c.scheduled
	if ready.reason == "" && c.noNamespace != "" {
		// Waiting for a namespace is normal. Running on an old selector is not.
		if ready.message = c.noNamespace; c.inForce != nil {
			ready.reason = schedulingv1alpha1.NamespaceNoMatchReason
		}
	}
	if scheduled.reason == "" && len(c.holds) > 0 {
		if scheduled.message = c.holds[0]; len(c.holds) > 1 {
			scheduled.message += fmt.Sprintf(" Other namespaces waiting: %d.", len(c.holds)-1)
		}
	}
	status.Conditions = []schedulingv1alpha1.Condition{
		c.condition(schedulingv1alpha1.PlacementReady, ready, schedulingv1alpha1.ConditionSeverityError, now),
		c.condition(schedulingv1alpha1.PlacementScheduled, scheduled, schedulingv1alpha1.ConditionSeverityWarning, now),
	}
	return status
}

func (c *choice) condition(kind schedulingv1alpha1.ConditionType, v verdict, severity schedulingv1alpha1.ConditionSeverity, now time.Time) schedulingv1alpha1.Condition {
	condition := schedulingv1alpha1.Condition{
		Type: kind, Status: corev1.ConditionTrue, Message: v.message, ObservedGeneration: c.Generation, LastTransitionTime: metav1.NewTime(now),
	}
	if v.reason != "" {
		condition.Status, condition.Reason, condition.Severity = corev1.ConditionFalse, v.reason, severity
	}
	if was := c.Condition(kind); was != nil && was.Status == condition.Status {
		condition.LastTransitionTime = was.LastTransitionTime
	}
	return condition
}
