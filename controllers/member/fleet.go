package member

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/watch"
	"github.com/flotilla-sh/flotilla/server/proxy"
)

const (
	workers = 32
	// suspendThreshold is a gap in the hub's own running that means that its machine or process was suspended.
	suspendThreshold = 10 * time.Second
)

// Options are what a Fleet needs from its hub. All are required.
type Options struct {
	// HubID and Address are recorded in each member, so that another hub can name this one.
	HubID, Address string
	// UnreadyAfter is how long a Ready member may fail its checks and stay Ready.
	UnreadyAfter time.Duration
	// Client must read from the API server, not from a cache.
	Client   client.WithWatch
	Events   events.EventRecorder
	Problems *problem.Recorder
	// SandboxDialer returns the dialer for the pods of a running sandbox.
	SandboxDialer func(kinkCluster types.UID) (PodDialer, bool)
	// SandboxListens reports whether this hub serves a sandbox on a port.
	SandboxListens func(kinkCluster types.UID, port string) bool
	// Changed is called when a member has come or gone. It must not block.
	Changed func()
	Metrics prometheus.Registerer
	Log     logr.Logger
}

// Fleet is every member of one hub. Controllers may subscribe to it before Setup.
type Fleet struct {
	sessions

	options  Options
	queue    *queue.Queue[*monitor]
	clusters *watch.Cache[*corev1alpha1.FederatedCluster]
	secrets  *watch.Cache[*corev1.Secret]
	started  chan struct{}

	// recovering lets members turn Ready again one at a time; see restartFailoverClocks.
	recovering sync.Mutex

	awakeMu sync.Mutex
	awakeAt time.Time

	monitorsMu sync.RWMutex
	monitors   map[string]*monitor
}

// NewFleet returns a fleet with no members. They appear once it has been set up and started.
func NewFleet() *Fleet {
	return &Fleet{sessions: sessions{current: map[string]*Member{}}, monitors: map[string]*monitor{}, started: make(chan struct{})}
}

// Setup connects the fleet to its hub. It must be called before Start.
func (f *Fleet) Setup(options Options) error {
	f.options = options
	return options.Metrics.Register(prometheus.CollectorFunc(f.collectMetrics))
}

// Started is closed once every stored member is being monitored.
func (f *Fleet) Started() <-chan struct{} { return f.started }

// Start monitors the members until ctx ends.
func (f *Fleet) Start(ctx context.Context) error {
	clusters := watch.Of[*corev1alpha1.FederatedCluster](watch.Kind{Client: f.options.Client, Empty: &corev1alpha1.FederatedClusterList{}})
	secrets := watch.Of[*corev1.Secret](watch.Kind{Client: f.options.Client, Empty: &corev1.SecretList{}, Namespace: access.Namespace})
	f.queue = queue.New(ctx, queue.Options[*monitor]{Name: "member", MaxRetryDelay: time.Second})
	markStarted := sync.OnceFunc(func() { close(f.started) })
	f.secrets = watch.New(watch.Options[*corev1.Secret]{Changed: f.secretChanged, LogAs: "members' Secrets"})
	f.clusters = watch.New(watch.Options[*corev1alpha1.FederatedCluster]{
		Changed: func(before, after *corev1alpha1.FederatedCluster, _ bool) { f.clusterChanged(ctx, before, after) },
		LogAs:   "FederatedClusters",
		StateChanged: func() {
			if f.clusters.State().Listed {
				markStarted()
			}
		},
	})
	f.running.Go(func() { f.secrets.Run(ctx, secrets) })
	f.running.Go(func() { f.clusters.Run(ctx, clusters) })
	f.running.Go(func() { wait.Until(f.detectSuspension, time.Second, ctx.Done()) })
	f.queue.Run(ctx, workers, func(ctx context.Context, m *monitor, _ queue.Priority) (time.Duration, error) {
		return 0, m.reconcile(ctx)
	})
	f.running.Wait()
	return nil
}

