// Package federate keeps each source's federated object as the decide package
// says it should be. It alone writes their specs, and the Removals that take
// their place once a source is deleted. It writes nothing for a source that nothing sends anywhere.
package federate

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Reporter names this package's problems. Those of a source have ReasonFailed.
const (
	Reporter     = "federate"
	ReasonFailed = "FederateFailed"
)

const (
	workers = 8
	// A rollout reports many times a second, and each report could otherwise cost a write.
	reportBatch = 50 * time.Millisecond
)

// What members report has topics of its own, beside the catalog's.
const (
	topicCopies catalog.Topic = -1 - iota
	topicPods
	// topicClaims has one Ref for each namespace, and the zero Ref for all of them.
	topicClaims
)

// Fleet tells of the members' pods and volume claims.
type Fleet interface {
	Get(name string) (*member.Member, bool)
	OnUnschedulable(func(cluster, namespace string))
	Claims(cluster, namespace string) decide.Claims
	OnClaims(func(cluster, namespace string))
}

// Controller decides again whenever something that a decision read has changed.
type Controller struct {
	Catalog  *catalog.Catalog
	Copies   deliver.Copies
	Fleet    Fleet
	Hub      client.Client
	Events   events.EventRecorder
	Problems *problem.Recorder
	// Settings' Now and SkipWebhooks are filled in for each decision.
	Settings decide.Settings

	queue       *queue.Queue[resource.Ref]
	typeConfigs *queue.Queue[string]
	removals    *queue.Queue[resource.Ref]
	readers     catalog.Readers[resource.Ref]
	tombstones  tombstones
	// profileQueues holds, by profile name, the queue of the decisions that wait for that profile's webhooks.
	profileQueues sync.Map
	// active holds the keys that a worker of any queue is on.
	active  sync.Map
	running sync.WaitGroup
	started atomic.Bool
}

// Start federates until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	c.queue = queue.New(ctx, queue.Options[resource.Ref]{Name: Reporter, Group: resource.Ref.GetNamespace})
	c.typeConfigs = queue.New(ctx, queue.Options[string]{Name: Reporter})
	c.removals = queue.New(ctx, queue.Options[resource.Ref]{Name: Reporter, Group: resource.Ref.GetNamespace})
	c.tombstones.byRef = map[resource.Ref]corev1alpha1.GenericFederatedObject{}
	c.Catalog.Subscribe(c.hubChanged)
	c.Copies.Subscribe(func(ref resource.Ref, priority queue.Priority) {
		c.queue.AddAfter(reportBatch, priority, c.readers.Of(topicCopies, ref)...)
		c.addRemovalsOf(priority, ref)
	})
	c.Fleet.OnUnschedulable(func(_, namespace string) {
		c.queue.AddAfter(time.Second, queue.Backlog, c.readers.Of(topicPods, resource.Ref{Namespace: namespace})...)
	})
	c.Fleet.OnClaims(func(_, namespace string) {
		c.queue.AddAfter(reportBatch, queue.PriorityOf(namespace == ""), c.readers.Of(topicClaims, resource.Ref{Namespace: namespace})...)
	})
	c.typeConfigs.Add(queue.Normal, c.Catalog.Names(catalog.TypeConfigKind.Kind, "")...)
	for _, config := range c.Catalog.Types() {
		c.addKind(config.GVK().GroupKind())
	}
	c.add(queue.Backlog, catalog.Refs(c.Catalog.AllFederated()))
	c.addAllRemovals()
	c.started.Store(true)
	c.running.Go(func() { c.removals.Run(ctx, workers, c.reconcileRemovals) })
	c.running.Go(func() { c.typeConfigs.Run(ctx, workers, c.reconcileTypeConfig) })
	c.queue.Run(ctx, workers, c.handler(false))
	c.running.Wait()
	return nil
}

