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
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
)

// removalGrace is the time between announcing a removal and carrying it out.
const removalGrace = 5 * time.Second

// demand is what the Placements that select a namespace ask of one member.
type demand struct {
	// staying keep the namespace there. leaving take it to their own members.
	staying, leaving []*choice
	// unbound says that leaving only replace the copies, and did not send them.
	unbound bool
	pinned  string
}

// mark works out a namespace's marks. It adds the chosen members at once, and removes another only
// for a move, when the new members have caught up. One that merely lost its Placement stays in the record.
func (p *planner) mark(n *namespaceState) {
	uninvolved := len(n.selecting)+len(n.marks.Labels)+len(n.marks.Annotations) == 0 && !slices.ContainsFunc(n.Status.Conditions, isScheduled)
	// A namespace being deleted needs its marks until its objects are gone.
	if uninvolved || n.DeletionTimestamp != nil {
		return
	}
	result := Namespace{Marks: Marks{Labels: map[string]string{}, Annotations: map[string]string{}}}
	for _, c := range n.selecting {
		result.Placements = append(result.Placements, c.Name)
		if c.location != "" {
			result.Marks.Annotations[schedulingv1alpha1.PlacementAnnotationKey] = ""
		}
	}

	demands, next := p.demands(n), record.Record{}
	for _, member := range slices.Sorted(maps.Keys(demands)) {
		entry, successors := p.entry(n, member, demands[member])
		if len(successors) > 0 {
			switch began := p.removalBegan(n, member, successors); {
			case began.IsZero():
			case p.Now.Before(began.Add(removalGrace)):
				result.Marks.Annotations[schedulingv1alpha1.DeletionAnnotationPrefix+p.keys[member]] = began.UTC().Format(time.RFC3339)
				p.recheckAt(began.Add(removalGrace))
			default:
				continue
			}
		}
		if next[member] = entry; !entry.Unbound {
			result.Marks.Labels[schedulingv1alpha1.StateLabelPrefix+p.keys[member]] = schedulingv1alpha1.StateSync
		}
	}
	if len(next) > 0 {
		result.Marks.Annotations[schedulingv1alpha1.RecordAnnotation] = next.String()
	}
	if len(n.selecting) > 0 {
		result.Condition = p.scheduledCondition(n.Namespace, len(result.Marks.Labels) > 0, n.selecting[0].Name)
	}
	p.Outcome.Namespaces[n.Name] = result
}

// demands has an entry for each member that has the namespace or is to get it.
func (p *planner) demands(n *namespaceState) map[string]*demand {
	demands := map[string]*demand{}
	for member := range n.before {
		demands[member] = &demand{}
	}
	unbound := n.unbound()
	for _, c := range n.selecting {
		from := n.sentBy(c)
		_, arrived := n.before[c.member]
		// A Placement that is new to the namespace takes the place of one that has gone, so it moves that one's copies.
		if c.member != "" && !arrived && !n.recorded.Has(c.Name) && len(unbound) > 0 {
			from, unbound = unbound[:1], unbound[1:]
		}
		from = slices.DeleteFunc(slices.Clone(from), func(member string) bool { return member == c.member })

		obstacles := map[string]obstacle{}
		for _, member := range from {
			if found := p.dataIn(n, member); found.message != "" && c.member != "" {
				obstacles[member] = found
				c.report(n.Name, found, p.unusable(c, member))
			}
		}
		// A namespace that stays with its data does not start empty elsewhere.
		goes := c.member != "" && (arrived || len(obstacles) == 0)
		if goes {
			demands[c.member] = cmp.Or(demands[c.member], &demand{})
			demands[c.member].keep(c, c.obstacles[n.Name])
		}
		for _, member := range from {
			if found, held := obstacles[member]; held || !goes {
				demands[member].keep(c, found)
			} else {
				demands[member].leaving = append(demands[member].leaving, c)
			}
		}
	}

	// A drain is an order for the copies that no Placement binds too, if others can replace them.
	for _, member := range unbound {
		if taint(p.members[member], corev1.TaintEffectNoExecute) == nil {
			continue
		}
		replacing := slices.DeleteFunc(slices.Clone(n.selecting), func(c *choice) bool { return demands[c.member] == nil })
		if found := p.dataIn(n, member); found.message == "" {
			demands[member].leaving, demands[member].unbound = replacing, true
		} else if found.pins && len(replacing) > 0 {
			demands[member].pinned = found.message
		}
	}
	return demands
}

