package member

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

// capacityInterval is the least time between two writes for a change in capacity.
const capacityInterval = 3 * time.Second

// A member can have one problem for each of these reporters.
const statusReporter, tokenReporter, removalReporter, runReporter = "member", "member-token", "member-removal", "member-run"

var clusterKind = corev1alpha1.GroupVersion.WithKind("FederatedCluster")

// A monitor keeps one FederatedCluster current. It talks only to the hub, so it
// can run on a shared worker. Its connection talks to the member, in a goroutine of its own.
type monitor struct {
	fleet  *Fleet
	name   string
	uid    types.UID
	log    logr.Logger
	tunnel *tunnel.Server
	// incarnation is the member's when the monitor started. A replacement ends the monitor, with all that it has learned.
	incarnation types.UID
	started     time.Time
	// ctx ends when the FederatedCluster is gone or replaced, or the hub stops.
	ctx  context.Context
	stop context.CancelFunc

	lastCached    atomic.Pointer[corev1alpha1.FederatedCluster]
	connection    atomic.Pointer[connection]
	mustReconnect atomic.Bool
	gate          gate
	fence         fence
	// These are for metrics.
	failures, sessions, latency atomic.Int64

	// publishing keeps an older snapshot from being stored after a newer one. writing orders all writes to the FederatedCluster.
	publishing, writing sync.Mutex

	mu                                       sync.Mutex
	observed                                 observation
	lastPassed, failingSince, capacityReadAt time.Time
}

func newMonitor(ctx context.Context, f *Fleet, cluster *corev1alpha1.FederatedCluster) *monitor {
	m := &monitor{fleet: f, name: cluster.Name, uid: cluster.UID, log: f.options.Log.WithValues("member", cluster.Name), lastPassed: time.Now()}
	m.incarnation, m.started = health.Incarnation(cluster), time.Now()
	m.ctx, m.stop = context.WithCancel(ctx)
	m.gate.paused, m.gate.drained = m.paused, m.enqueue
	m.fence.recording = make(chan struct{}, 1)
	m.tunnel = tunnel.NewServer(m.reconnect)
	context.AfterFunc(m.ctx, m.tunnel.Close)
	return m
}

// String names the monitor in the queue's logs.
func (m *monitor) String() string { return m.name }

// cluster returns the FederatedCluster from the cache or, once it has been deleted or replaced, as it last was.
func (m *monitor) cluster() *corev1alpha1.FederatedCluster {
	if cached := m.fleet.clusters.Get(types.NamespacedName{Name: m.name}); cached != nil && cached.UID == m.uid && health.Incarnation(cached) == m.incarnation {
		return cached
	}
	return m.lastCached.Load()
}

func (m *monitor) enqueue() { m.fleet.queue.Add(queue.Normal, m) }

func (m *monitor) reconnect() {
	m.mustReconnect.Store(true)
	m.enqueue()
}

// afterSuspension gives the member a new connection, and its full time to answer.
func (m *monitor) afterSuspension() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastPassed = time.Now()
	m.reconnect()
}

func (m *monitor) reconcile(ctx context.Context) error {
	if m.ctx.Err() != nil {
		m.clearProblem(statusReporter)
		m.clearProblem(tokenReporter)
		m.clearProblem(removalReporter)
		m.clearProblem(runReporter)
		return nil
	}
	err := m.followReplacement(ctx)
	if err == nil {
		err = m.syncConnection(ctx)
	}
	if err == nil {
		err = m.yieldToOtherRun(ctx)
	}
	if err == nil {
		err = m.publish(ctx)
	}
	return m.reportProblem(ctx, statusReporter, "UpdateFailed", "The hub cannot keep this member up to date", client.IgnoreNotFound(err))
}

// reportProblem shows err on the FederatedCluster, or clears the reporter's problem if it is nil.
func (m *monitor) reportProblem(ctx context.Context, reporter, reason, effect string, err error) error {
	return m.fleet.options.Problems.Report(ctx, problem.About(clusterKind, m.cluster()), reporter, reason, effect, err)
}

func (m *monitor) clearProblem(reporter string) {
	m.fleet.options.Problems.Clear(resource.Ref{GroupKind: clusterKind.GroupKind(), Name: m.name}, reporter)
}

