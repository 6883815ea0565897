package rollup

import (
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// evictionTimeout is how long Kubernetes expects an evicted pod to be deleted.
const evictionTimeout = 2 * time.Minute

// disruptionBudget adds up the members' pods, and allows disruptions only while every member that has pods does.
func disruptionBudget(in Input, source *policyv1.PodDisruptionBudget, reports []report[policyv1.PodDisruptionBudget]) policyv1.PodDisruptionBudgetStatus {
	observed := len(reports) > 0 && in.Decided
	var counted []policyv1.PodDisruptionBudgetStatus
	var idle []string
	for _, r := range reports {
		s := r.copy.Status
		observed = observed && r.observed && s.ObservedGeneration >= r.copy.Generation
		// A budget often reaches more members than its pods do. There it guards nothing, and would always refuse.
		failed := slices.ContainsFunc(s.Conditions, func(c metav1.Condition) bool { return c.Reason == policyv1.SyncFailedReason })
		if s.ObservedGeneration > 0 && s.ExpectedPods == 0 && s.CurrentHealthy == 0 && !failed {
			idle = append(idle, r.member)
		} else {
			counted = append(counted, s)
		}
	}
	members := memberStatuses(in)
	if len(counted) > 0 {
		members = slices.DeleteFunc(members, func(m memberStatus) bool { return slices.Contains(idle, m.member) })
	} else if len(reports) > 0 {
		counted = append(counted, reports[0].copy.Status)
	}

	status := policyv1.PodDisruptionBudgetStatus{Conditions: typedConditions[metav1.Condition](in, members)}
	// With a generation that is behind, the API server refuses evictions.
	status.ObservedGeneration = hubGeneration(in, observed)
	var fewest int32
	for i, s := range counted {
		status.ExpectedPods += s.ExpectedPods
		status.CurrentHealthy += s.CurrentHealthy
		status.DesiredHealthy += s.DesiredHealthy
		status.DisruptionsAllowed += s.DisruptionsAllowed
		if i == 0 || s.DisruptionsAllowed < fewest {
			fewest = s.DisruptionsAllowed
		}
	}
	// To evict a Pod of the hub takes a pod from every member at once.
	if in.GuardsPods && len(in.Skipped) > 0 {
		fewest = 0 // Those that are behind would lose theirs too, whatever their budgets say by then.
	}
	if fewest == 0 || in.GuardsPods {
		status.DisruptionsAllowed = fewest
	}
	// The API server has taken its evictions off the stored budget. That stands until the members have counted them.
	stored := source.Status
	uncounted := stored.ExpectedPods == status.ExpectedPods && stored.CurrentHealthy == status.CurrentHealthy && stored.ObservedGeneration == status.ObservedGeneration
	for _, evicted := range stored.DisruptedPods {
		if uncounted && in.Now.Sub(evicted.Time) < evictionTimeout {
			return stored
		}
	}
	return status
}
