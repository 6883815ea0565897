// Package status decides what the hub says about each federated object: its own
// status, its source's, its CollectedStatus and PropagatedVersion, and a Warning
// event for as long as something is wrong. It also deletes a Job whose
// ttlSecondsAfterFinished has passed since the end that it recorded.
//
// It writes in batches, after delivery has had its turn, and only what has
// changed. A member that has not reported since a restart keeps its last report.
package status

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	workers = 3
	// batch gathers the reports of several members, and of a rollout's steps, into one write.
	batch = 200 * time.Millisecond
	// mendDelay is how long a status that someone else has written stands. It also slows a fight with another controller.
	mendDelay = 2 * time.Second
	// deferTimeout is the longest that a report waits for a slow member, or for delivery to catch up.
	deferTimeout = 10 * time.Second
	// burstDeferTimeout is the same for an object that came in a burst. Its reports cost
	// as much as its copies, so the last workload runs in half the time if they wait.
	burstDeferTimeout = 2 * time.Minute
	// busyBacklog is the number of undelivered copies at which reports give way.
	busyBacklog = 8
)

// reporter names the problem of an object whose status the hub cannot store.
const reporter = "status"

// Controller turns what delivery has seen into status on the hub.
type Controller struct {
	Catalog  *catalog.Catalog
	Copies   deliver.Copies
	Debts    Debts
	Fleet    Fleet
	Hub      client.Client
	Problems *problem.Recorder

	queue, policies, jobs *queue.Queue[resource.Ref]
	// pending has one key, which stands for the conditions of all members.
	pending *queue.Queue[struct{}]
	// deferredSince holds, by Ref, when a report was first delayed.
	deferredSince sync.Map
	// lastDecision is when a federated object last changed, in Unix nanoseconds.
	lastDecision atomic.Int64
}

// Start reports until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	c.queue = queue.New(ctx, queue.Options[resource.Ref]{Name: reporter, Group: resource.Ref.GetNamespace})
	c.policies = queue.New(ctx, queue.Options[resource.Ref]{Name: reporter})
	c.jobs = queue.New(ctx, queue.Options[resource.Ref]{Name: reporter})
	c.pending = queue.New(ctx, queue.Options[struct{}]{Name: reporter})
	add := func(ref resource.Ref, priority queue.Priority) {
		if c.Catalog.Federated(ref) != nil {
			c.queue.AddAfter(batch, priority, ref)
		}
	}
	c.Copies.Subscribe(add)
	c.Fleet.OnFindings(c.findingsChanged)
	c.Problems.Subscribe(federate.Reporter, func(ref resource.Ref) { add(ref, queue.Normal) })
	c.Catalog.Subscribe(c.hubChanged)
	c.queue.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
	c.policies.Add(queue.Backlog, c.Catalog.Policies()...)
	for _, job := range c.Catalog.AllStored(resource.JobKind) {
		c.jobs.Add(queue.Backlog, job.Ref)
	}

	c.pending.AddAfter(pendingBatch, queue.Backlog, struct{}{})

	var running sync.WaitGroup
	running.Go(func() { c.pending.Run(ctx, 1, c.reportPending) })
	running.Go(func() { c.policies.Run(ctx, 1, c.countBound) })
	running.Go(func() { c.jobs.Run(ctx, 1, c.expire) })
	c.queue.Run(ctx, workers, c.handle)
	running.Wait()
	return nil
}

func (c *Controller) hubChanged(change catalog.Change) {
	c.stagedChanged(change)
	if change.Topic == catalog.Owed && c.Catalog.Federated(change.Ref) != nil {
		c.queue.AddAfter(batch, change.Priority, change.Ref) // A user may have skipped the run that the Job waits for.
	}
	switch change.Topic {
	case catalog.Federated:
		c.lastDecision.Store(time.Now().UnixNano())
		c.queue.AddAfter(batch, change.Priority, change.Ref)
		if before, after := catalog.BoundPolicies(change.Before), catalog.BoundPolicies(change.After); !slices.Equal(before, after) {
			c.policies.AddAfter(countBatch, queue.Backlog, append(before, after...)...)
			if change.Before != nil && change.After != nil {
				c.policyChanged()
			}
		}
	case catalog.Status:
		// Someone else may have written it. After this controller's own write, the pass finds nothing to do.
		if c.Catalog.Federated(change.Ref) != nil {
			c.queue.AddAfter(mendDelay, queue.Backlog, change.Ref)
		}
	case catalog.Source:
		if change.Ref.GroupKind == resource.JobKind {
			c.jobs.Add(queue.Backlog, change.Ref)
		}
	case catalog.Type:
		c.queue.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.FederatedOfKind(change.Ref.GroupKind))...)
	case catalog.Removal, catalog.Owed, catalog.Capacity: // A member's other conditions change under Capacity too.
		c.pending.AddAfter(pendingBatch, queue.Backlog, struct{}{})
	case catalog.Members:
		c.pending.AddAfter(pendingBatch, queue.Backlog, struct{}{})
		c.queue.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
	case catalog.Setting:
		if kind := change.Ref.GroupKind; kind == catalog.PropagationPolicyKind || kind == catalog.OverridePolicyKind {
			c.policies.AddAfter(countBatch, queue.Backlog, change.Ref)
		}
		if change.Ref.GroupKind == catalog.PropagationPolicyKind {
			c.policyChanged()
		}
	}
}

