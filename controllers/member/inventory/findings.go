package inventory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// judgedPod is a trimmed pod, and the faults that the whole one had. A healthy pod has none, so it costs no more.
type judgedPod struct {
	*corev1.Pod
	faults []health.Fault
}

func judgePod(pod *corev1.Pod) *judgedPod {
	now := time.Now()
	judged := &judgedPod{Pod: trimPod(pod)}
	for _, f := range health.PodFaults(pod) {
		if f.Final || !f.Over(now) {
			judged.faults = append(judged.faults, f)
		}
	}
	return judged
}

// unfinished returns the pod, or nil if there is none or it has failed.
func (p *judgedPod) unfinished() *corev1.Pod {
	if p == nil || p.Status.Phase == corev1.PodFailed {
		return nil
	}
	return p.Pod
}

func (p *judgedPod) suspect() bool { return p != nil && len(p.faults) > 0 }

// jobOutcome is how far a Job has come.
type jobOutcome struct {
	metav1.ObjectMeta
	failedPods       int32
	complete, failed bool
	// message says why it failed.
	message string
}

func trimJob(job *batchv1.Job) *jobOutcome {
	outcome := &jobOutcome{failedPods: job.Status.Failed, ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
		CreationTimestamp: job.CreationTimestamp, OwnerReferences: job.OwnerReferences,
	}}
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			outcome.complete = true
		case c.Type == batchv1.JobFailed:
			outcome.failed, outcome.message = true, cmp.Or(c.Message, c.Reason)
		}
	}
	return outcome
}

// failedRun reports whether a Job has failed, and is a CronJob's.
func (j *jobOutcome) failedRun() bool {
	return j != nil && j.failed && kindOfOwner(ownerOf(j)) == resource.CronJobKind
}

// ownerOf returns an object's controller, or else its first owner, or nil.
func ownerOf(object metav1.Object) *metav1.OwnerReference {
	owners := object.GetOwnerReferences()
	if len(owners) == 0 {
		return nil
	}
	return cmp.Or(metav1.GetControllerOfNoCopy(object), &owners[0])
}

func kindOfOwner(owner *metav1.OwnerReference) schema.GroupKind {
	if owner == nil {
		return schema.GroupKind{}
	}
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
}

// identity is one object in a member.
type identity struct {
	ref resource.Ref
	uid types.UID
}

// evidence is what a namespace's findings are made from.
type evidence struct {
	suspects   []*judgedPod
	failedRuns []*jobOutcome
	// job returns nil if there is no such Job.
	job func(name string) *jobOutcome
	// owners and events may ask the member, so they are called only for a pod that is at fault, or overdue.
	owners func(metav1.Object) []identity
	events func(pod types.UID) []corev1.Event
	// version is the pod's health.PodVersion. It is called after owners.
	version func(metav1.Object) string
}

// findings charges each fault to its pod and to all that own it. next is when time alone changes the answer, or zero.
func (e evidence) findings(now time.Time) (found map[identity]health.Findings, next time.Time) {
	found = map[identity]health.Findings{}
	recheckAt := func(t time.Time) {
		if t.After(now) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	for _, pod := range slices.SortedFunc(slices.Values(e.suspects), newestFirst) {
		self, job := identityOf(resource.PodKind, pod), e.jobOf(pod)
		for _, f := range pod.faults {
			if job != nil && (job.complete || job.failed) {
				if id := identityOf(resource.JobKind, job); job.failed && f.Final && found[id].Cause.Reason == "" {
					found[id] = health.Findings{Cause: f.CopyProblem}
				}
				continue
			}
			if f.Final && job != nil {
				f.Until = f.Until.Add(health.RetryDelay(job.failedPods))
			} else if f.Final && ownerOf(pod) == nil {
				found[self] = health.Findings{Cause: f.CopyProblem}
				continue
			}
			if f.Unexplained && f.Holds(now) {
				recheckAt(now.Add(eventsLifetime))
				var stuck bool
				if f, stuck = f.WithEvents(e.events(pod.UID)); !stuck {
					continue
				}
			}
			recheckAt(f.From)
			recheckAt(f.Until)
			if f.Holds(now) {
				recheckAt(now.Add(ownerLifetime))
				charged := append(e.owners(pod), self)
				finding := health.PodFinding{CopyProblem: f.CopyProblem, Version: e.version(pod), Created: pod.CreationTimestamp.Time}
				for _, id := range charged {
					found[id] = withFault(found[id], finding, id.ref.Namespace, pod.Namespace)
				}
			}
		}
	}

	for _, job := range slices.SortedFunc(slices.Values(e.failedRuns), newestFirst) {
		owner := ownerOf(job)
		cronJob := identity{resource.Ref{GroupKind: resource.CronJobKind, Namespace: job.Namespace, Name: owner.Name}, owner.UID}
		if all := found[cronJob]; all.FailedRun.Job == "" {
			all.FailedRun = health.FailedRun{Job: job.Name, Created: job.CreationTimestamp.Time, Message: job.message, Cause: found[identityOf(resource.JobKind, job)].Cause}
			found[cronJob] = all
		}
	}
	return found, next
}

func (e evidence) jobOf(pod *judgedPod) *jobOutcome {
	if owner := ownerOf(pod); kindOfOwner(owner) == resource.JobKind {
		if job := e.job(owner.Name); job != nil && job.UID == owner.UID {
			return job
		}
	}
	return nil
}

// withFault adds a fault, unless there is one with its reason. An owner outside the pod's namespace gets that in the pod's name.
func withFault(found health.Findings, fault health.PodFinding, ownerNamespace, podNamespace string) health.Findings {
	if ownerNamespace != podNamespace {
		fault.Pod = podNamespace + "/" + fault.Pod
	}
	if !slices.ContainsFunc(found.Faults, func(p corev1alpha1.CopyProblem) bool { return p.Reason == fault.Reason }) {
		found.Faults = append(found.Faults, fault.CopyProblem)
	}
	if !slices.ContainsFunc(found.Pods, func(p health.PodFinding) bool { return p.Reason == fault.Reason && p.Version == fault.Version }) {
		found.Pods = append(found.Pods, fault)
	}
	return found
}

func identityOf(kind schema.GroupKind, object metav1.Object) identity {
	return identity{resource.Ref{GroupKind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}, object.GetUID()}
}

func newestFirst[T metav1.Object](a, b T) int {
	return cmp.Or(b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

// differing names the objects whose findings are not the same in both.
func differing(before, after map[identity]health.Findings) []resource.Ref {
	both := map[identity]health.Findings{}
	maps.Copy(both, before)
	maps.Copy(both, after)
	var refs []resource.Ref
	for id := range both {
		if a, b := before[id], after[id]; !slices.Equal(a.Pods, b.Pods) || a.Cause != b.Cause || a.FailedRun != b.FailedRun {
			refs = append(refs, id.ref)
		}
	}
	return refs
}
