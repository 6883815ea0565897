// Package status decides what the hub says about each federated object: its own
// status, its source's, its CollectedStatus and PropagatedVersion, and a Warning
// event for as long as something is wrong.
//
// It writes in batches, after delivery has had its turn, and only what has
// changed. A member that has not reported since a restart keeps its last report.
package status

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	workers = 3
	// batch gathers the reports of several members, and of a rollout's steps, into one write.
	batch = 200 * time.Millisecond
	// patience is the longest that a report waits for a slow member, or for delivery to catch up.
	patience = 10 * time.Second
	// burstPatience is the same for an object that came in a burst. Its reports cost
	// as much as its copies, so the last workload runs in half the time if they wait.
	burstPatience = 2 * time.Minute
	// busyBacklog is the number of undelivered copies at which reports give way.
	busyBacklog = 8
)

// Controller turns what delivery has seen into status on the hub.
type Controller struct {
	Catalog   *catalog.Catalog
	Deliverer *deliver.Deliverer
	// Hub does not read from a cache.
	Hub client.Client

	// putOff holds, by Ref, when a report was first delayed.
	putOff    sync.Map
	decisions pace
	written   written
}

// Start reports until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	keys, policies := queue.New(ctx, queue.Options[resource.Ref]{Name: "status", Group: resource.Ref.GetNamespace}), queue.New(ctx, queue.Options[resource.Ref]{Name: "status"})
	c.Deliverer.Subscribe(func(ref resource.Ref, priority queue.Priority) {
		if c.Catalog.Federated(ref) != nil {
			keys.AddAfter(batch, priority, ref)
		}
	})
	c.Catalog.Subscribe(func(change catalog.Change) {
		switch change.Topic {
		case catalog.Federated:
			c.decisions.note(time.Now())
			keys.AddAfter(batch, queue.PriorityOf(change.Listed), change.Ref)
			policies.AddAfter(countBatch, queue.Backlog, rebound(change)...)
		case catalog.Record:
			keys.AddAfter(batch, queue.Backlog, change.Ref)
		case catalog.Type:
			keys.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.FederatedOfKind(change.Ref.GroupKind))...)
		case catalog.Members:
			keys.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
		case catalog.Setting:
			if kind := change.Ref.GroupKind; kind == catalog.PropagationPolicyKind || kind == catalog.OverridePolicyKind {
				policies.AddAfter(countBatch, queue.Backlog, change.Ref)
			}
		}
	})
	keys.AddAfter(batch, queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
	policies.Add(queue.Backlog, c.Catalog.Policies()...)

	var running sync.WaitGroup
	running.Go(func() { policies.Run(ctx, 1, c.count) })
	keys.Run(ctx, workers, c.handle)
	running.Wait()
	return nil
}

func (c *Controller) handle(ctx context.Context, ref resource.Ref, priority queue.Priority) (time.Duration, error) {
	federated, config := c.Catalog.Federated(ref), c.Catalog.Type(ref.GroupKind)
	if federated == nil {
		c.putOff.Delete(ref)
		err := c.forget(ctx, ref, config)
		if err == nil {
			c.written.forget(ref)
		}
		return 0, err
	}
	if config != nil && config.DeletionTimestamp != nil {
		return 0, nil
	}

	if c.Deliverer.Backlog() > busyBacklog || c.decisions.bursting(time.Now()) {
		limit := patience
		if priority == queue.Burst {
			limit = burstPatience
		}
		if wait := c.giveWay(ref, limit); wait > 0 {
			return wait, nil
		}
	}
	s := survey{federated: federated, config: config, now: metav1.Now().Rfc3339Copy()}
	for _, cluster := range c.Catalog.Members() {
		if s.involves(cluster) {
			s.members = append(s.members, sighting{cluster, c.Deliverer.Sight(cluster.Name, ref, federated)})
		}
	}
	if !s.incomplete() {
		c.putOff.Delete(ref)
	} else if wait := c.giveWay(ref, patience); wait > 0 {
		return wait, nil
	}

	source := c.Catalog.Source(ref)
	if source != nil && source.GetUID() != resource.SourceUID(federated) {
		source = nil
	}
	next := s.status()
	after, eventErr := c.warn(ctx, source, warning(federated.GetStatus()), warning(&next))
	if eventErr != nil {
		// The stored status is what says that an event has yet to be removed.
		return 0, eventErr
	}
	return after, errors.Join(
		unlessEnding(c.writeVersion(ctx, ref, s)),
		unlessEnding(c.writeFederated(ctx, ref, federated, next)),
		unlessEnding(c.writeCollected(ctx, ref, s)),
		unlessEnding(c.writeSource(ctx, s, source)),
	)
}

// giveWay returns how long to put a report off, or 0 once it has waited for limit in all.
func (c *Controller) giveWay(ref resource.Ref, limit time.Duration) time.Duration {
	since, _ := c.putOff.LoadOrStore(ref, time.Now())
	waited := time.Since(since.(time.Time))
	if waited >= limit {
		return 0
	}
	return min(batch+waited/2, max(time.Second, waited/10))
}

// stored passes on the outcome of a write, and remembers the version that it made.
func (c *Controller) stored(ref resource.Ref, p part, next client.Object, err error) error {
	if err == nil {
		c.written.note(ref, p, next.GetResourceVersion())
	}
	return err
}

// unlessEnding ignores the failures that come of the object or its namespace being deleted.
func unlessEnding(err error) error {
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}
