// Package federate keeps each source's federated object as the decide package
// says it should be. It alone writes their specs, and writes nothing for a
// source that nothing sends anywhere.
package federate

import (
	"context"
	"time"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	workers = 8
	// A rollout reports many times a second, and each report could otherwise cost a write.
	reportBatch = 50 * time.Millisecond
)

// Controller decides again whenever something that a decision read has changed.
type Controller struct {
	Catalog   *catalog.Catalog
	Deliverer *deliver.Deliverer
	Fleet     *member.Fleet
	Hub       client.Client
	Events    events.EventRecorder
	// Settings' Now is filled in for each decision.
	Settings decide.Settings

	queue   *queue.Queue[resource.Ref]
	readers readers
	echoes  echoes
}

// Start federates until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	c.queue = queue.New(ctx, queue.Options[resource.Ref]{Name: "federate", Group: resource.Ref.GetNamespace})
	c.Catalog.Subscribe(c.hubChanged)
	c.Deliverer.Subscribe(func(ref resource.Ref, priority queue.Priority) {
		c.queue.AddAfter(reportBatch, priority, c.readers.of(fact{topicCopies, ref})...)
	})
	c.Fleet.OnUnschedulable(func(_, namespace string) {
		c.queue.AddAfter(time.Second, queue.Backlog, c.readers.of(fact{topicPods, resource.Ref{Namespace: namespace}})...)
	})
	for _, config := range c.Catalog.Types() {
		c.addKind(resource.Ref{GroupKind: config.GVK().GroupKind()})
	}
	c.queue.Add(queue.Backlog, catalog.Refs(c.Catalog.AllFederated())...)
	c.queue.Run(ctx, workers, c.handle)
	return nil
}

func (c *Controller) addKind(kind resource.Ref) {
	for _, source := range c.Catalog.AllStored(kind.GroupKind) {
		c.queue.Add(queue.Backlog, source.Ref)
	}
	c.queue.Add(queue.Backlog, catalog.Refs(c.Catalog.FederatedOfKind(kind.GroupKind))...)
	// A Ref without a name stands for the type config itself.
	c.queue.Add(queue.Backlog, kind)
}

func (c *Controller) hubChanged(change catalog.Change) {
	priority := queue.PriorityOf(change.Listed)
	switch change.Topic {
	case catalog.Source:
		c.queue.Add(priority, change.Ref)
	case catalog.Federated:
		c.echoes.hear(change.Ref)
		c.queue.Add(priority, change.Ref)
		for _, leader := range []corev1alpha1.GenericFederatedObject{change.Before, change.After} {
			if leader != nil {
				for _, need := range leader.GetSpec().Needs {
					c.queue.Add(priority, resource.NeedRef(need))
				}
			}
		}
	case catalog.Type:
		c.addKind(change.Ref)
	case catalog.Setting:
		// Whoever suggested a name from this kind's list may now have a better one.
		c.queue.Add(queue.Backlog, c.readers.of(fact{catalog.Setting, resource.Ref{GroupKind: change.Ref.GroupKind, Namespace: change.Ref.Namespace}})...)
	}

	// One change that touches many objects must not hold up somebody's single new one.
	readers := c.readers.of(fact{change.Topic, change.Ref})
	if len(readers) > workers {
		priority = queue.Backlog
	}
	c.queue.Add(priority, readers...)
}

func (c *Controller) handle(ctx context.Context, ref resource.Ref, _ queue.Priority) (time.Duration, error) {
	config := c.Catalog.Type(ref.GroupKind)
	if ref.Name == "" && len(c.Catalog.Rivals(ref)) == 0 {
		return c.finishType(ctx, config)
	}
	if err := c.dropIdleRivals(ctx, ref); err != nil {
		return 0, err
	}
	world := c.newWorld(ref, config)
	switch {
	case config == nil || config.DeletionTimestamp != nil:
		return 0, c.disown(ctx, world)
	case !c.Catalog.Listed(ref.GroupKind) && (world.stored == nil || resource.Generated(world.stored)):
		return 0, nil
	}

	settings := c.Settings
	settings.Now = time.Now()
	result, err := decide.Federate(ctx, world, settings, ref)
	if err != nil {
		return 0, err
	}
	world.finish(result)
	if err := c.store(ctx, world, result); err != nil {
		return 0, err
	}
	if result.RecheckAt.IsZero() {
		return 0, result.Retry
	}
	return max(time.Until(result.RecheckAt), reportBatch), result.Retry
}
