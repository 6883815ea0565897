package choose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// choice is what one Placement gets, and why.
type choice struct {
	*schedulingv1alpha1.Placement
	location, member string
	namespaces       []string
	// namespaceSelector is the one in force, which may be an earlier one than the spec's.
	namespaceSelector *metav1.LabelSelector
	move              string

	// ready and scheduled are false if they have a reason.
	ready, scheduled verdict
	// whyNoNamespace says why the spec selects no namespace.
	whyNoNamespace string
	// waiting says, by namespace, what its unfinished move waits for.
	waiting map[string]string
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

// choose keeps a Placement's Location and member unless it has cause to leave.
func (p *planner) choose(placement *schedulingv1alpha1.Placement) *choice {
	c := &choice{Placement: placement, member: placement.Status.SelectedCluster, waiting: map[string]string{}}
	if selected := placement.Status.SelectedLocation; selected != nil {
		c.location = selected.LocationName
	}
	// The Placement does not count against its own member while it chooses.
	p.load[c.member]--
	defer func() { p.load[c.member]++ }()

	p.selectNamespaces(c)
	candidates := p.candidates(c)
	var current *pool
	if at := slices.IndexFunc(candidates, func(l *pool) bool { return l.Name == c.location }); at >= 0 {
		current = candidates[at]
	}
	target := best(candidates, current)
	malformed := current != nil && current.malformed != nil
	if malformed {
		c.notReady(schedulingv1alpha1.InvalidSelectorReason, "spec.instanceSelector of Location %s is malformed: %v.", current.Name, current.malformed)
	}

	cause := p.causeToLeave(c, current, target != nil)
	switch {
	case cause == "":
	case target != nil:
		p.moveTo(c, target, cause)
	default:
		p.stay(c, candidates, current, cause)
	}
	return c
}

// best is the Location to choose a member from, or nil if none has an eligible one.
func best(candidates []*pool, current *pool) *pool {
	if current != nil && len(current.eligible) > 0 {
		return current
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
func (p *planner) causeToLeave(c *choice, current *pool, canMove bool) string {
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
	case current == nil:
		return fmt.Sprintf("Location %s is gone or no longer matches", c.location)
	case current.malformed == nil && !slices.Contains(current.members, c.member):
		return fmt.Sprintf("%s is no longer in Location %s", c.member, c.location)
	case health.MemberReady(member), member.IsPaused():
		return ""
	}

	due := p.health.FailsAt(member, p.FailoverAfter)
	if !canMove {
		// Nothing moves, so the outage is reported even if the hub may be the one cut off.
		due = p.health.LastTransition(member).Add(p.FailoverAfter)
	}
	// A restart of the hub starts the wait again, but an outage that the status shows already stays there.
	was := c.Condition(schedulingv1alpha1.PlacementScheduled)
	reported := !canMove && was != nil && was.Reason == schedulingv1alpha1.ScheduleNoValidTargetReason
	if p.Now.Before(due) && !reported {
		p.recheckAt(due)
		return ""
	}
	return c.member + " is not ready"
}

func (p *planner) moveTo(c *choice, target *pool, cause string) {
	c.location = target.Name
	// The member stays if it is in the new Location too, since a move would restart the application without its volumes.
	if slices.Contains(target.eligible, c.member) {
		return
	}
	from := c.member
	c.member = slices.MinFunc(target.eligible, func(a, b string) int { return cmp.Or(cmp.Compare(p.load[a], p.load[b]), cmp.Compare(a, b)) })
	if from != "" {
		c.move = fmt.Sprintf("Moving from %s to %s because %s.", from, c.member, cause)
	}
}

// stay explains why a Placement that needs another member gets none: no candidate Location has an eligible one.
func (p *planner) stay(c *choice, candidates []*pool, current *pool, cause string) {
	bound := len(c.namespaces) > 0 && c.location != ""
	if p.members[c.member] == nil || (!bound && current == nil) {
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
	case current != nil:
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
	status := schedulingv1alpha1.PlacementStatus{Phase: schedulingv1alpha1.PlacementPending, SelectedCluster: c.member, NamespaceSelector: c.namespaceSelector}
	if c.location != "" {
		status.SelectedLocation = &schedulingv1alpha1.LocationReference{Path: cmp.Or(c.Spec.LocationWorkspace, "root"), LocationName: c.location}
		status.Phase = schedulingv1alpha1.PlacementUnbound
		if len(c.namespaces) > 0 {
			status.Phase = schedulingv1alpha1.PlacementBound
		}
	}

	ready, scheduled := c.ready, c.scheduled
	if ready.reason == "" && c.whyNoNamespace != "" {
		// Having no namespace yet is normal. It is a fault only if an earlier selector is still in force.
		ready.message = c.whyNoNamespace
		if c.namespaceSelector != nil {
			ready.reason = schedulingv1alpha1.NamespaceNoMatchReason
		}
	}
	if scheduled.reason == "" && len(c.waiting) > 0 {
		scheduled.message = c.waiting[slices.Min(slices.Collect(maps.Keys(c.waiting)))]
		if len(c.waiting) > 1 {
			scheduled.message += fmt.Sprintf(" Other namespaces waiting: %d.", len(c.waiting)-1)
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