// clusterChanged keeps one monitor for each FederatedCluster, and starts a new one when the member is replaced.
func (f *Fleet) clusterChanged(ctx context.Context, before, after *corev1alpha1.FederatedCluster) {
	f.monitorsMu.Lock()
	defer f.monitorsMu.Unlock()
	if before != nil && (after == nil || needsNewMonitor(before, after)) {
		f.monitors[before.Name].stop()
		f.monitors[before.Name].enqueue()
		delete(f.monitors, before.Name)
		f.options.Changed()
	}
	if after == nil {
		return
	}
	if f.monitors[after.Name] == nil {
		f.monitors[after.Name] = newMonitor(ctx, f, after)
		f.options.Changed()
	}
	f.monitors[after.Name].lastCached.Store(after)
	f.monitors[after.Name].enqueue()
}

func (f *Fleet) secretChanged(before, after *corev1.Secret, _ bool) {
	for _, m := range f.all() {
		if m.cluster().Spec.SecretRef.Name == cmp.Or(before, after).Name {
			m.enqueue()
		}
	}
}

// detectSuspension must be called every second. If the hub has been suspended since the
// last call, its connections are probably dead, and no member is to blame for its silence.
func (f *Fleet) detectSuspension() {
	f.awakeMu.Lock()
	defer f.awakeMu.Unlock()
	// Round(0) leaves only the wall clock: the monotonic one stops while the machine is suspended.
	now := time.Now().Round(0)
	if !f.awakeAt.IsZero() && now.Sub(f.awakeAt) > suspendThreshold {
		for _, m := range f.all() {
			m.afterSuspension()
		}
	}
	f.awakeAt = now
}

func (f *Fleet) monitor(name string) *monitor {
	f.monitorsMu.RLock()
	defer f.monitorsMu.RUnlock()
	return f.monitors[name]
}

// Heard returns when a member last passed a check, or when the hub began to check it. It is zero for an unknown member.
func (f *Fleet) Heard(name string) time.Time {
	m := f.monitor(name)
	if m == nil {
		return time.Time{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastPassed
}

func (f *Fleet) all() []*monitor {
	f.monitorsMu.RLock()
	defer f.monitorsMu.RUnlock()
	return slices.Collect(maps.Values(f.monitors))
}

// Names lists every member, reachable or not, in order.
func (f *Fleet) Names() []string {
	f.monitorsMu.RLock()
	defer f.monitorsMu.RUnlock()
	return slices.Sorted(maps.Keys(f.monitors))
}

// Report keeps another controller's condition on a member's FederatedCluster.
// Its times are ignored, and reporting the same again costs nothing.
func (f *Fleet) Report(member string, c metav1.Condition) {
	if m := f.monitor(member); m != nil {
		m.setCondition(metav1.Condition{Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message})
	}
}

// Upstream returns a member's API server, ready or not, or an API error that says why it cannot be used.
func (f *Fleet) Upstream(name string) (*proxy.Upstream, error) {
	m := f.monitor(name)
	if m == nil {
		return nil, apierrors.NewNotFound(corev1alpha1.Resource("federatedclusters"), name)
	}
	c := m.connection.Load()
	switch {
	case c == nil:
		// client-go and kubectl wait and ask again.
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("the hub is reconnecting to member %s", name), 1)
	case c.settingsErr != nil:
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("member %s: %v", name, c.settingsErr))
	case c.refused.Load() || !m.claimed():
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("member %s has not joined; for why, run: kubectl describe federatedcluster %[1]s", name))
	}
	if err := c.checkSandbox(); err != nil {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("member %s: %v", name, err))
	}
	return c.upstream, nil
}

// TunnelServer returns the server for the tunnels of a member's agent, once the fleet knows the member.
func (f *Fleet) TunnelServer(name string, incarnation types.UID) (http.Handler, bool) {
	if m := f.monitor(name); m != nil && m.incarnation == incarnation {
		return m.tunnel, true
	}
	return nil, false
}
