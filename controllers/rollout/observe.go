package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const noReadyNode = "The member has no ready node."

// memberFacts are what the hub knows of a unit in one member.
type memberFacts struct {
	entry      fleetv1alpha1.RolloutMember
	lacksNodes bool
	// mustRunPods says that its pass would count as a real success.
	mustRunPods bool
	copies      []copyFacts
	jobs        []jobFacts
}

// copyFacts are what the hub knows of one object that a member is to hold.
type copyFacts struct {
	ref resource.Ref
	// changed says that the latest revision changes the object, or something that it needs.
	changed bool
	hasPods bool
	state   deliver.CopyState
	// reading is nil for a kind that is complete by existing, and until the copy has been seen.
	reading          *reading
	findings         health.Findings
	findingsComplete bool
}

// jobFacts are about a Job that a member has yet to complete.
type jobFacts struct {
	owed.Standing
	changed  bool
	findings health.Findings
}

// observe says how a member fares with its revision. It does no I/O and reads no clock.
// The observation is not Known while a report is awaited, and Missing then says which.
func observe(facts memberFacts) stages.Observation {
	seen := stages.Observation{Revision: facts.entry.Revision}
	var awaited string
	for _, c := range facts.copies {
		name := describeRef(c.ref)
		seen.Taken = seen.Taken || (c.changed && c.written() && c.state.Hash != "")
		switch {
		case !c.state.Tried || c.unseen():
			awaited = cmp.Or(awaited, name+" has not been seen there yet.")
		case !c.written():
			undelivered := c.undelivered()
			seen.Workloads = append(seen.Workloads, undelivered)
			// An object that the revision does not change may be excused, if it failed before.
			if c.changed {
				seen.Missing = cmp.Or(seen.Missing, name+": "+undelivered.Message)
			}
		case c.reading == nil:
		case c.hasPods && !c.findingsComplete:
			awaited = cmp.Or(awaited, "The hub has not read its pods yet.")
		default:
			seen.Workloads = append(seen.Workloads, c.workload(facts))
		}
	}
	for _, job := range facts.jobs {
		if !job.Known {
			awaited = cmp.Or(awaited, job.Message)
		}
		seen.Workloads = append(seen.Workloads, job.workload())
	}

	// A member can be due replicas that it has not been given, as when they were failed over.
	givenPods := func(c copyFacts) bool { return c.changed && c.hasPods && (c.reading == nil || c.reading.pods > 0) }
	switch {
	case !facts.mustRunPods || slices.ContainsFunc(facts.copies, givenPods):
	case facts.lacksNodes:
		seen.Missing = cmp.Or(seen.Missing, noReadyNode)
	default:
		seen.Missing = cmp.Or(seen.Missing, "It has not been given its replicas yet.")
	}

	// What fails may be the reason why the rest is not reported.
	failing := slices.ContainsFunc(seen.Workloads, func(w stages.Workload) bool { return w.Changed && w.State == health.Failing })
	// The first write is stored at once, since the member may fall silent next.
	justTaken := seen.Taken && !facts.entry.Taken && facts.entry.State == fleetv1alpha1.MemberUpdating
	seen.Known, seen.Missing = awaited == "" || failing || justTaken, cmp.Or(seen.Missing, awaited)
	return seen
}

// supplied reports whether the member has been seen to hold every object.
func (f memberFacts) supplied() bool {
	return !slices.ContainsFunc(f.copies, func(c copyFacts) bool { return !c.written() || c.unseen() })
}

func describeRef(ref resource.Ref) string { return ref.Kind + " " + ref.Name }

// written reports whether the member has accepted its version of the object. An edit reaches a contested copy like any other.
func (c copyFacts) written() bool {
	return c.state.Tried && (c.state.Status == corev1alpha1.ClusterPropagationOK || c.state.Status == corev1alpha1.Contested)
}

// unseen reports whether the hub's write has yet to reach its watch. What the watch has is then about the version before.
func (c copyFacts) unseen() bool {
	return c.written() && c.state.Hash != "" && (c.state.Copy == nil || c.state.Copy.Generation < c.state.CopyGeneration)
}

