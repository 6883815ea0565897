// Package placement keeps Locations, Placements and the marks on namespaces as
// package choose decides them.
//
// It delivers nothing itself. A mark is a label that names a member, and package
// decide sends a namespace's objects to the members that are marked on it.
package placement

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// name is the controller's queue, the queue's only key, and the reporter of its problems.
	name = "placement"
	// fieldManager is how the admission plugin knows this controller's writes.
	fieldManager = "flotilla-placement"
	// A move brings a burst of changes to copies, which one pass can cover.
	progressDelay = 200 * time.Millisecond
)

// Catalog is what the controller reads of the hub.
type Catalog interface {
	decide.HubState
	Wait(context.Context) bool
	AfterWrite(ctx context.Context, written client.Object, err error, late func()) error
	Subscribe(func(catalog.Change))
	Placements() []*schedulingv1alpha1.Placement
	Locations() []*schedulingv1alpha1.Location
	Namespaces() []*corev1.Namespace
	Member(name string) *corev1alpha1.FederatedCluster
	MembersLag(ctx context.Context, members []*corev1alpha1.FederatedCluster, version string) (bool, error)
	Lookup(resource.Ref) (source *catalog.Object, config *corev1alpha1.FederatedTypeConfig, listed bool)
	AllFederated() []corev1alpha1.GenericFederatedObject
}

// Fleet tells of the members' volume claims.
type Fleet interface {
	Claims(member, namespace string) decide.Claims
	OnClaims(func(member, namespace string))
}

// Controller handles every Placement in one pass, since each choice depends on the others.
type Controller struct {
	Catalog       Catalog
	Copies        deliver.Copies
	Fleet         Fleet
	Hub           client.Client
	Events        events.EventRecorder
	Problems      *problem.Recorder
	HubStarted    time.Time
	FailoverAfter time.Duration

	queue *queue.Queue[string]
	// moving is true while some namespace waits for copies.
	moving atomic.Bool
	// unwritten are the objects that the last pass could not write.
	unwritten sets.Set[resource.Ref]
}

// Start runs the controller until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	c.Hub = client.WithFieldOwner(c.Hub, fieldManager)
	c.queue = queue.New(ctx, queue.Options[string]{Name: name, MaxRetryDelay: 5 * time.Second})
	c.Copies.Subscribe(func(resource.Ref, queue.Priority) { c.checkProgress() })
	c.Catalog.Subscribe(func(change catalog.Change) {
		namespace := change.Topic == catalog.Setting && change.Ref.GroupKind == resource.NamespaceKind
		// Type tells that the sources of a kind have been listed.
		if namespace || change.Topic == catalog.Type || change.Topic == catalog.Members || change.Topic == catalog.Scheduling {
			c.enqueue()
		}
		if change.Topic == catalog.Federated && concernsChoices(change.Before, change.After) {
			c.queue.AddAfter(progressDelay, queue.Normal, name)
		}
		c.checkProgress()
	})
	c.Fleet.OnClaims(func(_, namespace string) {
		if stored := c.Catalog.Namespace(namespace); namespace == metav1.NamespaceAll || (stored != nil && stored.Annotations[schedulingv1alpha1.RecordAnnotation] != "") {
			c.enqueue()
		}
	})
	c.enqueue()
	c.queue.Run(ctx, 1, c.reconcile)
	return nil
}

// concernsChoices reports whether a change to a federated object may alter where its namespace runs, or whether it may move.
func concernsChoices(before, after corev1alpha1.GenericFederatedObject) bool {
	_, was := choose.SentWith(before)
	_, is := choose.SentWith(after)
	if before == nil || after == nil {
		federated := cmp.Or(before, after)
		return len(was)+len(is) > 0 || resource.Movable(federated) || len(federated.GetSpec().VolumeClaims) > 0
	}
	sameClaims := equality.Semantic.DeepEqual(before.GetSpec().VolumeClaims, after.GetSpec().VolumeClaims)
	return !was.Equal(is) || resource.Movable(before) != resource.Movable(after) || !sameClaims
}

func (c *Controller) enqueue() { c.queue.Add(queue.Normal, name) }

func (c *Controller) checkProgress() {
	if c.moving.Load() {
		c.queue.AddAfter(progressDelay, queue.Normal, name)
	}
}

func (c *Controller) reconcile(ctx context.Context, _ string, _ queue.Priority) (time.Duration, error) {
	// Set first, so that progress made while planning is not missed.
	c.moving.Store(true)
	progress := &progress{Controller: c}
	in := choose.Input{
		Members: c.Catalog.Members(), Locations: c.Catalog.Locations(), Placements: c.Catalog.Placements(), Namespaces: c.Catalog.Namespaces(),
		Behind: progress.behind, Federated: c.Catalog.AllFederated, Source: c.Catalog.Source, Claims: c.Fleet.Claims,
		Now: time.Now(), HubStarted: c.HubStarted, FailoverAfter: c.FailoverAfter,
	}
	if len(in.Placements) > 0 {
		// The change that the members lack brings another pass.
		if lag, err := c.Catalog.MembersLag(ctx, in.Members, ""); lag || err != nil {
			return 0, err
		}
	}
	out := choose.Plan(in)
	c.moving.Store(progress.bound != nil)

	err := c.store(ctx, in, out)
	if out.RecheckAt.IsZero() {
		return 0, err
	}
	return max(time.Until(out.RecheckAt), time.Millisecond), err
}
