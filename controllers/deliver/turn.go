package deliver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// turnPoll is for the short waits, which end without a change of any Job's state.
	turnPoll = 100 * time.Millisecond
	// heldPoll is for the long waits, whose end is an event. It finds a Job that has run for too long.
	heldPoll = time.Minute
	// patience bounds every wait for other objects, which may never be delivered or complete.
	patience = time.Minute
	// owingLag is how long the hub may take to store that a new Job is owed.
	owingLag = 3 * time.Second
)

// catchUp is what a session knows of its member's catching up.
type catchUp struct {
	started time.Time
	// runs holds a run by the UID of each owed Job that has been looked at.
	runs sync.Map
	// supplied holds, by Ref, a supply for each need that has been sent in a kept version.
	supplied sync.Map
	// settled has a key for each namespace in which nothing is left to try from before the session, or from a wait for a Job.
	settled sync.Map
}

// awaitTurnToWrite returns nil if a copy may be written now. live is nil for a create. A repair never waits.
func (s *session) awaitTurnToWrite(ctx context.Context, t task, hash string, live metav1.Object) *outcome {
	if t.owed || t.ref.Namespace == "" || (live != nil && t.ref.GroupKind == resource.JobKind) || s.wasLastSent(t, hash) {
		return nil
	}
	if t.ref.GroupKind == resource.JobKind {
		if instead := s.awaitStage(t); instead != nil {
			return instead
		}
	} else if s.expectsStagedDebt(t) {
		return &outcome{after: turnPoll}
	}
	owing := s.owing(t.ref.Namespace)
	if s.rolledBackSince(t) {
		return &outcome{after: turnPoll}
	}
	if len(owing.debts) > 0 {
		// A Job's turn may have come since this attempt began, and the next one then sends the version that the Job needs.
		need := s.neededBy(t.ref)
		if !owing.known || (need != nil && need.kept != nil) {
			return &outcome{after: turnPoll}
		}
		object := s.objectOf(t.Federated)
		object.Lacking = live == nil
		if job := owing.BeforeWrite(object); job != nil && need == nil {
			return s.waitingForJob(t.ref.Namespace, *job, false)
		}
	}
	if !s.isWorkload(t.ref) {
		return nil
	}
	if owing.Next() != nil || s.isBehind() {
		if expected, err := s.expectsDebt(ctx, t, owing); expected || err != nil {
			return &outcome{after: turnPoll, err: err}
		}
	}
	// The followers of a workload that goes ahead of a Job may themselves have to wait for that Job.
	if next := owing.Next(); next != nil && owing.Early(next.UID) {
		return nil
	}
	var followers []resource.Ref
	for _, need := range t.Federated.GetSpec().Needs {
		if ref := resource.NeedRef(need); s.leftOver(s.hub.Federated(ref)) {
			followers = append(followers, ref)
		}
	}
	if len(followers) > 0 {
		s.queue.Add(t.priority, followers...)
		return &outcome{after: listingPoll}
	}
	return nil
}

// awaitTurnToRemove returns nil if a copy may be removed now.
func (s *session) awaitTurnToRemove(ctx context.Context, t task) *outcome {
	// To clear the way for a new object of the same name is part of writing that.
	if successor := s.hub.Federated(t.ref); s.delivers(successor) && resource.SourceUID(successor) != resource.SourceUID(t.Federated) {
		return s.awaitTurnToReplace(ctx, t, successor)
	}
	if cluster := s.Catalog.Member(t.Member); cluster == nil || cluster.DeletionTimestamp != nil {
		return nil
	}
	if instead := s.keptForDormant(t.ref); instead != nil {
		return instead
	}
	for _, namespace := range s.namespacesUsing(t.ref) {
		owing := s.owing(namespace)
		if !owing.known {
			return &outcome{after: turnPoll}
		}
		isNeeded := slices.ContainsFunc(owing.debts, func(d debt) bool { return owing.Holds(d.uid()) && d.needs(t.ref) })
		if job := owing.Next(); job != nil && (namespace == t.ref.Namespace || isNeeded) {
			return s.waitingForJob(namespace, *job, true)
		}
	}
	if _, settled := s.catchUp.settled.Load(t.ref.Namespace); settled || t.ref.Namespace == "" {
		return nil
	}
	for _, federated := range s.hub.FederatedIn(t.ref.Namespace) {
		if ref := resource.SourceRef(federated); s.leftOver(federated) && ref != t.ref {
			s.queue.Add(t.priority, ref)
			return &outcome{after: turnPoll}
		}
	}
	s.catchUp.settled.Store(t.ref.Namespace, nil)
	return nil
}

