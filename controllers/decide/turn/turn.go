// Package turn decides the order in which a member catches up with one namespace: the owed Jobs
// that came before the workloads' last change, then followers and workloads, then the later Jobs, then removals.
//
// It does no I/O and reads no clock. Unless a Job has failed or is running, something can always go on.
package turn

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// State is how far a member has got with a Job that it owes.
type State int

// The states of an owed Job.
const (
	NotStarted State = iota
	Running
	// OnTime is running since the Job was made, as in the other members, which have yet to end it. The member has missed nothing.
	OnTime
	Suspended
	Failed
	// Done is complete, or skipped.
	Done
)

// Job is a Job that the member owes.
type Job struct {
	Name  string
	UID   types.UID
	Made  corev1alpha1.Moment
	Turn  fleetv1alpha1.Turn
	State State
}

// Object is anything else that is placed in the member's namespace.
type Object struct {
	Ref resource.Ref
	// Workload says that it has pods, and is no Job.
	Workload bool
	// Since is when a workload last changed, or when another object was made.
	Since corev1alpha1.Moment
	// Lacking says that the member has no copy of any version.
	Lacking bool
	// Tried says that the present version has been sent, with or without success.
	Tried bool
	// RollingOut says that the member has the present version, which is not yet complete there.
	RollingOut bool
}

// Order is the Jobs that a member has yet to see through in a namespace. The zero value holds nothing up.
type Order struct {
	// jobs are in the order of running. The first early of them come before the workloads.
	jobs  []Job
	early int
	// replaced are the Jobs that give way to a later one of their name.
	replaced []types.UID
}

// Of puts owed Jobs in order. lastChange is the latest change of any workload that is placed in the member.
func Of(owed []Job, lastChange corev1alpha1.Moment) Order {
	// 1. A Job is early if it says so, or was made before a change or before a Job that says so.
	owed = slices.SortedFunc(slices.Values(owed), CompareAge)
	early, beforeAnother := make([]bool, len(owed)), false
	for i, job := range slices.Backward(owed) {
		beforeAnother = beforeAnother || job.Turn == fleetv1alpha1.BeforeWorkloads
		early[i] = job.Turn != fleetv1alpha1.AfterWorkloads && (beforeAnother || Compare(job.Made, lastChange) <= 0)
	}

	// 2. One that gives way passes its place before the workloads on. One that is on time, suspended or done has no place.
	var order Order
	var late []Job
	for i, job := range owed {
		successor := slices.IndexFunc(owed[i+1:], func(later Job) bool { return givesWay(job, early[i], later) })
		switch {
		case successor >= 0:
			order.replaced = append(order.replaced, job.UID)
			next := i + 1 + successor
			early[next] = early[next] || (early[i] && owed[next].Turn != fleetv1alpha1.AfterWorkloads)
		case job.State == OnTime, job.State == Suspended, job.State == Done:
		case early[i]:
			order.jobs = append(order.jobs, job)
		default:
			late = append(late, job)
		}
	}
	order.early, order.jobs = len(order.jobs), append(order.jobs, late...)
	return order
}

// CompareAge puts the older of two Jobs first.
func CompareAge(a, b Job) int {
	return cmp.Or(Compare(a.Made, b.Made), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
}

func givesWay(job Job, early bool, later Job) bool {
	if later.Name != job.Name || job.State == Running {
		return false
	}
	// A Job that comes after the workloads cannot stand in for one that they wait for.
	laterIsToCome := later.State == NotStarted || later.State == Suspended
	holdsWorkloads := early && (job.State == NotStarted || job.State == Failed)
	return !holdsWorkloads || later.Turn != fleetv1alpha1.AfterWorkloads || !laterIsToCome
}

// Next returns the Job whose turn is next, or nil. Removals wait for as long as there is one.
func (o Order) Next() *Job {
	if len(o.jobs) == 0 {
		return nil
	}
	return &o.jobs[0]
}

// IsNext reports whether it is a Job's turn.
func (o Order) IsNext(uid types.UID) bool { return o.place(uid) == 0 }

// Holds reports whether a Job has yet to be seen through, so that what it needs must stay.
func (o Order) Holds(uid types.UID) bool { return o.place(uid) >= 0 }

// Early reports whether a Job holds up the workloads.
func (o Order) Early(uid types.UID) bool { return o.Holds(uid) && o.place(uid) < o.early }

// Replaced reports whether a Job gives way to a later one of its name.
func (o Order) Replaced(uid types.UID) bool { return slices.Contains(o.replaced, uid) }

func (o Order) place(uid types.UID) int {
	return slices.IndexFunc(o.jobs, func(job Job) bool { return job.UID == uid })
}

// BeforeWrite returns the Job that must end before a new version of an object is written, or nil.
func (o Order) BeforeWrite(object Object) *Job {
	next := o.Next()
	switch {
	case object.Ref.GroupKind == resource.JobKind:
		return next
	case o.early == 0, object.Lacking && precedes(object, *next):
		return nil
	}
	return next
}

// precedes reports whether an object was there when a Job was made, so that the Job may rely on it, as a migration does on its database.
func precedes(object Object, job Job) bool {
	order := Compare(object.Since, job.Made)
	return order < 0 || (order == 0 && !object.Workload)
}

// JobBefore returns the Job that must end before another starts, or nil. A suspended Job waits only for its name.
func (o Order) JobBefore(job Job) *Job {
	for i, other := range o.jobs {
		if other.Name == job.Name && CompareAge(other, job) < 0 {
			return &o.jobs[i]
		}
	}
	if o.place(job.UID) > 0 {
		return o.Next()
	}
	return nil
}

// ObjectBefore returns an object that must be in place before the next Job starts, or nil.
// The caller must bound that wait, since a workload may itself wait for the Job.
func (o Order) ObjectBefore(objects []Object) *Object {
	next := o.Next()
	var first *Object
	for i, object := range objects {
		awaited := !object.Tried || object.RollingOut
		if o.early > 0 {
			awaited = precedes(object, *next) && ((object.Lacking && !object.Tried) || object.RollingOut)
		}
		if awaited && object.Ref.GroupKind != resource.JobKind && (first == nil || object.Ref.KindName() < first.Ref.KindName()) {
			first = &objects[i]
		}
	}
	return first
}
