package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	// healthyPeriod and failingPeriod are the pauses between checks.
	healthyPeriod = 2 * time.Second
	failingPeriod = 500 * time.Millisecond
	// probeTimeout is how slow a member may be and still count as there.
	probeTimeout = 10 * time.Second
	// claimPeriod is how often a healthy member is asked whether it is still ours.
	claimPeriod = 30 * time.Second
)

// A link is contact with a member under one set of settings: it probes, joins,
// starts sessions and, at the end, cleans up.
type link struct {
	monitor  *monitor
	settings settings
	// epoch is that of the tunnel, if there is one.
	epoch uint64
	// conn is nil when the settings cannot be used, and unusable says why.
	conn     *connection
	unusable error
	wake     signal
	stop     func()

	inventory atomic.Pointer[inventory]
	// refused keeps the proxy away from a cluster that is not ours.
	refused atomic.Bool

	// Only the link's own goroutine touches these.
	broken                   bool
	stopInventory            context.CancelFunc
	claimed, renewed, minted time.Time
	// notOurs is what the user's credentials found, when last the hub's own were rejected.
	notOurs error

	mu         sync.Mutex
	failing    bool
	endSession func()
}

func startLink(ctx context.Context, m *monitor, s settings, epoch uint64) *link {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	l := &link{monitor: m, settings: s, epoch: epoch, wake: newSignal(), stop: func() { cancel(); <-done }}
	l.conn, l.unusable = connect(m.name, s, m.dock, l.wake.raise)
	go func() {
		defer close(done)
		l.run(ctx)
	}()
	return l
}

func (l *link) run(ctx context.Context) {
	if l.unusable != nil {
		l.monitor.observe(newFailure(corev1alpha1.ClusterNotReachableReason, l.unusable))
		return
	}
	defer l.conn.sockets.CloseAll()
	defer l.drop()
	for {
		result, settled := l.check(ctx)
		if ctx.Err() != nil {
			return
		}
		l.mu.Lock()
		l.failing = result != nil
		l.mu.Unlock()
		if settled {
			l.monitor.observe(result)
		}

		pause := min(healthyPeriod, max(l.monitor.fleet.options.UnreadyAfter/3, failingPeriod))
		if result != nil && !result.refused() {
			pause = failingPeriod
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-l.wake:
			// Every failing request raises the signal, the probe's own included.
			if l.broken && !sleep(ctx, failingPeriod) {
				return
			}
		}
	}
}

// check is one round of everything that the member is asked. It has not
// settled anything when it has stored a token, which starts a new link.
func (l *link) check(ctx context.Context) (result *failure, settled bool) {
	healthy, err := l.probe(ctx)
	if l.monitor.mustLeave() {
		l.drop()
		l.leave(ctx, err)
		if err == nil {
			return nil, false
		}
	} else if apierrors.IsUnauthorized(err) {
		if l.replaceRejectedToken(ctx) {
			return nil, false
		}
		err = cmp.Or(l.notOurs, err)
	}
	if err != nil {
		return l.lost(corev1alpha1.ClusterNotReachableReason, err), true
	}
	if !healthy {
		return l.lost(corev1alpha1.ClusterHealthzNotOKReason, errors.New(`its health check does not answer "ok"`)), true
	}

	if l.broken || time.Since(l.claimed) > claimPeriod {
		stored, err := l.join(ctx)
		if err != nil {
			return l.lost(corev1alpha1.ClusterNotReachableReason, err), true
		}
		if stored {
			return nil, false
		}
		l.claimed = time.Now()
	}
	if l.broken {
		l.drop()
		l.broken = false
	}
	if result := l.follow(ctx).failure(); result != nil {
		return result, true
	}
	l.beginSession(ctx)
	return nil, true
}

// lost records a break in contact, after which nothing cached is trusted.
func (l *link) lost(reason string, err error) *failure {
	if apierrors.IsUnauthorized(err) {
		err = errors.New("it rejects the hub's credentials (Unauthorized): run flotilla join again, or update its Secret")
	}
	for _, token := range []string{l.settings.accountToken, l.settings.bootstrapToken} {
		// Proxies have been known to echo the request in their error pages.
		if token != "" && strings.Contains(err.Error(), token) {
			err = errors.New(strings.ReplaceAll(err.Error(), token, "[token]"))
		}
	}
	result := newFailure(reason, err)
	l.broken = true
	l.monitor.meters.failures.Add(1)
	if result.refused() {
		l.refused.Store(true)
		l.drop()
	}
	return result
}

// probe asks the member's health check. Once contact is broken it asks again
// every second without waiting, since TCP's own retries grow far apart.
func (l *link) probe(ctx context.Context) (healthy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	type answer struct {
		body []byte
		err  error
	}
	first := make(chan answer, 1)
	started := time.Now()
	var again <-chan time.Time
	if l.broken {
		again = time.Tick(time.Second)
	}
	for {
		go func() {
			result := l.conn.kube.CoreV1().RESTClient().Get().AbsPath("/healthz").MaxRetries(0).Do(ctx)
			body, _ := result.Raw()
			select {
			case first <- answer{body, result.Error()}:
			default:
			}
		}()
		select {
		case <-again:
		case a := <-first:
			if timeout := net.Error(nil); a.err != nil && (ctx.Err() != nil || errors.As(a.err, &timeout) && timeout.Timeout()) {
				// Later requests would queue on the same dead connection.
				l.conn.sockets.CloseAll()
				return false, fmt.Errorf("it did not answer within %s", probeTimeout)
			}
			if a.err == nil {
				l.monitor.meters.latency.Store(int64(time.Since(started)))
			}
			return strings.EqualFold(strings.TrimSpace(string(a.body)), "ok"), a.err
		}
	}
}

// follow makes sure of an inventory.
func (l *link) follow(ctx context.Context) *inventory {
	if i := l.inventory.Load(); i != nil {
		return i
	}
	m := l.monitor
	ctx, l.stopInventory = context.WithCancel(ctx)
	i := takeInventory(ctx, &m.fleet.running, l.conn, m.cluster.Load().Status.APIResourceTypes, inventoryHooks{
		learned:       m.learned.raise,
		unschedulable: func(namespace string) { m.fleet.unschedulableChanged(m.name, namespace) },
	})
	l.inventory.Store(i)
	return i
}

func (l *link) beginSession(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failing = false
	m := l.monitor
	if withdrawn(m.cluster.Load()) {
		l.endSessionLocked()
		return
	}
	if l.endSession != nil {
		return
	}
	m.meters.sessions.Add(1)
	l.endSession = m.fleet.begin(logr.NewContext(ctx, m.log), &Member{
		Name: m.name, UID: m.uid,
		Config: l.conn.config, HTTPClient: l.conn.http, Kube: l.conn.kube, Dynamic: l.conn.dynamic,
		monitor: m, inventory: l.inventory.Load(),
	})
}

// endSessionIfFailing leaves alone a session that a good check has begun meanwhile.
func (l *link) endSessionIfFailing() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failing {
		l.endSessionLocked()
	}
}

func (l *link) endSessionLocked() {
	if l.endSession != nil {
		l.endSession()
		l.endSession = nil
	}
}

// drop ends the session and the inventory.
func (l *link) drop() {
	l.mu.Lock()
	l.endSessionLocked()
	l.mu.Unlock()
	if l.inventory.Swap(nil) != nil {
		l.stopInventory()
	}
}
