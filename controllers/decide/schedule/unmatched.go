package schedule

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// A chosen member whose labels stop matching is "unmatched". It keeps what it
// runs and gets no edits, since the new labels may be a mistake, or may say
// that it is no longer to be trusted.

// mismatch says why a member fails the selector or the affinity; "" if it does not.
func (w *workload) mismatch(cluster *corev1alpha1.FederatedCluster) string {
	if !w.filtersByLabels {
		return ""
	}
	return cmp.Or(match.Selector(w.selector, cluster), match.Terms(w.required, cluster))
}

// selectedLabels encodes a member's values of the labels that the selector and
// the affinity read, as "key=value,key", where a bare key is a label that it lacks.
func (w *workload) selectedLabels(cluster *corev1alpha1.FederatedCluster) string {
	labels := make([]string, len(w.selectedKeys))
	for i, key := range w.selectedKeys {
		labels[i] = key
		if value, ok := cluster.Labels[key]; ok {
			labels[i] += "=" + value
		}
	}
	return strings.Join(labels, ",")
}

// readSelector notes whether members' labels count, and which of them.
func (w *workload) readSelector() {
	profile := cmp.Or(w.Profile, &corev1alpha1.SchedulingProfile{})
	keys := sets.KeySet(w.selector)
	for _, term := range w.required {
		for _, requirement := range term.MatchExpressions {
			keys.Insert(requirement.Key)
		}
	}
	w.selectedKeys = sets.List(keys)
	w.filtersByLabels = len(w.selector)+len(w.required) > 0 &&
		slices.ContainsFunc(points(&profile.Spec)[0].entries(), func(p corev1alpha1.Plugin) bool { return p.Name == "ClusterAffinity" })
}

// lostLabels reports whether a chosen member that does not match would, had its
// labels not changed. If it would not, it is an edit of the selector that leaves it out.
func (w *workload) lostLabels(cluster *corev1alpha1.FederatedCluster) bool {
	last, known := w.last.Members[cluster.Name]
	if last.Matched == "" {
		// A record of version 0 has only a digest of the labels. A recalled decision has none, and names no policy.
		samePolicy := w.Previous.PolicyName == "" || (w.Previous.PolicyKind == w.PolicyKind && w.Previous.PolicyName == w.PolicyName)
		relabelled := w.last.Version == 0 && known && last.Labels != hashLabels(cluster.Labels) && w.last.Policy == w.hashPolicy()
		return samePolicy && (last.Unmatched || relabelled)
	}
	former := *cluster
	former.Labels = map[string]string{}
	maps.Copy(former.Labels, cluster.Labels)
	for label := range strings.SplitSeq(last.Matched, ",") {
		if key, value, had := strings.Cut(label, "="); had {
			former.Labels[key] = value
		} else {
			delete(former.Labels, key)
		}
	}
	return w.mismatch(&former) == ""
}

// retained returns the unmatched members that a new decision leaves as they are.
func (w *workload) retained(f fleet, rebalanceOrdered bool) (retained fleet) {
	var matching int64
	for _, m := range f {
		switch {
		case m.unmatched && !rebalanceOrdered && !w.releases(m):
			retained = append(retained, m)
		case !m.unmatched && m.incumbent() && m.rejected.reason == "":
			matching++
		}
	}
	// When maxClusters is lowered, the members that still match come first.
	if w.maxClusters != nil && !w.sticky {
		retained = retained[:min(int64(len(retained)), max(0, *w.maxClusters-matching))]
	}
	return retained
}

// releases reports whether the user or the policy has ordered the work off an unmatched member.
func (w *workload) releases(m *member) bool {
	if drained := m.taints.noExecute != nil; drained || w.sticky {
		return drained
	}
	switch m.rejected.reason {
	case ReasonNotInPlacement, ReasonEvicted, ReasonFailedOver:
		return true
	}
	return m.deselected || (m.DeletionTimestamp != nil && m.Cascades()) || w.onRelabel() == reactionDecide
}

// retain gives unmatched members what they run, as far as the total allows. It
// returns the workload that is left for the other members.
func (d *draft) retain(w *workload, retained fleet) *workload {
	rest := *w
	rest.retainedMembers = int64(len(retained))
	for _, m := range retained {
		var replicas *int64
		if m.before.Replicas != nil {
			replicas = new(min(m.current, rest.total, w.bounds(m).Limit))
			if w.divide {
				rest.total, rest.last.Total = rest.total-*replicas, rest.last.Total-m.current
			}
		}
		d.choose(m.Name, replicas, m.unmatchedVerdict())
	}
	return &rest
}

func (m *member) unmatchedVerdict() verdict {
	return verdict{ReasonUnmatched, "no longer matches, so it keeps what it runs and gets no edits: " + m.mismatch}
}

// withMatch makes a chosen member's entry say whether it still matches. Stranded stands, since failover reads it.
func (w *workload) withMatch(m *member, entry corev1alpha1.MemberDecision) corev1alpha1.MemberDecision {
	v := verdict{entry.Reason, entry.Message}
	switch {
	case !entry.Chosen || entry.Reason == ReasonStranded:
	case m.unmatched:
		v = m.unmatchedVerdict()
	case entry.Reason != ReasonUnmatched:
	case w.sticky:
		v = stickyVerdict
	case w.binpack():
		v = verdict{ReasonPacked, "matches again, and keeps its replicas"}
	case w.divide:
		v = verdict{ReasonWeighted, "matches again, and keeps its replicas"}
	default:
		v = selectedVerdict
	}
	entry.Reason, entry.Message = v.reason, v.message
	return entry
}

// recordMatch adds to a chosen member's record the labels with which it last matched.
func (w *workload) recordMatch(m *member, r memberRecord) memberRecord {
	r.Unmatched, r.Matched = m.unmatched, w.last.Members[m.Name].Matched
	if m.mismatch == "" {
		r.Matched = w.selectedLabels(m.FederatedCluster)
	}
	return r
}

func (f fleet) unmatched() (names []string) {
	for _, m := range f {
		if m.unmatched {
			names = append(names, m.Name)
		}
	}
	return names
}

// A LabelCheck tells which members have stopped matching, ahead of the decisions that will say so.
// One serves all the objects that have the same policy and the same selector annotations.
type LabelCheck struct {
	workload   workload
	mismatched map[string]*corev1alpha1.FederatedCluster
}

// NewLabelCheck reads the policy, the profile and the members of in.
func NewLabelCheck(in Input, annotations map[string]string) *LabelCheck {
	c := &LabelCheck{workload: workload{Input: in, annotations: annotations}, mismatched: map[string]*corev1alpha1.FederatedCluster{}}
	if c.workload.readSettings() != nil {
		return c // The object stalls, and its decision is not made.
	}
	c.workload.readSelector()
	for _, cluster := range in.Members {
		if c.workload.mismatch(cluster) != "" {
			c.mismatched[cluster.Name] = cluster
		}
	}
	return c
}

// Unmatched returns the members that a decision chose, and whose labels have stopped matching since it was stored.
func (c *LabelCheck) Unmatched(decision *corev1alpha1.Decision) (names []string) {
	w := c.workload
	for _, entry := range decision.Members {
		cluster := c.mismatched[entry.Cluster]
		if cluster == nil || !entry.Chosen || entry.Reason == ReasonUnmatched {
			continue
		}
		if w.Previous == nil {
			w.Previous, w.last = decision, decodeRecord(decision.Triggers)
		}
		if w.lostLabels(cluster) {
			names = append(names, entry.Cluster)
		}
	}
	return names
}
