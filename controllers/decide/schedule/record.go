package schedule

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// record describes the inputs of a decision well enough to tell later which of
// them changed. It is stored with every object, so its keys are short.
type record struct {
	// Version is 0 in the records of releases that added no member unasked.
	Version int `json:"v,omitempty"`
	// Object covers the changes that always lead to a new decision.
	Object  string `json:"o"`
	Policy  string `json:"p"`
	Profile string `json:"f,omitempty"`
	// Ranking covers what the user says about which members are better.
	Ranking   string `json:"k,omitempty"`
	Rebalance string `json:"b,omitempty"`
	Total     int64  `json:"n"`
	// Unfit is true if no member fitted.
	Unfit bool `json:"u,omitempty"`
	// Displaced is true if the object has no member now, but once had one.
	Displaced bool `json:"d,omitempty"`
	// Wanted has a digest of each value that the selector and the affinity ask for.
	Wanted []string `json:"w,omitempty"`
	// Departed are the members that left the fleet with the object, the latest last.
	Departed []string `json:"g,omitempty"`
	// Members omits those that the placement list leaves out.
	Members map[string]memberRecord `json:"m,omitempty"`
}

type memberRecord struct {
	Labels string `json:"l,omitempty"`
	Taints string `json:"t,omitempty"`
	NoAPI  bool   `json:"a,omitempty"`
	// Rejected is true if a built-in filter objected.
	Rejected   bool  `json:"r,omitempty"`
	Expired    bool  `json:"x,omitempty"`
	TaintsSeen int64 `json:"s,omitempty"`
	// Matched is what selectedLabels last returned while a chosen member matched.
	Matched   string `json:"m,omitempty"`
	Unmatched bool   `json:"u,omitempty"`
	// Mismatch is true if a member that was not chosen did not match, whichever filter objected first.
	Mismatch bool      `json:"d,omitempty"`
	Excluded exclusion `json:"e,omitempty"`
}

const recordVersion = 1

// decodeRecord reads anything unknown as the zero record, which matches no input.
func decodeRecord(text string) (r record) {
	if json.Unmarshal([]byte(text), &r) != nil {
		return record{}
	}
	return r
}

func (r record) encode() string {
	text, _ := json.Marshal(r) // It holds only strings, numbers and flags.
	return string(text)
}

// record describes the present inputs, members aside.
func (w *workload) record() record {
	annotations := map[string]string{}
	for _, key := range []string{
		corev1alpha1.SchedulingModeAnnotation, corev1alpha1.StickyClusterAnnotation, corev1alpha1.PlacementsAnnotation,
		corev1alpha1.TolerationsAnnotation, corev1alpha1.ClusterSelectorAnnotation, corev1alpha1.MaxClustersAnnotation,
		corev1alpha1.AffinityAnnotation, corev1alpha1.DryRunAnnotation, corev1alpha1.FollowsObjectAnnotation,
	} {
		if value, ok := w.annotations[key]; ok {
			annotations[key] = value
		}
	}
	var profile corev1alpha1.Plugins
	if w.Profile != nil {
		profile = ptr.Deref(w.Profile.Spec.Plugins, profile)
	}
	migration := w.migration()

	r := record{
		Object: hash(w.PolicyKind, w.PolicyName, w.Type.Spec.PathDefinition.ReplicasSpec, w.total, w.request, annotations,
			w.manual.Limits, w.manual.evictedAt(w.Now), migration, w.keepUnschedulable() && len(migration.EstimatedCapacity) > 0),
		Version:   recordVersion,
		Policy:    w.hashPolicy(),
		Rebalance: w.last.Rebalance,
		Total:     w.total,
	}
	if w.Profile != nil {
		r.Profile = hash(w.Profile.Name, profile)
	}
	if priorities := w.priorities(); len(priorities)+len(w.preferred)+len(profile.Score.Enabled)+len(profile.Select.Enabled) > 0 {
		r.Ranking = hash(priorities, w.preferred, profile.Score, profile.Select)
	}
	// Only a new value asks for a rebalance. "kubectl replace" removes the annotation, and asks for none.
	if token := w.annotations[corev1alpha1.RebalanceAnnotation]; token != "" {
		r.Rebalance = hash(token)
	}
	return r
}

// HasRebalanced reports whether a decision, which may be nil, has acted on a value of the rebalance annotation.
func HasRebalanced(decision *corev1alpha1.Decision, request string) bool {
	return decision != nil && decodeRecord(decision.Triggers).Rebalance == hash(request)
}

// hashPolicy leaves out auto-migration and failover. They act on what they observe, so changing them is not a policy edit.
// Nor is changing absentMembers, which only the status reads, or rollout, which says when changes arrive and not where.
func (w *workload) hashPolicy() string {
	policy := *w.Policy
	policy.AutoMigration, policy.Failover, policy.AbsentMembers, policy.Rollout = nil, nil, "", nil
	return hash(policy)
}

// recordMember describes a member as the next call will see it, with this entry in force.
func (w *workload) recordMember(m *member, entry corev1alpha1.MemberDecision) memberRecord {
	next := assess(w, m.FederatedCluster, entry)
	r := memberRecord{
		Labels: hashLabels(m.Labels), Taints: hashTaints(m.Spec.Taints), NoAPI: !m.serves(w), Rejected: next.rejected.reason != "",
		Expired: next.taints.expired || m.taints.expired, TaintsSeen: next.taints.firstSeen,
	}
	if entry.Chosen {
		return w.recordMatch(m, r)
	}
	r.Mismatch, r.Excluded = m.mismatch != "", m.excluded
	return r
}

func hashLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	return hash(labels)
}

// hashTaints ignores their order and age.
func hashTaints(taints []corev1.Taint) string {
	if len(taints) == 0 {
		return ""
	}
	texts := make([]string, len(taints))
	for i := range taints {
		texts[i] = taints[i].ToString()
	}
	slices.Sort(texts)
	return hash(texts)
}

func hash(values ...any) string {
	text, _ := json.Marshal(values) // Every value came from JSON.
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}
