package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

// Options are what a Fleet needs from its hub. All are required.
type Options struct {
	// HubID and Address are recorded in each member, so that another hub can name this one.
	HubID, Address string
	// UnreadyAfter is how long a Ready member may fail its checks and stay Ready.
	UnreadyAfter time.Duration
	// Kube reads the Secrets of the system namespace, which is all that is cached of them.
	Kube kubernetes.Interface
	// Authorizer decides who may use the Door.
	Authorizer authorizer.UnconditionalAuthorizer
	// SandboxDialer returns the dialer for the pods of a running sandbox.
	SandboxDialer func(kinkCluster types.UID) (PodDialer, bool)
	// Changed is called when a member has come or gone. It must not block.
	Changed func()
	Metrics prometheus.Registerer
	Log     logr.Logger
}

// Fleet is every member of one hub. Controllers may subscribe to it before Setup.
type Fleet struct {
	sessions

	options Options
	client  client.Client
	reader  client.Reader
	secrets corelisters.SecretNamespaceLister
	events  events.EventRecorder
	started chan struct{}

	// returning admits members back one at a time; see excuseOthers.
	returning sync.Mutex

	roster   sync.RWMutex
	monitors map[string]*monitor
	stopped  bool
}

// NewFleet returns a fleet with no members. They appear once Setup's manager has started.
func NewFleet() *Fleet {
	return &Fleet{monitors: map[string]*monitor{}, started: make(chan struct{})}
}

// Setup makes the manager run the fleet.
func (f *Fleet) Setup(mgr manager.Manager, options Options) error {
	f.options, f.client, f.reader = options, mgr.GetClient(), mgr.GetAPIReader()
	f.events = mgr.GetEventRecorder("flotilla.sh/member")
	if err := options.Metrics.Register(newCollector(f)); err != nil {
		return fmt.Errorf("register member metrics: %w", err)
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if err := f.run(ctx, mgr); err != nil && ctx.Err() == nil {
			return fmt.Errorf("watch members: %w", err)
		}
		return nil
	}))
}

// Started is closed once every stored member is being monitored.
func (f *Fleet) Started() <-chan struct{} { return f.started }

func (f *Fleet) run(ctx context.Context, mgr manager.Manager) error {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		f.roster.Lock()
		f.stopped = true
		f.roster.Unlock()
		f.running.Wait()
	}()

	informer := coreinformers.NewSecretInformer(f.options.Kube, access.Namespace, 0, cache.Indexers{})
	f.secrets = corelisters.NewSecretLister(informer.GetIndexer()).Secrets(access.Namespace)
	secrets, err := informer.AddEventHandler(onChange(f.secretChanged, f.secretChanged))
	if err != nil {
		return err
	}
	f.running.Go(func() { informer.RunWithContext(ctx) })
	clusters, err := mgr.GetCache().GetInformer(ctx, &corev1alpha1.FederatedCluster{})
	if err != nil {
		return err
	}
	members, err := clusters.AddEventHandler(onChange(func(c *corev1alpha1.FederatedCluster) { f.track(ctx, c) }, f.forget))
	if err != nil {
		return err
	}
	if cache.WaitFor(ctx, "", secrets.HasSyncedChecker(), members.HasSyncedChecker()) {
		close(f.started)
	}
	<-ctx.Done()
	return nil
}

func onChange[T any](present, absent func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { present(object.(T)) },
		UpdateFunc: func(_, object any) { present(object.(T)) },
		DeleteFunc: func(object any) { absent(mirror.Deleted[T](object)) },
	}
}

func (f *Fleet) track(ctx context.Context, cluster *corev1alpha1.FederatedCluster) {
	f.roster.Lock()
	defer f.roster.Unlock()
	m := f.monitors[cluster.Name]
	if m != nil && m.uid == cluster.UID {
		m.remember(cluster)
		m.edited.raise()
		return
	}
	if m != nil {
		m.stop()
	}
	if f.stopped {
		return
	}
	m = &monitor{
		fleet: f, name: cluster.Name, uid: cluster.UID, log: f.options.Log.WithValues("member", cluster.Name),
		edited: newSignal(), learned: newSignal(),
	}
	m.dock = tunnel.NewDock(m.edited.raise)
	m.remember(cluster)
	ctx, m.stop = context.WithCancel(ctx)
	f.monitors[cluster.Name] = m
	f.running.Go(func() { m.run(ctx) })
	f.options.Changed()
}

func (f *Fleet) forget(cluster *corev1alpha1.FederatedCluster) {
	f.roster.Lock()
	defer f.roster.Unlock()
	if m := f.monitors[cluster.Name]; m != nil && m.uid == cluster.UID {
		m.stop()
		delete(f.monitors, cluster.Name)
		f.options.Changed()
	}
}

func (f *Fleet) secretChanged(secret *corev1.Secret) {
	for _, m := range f.all() {
		if m.cluster.Load().Spec.SecretRef.Name == secret.Name {
			m.edited.raise()
		}
	}
}

func (f *Fleet) monitor(name string) *monitor {
	f.roster.RLock()
	defer f.roster.RUnlock()
	return f.monitors[name]
}

func (f *Fleet) all() []*monitor {
	f.roster.RLock()
	defer f.roster.RUnlock()
	return slices.Collect(maps.Values(f.monitors))
}

// Names lists every member, reachable or not, in order.
func (f *Fleet) Names() []string {
	f.roster.RLock()
	defer f.roster.RUnlock()
	return slices.Sorted(maps.Keys(f.monitors))
}

// Report keeps another controller's condition on a member's FederatedCluster.
// Its times are ignored, and reporting the same again costs nothing.
func (f *Fleet) Report(member string, c metav1.Condition) {
	if m := f.monitor(member); m != nil {
		m.report(metav1.Condition{Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message})
	}
}

func (f *Fleet) settingsFor(ctx context.Context, cluster *corev1alpha1.FederatedCluster) (settings, error) {
	name := cluster.Spec.SecretRef.Name
	if cluster.Spec.Connection == corev1alpha1.ConnectionAgent || name == "" {
		return settingsOf(cluster.Spec, nil), nil
	}
	secret, err := f.secrets.Get(name)
	if err != nil {
		// It may have been written a moment before the object that names it.
		secret = &corev1.Secret{}
		err = f.reader.Get(ctx, client.ObjectKey{Namespace: access.Namespace, Name: name}, secret)
	}
	if apierrors.IsNotFound(err) {
		return settingsOf(cluster.Spec, nil), nil
	}
	return settingsOf(cluster.Spec, secret), err
}

// NewBid is a hub's request for a cluster to be the member of that name.
// existing is that member's FederatedCluster, if it has one.
func NewBid(hub client.Reader, hubID, address, name string, existing *corev1alpha1.FederatedCluster) access.Bid {
	bid := access.Bid{
		Claim: access.Claim{HubID: hubID, Hub: address, Name: name},
		MemberUID: func(ctx context.Context, name string) (types.UID, error) {
			var cluster corev1alpha1.FederatedCluster
			err := hub.Get(ctx, client.ObjectKey{Name: name}, &cluster)
			return cluster.UID, client.IgnoreNotFound(err)
		},
	}
	if existing != nil {
		bid.UID, bid.ClusterID = existing.UID, existing.Annotations[access.ClusterIDAnnotation]
	}
	return bid
}
