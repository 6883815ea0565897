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

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

const (
	// retryTime is the wait after a port could not be opened, or a read or write failed.
	retryTime = 2 * time.Second
	// startPatience is how long a starting hub keeps clients waiting for members
	// to list their endpoints, rather than answer 503.
	startPatience = 5 * time.Second
	// routePatience is how long the old routes serve on while a new backend's endpoints are listed.
	routePatience = 2 * time.Second
)

// Config is what the controller works with.
type Config struct {
	// Gateway is nil when it is off. Statuses are kept all the same.
	Gateway *gateway.Gateway
	// HubHost is published as the address of a gateway that listens on every interface.
	HubHost   string
	Fleet     *member.Fleet
	Endpoints *endpoints.Collector
}

// Controller keeps the gateway's table, and the statuses, in step with the hub.
type Controller struct {
	gateway   *gateway.Gateway
	front     front
	endpoints *endpoints.Collector
	cache     cache.Cache
	client    client.Client
	log       logr.Logger

	dialers dialers
	changed chan struct{}
	writes  chan []client.Object // holds only the latest plan's
	serving chan struct{}

	// These belong to the goroutine that plans.
	watched      map[string]bool // kinds
	collecting   map[types.NamespacedName]func()
	certificates map[types.NamespacedName]certificate
	patientUntil time.Time

	// interest holds the objects that the latest plan read, or looked for.
	interest interest
}

// Setup adds the controller to the manager.
func Setup(mgr manager.Manager, config Config) (*Controller, error) {
	c := &Controller{
		gateway: config.Gateway, endpoints: config.Endpoints,
		cache: mgr.GetCache(), client: mgr.GetClient(), log: mgr.GetLogger().WithName("ingress"),
		changed: make(chan struct{}, 1), writes: make(chan []client.Object, 1), serving: make(chan struct{}),
		watched: map[string]bool{}, collecting: map[types.NamespacedName]func(){},
	}
	if config.Gateway != nil {
		c.front = frontOf(config.Gateway, config.HubHost)
		config.Fleet.Each(func(ctx context.Context, m *member.Member) {
			c.dialers.remember(ctx, m)
			c.wake()
		})
	}
	config.Endpoints.OnMembers(c.wake)
	return c, mgr.Add(manager.RunnableFunc(c.run))
}

func frontOf(g *gateway.Gateway, hubHost string) front {
	plain, secure := g.Addresses()
	f := front{host: hubHost, plain: plain.Port(), secure: secure.Port()}
	for _, address := range []netip.AddrPort{secure, plain} {
		if address.IsValid() && !address.Addr().IsUnspecified() {
			f.host = address.Addr().String()
		}
	}
	return f
}

// Serving is closed once the gateway has its first table.
func (c *Controller) Serving() <-chan struct{} { return c.serving }

func (c *Controller) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *Controller) run(ctx context.Context) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() { c.writeStatuses(ctx) })
	defer c.collect(nil)
	if !wait(ctx, c.endpoints.Synced(), time.Time{}) {
		return nil
	}

	c.bePatient(startPatience)
	announce := sync.OnceFunc(func() { close(c.serving) })
	for {
		began := time.Now()
		var recheck time.Time
		if w, err := c.read(ctx); err != nil {
			if ctx.Err() == nil {
				c.log.Error(err, "The gateway keeps its routes, because the hub's objects cannot be read")
			}
			recheck = time.Now().Add(retryTime)
		} else if p := makePlan(w); p.pending && began.Before(c.patientUntil) {
			recheck = c.patientUntil
		} else {
			c.patientUntil = time.Time{}
			c.apply(p)
			announce()
			recheck = p.recheck
		}
		// Resting as long as a pass took, up to a point, gathers a storm of changes into a few passes.
		rest := min(time.Since(began), 100*time.Millisecond)
		if !wait(ctx, nil, time.Now().Add(rest)) || !wait(ctx, c.changed, recheck) {
			return nil
		}
	}
}

// bePatient never prolongs a wait, so that a stream of new routes cannot hold back the table.
func (c *Controller) bePatient(wait time.Duration) {
	if c.patientUntil.IsZero() {
		c.patientUntil = time.Now().Add(wait)
	}
}

// wait returns at the signal or at the deadline, if there is one, and reports whether ctx is still alive.
func wait(ctx context.Context, signal <-chan struct{}, deadline time.Time) bool {
	var due <-chan time.Time
	if !deadline.IsZero() {
		due = time.After(time.Until(deadline))
	}
	select {
	case <-ctx.Done():
	case <-signal:
	case <-due:
	}
	return ctx.Err() == nil
}

func (c *Controller) apply(p *plan) {
	var unopened map[uint16]error
	if c.gateway != nil {
		unopened = c.gateway.Update(p.table)
	}
	if len(unopened) > 0 {
		p.recheckAt(time.Now().Add(retryTime))
	}
	select {
	case <-c.writes:
	default:
	}
	c.writes <- p.outdated(unopened)
}
