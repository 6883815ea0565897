package deliver

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// unwatchedPoll is how often a member is asked about what no watch reports, such as the deletion of an unmanaged object.
const unwatchedPoll = 10 * time.Second

const labelsNamed = 5

var beingDeleted = waiting(corev1alpha1.WaitingForRemoval, "It is being deleted there, and will be created again once it has gone.", time.Second)

// apply makes the member hold a matching copy.
func (s *session) apply(ctx context.Context, t task, copies *copyCache) outcome {
	if failure := copies.failure(); failure != nil {
		return s.applyUnwatched(ctx, t, failure)
	}
	if !copies.State().Listed {
		return s.applyAhead(ctx, t)
	}
	hash, cached := t.Hash(), s.cached(t.ref)
	if cached == nil && t.ref.GroupKind == resource.CRDKind {
		return s.applyUncachedCRD(ctx, t, hash)
	}
	if cached == nil {
		// Of most kinds, the cache holds only what has the managed label. A create is no way to ask for what is likely
		// to be there, as a copy is that has just been written and has yet to reach the cache.
		if last, _ := s.result(t.ref); last.Status.Occupied() || last.Hash == hash || t.ref.GroupKind == resource.NamespaceKind || s.mayHold(t) {
			return s.applyUncached(ctx, t, hash)
		}
		return s.create(ctx, s.inOwnVersion(t), hash)
	}
	last := s.lastAccepted(t, cached)
	if last.Hash == hash && last.Version == version(t.ref.GroupKind, cached) && last.metadataDigest == cached.MetadataDigest &&
		cached.DeletionTimestamp == nil && !retained(cached) {
		last.copy = cached
		s.noteAccepted(t, last)
		return outcome{Result: Result{Status: corev1alpha1.ClusterPropagationOK, Written: last.Written}}
	}
	// The cache lacks the managed fields. They tell who has changed a copy, and an earlier source's copy from an object that has inherited its marks.
	if last.Hash == hash && cached.SourceUID == resource.SourceUID(t.Federated) && t.Version() == t.Type.Spec.SourceType.Version {
		live := cached.Decode()
		if written, _ := s.recall(t, hash, live); written.untouched(live) && !needsManagers(t, live) {
			t.fromCache = true
			return s.update(ctx, t, hash, live)
		}
	}
	return s.applyUncached(ctx, t, hash)
}

// inOwnVersion points a task's client at the version that its copy is written in.
func (s *session) inOwnVersion(t task) task {
	t.client = s.member.Dynamic.Resource(t.Type.GVR().GroupResource().WithVersion(t.Version())).Namespace(t.ref.Namespace)
	return t
}

// applyUncached asks the member for an object of which the cache does not tell enough.
func (s *session) applyUncached(ctx context.Context, t task, hash string) outcome {
	t = s.inOwnVersion(t)
	t.fromCache = false
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return s.create(ctx, t, hash)
	case err != nil:
		return failed(corev1alpha1.RetrievalFailed, corev1alpha1.RetrievalFailed, err)
	}
	return s.update(ctx, t, hash, live)
}

// applyUnwatched delivers a kind that cannot be watched. The copy may be written, but nothing can be said of how it fares.
func (s *session) applyUnwatched(ctx context.Context, t task, failure error) outcome {
	if apierrors.IsNotFound(failure) {
		if wait := s.awaitPrerequisites(t); wait > 0 {
			return outcome{after: wait}
		}
		cure := "Install or propagate its CRD."
		if kind := t.Type.GVK().GroupKind(); !resource.MayHaveCRD(kind) || scheme.Scheme.IsGroupRegistered(kind.Group) {
			cure = "Upgrade the member's Kubernetes, or keep the object out of this member."
		}
		return resultOf(corev1alpha1.CreationFailed, fmt.Sprintf("The member does not serve %s in %s. %s", t.Type.GVR().Resource, t.Type.GVR().GroupVersion(), cure))
	}
	attempt := s.applyAhead(ctx, t)
	o := resultOf(corev1alpha1.CachedRetrievalFailed, "The hub cannot watch this kind there, so it sees neither the copy's health nor changes to it: "+failure.Error())
	o.Written, o.err, o.noticed = attempt.Written, attempt.err, attempt.noticed
	if attempt.after > 0 {
		o.after = unwatchedPoll
	}
	return o
}

// applyAhead asks the member for one copy, where the cache has yet to list them or cannot.
func (s *session) applyAhead(ctx context.Context, t task) outcome {
	t = s.inOwnVersion(t)
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if err == nil {
		return s.update(ctx, t, t.Hash(), live)
	}
	// An object that runs elsewhere starts at the scale it has there, which only the listings tell.
	if apierrors.IsNotFound(err) && s.Catalog.Version(t.Federated) == nil {
		return s.create(ctx, t, t.Hash())
	}
	return outcome{after: longListing}
}