// awaitTurnToReplace returns nil if the copy of a deleted object may make way for its successor now.
func (s *session) awaitTurnToReplace(ctx context.Context, t task, successor corev1alpha1.GenericFederatedObject) *outcome {
	if len(s.debts(t.ref.Namespace)) == 0 {
		return nil
	}
	t.Federated = successor
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return s.awaitTurnToWrite(ctx, t, t.Hash(), nil)
	case err != nil:
		return new(failed(corev1alpha1.RetrievalFailed, corev1alpha1.DeletionTimedOut, err))
	}
	return s.awaitTurnToWrite(ctx, t, t.Hash(), live)
}

// waitingForJob is tried again when a Job's state or place changes.
func (s *session) waitingForJob(namespace string, job turn.Job, remove bool) *outcome {
	s.catchUp.settled.Delete(namespace)
	o := resultOf(corev1alpha1.WaitingForTurn, waitsFor(job))
	if s.isPaused() {
		o = awaitingResume(s.member.Name, remove)
	}
	o.after = heldPoll
	return &o
}

func waitsFor(job turn.Job) string {
	if job.State == turn.Failed {
		return fmt.Sprintf("It waits for job/%s, which has failed there and must be retried or skipped.", job.Name)
	}
	return fmt.Sprintf("It waits for job/%s, which the member owes and runs first.", job.Name)
}

// wasLastSent reports whether the member has had this version of a copy, so that writing it again only repairs it.
func (s *session) wasLastSent(t task, hash string) bool {
	return s.lastWritten(t).Hash == hash || s.lastAccepted(t, &metav1.ObjectMeta{}).Hash == hash
}

// expectsDebt reports whether a Job that came before a workload's change may be about to be stored as owed.
// It asks the hub, since the catalog may see the workload ahead of the Job.
func (s *session) expectsDebt(ctx context.Context, t task, owing owing) (bool, error) {
	list, err := s.Catalog.Dynamic().Resource(jobs).Namespace(t.ref.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, fmt.Errorf("list the hub's Jobs: %w", err)
	}
	return slices.ContainsFunc(list.Items, func(job unstructured.Unstructured) bool {
		isRecent := min(time.Since(job.GetCreationTimestamp().Time), time.Since(s.catchUp.started)) < owingLag
		isOwed := slices.ContainsFunc(owing.debts, func(d debt) bool { return d.uid() == job.GetUID() })
		if !isRecent || isOwed || resource.Finished(&job) || resource.Suspended(&job) {
			return false
		}
		federated := s.Catalog.Federated(resource.RefOf(&job))
		if federated == nil || resource.SourceUID(federated) != job.GetUID() {
			return true
		}
		return s.delivers(federated) && turn.Compare(turn.Changed(federated), turn.Changed(t.Federated)) <= 0
	}), nil
}

// delivers reports whether the member is to be sent a federated object, which may be nil.
func (s *session) delivers(federated corev1alpha1.GenericFederatedObject) bool {
	if federated == nil || federated.GetDeletionTimestamp() != nil || !resource.IsPlaced(federated.GetSpec(), s.member.Name) {
		return false
	}
	config := s.Catalog.Type(resource.SourceRef(federated).GroupKind)
	return config != nil && config.DeletionTimestamp == nil && !resource.DryRun(federated) && len(resource.PendingStages(federated)) == 0
}

// leftOver reports whether an object has yet to be tried after a wait for a Job, or for the first time since the session began.
func (s *session) leftOver(federated corev1alpha1.GenericFederatedObject) bool {
	if federated == nil {
		return false
	}
	last, tried := s.result(resource.SourceRef(federated))
	fromBefore := !tried && time.Since(s.catchUp.started) < patience && federated.GetCreationTimestamp().Time.Before(s.catchUp.started)
	return (fromBefore || last.Status == corev1alpha1.WaitingForTurn) && resource.SourceRef(federated).GroupKind != resource.JobKind && s.delivers(federated)
}

