package rollup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// job keeps to what the API server demands of a Job's status: counters never fall, the start
// time changes only around a suspension, and an end is final and has no active pods.
func job(in Input, source *batchv1.Job, reports []report[batchv1.Job]) batchv1.JobStatus {
	if resource.Finished(in.Source) {
		return source.Status
	}

	status := jobCounts(source, reports)
	suspension := jobSuspension(in, source, reports)
	if suspension.Status != "" {
		status.Conditions = append(status.Conditions, suspension)
	}
	wasSuspended := jobCondition(source.Status, batchv1.JobSuspended).Status == corev1.ConditionTrue
	resumes := wasSuspended && suspension.Status == corev1.ConditionFalse
	suspended := ptr.Deref(source.Spec.Suspend, false) && suspension.Status == corev1.ConditionTrue
	// A member that does not answer may have started it.
	allAnswer := len(in.Skipped) == 0 && !slices.ContainsFunc(reports, func(r report[batchv1.Job]) bool { return !r.present })
	if source.Status.StartTime != nil && !resumes && (!suspended || !allAnswer) {
		status.StartTime = source.Status.StartTime
	}

	if _, _, ends := JobEnd(in); !ends {
		return status
	}
	return endJob(in, status, reports)
}

// JobEnd reports whether a Job's next status is its end, and which members it has completed and failed in.
func JobEnd(in Input) (completed, failed []string, ends bool) {
	if in.Source.GroupVersionKind().GroupKind() != resource.JobKind || resource.Finished(in.Source) {
		return nil, nil, false
	}
	for _, r := range in.Reports {
		switch progressOf(in, r).health.State {
		case health.Complete:
			completed = append(completed, r.Member)
		case health.Failing:
			failed = append(failed, r.Member)
		default:
			return nil, nil, false
		}
	}
	return completed, failed, len(in.Reports) > 0
}

// jobCounts adds up the pods. Indexes cannot be added, so they are those of the member that has come least far.
func jobCounts(source *batchv1.Job, reports []report[batchv1.Job]) batchv1.JobStatus {
	var status batchv1.JobStatus
	var ready, terminating int32
	var slowest *batchv1.Job
	for _, r := range reports {
		s := r.copy.Status
		status.Active += s.Active
		status.Succeeded += s.Succeeded
		status.Failed += s.Failed
		ready += ptr.Deref(s.Ready, 0)
		terminating += ptr.Deref(s.Terminating, 0)
		status.StartTime = earlier(status.StartTime, s.StartTime)
		if slowest == nil || s.Succeeded < slowest.Status.Succeeded {
			slowest = r.copy
		}
	}
	status.Succeeded = max(status.Succeeded, source.Status.Succeeded)
	status.Failed = max(status.Failed, source.Status.Failed)
	if slowest == nil {
		return status
	}
	status.Ready, status.Terminating = new(min(ready, status.Active)), &terminating
	// Indexes are checked against the source's spec, from which an override may have made the copy's differ.
	ours, theirs := source.Spec, slowest.Spec
	if ptr.Equal(ours.CompletionMode, theirs.CompletionMode) && ptr.Equal(ours.Completions, theirs.Completions) && ptr.Equal(ours.BackoffLimitPerIndex, theirs.BackoffLimitPerIndex) {
		status.CompletedIndexes, status.FailedIndexes = slowest.Status.CompletedIndexes, slowest.Status.FailedIndexes
	}
	return status
}

// jobSuspension is the condition Suspended, or the zero value for a Job that has never been suspended.
// While it is true the API server allows changes to the pod template, so every member must allow them too.
func jobSuspension(in Input, source *batchv1.Job, reports []report[batchv1.Job]) batchv1.JobCondition {
	var suspended, running, silent int
	for _, r := range reports {
		switch {
		case !r.present:
			silent++
		case r.health.State != health.Progressing:
		case jobCondition(r.copy.Status, batchv1.JobSuspended).Status == corev1.ConditionTrue:
			suspended++
		case ptr.Deref(r.copy.Spec.Suspend, false):
			silent++ // Its controller has yet to stop the pods.
		default:
			running++
		}
	}
	old := jobCondition(source.Status, batchv1.JobSuspended)
	next := batchv1.JobCondition{Type: batchv1.JobSuspended, LastProbeTime: in.Now, LastTransitionTime: in.Now}
	switch ended := len(reports) > 0 && suspended+running+silent == 0; {
	case suspended > 0 && running+silent == 0:
		next.Status, next.Reason, next.Message = corev1.ConditionTrue, "JobSuspended", "It is suspended in every member."
		if len(in.Skipped) > 0 {
			next.Message = fmt.Sprintf("It is suspended in every member that is not behind. It did not wait for %s.", in.skippedNames())
		}
	case old.Status == corev1.ConditionTrue && (running > 0 || ended):
		next.Status, next.Reason, next.Message = corev1.ConditionFalse, "JobResumed", "It has been resumed."
	}
	if next.Status == "" {
		return old
	}
	if next.Status == old.Status {
		old.Message = next.Message
		return old
	}
	return next
}

