package deliver

import (
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// suspendedAnnotation on a CronJob's copy says when the hub suspended it, in order to remove it.
	suspendedAnnotation = "flotilla.sh/suspended-for-removal"
	// suspensionDelay lets the member's CronJob controller finish starting a run that was due just before.
	suspensionDelay = time.Second
)

var jobs = batchv1.SchemeGroupVersion.WithResource("jobs")

// awaitJobs keeps a copy until the Jobs that descend from it have finished, since they would be deleted with it.
func (s *session) awaitJobs(ctx context.Context, t task, live *unstructured.Unstructured) (*outcome, error) {
	if t.ref.GroupKind == resource.CronJobKind {
		if delay, err := suspend(ctx, t, live); err != nil {
			return nil, err
		} else if delay > 0 {
			return new(waiting(corev1alpha1.WaitingForRemoval, "It is suspended there, and goes once its runs have finished.", delay)), nil
		}
	}
	all, version, err := s.listWhole(ctx, jobs, t.ref.Namespace)
	if err != nil {
		return nil, err
	}
	v := s.survey(t.ref.Namespace)
	for _, job := range all {
		// A Job that is not suspended may be starting at this moment.
		started := resource.Started(job) || !resource.Suspended(job)
		if !started || resource.Finished(job) || job.GetDeletionTimestamp() != nil {
			continue
		}
		// The hub's own decisions pin a Job that has started, so they drop one only on the order to withdraw it.
		if job.GetUID() == live.GetUID() && !resource.Generated(t.Federated) {
			return blockedBy(newBlocker(jobs, job, version), "It has started there, and stays until it has finished. Delete it in the member to stop it."), nil
		}
		if owned, err := v.descends(ctx, job, live.GetUID()); err != nil {
			return nil, err
		} else if owned {
			return blockedBy(newBlocker(jobs, job, version), "It stays until %s, which it started there, has finished. Delete that Job in the member to stop it.",
				describe(resource.RefOf(job), t.ref.Namespace)), nil
		}
	}
	return nil, nil
}

// suspend stops a CronJob from starting more runs, and returns how long one may yet appear.
func suspend(ctx context.Context, t task, live *unstructured.Unstructured) (time.Duration, error) {
	if resource.Suspended(live) {
		if at, err := time.Parse(time.RFC3339Nano, live.GetAnnotations()[suspendedAnnotation]); err == nil && !at.After(time.Now()) {
			return time.Until(at.Add(suspensionDelay)), nil
		}
		return 0, nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}},"spec":{"suspend":true}}`, live.GetUID(), suspendedAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	if _, err := t.client.Patch(ctx, t.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager}); err != nil {
		return 0, fmt.Errorf("suspend it: %w", err)
	}
	return suspensionDelay, nil
}

// prepareResume runs before an update. A CronJob that is given back to the member where it was suspended
// would make up for the last run that it missed, so it is told of the runs that other members have started.
func (s *session) prepareResume(ctx context.Context, t task, live, wanted *unstructured.Unstructured) error {
	if t.ref.GroupKind != resource.CronJobKind || live.GetAnnotations()[suspendedAnnotation] == "" {
		return nil
	}
	unstructured.RemoveNestedField(wanted.Object, "metadata", "annotations", suspendedAnnotation)
	// These times are all in UTC and to the second, so they compare as text.
	lastRun := func(cronJob *unstructured.Unstructured) string {
		if cronJob == nil {
			return ""
		}
		return resource.StringAt(cronJob.Object, "status", "lastScheduleTime")
	}
	latest := lastRun(s.Catalog.Source(t.ref))
	for member := range resource.Involved(t.Federated.GetSpec()) {
		latest = max(latest, lastRun(s.State(member, t.ref, t.Federated).Copy.Decode()))
	}
	if latest <= lastRun(live) {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"lastScheduleTime":%q}}`, live.GetResourceVersion(), latest)
	patched, err := t.client.Patch(ctx, t.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager}, "status")
	if err != nil {
		return fmt.Errorf("record its last run: %w", err)
	}
	wanted.SetResourceVersion(patched.GetResourceVersion())
	return nil
}

// stillScheduledElsewhere reports whether a member that a CronJob leaves has yet to suspend it.
// A new copy runs only what falls due after its creation, so one that waits for that repeats no run.
func (s *session) stillScheduledElsewhere(t task) bool {
	return t.ref.GroupKind == resource.CronJobKind && slices.ContainsFunc(t.Federated.GetSpec().Withdrawn, func(w corev1alpha1.Withdrawal) bool {
		seen := s.State(w.Cluster, t.ref, t.Federated)
		return seen.Reachable && !seen.Tried
	})
}
