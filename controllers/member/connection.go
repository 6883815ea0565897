package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	// healthyPeriod and failingPeriod are the pauses between checks.
	healthyPeriod = 2 * time.Second
	failingPeriod = 500 * time.Millisecond
	// probeTimeout is how slow a member may be and still count as reachable.
	probeTimeout = 10 * time.Second
	// claimPeriod is how often a healthy member is asked whether it is still ours.
	claimPeriod = 30 * time.Second
)

// A connection talks to one member under one set of settings. It probes the
// member, claims it, starts sessions and, when the member leaves, cleans it up.
type connection struct {
	// clients is nil when the settings cannot be used, and settingsErr says why.
	*clients
	settingsErr error
	monitor     *monitor
	settings    settings
	wake        chan struct{}
	// stop returns when the connection's goroutine has, which does not wait for the member.
	stop func()

	inventory atomic.Pointer[inventory.Inventory]
	// refused keeps the proxy away from a cluster that is not ours.
	refused atomic.Bool
	// interrupted is set from a failed probe until the next session.
	interrupted atomic.Bool
	// claimInDoubt makes the next check look at the claim.
	claimInDoubt atomic.Bool

	// Only the connection's own goroutine touches these.
	stopInventory                    context.CancelFunc
	claims                           *watch.Cache[*corev1.Namespace]
	claimedAt, renewedAt, replacedAt time.Time
	// refusal is what the user's credentials found, when the hub's token was last rejected.
	refusal error

	mu          sync.Mutex
	failing     bool
	stopSession func()
}

func connect(m *monitor, s settings) *connection {
	ctx, cancel := context.WithCancel(m.ctx)
	done := make(chan struct{})
	c := &connection{monitor: m, settings: s, wake: make(chan struct{}, 1), stop: func() { cancel(); <-done }}
	c.clients, c.settingsErr = newClients(m.name, s, m.tunnel, c.checkSoon)
	if c.settingsErr == nil {
		c.upstream.Transport, c.upstream.Upgrades = c.identified(c.upstream.Transport), c.identified(c.upstream.Upgrades)
		c.guard.next = &gatedTransport{next: &checkedTransport{next: c.upstream.Transport, check: c.checkSandbox}, gate: &m.gate, beforeWrite: c.ensureRun, written: &m.fence.written}
	}
	m.fleet.running.Go(func() {
		defer close(done)
		c.run(ctx)
	})
	return c
}

// checkSoon cuts short the pause before the next check.
func (c *connection) checkSoon() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *connection) run(ctx context.Context) {
	if c.settingsErr != nil {
		c.monitor.recordCheck(newFailure(corev1alpha1.ClusterNotReachableReason, c.settingsErr))
		return
	}
	defer c.sockets.CloseAll()
	defer c.reset()
	for {
		result, conclusive := c.check(ctx)
		if ctx.Err() != nil {
			return
		}
		c.mu.Lock()
		c.failing = result != nil
		c.mu.Unlock()
		if conclusive {
			c.monitor.recordCheck(result)
		}

		pause, wake := min(healthyPeriod, max(c.monitor.fleet.options.UnreadyAfter/3, failingPeriod)), c.wake
		if result != nil && !result.refused() {
			pause, wake = failingPeriod, nil // Every failing request asks for a check, the probe's own included.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-wake:
		}
	}
}

// check asks the member everything once. It is not conclusive if the connection is
// about to end: because the member is leaving, or a new token has been stored.
func (c *connection) check(ctx context.Context) (result *failure, conclusive bool) {
	if c.monitor.gate.reopen() {
		c.endSession()
		c.claimInDoubt.Store(true)
	}
	healthy, err := c.probe(ctx)
	if mustCleanUp(c.monitor.cluster()) {
		c.reset()
		c.leave(ctx, err)
		if err == nil {
			return nil, false
		}
	} else if apierrors.IsUnauthorized(err) {
		if c.replaceRejectedToken(ctx) {
			return nil, false
		}
		err = cmp.Or(c.refusal, err)
	}
	if err != nil {
		return c.interrupt(corev1alpha1.ClusterNotReachableReason, err), true
	}
	if !healthy {
		return c.interrupt(corev1alpha1.ClusterHealthzNotOKReason, errors.New(`its health check does not answer "ok"`)), true
	}

	unwatched := c.claims != nil && c.claims.State().Err != nil
	if c.claimInDoubt.Swap(false) || unwatched || c.interrupted.Load() || time.Since(c.claimedAt) > claimPeriod {
		if newToken, err := c.join(ctx); err != nil {
			return c.interrupt(corev1alpha1.ClusterNotReachableReason, err), true
		} else if newToken {
			return nil, false
		}
		c.claimedAt = time.Now()
	}
	if c.interrupted.Load() {
		c.reset()
		c.interrupted.Store(false)
	}
	c.takeOver(ctx)
	if reason, err := c.ensureInventory(ctx).Err(); err != nil {
		return newFailure(reason, err), true
	}
	c.ensureSession(ctx)
	return nil, true
}

