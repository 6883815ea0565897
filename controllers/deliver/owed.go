package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The states of a run that need a look, beside fleetv1alpha1's.
const (
	// RunBlocked is a Job that the member refuses, or refuses a need of. It is sent again by itself.
	RunBlocked = "Blocked"
	// RunStalled is a Job that has run for longRun.
	RunStalled = "Stalled"
)

const longRun = 15 * time.Minute

// serveDebts handles a name in place of ordinary delivery, if it is that of an owed Job or of a need that is sent in a kept version.
func (s *session) serveDebts(ctx context.Context, ref resource.Ref, priority queue.Priority) (after time.Duration, served bool, err error) {
	if ref.GroupKind != resource.JobKind {
		return s.supply(ctx, ref, priority)
	}
	debts := slices.DeleteFunc(s.debts(ref.Namespace), func(d debt) bool { return d.ref() != ref })
	s.forgetRuns(ref, debts)
	// The copy holds the only record of a run until the hub has stored its end, so nothing else may touch it.
	var open []debt
	for _, d := range debts {
		if r, _ := s.runOf(d.uid()); d.closed() {
			r.state = turn.Done
			s.noteRun(d, r)
		} else {
			open = append(open, d)
		}
	}
	config := s.Catalog.Type(resource.JobKind)
	if len(open) == 0 || config == nil {
		return 0, false, nil
	}

	s.watch(ctx, config)
	operation, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	tasks := make([]task, len(open))
	for i, d := range open {
		version := s.Catalog.Federated(ref)
		if !s.delivers(version) || resource.SourceUID(version) != d.uid() {
			version = keptVersion(d.Spec.Job, config)
		}
		tasks[i] = s.owedTask(ref, version, config, priority)
		tasks[i].Try = d.Retries + 1
	}
	acted, o := s.runJobs(operation, open, tasks)
	if acted == nil {
		return 0, false, nil
	}
	after, err = s.concludeOwed(ctx, *acted, o)
	return after, true, err
}

// runJobs takes one step with the open debts of one name, oldest first. It returns the task that it acted on, or nil if the name is a later Job's.
func (s *session) runJobs(ctx context.Context, debts []debt, tasks []task) (*task, outcome) {
	// 1. Find how far each has got. The cache may not yet show a copy that has just been made or deleted.
	newest := tasks[len(tasks)-1]
	live, err := getJob(ctx, newest)
	if err != nil {
		o := failed(corev1alpha1.RetrievalFailed, corev1alpha1.RetrievalFailed, err)
		// A member that is going away has no fault to report.
		if d := debts[len(debts)-1]; isRefusal(err) {
			r, _ := s.runOf(d.uid())
			r.status = s.blocked(d, o.Message)
			s.noteRun(d, r)
		}
		return &newest, o
	}
	for i, d := range debts {
		s.noteRun(d, s.observe(d, tasks[i], live))
	}

	// 2. One of them has the name: the oldest that is not dormant, and neither gives way nor is complete.
	owing := s.owing(newest.ref.Namespace)
	if !owing.known {
		return &newest, outcome{after: turnPoll}
	}
	acting := -1
	for i, d := range debts {
		switch r, _ := s.runOf(d.uid()); {
		case r.state == turn.Done:
		case d.stage.Dormant():
			r.status, r.early, r.next, r.waitingSince = s.dormantStatus(d, tasks[i], r.state, live, owing), false, false, time.Time{}
			s.noteRun(d, r)
		case owing.Replaced(d.uid()):
			r.status = runStatus(fleetv1alpha1.RunWaiting, "It gives way to a later Job of its name.")
			s.noteRun(d, r)
		case acting < 0:
			acting = i
		default:
			r.status = runStatus(fleetv1alpha1.RunWaiting, "It waits for an earlier Job of its name.")
			s.noteRun(d, r)
		}
	}
	copyOf := slices.IndexFunc(tasks, func(t task) bool { return isCopyOf(live, t.Federated) })
	switch {
	case acting < 0 && copyOf >= 0:
		return &tasks[copyOf], s.keepInOrder(ctx, tasks[copyOf], live)
	case acting < 0:
		return s.holdDormant(debts, tasks)
	// The rollout has changed since the debts were read.
	case !slices.ContainsFunc(owing.debts, func(d debt) bool { return d.uid() == debts[acting].uid() }):
		return &newest, outcome{after: turnPoll}
	// The member has the hub's present Job of this name and does not owe it, so the end of that settles these debts.
	case copyOf < 0 && isCopyOf(live, s.Catalog.Federated(newest.ref)) && checkJob(live).State != health.Failing:
		return nil, outcome{}
	}

	// 3. Start it, or keep its copy in order.
	d, t := debts[acting], tasks[acting]
	r, _ := s.runOf(d.uid())
	var o outcome
	switch {
	case r.state != turn.NotStarted && isRunOf(live, t):
		o, r.status = s.keepInOrder(ctx, t, live), s.statusOf(d, r.state, live, owing)
	case r.state == turn.Failed:
		o, r.status = resultOf(corev1alpha1.ClusterPropagationOK, "It has failed and is not run again."), s.statusOf(d, r.state, nil, owing)
	default:
		o = s.start(ctx, d, t, &r, live, owing)
	}
	r.early, r.next = owing.Early(d.uid()), owing.IsNext(d.uid())
	s.noteRun(d, r)
	if o.after == 0 && o.err == nil {
		o.after = heldPoll
	}
	return &t, o
}

