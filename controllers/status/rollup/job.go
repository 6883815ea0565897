package rollup

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// job keeps to what the API server demands of a Job's status: counters never
// fall, the start time is fixed, and an end is final and has no active pods.
func job(in Input, source *batchv1.Job, reports []report[batchv1.Job]) batchv1.JobStatus {
	if resource.Finished(in.Source) {
		return source.Status
	}

	var status batchv1.JobStatus
	var ready int32
	var completed, failed []string
	var ended *metav1.Time
	for _, r := range reports {
		s := r.copy.Status
		status.Active += s.Active
		status.Succeeded += s.Succeeded
		status.Failed += s.Failed
		ready += ptr.Deref(s.Ready, 0)
		status.StartTime = earlier(status.StartTime, s.StartTime)
		switch r.health.State {
		case health.Failing:
			failed = append(failed, r.member)
		case health.Complete:
			completed, ended = append(completed, r.member), later(ended, s.CompletionTime)
		}
	}
	status.Succeeded = max(status.Succeeded, source.Status.Succeeded)
	status.Failed = max(status.Failed, source.Status.Failed)
	if source.Status.StartTime != nil {
		status.StartTime = source.Status.StartTime
	}

	if len(reports) == 0 || len(completed)+len(failed) < len(reports) {
		if ready = min(ready, status.Active); ready > 0 {
			status.Ready = &ready
		}
		return status
	}

	status.Active = 0
	if status.StartTime == nil {
		status.StartTime = &in.Now
	}
	kinds := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	reason, message := "Failed", fmt.Sprintf("Failed in %s.", names(failed))
	switch {
	case len(failed) == 0:
		kinds = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
		reason, message = "Completed", fmt.Sprintf("Completed in %s.", names(completed))
		// Members' clocks differ, and an end before the start is refused.
		status.CompletionTime = later(ended, status.StartTime)
	case len(completed) > 0:
		reason, message = "Mixed", fmt.Sprintf("Completed in %s; failed in %s.", names(completed), names(failed))
	}
	for _, kind := range kinds {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{
			Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message,
			LastProbeTime: in.Now, LastTransitionTime: in.Now,
		})
	}
	return status
}

func cronJob(_ Input, source *batchv1.CronJob, reports []report[batchv1.CronJob]) batchv1.CronJobStatus {
	status := batchv1.CronJobStatus{LastScheduleTime: source.Status.LastScheduleTime, LastSuccessfulTime: source.Status.LastSuccessfulTime}
	for _, r := range reports {
		status.Active = append(status.Active, r.copy.Status.Active...)
		status.LastScheduleTime = later(status.LastScheduleTime, r.copy.Status.LastScheduleTime)
		status.LastSuccessfulTime = later(status.LastSuccessfulTime, r.copy.Status.LastSuccessfulTime)
	}
	return status
}

func earlier(a, b *metav1.Time) *metav1.Time {
	if a == nil || b.Before(a) {
		return b
	}
	return a
}

func later(a, b *metav1.Time) *metav1.Time {
	if a == nil || a.Before(b) {
		return b
	}
	return a
}