// syncConnection keeps a connection running with the present settings, for as long as the member needs one.
func (m *monitor) syncConnection(ctx context.Context) error {
	cluster := m.cluster()
	if cluster.DeletionTimestamp != nil {
		if done, err := m.finishIfNothingToClean(ctx); done || err != nil {
			return err
		}
	} else if err := m.ensureMetadata(ctx); err != nil {
		return err
	}
	wanted, err := m.readSettings(ctx, cluster.Spec)
	if err != nil {
		return err
	}

	current := m.connection.Load()
	edited := current != nil && current.settings != wanted
	replace := m.mustReconnect.Swap(false) || current == nil || edited
	if replace {
		m.disconnect()
	}
	m.mu.Lock()
	m.observed.generation = cluster.Generation
	if edited {
		m.observed.newSettings, m.observed.failure = true, nil
	}
	m.mu.Unlock()
	if replace {
		m.connection.Store(connect(m, wanted))
	} else if cluster.DeletionTimestamp != nil {
		current.checkSoon()
	}
	return nil
}

func (m *monitor) readSettings(ctx context.Context, spec corev1alpha1.FederatedClusterSpec) (settings, error) {
	name := types.NamespacedName{Namespace: access.Namespace, Name: spec.SecretRef.Name}
	if spec.Connection == corev1alpha1.ConnectionAgent || name.Name == "" {
		return settingsOf(spec, nil), nil
	}
	secret := m.fleet.secrets.Get(name)
	// The Secret may have been written a moment before the object that names it.
	if secret == nil || !m.fleet.secrets.State().Current() {
		secret = &corev1.Secret{}
		if err := m.fleet.options.Client.Get(ctx, name, secret); apierrors.IsNotFound(err) {
			secret = nil
		} else if err != nil {
			return settings{}, fmt.Errorf("read the member's Secret: %w", err)
		}
	}
	return settingsOf(spec, secret), nil
}

func (m *monitor) disconnect() {
	if c := m.connection.Swap(nil); c != nil {
		c.stop()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observed.checked = false
}

// recordCheck takes nil for a check that passed.
func (m *monitor) recordCheck(result *failure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := &m.observed
	same := ptr.Equal(result, o.failure)
	if !same || !o.checked {
		m.enqueue()
	}
	if !same {
		// Only the first result under new settings is published at once.
		m.failingSince, o.newSettings = time.Now(), o.newSettings && !o.checked
	}
	o.failure, o.checked = result, true
	if result == nil {
		m.lastPassed, o.newSettings = time.Now(), false
	}
}

// setCondition takes effect at the next publish.
func (m *monitor) setCondition(c metav1.Condition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.observed.reported[c.Type] != c {
		// The old map is not changed, because snapshots share it.
		reported := map[string]metav1.Condition{}
		maps.Copy(reported, m.observed.reported)
		reported[c.Type], m.observed.reported = c, reported
		m.enqueue()
	}
}

// snapshot brings the observation up to date with the clock and the inventory, and returns it.
func (m *monitor) snapshot() observation {
	m.fleet.detectSuspension()
	m.mu.Lock()
	defer m.mu.Unlock()
	o, unreadyAfter := &m.observed, m.fleet.options.UnreadyAfter
	o.replaced = health.JustReplaced(m.cluster())
	o.overdue = o.failure != nil && m.elapsed(m.lastPassed, unreadyAfter)
	o.persistent = o.failure != nil && m.elapsed(m.failingSince, max(unreadyAfter, 2*time.Second))
	if c := m.connection.Load(); c != nil {
		if i := c.inventory.Load(); i != nil {
			o.api = cmp.Or(i.API(), o.api)
			if i.CapacityChanged() && m.elapsed(m.capacityReadAt, capacityInterval) {
				capacity := i.Capacity()
				capacity.Simulated = capacity.Simulated || health.IsSandbox(m.cluster())
				o.capacity, m.capacityReadAt = &capacity, time.Now()
			}
		}
	}
	return *o
}

// elapsed reports whether d has passed since start. If not, it schedules a reconcile for then.
func (m *monitor) elapsed(start time.Time, d time.Duration) bool {
	left := d - time.Since(start)
	if left > 0 {
		m.fleet.queue.AddAfter(left, queue.Normal, m)
	}
	return left <= 0
}
