package member

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const (
	// capacityInterval is the least time between two writes for a change in capacity.
	capacityInterval = 3 * time.Second
	// napLength is a gap between ticks that means the hub was suspended, not that a member was silent.
	napLength = 10 * time.Second
)

// A monitor keeps one FederatedCluster current. It talks only to the hub; its
// link talks to the member, so a member that hangs cannot keep it from
// noticing an edit, a deletion or the silence itself.
type monitor struct {
	fleet *Fleet
	name  string
	uid   types.UID
	log   logr.Logger
	dock  *tunnel.Dock
	stop  context.CancelFunc

	// edited is raised when the object, its Secret or the tunnel changes; learned, when findings do.
	edited, learned signal

	cluster atomic.Pointer[corev1alpha1.FederatedCluster]
	link    atomic.Pointer[link]
	meters  meters

	// writing orders writes to the FederatedCluster.
	writing sync.Mutex

	mu        sync.Mutex
	findings  findings
	clusterID string
	// silence counts time since the last good check, but only while the hub is awake.
	silence, failingFor time.Duration
	tallied             time.Time
}

// remember keeps the newer of what the cache shows and what we last wrote.
func (m *monitor) remember(cluster *corev1alpha1.FederatedCluster) {
	for {
		known := m.cluster.Load()
		if known != nil {
			if order, err := resourceversion.CompareResourceVersion(cluster.ResourceVersion, known.ResourceVersion); err == nil && order <= 0 {
				return
			}
		}
		if m.cluster.CompareAndSwap(known, cluster) {
			return
		}
	}
}

func (m *monitor) run(ctx context.Context) {
	defer m.dock.Close()
	defer m.unlink()
	ticker := time.NewTicker(min(time.Second, max(m.fleet.options.UnreadyAfter/4, 50*time.Millisecond)))
	defer ticker.Stop()

	var failed error
	for edited, learned := true, true; ; {
		if edited || learned || failed != nil {
			failed = m.step(ctx, edited || failed != nil, failed)
		}
		edited, learned = false, false
		// Round(0) reads the wall clock: the monotonic one stops while the machine is suspended.
		asleep := time.Now().Round(0)
		select {
		case <-ctx.Done():
			return
		case <-m.edited:
			edited = true
		case <-m.learned:
			learned = true
		case <-ticker.C:
		}
		elapsed := time.Since(asleep)
		if elapsed > napLength {
			// Connections are probably dead, and nobody was listening.
			m.unlink()
			m.forgetSilence()
			edited = true
		} else if m.advance(max(elapsed, 0)) {
			learned = true
		}
	}
}

// step logs an error once, however often it is retried.
func (m *monitor) step(ctx context.Context, edited bool, previous error) (err error) {
	if edited {
		err = m.follow(ctx)
	}
	if err == nil {
		err = m.publish(ctx)
	}
	if err != nil && previous == nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		m.log.Error(err, "Cannot update the member's record; retrying")
	}
	return err
}

// follow keeps a link running for the present settings.
func (m *monitor) follow(ctx context.Context) error {
	cluster := m.cluster.Load()
	if cluster.DeletionTimestamp != nil {
		if done, err := m.leaveUnclaimed(ctx); done || err != nil {
			return err
		}
	} else if err := m.mark(ctx); err != nil {
		return err
	}
	wanted, err := m.fleet.settingsFor(ctx, cluster)
	if err != nil {
		return fmt.Errorf("read the member's Secret: %w", err)
	}

	epoch, current := m.dock.Epoch(), m.link.Load()
	keep := current != nil && current.settings == wanted && current.epoch == epoch
	if !keep {
		m.unlink()
	}
	m.mu.Lock()
	m.findings.generation = cluster.Generation
	if current != nil && current.settings != wanted {
		m.findings.untried, m.findings.failure = true, nil
	}
	m.mu.Unlock()
	switch {
	case !keep:
		m.link.Store(startLink(ctx, m, wanted, epoch))
	case cluster.DeletionTimestamp != nil:
		current.wake.raise()
	}
	return nil
}

func (m *monitor) unlink() {
	if l := m.link.Swap(nil); l != nil {
		l.stop()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.findings.answered = false
}

// observe records the result of a check; nil is a pass.
func (m *monitor) observe(result *failure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := &m.findings
	same := result == f.failure || result != nil && f.failure != nil && *result == *f.failure
	if !same || !f.answered {
		m.learned.raise()
	}
	if !same {
		// Only the first result of new settings is news that cannot wait.
		f.untried = f.untried && !f.answered
		m.failingFor, f.steady = 0, false
	}
	f.failure, f.answered = result, true
	if result == nil {
		m.silence, f.overdue, f.untried = 0, false, false
	}
}

// advance reports whether the passing of time has changed the findings.
func (m *monitor) advance(elapsed time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.silence += elapsed
	m.failingFor += elapsed
	f, limit := &m.findings, m.fleet.options.UnreadyAfter
	overdue, steady := f.failure != nil && m.silence >= limit, f.failure != nil && m.failingFor >= max(limit, 2*time.Second)
	changed := overdue != f.overdue || steady != f.steady
	f.overdue, f.steady = overdue, steady

	i := m.inventory()
	return changed || i != nil && i.changed.Load() && time.Since(m.tallied) >= capacityInterval && i.synced()
}

func (m *monitor) forgetSilence() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.silence, m.findings.overdue = 0, false
}

func (m *monitor) inventory() *inventory {
	if l := m.link.Load(); l != nil {
		return l.inventory.Load()
	}
	return nil
}

// gather brings the findings up to date with the inventory and returns them.
func (m *monitor) gather() findings {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := &m.findings
	if i := m.inventory(); i != nil {
		if api := i.catalog.latest.Load(); api != nil {
			f.api = api
		}
		if i.synced() && time.Since(m.tallied) >= capacityInterval && i.changed.Swap(false) {
			resources, simulated := i.capacity()
			f.resources, f.simulated, m.tallied = &resources, simulated || IsSandbox(m.cluster.Load()), time.Now()
		}
	}
	return *f
}
