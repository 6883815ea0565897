// Package ingress decides what the gateway serves: which MultiClusterIngresses
// and LoadBalancer MultiClusterServices, with which certificates, from which
// members' endpoints. It also says on each object what came of it.
//
// Every change remakes one plan for the whole gateway, since objects compete
// for hosts and ports. Traffic follows a plan at once; statuses are written
// behind it, so a slow disk never delays a failover.
package ingress

import (
	"context"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

const (
	// portRetry is the wait after a port could not be opened.
	portRetry = 2 * time.Second
	// startTimeout is how long a starting hub keeps clients waiting for members
	// to list their endpoints, rather than answer 503.
	startTimeout = 5 * time.Second
	// backendTimeout is how long the old routes go on serving while a new backend's endpoints are listed.
	backendTimeout = 2 * time.Second
	// tableKey is the only key of the queue that plans.
	tableKey = "table"
)

// Catalog is what the controller reads of the hub.
type Catalog interface {
	Subscribe(func(catalog.Change))
	Members() []*corev1alpha1.FederatedCluster
	MultiClusterIngresses() []*networkingv1alpha1.MultiClusterIngress
	MultiClusterServices() []*networkingv1alpha1.MultiClusterService
	IngressClasses() []*networkingv1.IngressClass
	Service(types.NamespacedName) *corev1.Service
	FederatedService(types.NamespacedName) *corev1alpha1.FederatedObject
	OlderServices(types.NamespacedName) map[string]*corev1.Service
	Backends(types.NamespacedName) []health.Backend
	WatchTLSSecrets()
	TLSSecret(types.NamespacedName) *corev1.Secret
}

// Writer is what the controller writes to the hub with.
type Writer interface {
	client.StatusClient
	Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error
}

// Config is what the controller works with.
type Config struct {
	// Gateway is nil when it is off. Statuses are kept all the same.
	Gateway *gateway.Gateway
	// HubHost is published as the address of a gateway that listens on every interface.
	HubHost   string
	Catalog   Catalog
	Endpoints *endpoints.Collector
	Client    Writer
	Problems  *problem.Recorder
}

// Controller keeps the gateway's table, and the statuses, in step with the hub.
type Controller struct {
	Config
	address  gatewayAddress
	statuses *statusWriter
	queue    *queue.Queue[string]
	// readers keeps changes to unrelated Services and Secrets from causing a new plan.
	readers catalog.Readers[string]
	serving chan struct{}

	// These belong to the worker that plans.
	collecting   map[types.NamespacedName]func()
	certificates map[types.NamespacedName]certificate
	histories    map[string]health.EndpointHistory
	// waitUntil is how long a plan that lacks some endpoints is held back; zero once one has been applied.
	waitUntil time.Time
}

// New returns a controller, which Start runs. The catalog must not have started yet.
func New(config Config) *Controller {
	c := &Controller{Config: config, serving: make(chan struct{}), collecting: map[types.NamespacedName]func(){}}
	if config.Gateway != nil {
		c.address = addressOf(config.Gateway, config.HubHost)
	}
	if c.address.secure != 0 {
		c.Catalog.WatchTLSSecrets()
	}
	return c
}

func addressOf(g *gateway.Gateway, hubHost string) gatewayAddress {
	plain, secure := g.Addresses()
	a := gatewayAddress{host: hubHost, plain: plain.Port(), secure: secure.Port()}
	for _, address := range []netip.AddrPort{secure, plain} {
		if address.IsValid() && !address.Addr().IsUnspecified() {
			a.host = address.Addr().String()
		}
	}
	return a
}

// Serving is closed once the gateway has its first table.
func (c *Controller) Serving() <-chan struct{} { return c.serving }

// Start runs the controller until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Endpoints.Wait(ctx) {
		return nil
	}
	c.queue, c.statuses = queue.New(ctx, queue.Options[string]{Name: "ingress"}), newStatusWriter(ctx, c.Client, c.Problems)
	c.Catalog.Subscribe(c.hubChanged)
	c.Endpoints.OnMembers(c.enqueue)
	if c.Gateway != nil {
		c.Gateway.WatchReach(c.enqueue)
	}
	c.waitUntil = time.Now().Add(startTimeout)
	c.enqueue()

	var writing sync.WaitGroup
	writing.Go(func() { c.statuses.run(ctx) })
	markServing := sync.OnceFunc(func() { close(c.serving) })
	c.queue.Run(ctx, 1, func(context.Context, string, queue.Priority) (time.Duration, error) {
		began := time.Now()
		recheck, applied := c.reconcile()
		if applied {
			markServing()
		}
		// Pausing as long as a pass took, up to a point, gathers a storm of changes into a few passes.
		time.Sleep(min(time.Since(began), 100*time.Millisecond))
		return recheck, nil
	})
	writing.Wait()
	return nil
}

func (c *Controller) enqueue() { c.queue.Add(queue.Normal, tableKey) }

func (c *Controller) hubChanged(change catalog.Change) {
	switch kind := change.Ref.GroupKind; {
	case change.Topic == catalog.Members, change.Topic == catalog.Capacity:
		c.enqueue()
	case change.Topic != catalog.Networking:
	case kind == resource.ServiceKind, kind == resource.SecretKind:
		c.queue.Add(queue.Normal, c.readers.Of(change.Topic, change.Ref)...)
	default:
		c.enqueue()
	}
}

// reconcile makes a plan and applies it, unless it is worth waiting for more endpoints. It returns when to plan again, or 0.
func (c *Controller) reconcile() (recheck time.Duration, applied bool) {
	p := makePlan(c.read())
	if p.pending && p.now.Before(c.waitUntil) {
		return c.waitUntil.Sub(p.now), false
	}
	c.waitUntil, c.histories = time.Time{}, p.nextHistories
	var unopened map[uint16]error
	if c.Gateway != nil {
		unopened = c.Gateway.Update(p.table)
	}
	if len(unopened) > 0 {
		p.recheckAt(p.now.Add(portRetry))
	}
	c.statuses.replace(p.statusUpdates(unopened))
	return max(0, p.recheck.Sub(p.now)), true
}