// endJob finishes the status of a Job whose copies have all ended.
func endJob(in Input, status batchv1.JobStatus, reports []report[batchv1.Job]) batchv1.JobStatus {
	var completed, failed []string
	var ended *metav1.Time
	var success, failure batchv1.JobCondition
	for _, r := range reports {
		if s := r.copy.Status; r.health.State == health.Complete {
			completed, ended, success = append(completed, r.member), later(ended, s.CompletionTime), jobCondition(s, batchv1.JobComplete)
		} else {
			failed, failure = append(failed, r.member), jobCondition(s, batchv1.JobFailed)
		}
	}

	status.Active, status.Ready, status.Terminating = 0, new(int32(0)), new(int32(0))
	status.StartTime = cmp.Or(status.StartTime, &in.Now)
	kinds := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	reason, message := cmp.Or(failure.Reason, "Failed"), strings.TrimSpace(fmt.Sprintf("Failed in %s. %s", names(failed), failure.Message))
	switch {
	case len(failed) == 0:
		kinds = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
		reason, message = cmp.Or(success.Reason, "Completed"), fmt.Sprintf("Completed in %s.", names(completed))
		// Members' clocks differ, and an end before the start is refused.
		status.CompletionTime = later(ended, status.StartTime)
	case len(completed) > 0:
		reason, message = "Mixed", fmt.Sprintf("Completed in %s. %s", names(completed), message)
	}
	if len(in.Skipped) > 0 {
		// An end is final, so it says nothing that a member's return would make untrue.
		message += fmt.Sprintf(" It did not wait for %s.", in.skippedNames())
	}
	for _, kind := range kinds {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{
			Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message,
			LastProbeTime: in.Now, LastTransitionTime: in.Now,
		})
	}
	return status
}

func jobCondition(status batchv1.JobStatus, kind batchv1.JobConditionType) batchv1.JobCondition {
	for _, c := range status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return batchv1.JobCondition{}
}

// cronJob shows the latest runs. A last success that is older than the last run is how
// tools see that a run has failed, so a member where that is so decides the time.
func cronJob(in Input, source *batchv1.CronJob, reports []report[batchv1.CronJob]) batchv1.CronJobStatus {
	var status batchv1.CronJobStatus
	for _, r := range reports {
		status.Active = append(status.Active, r.copy.Status.Active...)
		status.LastScheduleTime = later(status.LastScheduleTime, r.copy.Status.LastScheduleTime)
		status.LastSuccessfulTime = later(status.LastSuccessfulTime, r.copy.Status.LastSuccessfulTime)
	}
	// The stored times stand in for a member that does not answer or is skipped, and for one that it has just moved from.
	silent := len(in.Skipped) > 0 || slices.ContainsFunc(reports, func(r report[batchv1.CronJob]) bool { return !r.present })
	if silent || status.LastScheduleTime == nil {
		status.LastScheduleTime = later(status.LastScheduleTime, source.Status.LastScheduleTime)
	}
	if silent || status.LastSuccessfulTime == nil {
		status.LastSuccessfulTime = later(status.LastSuccessfulTime, source.Status.LastSuccessfulTime)
	}
	for _, r := range reports {
		s := r.copy.Status
		failed := len(s.Active) == 0 && s.LastScheduleTime != nil && (s.LastSuccessfulTime == nil || s.LastSuccessfulTime.Before(s.LastScheduleTime))
		// A success from before the member's run, as in a member that it has moved from, hides nothing.
		if failed && !status.LastSuccessfulTime.Before(s.LastScheduleTime) {
			status.LastSuccessfulTime = s.LastSuccessfulTime
		}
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