// policyChanged reports again while a member is behind, since a policy says whether its objects and their followers wait for that.
// It also says which stage a Job ends with.
func (c *Controller) policyChanged() {
	for _, job := range c.Catalog.AllOwed() {
		if job.Spec.Rollout != nil && !job.Spec.Finished {
			c.queue.AddAfter(batch, queue.Backlog, resource.KeptRef(job.Spec.Job))
		}
	}
	if slices.ContainsFunc(c.Catalog.Members(), health.IsBehind) {
		c.queue.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
	}
}

func (c *Controller) handle(ctx context.Context, ref resource.Ref, priority queue.Priority) (time.Duration, error) {
	federated, config := c.Catalog.Federated(ref), c.Catalog.Type(ref.GroupKind)
	if federated == nil || config != nil && config.DeletionTimestamp != nil {
		c.deferredSince.Delete(ref)
		c.Problems.Clear(ref, problem.FromStatus)
		source := c.Catalog.Source(ref)
		return 0, c.report(ctx, ref, source, c.clearSource(ctx, source, config))
	}

	// 1. Let delivery go first, unless an edit may have made a staged source's status untrue.
	unit, staged := resource.UnitOf(federated)
	limit, stillArriving := deferTimeout, false
	if priority == queue.Burst {
		limit, stillArriving = burstDeferTimeout, time.Since(time.Unix(0, c.lastDecision.Load())) < batch
	}
	if prompt := staged && priority == holdPriority; !prompt && (stillArriving || c.Copies.Backlog() > busyBacklog) {
		if wait := c.deferFor(ref, limit); wait > 0 {
			return wait, nil
		}
	}

	// 2. Gather what the members say, and wait a while for those that have yet to.
	a := aggregator{
		federated: federated, config: config, now: metav1.Now().Rfc3339Copy(),
		storedVersion: c.Catalog.Version(federated), storedReports: c.Catalog.Collected(federated),
		unreadable: c.Catalog.SourceState(ref.GroupKind).Err, failure: c.Problems.Get(ref, federate.Reporter),
	}
	skipped := health.Skipped(c.Catalog, federated)
	for _, cluster := range c.Catalog.Members() {
		if a.involves(cluster) {
			m := c.observe(cluster, ref, federated)
			m.skipped = skipped.Has(cluster.Name) || c.goesWithout(m, ref, federated)
			a.members = append(a.members, m)
		}
	}
	c.skipLaterStages(a, ref)
	source := c.Catalog.Source(ref)
	if source != nil && source.GetUID() != resource.SourceUID(federated) {
		source = nil
	}
	if staged {
		a.rollout = c.Catalog.Rollout(unit)
		a.hold = c.hold(a, source)
	}
	if !a.incomplete() || a.holdsAnew(source) {
		c.deferredSince.Delete(ref)
	} else if wait := c.deferFor(ref, deferTimeout); wait > 0 {
		return wait, nil
	}

	// 3. Write what has changed.
	a.completeOnHub = isCompleteJob(source)
	next := a.status()
	if reason, text := warning(&next); source != nil && reason != "" {
		c.Problems.Set(problem.About(source.GroupVersionKind(), source), problem.FromStatus, reason, text)
	} else {
		c.Problems.Clear(ref, problem.FromStatus)
	}
	var failure error
	for _, err := range []error{c.writeVersion(ctx, a), c.writeFederated(ctx, federated, next), c.writeCollected(ctx, a), c.writeSource(ctx, a, source, next)} {
		// A refusal must not hide behind a lost race.
		if err = resource.IgnoreDeleted(err); err != nil && (failure == nil || apierrors.IsConflict(failure)) {
			failure = err
		}
	}
	return 0, c.report(ctx, ref, source, failure)
}

// report shows a failed write as the source's problem, or clears that.
func (c *Controller) report(ctx context.Context, ref resource.Ref, source *unstructured.Unstructured, err error) error {
	if source == nil {
		c.Problems.Clear(ref, reporter)
		return err
	}
	return c.Problems.Report(ctx, problem.About(source.GroupVersionKind(), source), reporter, "StatusUpdateFailed", "Its status on the hub is out of date", err)
}

// deferFor returns how long to put a report off, or 0 once it has waited for limit in all.
func (c *Controller) deferFor(ref resource.Ref, limit time.Duration) time.Duration {
	since, _ := c.deferredSince.LoadOrStore(ref, time.Now())
	waited := time.Since(since.(time.Time))
	if waited >= limit {
		return 0
	}
	return min(batch+waited/2, max(time.Second, waited/10))
}

// written passes on the outcome of a write for ref, once the catalog shows it,
// so that the next report is not compared with what was there before.
func (c *Controller) written(ctx context.Context, ref resource.Ref, reply client.Object, err error) error {
	return c.Catalog.AfterWrite(ctx, reply, err, func() { c.queue.Add(queue.Backlog, ref) })
}