func getJob(ctx context.Context, t task) (*unstructured.Unstructured, error) {
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

// isCopyOf reports whether an object in the member was made from a federated object. Either may be nil.
func isCopyOf(live *unstructured.Unstructured, federated corev1alpha1.GenericFederatedObject) bool {
	return live != nil && federated != nil && sourceOf(live) == resource.SourceUID(federated)
}

// isRunOf reports whether a Job in the member, which may be nil, is the latest try of a task's Job, or has completed an earlier one.
func isRunOf(live *unstructured.Unstructured, t task) bool {
	if !isCopyOf(live, t.Federated) || resource.Interrupted(live) {
		return false
	}
	return max(tryOf(live), 1) >= t.Try || checkJob(live).State == health.Complete
}

// tryOf is zero for a Job that the member got before it owed it.
func tryOf(live *unstructured.Unstructured) int32 {
	try, _ := strconv.ParseInt(live.GetAnnotations()[decide.TryAnnotation], 10, 32) // An error leaves it zero.
	return int32(try)
}

// keepInOrder delivers edits to a Job that has been started, and repairs it.
func (s *session) keepInOrder(ctx context.Context, t task, live *unstructured.Unstructured) outcome {
	t.Try = tryOf(live)
	return s.update(ctx, t, t.Hash(), live)
}

func checkJob(live *unstructured.Unstructured) health.Status {
	return health.Checker{Kind: resource.JobKind}.Check(live.Object)
}

// observe brings a run's state up to date with the member's Job of that name, which may be nil.
func (s *session) observe(d debt, t task, live *unstructured.Unstructured) run {
	r, _ := s.runOf(d.uid())
	if r.skipped || (r.retries != d.Retries && r.state != turn.Done) {
		r = run{}
	}
	// One that cannot be made is not suspended, and its start tells what is wrong.
	wanted, err := t.Copy(nil)
	suspended := err == nil && resource.Suspended(wanted)
	switch isRun := isRunOf(live, t); {
	case r.state == turn.Done:
	case !isRun && r.state == turn.Failed:
	case !isRun && suspended:
		r.state = turn.Suspended
	case !isRun:
		r.state = turn.NotStarted
	case checkJob(live).State == health.Complete:
		r.state, r.status = turn.Done, runStatus(fleetv1alpha1.RunComplete, "")
	case checkJob(live).State == health.Failing:
		r.state = turn.Failed
	case !resource.Suspended(live) && tryOf(live) == 0 && !d.Spec.Finished:
		r.state = turn.OnTime
	case !resource.Suspended(live):
		r.state = turn.Running
	case suspended || r.suspendedAt == t.Hash():
		r.state = turn.Suspended
	default:
		// To resume it is to start it, which has to wait for its turn.
		r.state = turn.NotStarted
	}
	return r
}

// start makes or resumes a Job's copy once it is its turn, and notes in r what came of that.
func (s *session) start(ctx context.Context, d debt, t task, r *run, live *unstructured.Unstructured, owing owing) outcome {
	o, ready := s.awaitStart(d, r, owing)
	switch {
	case !ready:
	case live == nil:
		o = s.create(ctx, t, t.Hash())
	case isRunOf(live, t) || !t.Owns(live):
		o = s.update(ctx, t, t.Hash(), live)
	default:
		o = s.clearName(ctx, t, live)
	}

	switch {
	case errors.Is(o.err, member.ErrPaused) || (o.Status == corev1alpha1.WaitingForTurn && s.isPaused()):
		o = awaitingResume(t.Member, false)
		r.status = runStatus(fleetv1alpha1.RunWaiting, "The member is paused.")
	case o.Status == "" || apierrors.IsConflict(o.err) || ctx.Err() != nil:
	case o.Status == corev1alpha1.ClusterPropagationOK:
		// The member's own admission may have suspended it.
		if live, o.err = getJob(ctx, t); o.err == nil && isRunOf(live, t) {
			if resource.Suspended(live) {
				r.suspendedAt = t.Hash()
			}
			s.noteRun(d, *r)
			*r = s.observe(d, t, live)
			r.status = s.statusOf(d, r.state, live, owing)
		}
	case health.DeliveryFailed(corev1alpha1.PropagationStatus{Status: o.Status}):
		r.status = s.blocked(d, o.Message)
	default:
		r.status = runStatus(fleetv1alpha1.RunWaiting, o.Message)
	}
	return o
}

// awaitStart says what a Job has to wait for, unless it is ready to start.
func (s *session) awaitStart(d debt, r *run, owing owing) (_ outcome, ready bool) {
	// A Job that was deleted before it finished is not owed. The catalog may see that ahead of the OwedJob's deletion.
	if source := s.Catalog.Stored(d.ref()); !d.Spec.Finished && (source == nil || source.UID != d.uid() || source.DeletionTimestamp != nil) {
		return outcome{after: time.Second}, false
	}
	if before := owing.JobBefore(d.job(r.state)); before != nil {
		r.waitingSince = time.Time{}
		return waiting(corev1alpha1.WaitingForTurn, waitsFor(*before), heldPoll), false
	}
	if r.state == turn.Suspended {
		return s.awaitNeed(resource.Ref{GroupKind: resource.NamespaceKind, Name: d.Namespace})
	}
	if r.waitingSince.IsZero() || s.isPaused() {
		r.waitingSince = time.Now()
	}
	if s.isPaused() {
		return resultOf(corev1alpha1.WaitingForTurn, ""), false
	}
	for _, ref := range d.allNeeds() {
		if o, ready := s.awaitNeed(ref); !ready {
			return o, false
		}
	}
	// The member's workloads may be broken, and the hook's release may be the cure.
	if d.stage == revision.JobAtOnce {
		return outcome{}, true
	}
	waited := time.Since(r.waitingSince)
	object := owing.ObjectBefore(s.objectsIn(d.Namespace))
	if object == nil || waited >= patience {
		return outcome{}, true
	}
	if poll := min(turnPoll+waited/4, time.Second); object.RollingOut {
		return waiting(corev1alpha1.WaitingForTurn, fmt.Sprintf("It starts when %s is complete, or after a minute.", object.Ref.KindName()), poll), false
	}
	s.queue.Add(queue.Normal, object.Ref)
	return outcome{after: turnPoll}, false
}

// clearName deletes a copy that a run replaces: an earlier Job, an earlier try, or a need that cannot be written over.
func (s *session) clearName(ctx context.Context, t task, live *unstructured.Unstructured) outcome {
	s.endFight(t.ref)
	if live.GetDeletionTimestamp() != nil && !retained(live) {
		return beingDeleted
	}
	// The deletion comes first, so that a crash in between leaves no Job without its finalizer.
	err := deleteCopy(ctx, t, live)
	if err == nil && retained(live) {
		if live, err = t.client.Get(ctx, t.ref.Name, metav1.GetOptions{}); err == nil {
			_, err = removeRetainFinalizer(ctx, t.client, live)
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return deletionFailed(err)
	}
	return outcome{after: listingPoll}
}

// statusOf describes a run that has a copy, or had one that failed. A problem names the Job, since it is shown for what waits too.
func (s *session) statusOf(d debt, state turn.State, live *unstructured.Unstructured, owing owing) fleetv1alpha1.MemberStatus {
	effect := "Later Jobs and removals in the namespace wait there."
	if owing.Early(d.uid()) {
		effect = "The namespace's workloads stay as they were there."
	} else if d.stage.Dormant() {
		effect = "It holds up nothing there."
	}
	switch state {
	case turn.Done:
		return runStatus(fleetv1alpha1.RunComplete, "")
	case turn.Suspended:
		return runStatus(fleetv1alpha1.RunSuspended, "It is suspended, and holds up nothing.")
	case turn.Failed:
		cause := ""
		if live != nil {
			cause = fmt.Sprintf(": %.300s", strings.TrimSuffix(checkJob(live).Message, "."))
		}
		return runStatus(fleetv1alpha1.RunFailed, fmt.Sprintf("The owed run of %s failed in %s%s. %s %s", d.ref().KindName(), d.Cluster, cause, effect, retryOrSkip(d.ref(), d.Cluster)))
	}
	// A Job that still runs in the other members too may simply be a long one.
	if live != nil && time.Since(live.GetCreationTimestamp().Time) >= longRun && (d.Spec.Finished || owing.Early(d.uid())) {
		return runStatus(RunStalled, fmt.Sprintf("The owed run of %s in %s has lasted over %.0f minutes. %s %s",
			d.ref().KindName(), d.Cluster, longRun.Minutes(), effect, retryOrSkip(d.ref(), d.Cluster)))
	}
	return runStatus(fleetv1alpha1.RunRunning, "")
}

func (s *session) blocked(d debt, cause string) fleetv1alpha1.MemberStatus {
	return runStatus(RunBlocked, fmt.Sprintf("The owed run of %s cannot start in %s, and the hub keeps trying: %s. To go on without it: %s",
		d.ref().KindName(), d.Cluster, strings.TrimSuffix(cause, "."), runCommand("skip", d.ref(), d.Cluster)))
}

func runStatus(reason, message string) fleetv1alpha1.MemberStatus {
	return fleetv1alpha1.MemberStatus{Reason: reason, Message: message}
}

func retryOrSkip(job resource.Ref, member string) string {
	return fmt.Sprintf("Run it again with %s, or go on without it with %s.", runCommand("retry", job, member), runCommand("skip", job, member))
}

func runCommand(verb string, job resource.Ref, member string) string {
	return fmt.Sprintf(`"flotilla %s %s --member %s"`, verb, job.Argument(), member)
}

// concludeOwed publishes how a task's name stands. Its Removals wait, and so does the hub's present object if the task was about another version.
func (s *session) concludeOwed(ctx context.Context, t task, o outcome) (time.Duration, error) {
	if errors.Is(o.err, member.ErrPaused) {
		o = awaitingResume(t.Member, false)
	}
	held := func(remove bool) Result {
		if s.isPaused() {
			return awaitingResume(t.Member, remove).Result
		}
		return resultOf(corev1alpha1.WaitingForTurn, "It waits for the run of a Job that the member owes.").Result
	}
	for _, removal := range s.pendingOrders(t.ref) {
		if removal.Result = held(true); s.overtakenByRun(removal) {
			removal.Result = gone.Result
		}
		s.noteProgress(removal, t.priority)
	}
	present := s.hub.Federated(t.ref)
	if !s.involved(present) {
		return o.after, queue.Reported(o.err)
	}
	if present.GetUID() != t.Federated.GetUID() && o.Status != "" {
		t.Federated, o.Result, o.noticed = present, held(!s.delivers(present)), nil
	}
	if o.Status == corev1alpha1.WaitingForTurn {
		s.catchUp.settled.Delete(t.ref.Namespace)
	}
	return s.conclude(ctx, t, o, false)
}