func (d *demand) keep(c *choice, found obstacle) {
	if d.staying = append(d.staying, c); found.pins {
		d.pinned = found.message
	}
}

// entry returns what to record of a member and, if the namespace is leaving it, the Placements whose members take over.
func (p *planner) entry(n *namespaceState, member string, d *demand) (entry record.Entry, successors []*choice) {
	entry, existed := n.before[member]
	if !existed {
		entry.Claims = p.seenClaims(n.Name, member)
	}
	entry.Pinned = d.pinned
	senders := d.staying
	if len(senders) == 0 {
		senders, successors = d.leaving, d.leaving
		entry.Leaving = entry.Leaving || (len(successors) > 0 && !d.unbound)
	}
	if len(senders) == 0 || d.unbound {
		// The names stay, so that a Placement which comes back finds its member.
		entry.Unbound = true
		return entry, successors
	}

	entry.Placements = nil
	for _, c := range senders {
		entry.Placements = append(entry.Placements, c.Name)
		entry.Unbound = entry.Unbound && c.member == ""
		entry.Leaving = entry.Leaving && c.member != member
		if c.pool.has(member) {
			entry.Selector = c.pool.selector()
		} else if entry.Selector == nil && c.member == member {
			entry.Selector = c.instanceSelector
		}
	}
	return entry, successors
}

// removalBegan returns when the removal from an outgoing member was announced, or zero while its successors have not caught up.
func (p *planner) removalBegan(n *namespaceState, outgoing string, successors []*choice) time.Time {
	// A removal that was announced is called off if a member has just been added.
	arriving := slices.ContainsFunc(successors, func(c *choice) bool {
		return n.marks.Labels[schedulingv1alpha1.StateLabelPrefix+p.keys[c.member]] == ""
	})
	began, err := time.Parse(time.RFC3339, n.marks.Annotations[schedulingv1alpha1.DeletionAnnotationPrefix+p.keys[outgoing]])
	if err == nil && !began.After(p.Now) && !arriving {
		return began
	}
	behind := arriving
	for _, c := range successors {
		if lacking := p.Behind(n.Name, outgoing, c.member); lacking != "" {
			behind = true
			c.report(n.Name, obstacle{message: fmt.Sprintf("Namespace %s stays on %s until %s has caught up: %s.", n.Name, outgoing, c.member, lacking)}, false)
		}
	}
	if behind {
		return time.Time{}
	}
	return p.Now.Truncate(time.Second)
}

func (p *planner) scheduledCondition(namespace *corev1.Namespace, scheduled bool, placement string) *corev1.NamespaceCondition {
	c := &corev1.NamespaceCondition{Type: schedulingv1alpha1.NamespaceScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(p.Now)}
	if !scheduled {
		c.Status, c.Reason = corev1.ConditionFalse, schedulingv1alpha1.NamespaceUnschedulableReason
		c.Message = fmt.Sprintf("Placement %s has no member. Run \"kubectl describe placement %[1]s\" to see why.", placement)
	}
	if at := slices.IndexFunc(namespace.Status.Conditions, isScheduled); at >= 0 && namespace.Status.Conditions[at].Status == c.Status {
		c.LastTransitionTime = namespace.Status.Conditions[at].LastTransitionTime
	}
	return c
}

func isScheduled(c corev1.NamespaceCondition) bool {
	return c.Type == schedulingv1alpha1.NamespaceScheduled
}

// Conditions returns a namespace's conditions with the scheduled condition set or removed.
func (n Namespace) Conditions(stored []corev1.NamespaceCondition) []corev1.NamespaceCondition {
	conditions := slices.Clone(stored)
	switch at := slices.IndexFunc(conditions, isScheduled); {
	case n.Condition == nil:
		return slices.DeleteFunc(conditions, isScheduled)
	case at >= 0:
		return slices.Replace(conditions, at, at+1, *n.Condition)
	}
	return append(conditions, *n.Condition)
}
