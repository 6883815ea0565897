// Package owed keeps the Jobs that members have missed, each with the objects that it needs.
//
// It alone writes OwedJobs, but for a user's retry or skip. One is stored while its Job
// runs, and is marked as finished before the hub shows the Job's end, so the Job may be
// deleted at once. While every member is current and owes nothing, it writes nothing.
//
// A Job that goes through the stages of a rollout is owed by every member, each of which runs it in its turn.
package owed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	reporter = "owed"
	workers  = 2
	locks    = 64
	// batch lets a Job and its followers, which are decided just after it, share one write.
	batch = 100 * time.Millisecond
	// followerWait is the longest that a Job's end waits for its followers to be decided.
	followerWait = 5 * time.Second
	// releasePoll is how often a release is read while the hub does not watch the kinds that Helm stores it in.
	releasePoll = 10 * time.Second
)

// Copies is the part of a deliver.Deliverer that tells how Jobs stand in the members.
type Copies interface {
	State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState
	Run(member string, owed *fleetv1alpha1.OwedJob) (fleetv1alpha1.MemberStatus, bool)
	Subscribe(notify func(resource.Ref, queue.Priority))
}

// Controller stores what members owe. Its key is a Job's name, which several OwedJobs may share.
type Controller struct {
	catalog  *catalog.Catalog
	copies   Copies
	hub      client.Client
	problems *problem.Recorder

	queue   *queue.Queue[resource.Ref]
	readers catalog.Readers[resource.Ref]
	// names keeps Settle and the workers from acting on one name at once.
	names keymutex.KeyMutex
	// waitingSince holds, by Ref, when a Job's end, or a staged Job's start, first waited for its followers.
	waitingSince sync.Map
}

// New returns a controller that lives as long as ctx.
func New(ctx context.Context, contents *catalog.Catalog, copies Copies, hub client.Client, problems *problem.Recorder) *Controller {
	return &Controller{
		catalog: contents, copies: copies, hub: hub, problems: problems,
		queue: queue.New(ctx, queue.Options[resource.Ref]{Name: reporter, Group: resource.Ref.GetNamespace}), names: keymutex.NewHashed(locks),
	}
}

// Start keeps the OwedJobs current until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.catalog.Wait(ctx) {
		return nil
	}
	c.copies.Subscribe(func(ref resource.Ref, priority queue.Priority) {
		if ref.GroupKind == resource.JobKind {
			c.queue.Add(priority, ref)
		}
	})
	c.catalog.Subscribe(c.hubChanged)
	c.addAll()
	c.queue.Run(ctx, workers, c.handle)
	return nil
}

func (c *Controller) addAll() {
	for _, owed := range c.catalog.AllOwed() {
		c.queue.Add(queue.Normal, resource.KeptRef(owed.Spec.Job))
	}
	c.queue.Add(queue.Backlog, catalog.Refs(c.catalog.FederatedOfKind(resource.JobKind))...)
}

// addStaged queues those of some owed Jobs that go through stages.
func (c *Controller) addStaged(jobs []*fleetv1alpha1.OwedJob) {
	for _, owed := range jobs {
		if owed.Spec.Rollout != nil {
			c.queue.Add(queue.Normal, resource.KeptRef(owed.Spec.Job))
		}
	}
}

func (c *Controller) hubChanged(change catalog.Change) {
	ref := change.Ref
	switch change.Topic {
	case catalog.Members:
		c.addAll()
	case catalog.Rollout:
		c.addStaged(c.catalog.OwedIn(ref.Namespace))
	case catalog.Setting:
		if ref.GroupKind == catalog.PropagationPolicyKind {
			c.addStaged(c.catalog.AllOwed())
		}
	case catalog.Type:
		if ref.GroupKind == resource.JobKind || slices.Contains(recordKinds, ref.GroupKind) {
			c.addAll()
		}
	case catalog.Owed:
		c.queue.Add(queue.Normal, ref)
		// An uninstall may have been waiting to cancel the one before it.
		inNamespace := c.catalog.OwedIn(ref.Namespace)
		for _, owed := range inNamespace {
			if owed.Spec.Release != nil && isLastOfRelease(owed, inNamespace) {
				c.queue.Add(queue.Normal, resource.KeptRef(owed.Spec.Job))
			}
		}
	case catalog.Source, catalog.Federated, catalog.Attached:
		if ref.GroupKind == resource.JobKind {
			c.queue.AddAfter(batch, change.Priority, ref)
		}
		if before, staged := resource.UnitOf(change.Before); staged {
			if after, _ := resource.UnitOf(change.After); after != before {
				c.addStaged(c.catalog.OwedIn(before.Namespace))
			}
		}
		if slices.Contains(recordKinds, ref.GroupKind) && strings.HasPrefix(ref.Name, recordPrefix) {
			ref = recordsIn(ref.Namespace)
		}
		c.queue.AddAfter(batch, queue.Normal, c.readers.Of(change.Topic, ref)...)
	}
}

func (c *Controller) handle(ctx context.Context, ref resource.Ref, _ queue.Priority) (time.Duration, error) {
	_, err := c.reconcile(ctx, ref, nil)
	err = c.report(ctx, ref, err)
	if since, waits := c.waitingSince.Load(ref); waits && err == nil && time.Since(since.(time.Time)) < followerWait {
		return followerWait, nil
	}
	unwatched := c.catalog.Type(resource.SecretKind) == nil || c.catalog.Type(resource.ConfigMapKind) == nil
	if err == nil && unwatched && slices.ContainsFunc(c.catalog.OwedWith(ref), func(owed *fleetv1alpha1.OwedJob) bool { return owed.Spec.Release != nil }) {
		return releasePoll, nil
	}
	return 0, err
}