func (s *session) isWorkload(ref resource.Ref) bool {
	return ref.GroupKind != resource.JobKind && resource.HasPods(ref.GroupKind, s.Catalog.Type(ref.GroupKind))
}

func (s *session) isBehind() bool {
	cluster := s.Catalog.Member(s.member.Name)
	return cluster != nil && health.IsBehind(cluster)
}

func (s *session) isPaused() bool {
	cluster := s.Catalog.Member(s.member.Name)
	return cluster != nil && cluster.IsPaused()
}

// objectOf fills in what does not depend on the member's copy.
func (s *session) objectOf(federated corev1alpha1.GenericFederatedObject) turn.Object {
	ref := resource.SourceRef(federated)
	object := turn.Object{Ref: ref, Workload: s.isWorkload(ref), Since: turn.Changed(federated)}
	if object.Workload {
		return object
	}
	// A follower gets its federated object only with its first leader, and must be there for the oldest of them.
	if source := s.Catalog.Stored(ref); source != nil {
		object.Since = corev1alpha1.Moment{Time: source.GetCreationTimestamp()}
	}
	for _, leader := range s.hub.Needing(ref) {
		if changed := turn.Changed(leader); s.isWorkload(resource.SourceRef(leader)) && s.delivers(leader) && turn.Compare(changed, object.Since) < 0 {
			object.Since = changed
		}
	}
	return object
}

// objectsIn says how each object of a namespace stands in the member.
func (s *session) objectsIn(namespace string) (objects []turn.Object) {
	for _, federated := range s.hub.FederatedIn(namespace) {
		ref := resource.SourceRef(federated)
		config := s.Catalog.Type(ref.GroupKind)
		if config == nil || !s.delivers(federated) || ref.GroupKind == resource.JobKind {
			continue
		}
		object, seen := s.objectOf(federated), s.State(s.member.Name, ref, federated)
		object.Lacking, object.Tried = s.cached(ref) == nil, seen.Tried && !isHeld(seen.Status)
		// A claim may stay Pending until the Job's own pod uses it.
		if reportsProgress := object.Workload || resource.IsCustom(ref.GroupKind); reportsProgress && seen.Status == corev1alpha1.ClusterPropagationOK && seen.Hash != "" {
			checker := health.Checker{Kind: ref.GroupKind, Paths: config.Spec.PathDefinition}
			object.RollingOut = !seen.Current() || checker.Check(seen.Copy.Decode().Object).State != health.Complete
		}
		objects = append(objects, object)
	}
	return objects
}

func isHeld(status corev1alpha1.PropagationStatusType) bool {
	return status == corev1alpha1.WaitingForTurn || status == corev1alpha1.WaitingForResume
}

// namespacesUsing returns the namespaces whose owed Jobs bear on an object: its own, and those that need it.
func (s *session) namespacesUsing(ref resource.Ref) (namespaces []string) {
	if ref.GroupKind == resource.NamespaceKind {
		return []string{ref.Name}
	}
	for _, owed := range s.Catalog.OwedWith(ref) {
		namespaces = append(namespaces, owed.Namespace)
	}
	if ref.Namespace != "" {
		namespaces = append(namespaces, ref.Namespace)
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// wake queues all that may be waiting for its turn in a namespace.
func (s *session) wake(namespace string) {
	refs := append(s.involvedRefs(s.hub.FederatedIn(namespace)), resource.Ref{GroupKind: resource.NamespaceKind, Name: namespace})
	for _, removal := range s.Catalog.RemovalsIn(namespace) {
		refs = append(refs, resource.RemovedRef(removal))
	}
	for _, d := range s.debts(namespace) {
		refs = append(refs, resource.OwedRefs(d.OwedJob)...)
	}
	for _, r := range s.runsIn(namespace) {
		refs = append(refs, r.refs...)
	}
	s.queue.Add(queue.Normal, refs...)
}