// Busy reports whether a recent change in a namespace has yet to be decided.
func (c *Controller) Busy(namespace string) (busy bool) {
	if !c.started.Load() || c.queue.Waits(namespace) {
		return true
	}
	c.active.Range(func(ref, _ any) bool {
		busy = ref.(resource.Ref).Namespace == namespace
		return !busy
	})
	return busy
}

// add queues keys, with those that wait for a failover ahead of the rest.
func (c *Controller) add(priority queue.Priority, refs []resource.Ref) {
	for _, ref := range refs {
		if c.Catalog.AnyUnready() && c.Catalog.AwaitsFailover(c.Catalog.Federated(ref)) {
			c.queue.Add(queue.Urgent, ref)
		}
	}
	c.queue.Add(priority, refs...)
}

func (c *Controller) addKind(kind schema.GroupKind) {
	c.addTypeConfig(c.Catalog.Type(kind))
	c.queue.Add(queue.Backlog, c.Catalog.SourcesOfKind(kind)...)
	c.queue.Add(queue.Backlog, catalog.Refs(c.Catalog.FederatedOfKind(kind))...)
}

func (c *Controller) addTypeConfig(config *corev1alpha1.FederatedTypeConfig) {
	if config != nil {
		c.typeConfigs.Add(queue.Normal, config.Name)
	}
}

// addNeeds queues the objects that follow a leader.
func (c *Controller) addNeeds(priority queue.Priority, leader corev1alpha1.GenericFederatedObject) {
	if leader != nil {
		for _, need := range leader.GetSpec().Needs {
			c.queue.Add(priority, resource.NeedRef(need))
		}
	}
}

func (c *Controller) hubChanged(change catalog.Change) {
	switch change.Topic {
	case catalog.Source:
		c.queue.Add(change.Priority, change.Ref)
		c.queue.Add(change.Priority, c.readers.Of(catalog.Source, resource.Ref{GroupKind: change.Ref.GroupKind})...)
		if change.Ref.GroupKind == resource.CRDKind {
			c.addTypeConfig(c.Catalog.TypeDefinedBy(change.Ref))
		}
	case catalog.Federated:
		c.tombstones.observe(c.Catalog.Stored(change.Ref), change.After)
		c.queue.Add(change.Priority, change.Ref)
		c.addNeeds(change.Priority, change.Before)
		c.addNeeds(change.Priority, change.After)
		c.addRemovalsOf(change.Priority, change.Ref)
	case catalog.Removal:
		c.addRemovalsOf(change.Priority, change.Ref)
	case catalog.Members:
		c.addAllRemovals()
	case catalog.Type:
		c.addKind(change.Ref.GroupKind)
	case catalog.Setting:
		if change.Ref.GroupKind == catalog.TypeConfigKind {
			c.typeConfigs.Add(change.Priority, change.Ref.Name)
		}
		// A decision that suggested a name from this kind's list may now have a better one.
		c.queue.Add(queue.Backlog, c.readers.Of(catalog.Setting, resource.Ref{GroupKind: change.Ref.GroupKind, Namespace: change.Ref.Namespace})...)
	}
	c.add(change.Priority, c.readers.Of(change.Topic, change.Ref))
}

// handler returns the handler of the shared workers, which call no webhook, or that of a profile's own.
func (c *Controller) handler(callWebhooks bool) queue.Handler[resource.Ref] {
	return func(ctx context.Context, ref resource.Ref, priority queue.Priority) (time.Duration, error) {
		if _, taken := c.active.LoadOrStore(ref, true); taken {
			return reportBatch, nil
		}
		defer c.active.Delete(ref)

		w := c.newWorld(ref)
		result, err := c.reconcile(ctx, w, callWebhooks)
		if result.SkippedWebhook != "" {
			c.profileQueue(ctx, w.profile).Add(priority, ref)
			return 0, nil
		}
		if err := c.report(ctx, w, err); err != nil || result.RecheckAt.IsZero() {
			return 0, cmp.Or(err, queue.Reported(result.Retry))
		}
		if c.Catalog.AwaitsFailover(result.Object) {
			priority = queue.Urgent
		}
		c.queue.AddAfter(max(time.Until(result.RecheckAt), reportBatch), priority, ref)
		return 0, queue.Reported(result.Retry)
	}
}

