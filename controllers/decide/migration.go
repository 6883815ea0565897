package decide

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const defaultUnschedulableFor = time.Minute

// estimateCapacity works out how many replicas each member has room for, from the pods that stay unschedulable there.
func (f *federation) estimateCapacity(policy *corev1alpha1.PropagationPolicySpec) *schedule.Migration {
	paths := f.config.Spec.PathDefinition
	if policy.AutoMigration == nil || paths.ReplicasSpec == "" {
		return nil
	}
	if !f.config.IsAutoMigrationEnabled() || paths.LabelSelector == "" {
		f.problem(ReasonUnsupported, "The policy asks for autoMigration, which needs autoMigration.enabled and a labelSelector path in FederatedTypeConfig %s.", f.config.Name)
		return nil
	}
	threshold := defaultUnschedulableFor
	if after := policy.AutoMigration.Trigger.PodUnschedulableDuration; after != nil {
		threshold = after.Duration
	}

	var last schedule.Migration
	_ = json.Unmarshal([]byte(f.storedAnnotation(corev1alpha1.AutoMigrationInfoAnnotation)), &last) // Absent at first.
	next := &schedule.Migration{EstimatedCapacity: map[string]int64{}, ScheduledReplicas: map[string]int64{}}
	for member := range resource.Placed(f.previous) {
		seen := f.world.Observe(member, f.ref)
		running, known := f.world.Pods(member, f.ref.Namespace)
		if seen.Reachable && !known {
			f.recheckAt(f.settings.Now.Add(time.Second))
		}
		if !seen.Current || seen.Copy == nil || !known {
			carry(next.EstimatedCapacity, last.EstimatedCapacity, member)
			carry(next.ScheduledReplicas, last.ScheduledReplicas, member)
			continue
		}
		desired := resource.CountAt(seen.Copy, paths.ReplicasSpec)
		if resource.CountAt(seen.Copy, paths.ReplicasStatus) == desired && resource.CountAt(seen.Copy, paths.ReadyReplicasStatus) == desired {
			next.ScheduledReplicas[member] = desired
			continue
		}
		selector, _ := resource.PodSelector(seen.Copy, paths.LabelSelector)
		pods, scheduled, stuck := f.countPods(running, selector, threshold)
		next.ScheduledReplicas[member] = scheduled
		if capacity := max(0, max(pods, desired)-stuck); capacity < desired {
			next.EstimatedCapacity[member] = capacity
		}
	}
	info, _ := json.Marshal(next) // Maps of numbers always encode.
	f.annotations[corev1alpha1.AutoMigrationInfoAnnotation] = string(info)
	return next
}

// carry keeps the last count of a member that cannot be observed now.
func carry(to, from map[string]int64, member string) {
	if count, ok := from[member]; ok {
		to[member] = count
	}
}

func (f *federation) countPods(running []*corev1.Pod, selector labels.Selector, threshold time.Duration) (pods, scheduled, stuck int64) {
	for _, pod := range running {
		if pod.DeletionTimestamp != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		pods++
		for _, c := range pod.Status.Conditions {
			switch due := c.LastTransitionTime.Add(threshold); {
			case c.Type != corev1.PodScheduled:
			case c.Status == corev1.ConditionTrue:
				scheduled++
			case c.Reason != corev1.PodReasonUnschedulable:
			case f.settings.Now.Before(due):
				f.recheckAt(due)
			default:
				stuck++
			}
		}
	}
	return pods, scheduled, stuck
}