// interrupt records a failed check. The next one to pass starts a new inventory and a new session.
func (c *connection) interrupt(reason string, err error) *failure {
	if apierrors.IsUnauthorized(err) {
		err = errors.New("it rejects the hub's credentials (Unauthorized): run flotilla join again, or update its Secret")
	} else if access.IsOtherCluster(err) {
		err = access.Swapped(c.monitor.name)
	}
	for _, token := range []string{c.settings.accountToken, c.settings.bootstrapToken} {
		// Proxies have been known to echo the request in their error pages.
		if token != "" && strings.Contains(err.Error(), token) {
			err = errors.New(strings.ReplaceAll(err.Error(), token, "[token]"))
		}
	}
	result := newFailure(reason, err)
	c.interrupted.Store(true)
	c.monitor.failures.Add(1)
	if result.refused() {
		c.refused.Store(true)
		c.reset()
	}
	return result
}

// probe asks the member's health check. After a failed check it sends another request
// every second and takes the first answer, since TCP's own retries grow far apart.
func (c *connection) probe(ctx context.Context) (healthy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	first, started := make(chan rest.Result, 1), time.Now()
	var again <-chan time.Time
	if c.interrupted.Load() {
		again = time.Tick(time.Second)
	}
	for {
		go func() {
			select {
			case first <- c.kube.CoreV1().RESTClient().Get().AbsPath("/healthz").MaxRetries(0).Do(ctx):
			default:
			}
		}()
		select {
		case <-again:
		case result := <-first:
			if err = result.Error(); err == nil {
				c.monitor.latency.Store(int64(time.Since(started)))
			} else if ctx.Err() != nil || utilnet.IsTimeout(err) {
				// Later requests would queue on the same dead socket.
				c.sockets.CloseAll()
				return false, fmt.Errorf("it did not answer within %s", probeTimeout)
			}
			body, _ := result.Raw() // Error has returned the same failure, with more detail.
			return strings.EqualFold(strings.TrimSpace(string(body)), "ok"), err
		}
	}
}

func (c *connection) ensureInventory(ctx context.Context) *inventory.Inventory {
	if i := c.inventory.Load(); i != nil {
		return i
	}
	m := c.monitor
	i := inventory.New(inventory.Options{
		Kube: c.kube, Metadata: c.metadata, KnownKinds: knownKinds(m.cluster()), Log: m.log,
		Changed: m.enqueue, UnschedulableChanged: func(namespace string) { m.fleet.unschedulable.notify(m.name, namespace) },
		ClaimsChanged:   func(namespace string) { m.fleet.claims.notify(m.name, namespace) },
		FindingsChanged: func(ref resource.Ref) { m.fleet.findings.notify(m.name, ref) },
	})
	c.inventory.Store(i)
	ctx, c.stopInventory = context.WithCancel(ctx)
	m.fleet.running.Go(func() { i.Run(ctx) })
	c.claims = c.watchClaim(ctx)
	return i
}

// ensureSession keeps a session running, unless the member has left all its controllers.
func (c *connection) ensureSession(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = false
	if m := c.monitor; controllersDone(m.cluster()) {
		c.endSessionLocked()
	} else if c.stopSession == nil {
		m.sessions.Add(1)
		c.stopSession = m.fleet.begin(logr.NewContext(ctx, m.log), &Member{
			Name: m.name, UID: m.uid, Incarnation: m.incarnation, Metadata: c.metadata, Kube: c.kube, Dynamic: c.dynamic,
			Interrupted: c.interrupted.Load, APIRevision: c.inventory.Load().APIRevision, monitor: m, inventory: c.inventory.Load(),
		})
	}
}

// endSessionIfFailing spares a session that a passing check has started meanwhile.
func (c *connection) endSessionIfFailing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failing {
		c.endSessionLocked()
	}
}

func (c *connection) endSession() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endSessionLocked()
}

func (c *connection) endSessionLocked() {
	if c.stopSession != nil {
		c.stopSession()
		c.stopSession = nil
	}
}

// reset ends the session and the inventory.
func (c *connection) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endSessionLocked()
	if c.inventory.Swap(nil) != nil {
		c.stopInventory()
	}
}
