package choose

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
)

// namespaceState is a namespace, the Placements that select it, and the members that have it so far.
type namespaceState struct {
	*corev1.Namespace
	selecting []*choice
	marks     Marks
	// before is the stored record with the claims as they are now, less the members that no longer have the namespace.
	before record.Record
	// recorded are the Placements that the stored record names.
	recorded sets.Set[string]
}

// readRecord fills in before and recorded. It needs selecting.
func (p *planner) readRecord(n *namespaceState) {
	n.marks, n.before, n.recorded = MarksOf(n), record.Record{}, sets.New[string]()
	if len(n.marks.Labels)+len(n.marks.Annotations) == 0 {
		return
	}
	stored := record.Of(n)
	for _, entry := range stored {
		n.recorded.Insert(entry.Placements...)
	}
	for name, key := range p.keys {
		entry, known := stored[name]
		if _, labelled := n.marks.Labels[schedulingv1alpha1.StateLabelPrefix+key]; labelled && !known {
			entry, known = record.Entry{Placements: n.presumedSenders(name)}, true
			n.recorded.Insert(entry.Placements...)
		}
		if known && (!entry.Unbound || p.runsIn(n.Name, name)) {
			// A replaced member's new cluster has none of the old one's data, even if it hides its claims.
			if member := p.members[name]; health.JustReplaced(member) && member.IsReady() {
				entry.Claims = nil
			}
			entry.Claims = cmp.Or(p.seenClaims(n.Name, name), entry.Claims)
			n.before[name] = entry
		}
	}
}

// presumedSenders is for a member that has a state label and no entry, as after an upgrade.
// It returns the Placements that chose the member or, if none did, all that may be moving away from it.
func (n *namespaceState) presumedSenders(member string) []string {
	var there, all []string
	for _, c := range n.selecting {
		if all = append(all, c.Name); c.Status.SelectedCluster == member {
			there = append(there, c.Name)
		}
	}
	if len(there) > 0 {
		return there
	}
	return all
}

// sentBy returns the members to which a Placement has sent the namespace.
func (n *namespaceState) sentBy(c *choice) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.before)), func(member string) bool { return !slices.Contains(n.before[member].Placements, c.Name) })
}

// unbound returns the members that have the namespace, although no Placement that selects it chose them or sent it there.
func (n *namespaceState) unbound() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.before)), func(member string) bool {
		return slices.ContainsFunc(n.selecting, func(c *choice) bool {
			return c.member == member || slices.Contains(n.before[member].Placements, c.Name)
		})
	})
}

// formerMembers returns the members that still have a Placement's namespaces, from it or from a Placement that has gone.
// Those that have the most come first, and one that a namespace was leaving counts for less.
func (c *choice) formerMembers() []string {
	score := map[string]int{}
	for _, n := range c.namespaces {
		members := n.sentBy(c)
		if !n.recorded.Has(c.Name) {
			members = n.unbound()
			if _, there := n.before[c.member]; there {
				members = append(members, c.member)
			}
		}
		for _, member := range members {
			if score[member]++; !n.before[member].Leaving {
				score[member]++
			}
		}
	}
	return slices.SortedFunc(maps.Keys(score), func(a, b string) int { return cmp.Or(cmp.Compare(score[b], score[a]), cmp.Compare(a, b)) })
}

// pinnedIn counts the Placement's namespaces that have stayed behind in another member than its own.
func (c *choice) pinnedIn(member string) (count int) {
	for _, n := range c.namespaces {
		if entry := n.before[member]; member != c.member && entry.Pinned != "" && slices.Contains(entry.Placements, c.Name) {
			count++
		}
	}
	return count
}