// report shows a failure as the Job's problem, or clears that.
func (c *Controller) report(ctx context.Context, ref resource.Ref, err error) error {
	source := c.catalog.Source(ref)
	if source == nil {
		c.problems.Clear(ref, reporter)
		return err
	}
	return c.problems.Report(ctx, problem.About(source.GroupVersionKind(), source), reporter, "OwedJobNotStored", "The hub cannot store which members owe its run", err)
}

// End is how a Job ends on the hub.
type End struct {
	UID types.UID
	// Completed and Failed are the members that it has ended in, and Missed those that it ends without.
	Completed, Failed, Missed []string
}

// Settle stores who owes the run of a Job that is about to end. The end may be shown once it reports true; until then it must be asked again.
func (c *Controller) Settle(ctx context.Context, ref resource.Ref, end End) (bool, error) {
	return c.reconcile(ctx, ref, &end)
}

// reconcile brings the OwedJobs of one name up to date. It reports false if an end has to wait.
func (c *Controller) reconcile(ctx context.Context, ref resource.Ref, end *End) (bool, error) {
	c.names.LockKey(ref.String())
	defer func() { _ = c.names.UnlockKey(ref.String()) }() // It never fails.
	c.readers.Forget(ref)

	// 1. Read. Most Jobs have no member that is behind, and end here.
	_, staged := resource.UnitOf(c.catalog.Federated(ref))
	nobodyOwes := !staged && len(c.catalog.OwedIn(ref.Namespace)) == 0 && !slices.ContainsFunc(c.catalog.Members(), health.IsBehind)
	if nobodyOwes && (end == nil || len(end.Missed) == 0) {
		c.waitingSince.Delete(ref)
		return true, nil
	}
	l, listed := c.read(ref, end)
	overtaken := end != nil && (!l.isLive(end.UID) || !l.followsJob())
	if !listed || overtaken {
		return false, nil
	}
	if l.job == nil || resource.Finished(l.job) {
		c.waitingSince.Delete(ref)
	}

	// 2. Ask Helm's records what a Job that is newly owed belongs to, and which releases have gone.
	debtors := l.debtors()
	if len(debtors) > 0 && l.current() == nil {
		var err error
		if l.origin, err = findOrigin(ctx, c.hub, l.job); err != nil {
			return false, err
		}
	}
	for _, release := range l.releases() {
		c.readers.Add(ref, catalog.Source, recordsIn(release.Namespace))
		latest, err := latestRevision(ctx, c.hub, release.Namespace, release.Name)
		if err != nil {
			return false, err
		}
		if isUninstalled(release, latest) {
			l.uninstalled.Insert(release)
		}
	}

	for _, owed := range l.stored() {
		if awaitsRelease(owed) {
			status, err := statusOfVersion(ctx, c.hub, *owed.Spec.Release, owed.Spec.Rollout.ReleaseVersion)
			if err != nil {
				return false, err
			}
			l.releaseStatus[owed.Name] = status
		}
	}

	// 3. Gather what the Job needs.
	var needs gathered
	if len(debtors) > 0 && l.isOwed() {
		needs = gatherNeeds(reading{c.catalog, &c.readers, ref}, l.federated, namesOf(debtors))
	}
	// A staged Job may start as soon as it is stored.
	if starts := l.isStaged() && l.current() == nil; (end != nil || starts) && needs.undecided {
		if since, _ := c.waitingSince.LoadOrStore(ref, time.Now()); time.Since(since.(time.Time)) < followerWait {
			return false, nil
		}
	}
	if l.current() == nil && end == nil {
		c.waitingSince.Delete(ref)
	}

	// 4. Write what has changed.
	for _, change := range l.changes(debtors, needs.objects) {
		if err := c.store(ctx, ref, change); err != nil {
			return false, fmt.Errorf("store OwedJob %s: %w", change.name(), err)
		}
	}
	return true, nil
}

// read reports false while the hub's Jobs are not known, so that none may be taken for deleted.
func (c *Controller) read(ref resource.Ref, end *End) (ledger, bool) {
	stored, _, listed := c.catalog.Lookup(ref)
	l := ledger{
		ref: ref, members: c.catalog.Members(), job: stored.Decode(), inNamespace: c.catalog.OwedIn(ref.Namespace), end: end,
		completed: sets.New[string](), runs: map[run]fleetv1alpha1.MemberStatus{}, uninstalled: sets.New[fleetv1alpha1.Release](),
		hub: c.catalog, releaseStatus: map[string]string{}, now: time.Now(),
	}
	if federated := c.catalog.Federated(ref); federated != nil && l.isLive(resource.SourceUID(federated)) {
		l.federated = federated
		if collected := c.catalog.Collected(federated); collected != nil {
			l.completed = completedIn(collected, federated)
		}
		for _, member := range federated.GetSpec().Clusters() {
			if live := c.copies.State(member, ref, federated).Copy; live != nil && isComplete(live.Decode().Object) {
				l.completed.Insert(member)
			}
		}
	}
	for _, owed := range l.stored() {
		for _, debt := range owed.Spec.Members {
			if state, known := c.copies.Run(debt.Cluster, owed); known {
				l.runs[run{owed.Name, debt.Cluster}] = state
			}
		}
	}
	return l, listed
}

// reading is the catalog, which queues a Job again when what was read for it changes.
type reading struct {
	*catalog.Catalog
	readers *catalog.Readers[resource.Ref]
	job     resource.Ref
}

func (r reading) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	r.readers.Add(r.job, catalog.Federated, ref)
	return r.Catalog.Federated(ref)
}

func (r reading) Attached(leader resource.Ref) []resource.Ref {
	r.readers.Add(r.job, catalog.Attached, leader)
	return r.Catalog.Attached(leader)
}