func (s *session) create(ctx context.Context, t task, hash string) outcome {
	wanted, err := t.Copy(nil)
	if err != nil {
		return resultOf(corev1alpha1.ApplyOverridesFailed, err.Error())
	}
	if instead := s.putOffCreate(ctx, t, hash, wanted); instead != nil {
		return *instead
	}
	if instead := s.spareOwnRoles(ctx, t, wanted); instead != nil {
		return *instead
	}
	if later, held := s.holdRepair(t, hash, damage{deleted: true}); held {
		return later
	}

	s.markRestored(t, wanted)
	t.StartAtScale(wanted, func(member string) *unstructured.Unstructured {
		return s.State(member, t.ref, t.Federated).Copy.Decode()
	})
	writing, warnings := member.WithWarnings(ctx)
	created, err := t.client.Create(writing, wanted, metav1.CreateOptions{FieldManager: resource.FieldManager})
	if err == nil {
		s.noteRepair(t, hash, damage{deleted: true})
		s.announceInjected(t, created)
		return s.afterCreate(t, s.accept(t, hash, created), reply{wanted, created, *warnings})
	}
	// A member validates, admits and allocates before it notices that the name is taken.
	live, getErr := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if getErr != nil {
		if apierrors.IsAlreadyExists(err) {
			return failed(corev1alpha1.RetrievalFailed, corev1alpha1.RetrievalFailed, getErr)
		}
		return failed(corev1alpha1.CreationFailed, corev1alpha1.CreationTimedOut, redact.Error(err, wanted))
	}
	return s.update(ctx, t, hash, live)
}

// putOffCreate returns nil if a copy may be created now. The run of an owed Job has seen to all of this itself.
func (s *session) putOffCreate(ctx context.Context, t task, hash string, wanted *unstructured.Unstructured) *outcome {
	switch {
	case t.owed:
		return nil
	case s.skipped(t):
		return new(resultOf(corev1alpha1.ClusterPropagationOK, "It was skipped there."))
	case t.view.Skipped:
		return new(resultOf(corev1alpha1.ClusterPropagationOK, "It is not run there, since a hook that is a bare Pod runs only in its first stage. Make it a Job to have it run in each."))
	case resource.RunsOnce(wanted) && s.finished(t):
		return new(resultOf(corev1alpha1.ClusterPropagationOK, "It has finished on the hub, and is not run again."))
	case resource.RunsOnce(wanted) && t.view.HoldsRemovals():
		return new(resultOf(corev1alpha1.ClusterPropagationOK, "It has been deleted on the hub, and may have finished, so it is not run again."))
	// A source that has just been deleted may have finished. Its withdrawal is on the way.
	case resource.RunsOnce(wanted) && resource.Generated(t.Federated) && s.source(t) == nil:
		return &outcome{after: time.Second}
	case resource.PlacedBy(t.Federated.GetSpec(), resource.RetainController).Has(t.Member):
		return new(resultOf(corev1alpha1.ClusterPropagationOK, "Nothing there uses it, so it is not created again."))
	}
	if instead := s.awaitTurnToWrite(ctx, t, hash, nil); instead != nil {
		return instead
	}
	if instead := s.awaitDeleted(t, wanted); instead != nil {
		return instead
	}
	if wait := s.awaitPrerequisites(t); wait > 0 {
		return &outcome{after: wait}
	}
	return s.awaitFollowers(t, hash, wanted, nil)
}

// useNamespace reports on a namespace of the member's own, and on which of the source's labels it goes without.
func useNamespace(t task, live *unstructured.Unstructured) outcome {
	if live.GetDeletionTimestamp() != nil {
		return beingDeleted
	}
	text := "The namespace is the member's own, and keeps its labels and annotations."
	var unapplied []string
	if wanted, err := t.Copy(nil); err == nil {
		for key, value := range wanted.GetLabels() {
			if has, found := live.GetLabels()[key]; (!found || has != value) && key != corev1alpha1.ManagedLabel {
				unapplied = append(unapplied, key+"="+value)
			}
		}
	}
	if slices.Sort(unapplied); len(unapplied) > 0 {
		text += fmt.Sprintf(" It does not get %s.", message.List(unapplied, ", ", labelsNamed))
	}
	return resultOf(corev1alpha1.ClusterPropagationOK, text)
}

// finished reports whether the hub has stored the end of a Job or Pod. Its end in other members says nothing of an owed run.
func (s *session) finished(t task) bool {
	source := s.source(t)
	return !t.owed && source != nil && resource.Finished(source)
}

// source returns the object that a task's federated object was made from, or nil if that has gone.
func (s *session) source(t task) *unstructured.Unstructured {
	if source := s.Catalog.Source(t.ref); source != nil && source.GetUID() == resource.SourceUID(t.Federated) {
		return source
	}
	return nil
}

// retained reports whether a copy is kept from vanishing until its result is on the hub.
func retained(live metav1.Object) bool {
	return slices.Contains(live.GetFinalizers(), corev1alpha1.RetainTerminatingObjectFinalizer)
}
