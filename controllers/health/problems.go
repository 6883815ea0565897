package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons of a copy's problems that are not those of a pod.
const (
	// ReasonCopyFailing is for whatever Checker finds Failing.
	ReasonCopyFailing = "CopyFailing"
	ReasonRunFailed   = "LastRunFailed"
	// ReasonRemovalBlocked is for a withdrawn copy that waits for something that will not go by itself.
	ReasonRemovalBlocked = "RemovalBlocked"
)

// Findings are what is wrong with the pods and Jobs that descend from one object in a member.
type Findings struct {
	// Faults hold now. There is one for each reason, of the newest pod that has it.
	Faults []corev1alpha1.CopyProblem
	// Pods has the same faults, with one for each reason and version.
	Pods []PodFinding
	// Cause is the last failed pod of an object that has ended: a Job, or the pod itself. It is zero if none is left.
	Cause corev1alpha1.CopyProblem
	// FailedRun is the newest failed Job of a CronJob, or zero.
	FailedRun FailedRun
}

// FailedRun is a Job that has failed.
type FailedRun struct {
	Job     string
	Created time.Time
	// Message is that of the Job's condition, and Cause is as in Findings.
	Message string
	Cause   corev1alpha1.CopyProblem
}

// RetryDelay is the longest that the Job controller waits to replace a pod, after so many have failed.
func RetryDelay(failures int32) time.Duration {
	return min(10*time.Second<<min(max(failures-1, 0), 6), 10*time.Minute)
}

// Problems says what is wrong with a whole copy, sorted by reason. last is the previous answer for that copy.
func (c Checker) Problems(object map[string]any, found Findings, last []corev1alpha1.CopyProblem) []corev1alpha1.CopyProblem {
	problems := slices.Clone(found.Faults)
	switch status := c.Check(object); {
	case c.Kind == resource.CronJobKind:
		problems = append(problems, lastRun(object, found.FailedRun, last)...)
	case status.State != Failing:
	case status.Reason == ReasonDeadlineExceeded && len(problems) > 0:
		// The pods say why the rollout is stuck.
	case found.Cause.Reason != "":
		problems = []corev1alpha1.CopyProblem{causedBy(found.Cause, ReasonCopyFailing, status.Message)}
	default:
		problems = append(problems, corev1alpha1.CopyProblem{Reason: ReasonCopyFailing, Message: status.Message})
	}
	slices.SortFunc(problems, func(a, b corev1alpha1.CopyProblem) int { return cmp.Compare(a.Reason, b.Reason) })
	return problems
}

// causedBy is a failure, followed by what its pod says of it, if there is one.
func causedBy(cause corev1alpha1.CopyProblem, reason, failure string) corev1alpha1.CopyProblem {
	if cause.Message != "" {
		failure = strings.TrimSuffix(failure, ".") + ". " + cause.Message
	}
	cause.Reason, cause.Message = reason, failure
	return cause
}

// lastRun is a CronJob's problem from the failure of a run until the success of a later one.
func lastRun(cronJob fields, failed FailedRun, last []corev1alpha1.CopyProblem) []corev1alpha1.CopyProblem {
	at := func(path string) time.Time {
		t, _ := time.Parse(time.RFC3339, cronJob.text(path)) // An absent time is zero.
		return t
	}
	scheduled, succeeded := at("status.lastScheduleTime"), at("status.lastSuccessfulTime")
	if failed.Job != "" && !succeeded.After(failed.Created) {
		return []corev1alpha1.CopyProblem{causedBy(failed.Cause, ReasonRunFailed, fmt.Sprintf("Its last run, Job %s, failed%s", failed.Job, because(failed.Message)))}
	}

	// A failed Job may have been deleted, even before the hub saw it. The CronJob's status does not say how a run ended.
	reported := slices.ContainsFunc(last, func(p corev1alpha1.CopyProblem) bool { return p.Reason == ReasonRunFailed })
	discardsJobs := cronJob.countOr("spec.failedJobsHistoryLimit", 1) == 0 || cronJob.at("spec.jobTemplate.spec.ttlSecondsAfterFinished") != nil
	idle := len(resource.ListAt(cronJob, "status", "active")) == 0
	stillFailed := reported && failed.Job == ""
	if succeeded.Before(scheduled) && (stillFailed || (discardsJobs && idle)) {
		return []corev1alpha1.CopyProblem{{Reason: ReasonRunFailed, Message: "Its last run did not succeed, and its Job has been deleted."}}
	}
	return nil
}