// profileQueue returns a queue with workers of its own, so that a webhook that hangs delays only the objects on its profile.
func (c *Controller) profileQueue(ctx context.Context, profile string) *queue.Queue[resource.Ref] {
	start, _ := c.profileQueues.LoadOrStore(profile, sync.OnceValue(func() *queue.Queue[resource.Ref] {
		keys := queue.New(ctx, queue.Options[resource.Ref]{Name: Reporter, Group: resource.Ref.GetNamespace})
		c.running.Go(func() { keys.Run(ctx, workers, c.handler(true)) })
		return keys
	}))
	return start.(func() *queue.Queue[resource.Ref])()
}

// reconcile decides for one source, and takes one step towards the result.
func (c *Controller) reconcile(ctx context.Context, w *world, callWebhooks bool) (result decide.Result, err error) {
	if err := c.dropDuplicates(ctx, w.ref); err != nil {
		return result, err
	}
	if w.config == nil {
		return result, c.disown(ctx, w)
	}
	gone, err := c.confirmSource(ctx, w)
	handWritten := w.stored != nil && !resource.Generated(w.stored)
	switch {
	case gone && w.stored != nil && w.stored.GetDeletionTimestamp() == nil:
		// The garbage collector would do the same, but not for an orphan, nor for a kind that has gone, nor while the hub starts.
		return result, c.drop(ctx, w.stored)
	case w.config.DeletionTimestamp != nil && (err != nil || (!w.listed && !handWritten) || !decide.Deleted(w, w.ref)):
		return result, c.disown(ctx, w)
	case err != nil:
		return result, err
	case !w.listed && !handWritten:
		// The source may exist, though the catalog lacks it. The listing queues it again.
		return result, nil
	case !handWritten && c.awaitsMove(w.config):
		// The move queues it again, and so does the CRD if it changes back first.
		w.read(catalog.Source, resource.CRDRef(w.config))
		return result, nil
	}

	settings := c.Settings
	settings.Now, settings.SkipWebhooks = time.Now(), !callWebhooks
	if result, err = decide.Federate(ctx, w, settings, w.ref); err != nil || result.SkippedWebhook != "" {
		return result, err
	}
	w.finish(result)
	if lag, err := w.membersLag(ctx, result); lag || err != nil {
		return result, err
	}
	if lag, err := w.switchLags(ctx, result); lag || err != nil {
		return result, err
	}
	if result.Deleted {
		return result, c.storeDeletion(ctx, w, result)
	}
	return result, c.store(ctx, w, result)
}

// report shows a failed pass as the source's problem, or clears that.
func (c *Controller) report(ctx context.Context, w *world, err error) error {
	switch {
	case w.source != nil && w.source.GetDeletionTimestamp() == nil:
		return c.Problems.Report(ctx, problem.About(w.source.GroupVersionKind(), w.source), Reporter, ReasonFailed, "Its changes do not reach the members", err)
	case w.source != nil:
		return c.Problems.Report(ctx, problem.About(w.source.GroupVersionKind(), w.source), Reporter, ReasonFailed, "Its deletion cannot finish", err)
	case w.stored != nil && w.config != nil && (resource.Generated(w.stored) || w.stored.GetDeletionTimestamp() != nil):
		deleted := &metav1.ObjectMeta{Namespace: w.ref.Namespace, Name: w.ref.Name, UID: resource.SourceUID(w.stored)}
		return c.Problems.Report(ctx, problem.About(w.config.GVK(), deleted), Reporter, ReasonFailed, "Its deletion cannot finish", err)
	}
	c.Problems.Clear(w.ref, Reporter)
	return err
}