// undelivered is Failing only if another try cannot help. A member that is dying fails its writes too.
func (c copyFacts) undelivered() stages.Workload {
	status := c.state.Status
	w := stages.Workload{Name: describeRef(c.ref), Changed: c.changed, State: health.Progressing, Reason: string(status), Message: sentence(cmp.Or(c.state.Message, string(status)))}
	refusedWrite := c.state.Refused && (status == corev1alpha1.CreationFailed || status == corev1alpha1.UpdateFailed)
	if refusedWrite || status == corev1alpha1.ApplyOverridesFailed || status.Occupied() {
		w.State = health.Failing
	}
	return w
}

// workload judges a copy that is of the member's revision. What only the copy's conditions
// call a failure is left to the deadline, since a condition outlives the spec that it is about.
func (c copyFacts) workload(facts memberFacts) stages.Workload {
	status := c.reading.status
	w := stages.Workload{Name: describeRef(c.ref), Changed: c.changed, Replicas: c.reading.pods, State: health.Progressing, Reason: status.Reason, Message: status.Message}
	if facts.lacksNodes && c.reading.pods > 0 {
		w.Reason, w.Message = health.ReasonNodeNotReady, noReadyNode
		return w
	}
	var since time.Time
	if facts.entry.Since != nil {
		since = facts.entry.Since.Time
	}
	faults := c.findings.OfNewPods(status, c.reading.version, since)
	if c.ref.GroupKind == resource.CronJobKind && !c.changed {
		faults = nil // Its runs come and go by themselves.
	}
	// A pod that was there when the member was last complete is not one that is slow to start.
	broke := func(f health.PodFinding) bool {
		lapsed := facts.entry.Lapsed
		return f.Reason == health.ReasonUnready && lapsed != nil && f.Created.Before(lapsed.Add(-justMade))
	}
	switch at := slices.IndexFunc(faults, func(f health.PodFinding) bool { return f.Plain() || broke(f) }); {
	case at >= 0:
		w.State, w.Reason, w.Message = health.Failing, faults[at].Reason, describeFault(faults[at].CopyProblem)
	case c.ref.GroupKind == resource.PodKind && status.State == health.Failing:
		w.State = health.Failing
	case status.State == health.Complete:
		w.State = health.Complete
	case len(faults) > 0:
		w.Reason, w.Message = faults[0].Reason, describeFault(faults[0].CopyProblem)
	}
	if w.State != health.Complete {
		w.Message += c.stuckPod()
	}
	return w
}

// stuckPod gives the way out for a StatefulSet, which under OrderedReady waits for a failing pod even once its template has been corrected.
func (c copyFacts) stuckPod() string {
	at := slices.IndexFunc(c.findings.Pods, health.PodFinding.Plain)
	if at < 0 || c.ref.GroupKind != statefulSetKind {
		return ""
	}
	return fmt.Sprintf(" If pod %s stays after a correction or a rollback, delete it in the member.", c.findings.Pods[at].Pod)
}

var statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}

// justMade is how long before a member stops being complete a pod may have been made, and still be the cause of that.
const justMade = 5 * time.Second

// workload leaves a Job's crashes to its own backoff limit.
func (j jobFacts) workload() stages.Workload {
	w := stages.Workload{Name: describeRef(j.Job), Changed: j.changed, State: health.Progressing, Message: sentence(j.Message)}
	if at := slices.IndexFunc(j.findings.Pods, health.PodFinding.CannotStart); j.Failed {
		w.State, w.Reason = health.Failing, reasonJobFailed
	} else if at >= 0 && j.Known {
		fault := j.findings.Pods[at]
		w.State, w.Reason, w.Message = health.Failing, fault.Reason, describeFault(fault.CopyProblem)
	}
	return w
}

const reasonJobFailed = "JobFailed"

func describeFault(fault corev1alpha1.CopyProblem) string {
	return fmt.Sprintf("%s (%s in pod %s).", strings.TrimSuffix(fault.Message, "."), fault.Reason, fault.Pod)
}

// longestMessage keeps the status of a large fleet storable when every member quotes an error.
const longestMessage = 600

func sentence(text string) string {
	return strings.TrimRight(fmt.Sprintf("%.*s", longestMessage, text), ". \n") + "."
}
