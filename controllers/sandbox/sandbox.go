// Package sandbox runs sandboxes in the hub's process. A KinkCluster is a real
// control plane, joined as a member; a KinkMachine is a simulated Node in it.
//
// A sandbox that cannot run says why in its Ready condition, and never affects
// the hub or another sandbox.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
	"github.com/flotilla-sh/flotilla/controllers/watch"
	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/storage"
)

// Options says where a hub keeps its sandboxes.
type Options struct {
	Dir *storage.Dir
	// Disposable means that the directory will be thrown away, so writes need not reach the disk.
	Disposable bool
	// SharedDatastore means that the hub is on PostgreSQL or etcd, and so runs no sandboxes.
	SharedDatastore bool
	Problems        *problem.Recorder
	Log             logr.Logger
}

// Sandboxes runs the sandboxes of one hub.
type Sandboxes struct {
	options   Options
	allocator *allocate.Allocator
	// startSlots limits how many sandboxes start at once, so that they do not starve each other.
	startSlots                 chan struct{}
	clusterQueue, machineQueue *queue.Queue[types.NamespacedName]
	clusters                   *watch.Cache[*infrav1.KinkCluster]
	machines                   *watch.Cache[*infrav1.KinkMachine]
	capi                       *capi.Reader

	// connected is closed once Connect has set config and client. The client reads from no cache.
	connected chan struct{}
	config    *rest.Config
	client    client.Client

	mu sync.Mutex
	// keys names every KinkCluster that may hold data, a port or ranges.
	keys      map[types.UID]types.NamespacedName
	instances map[types.UID]*instance
	// blockers is what this hub last found wrong with each sandbox. Stored status may be an earlier hub's.
	blockers map[types.UID]*blocker
}

// New returns Sandboxes that run nothing until Start, and last as long as life.
func New(life context.Context, options Options) *Sandboxes {
	var hubRanges []netip.Prefix
	for text := range strings.SplitSeq(server.HubServiceCIDRs, ",") {
		hubRanges = append(hubRanges, netip.MustParsePrefix(text))
	}
	s := &Sandboxes{
		options:    options,
		allocator:  allocate.NewAllocator(hubRanges, portFree),
		startSlots: make(chan struct{}, max(4, runtime.GOMAXPROCS(0))),
		connected:  make(chan struct{}),
		keys:       map[types.UID]types.NamespacedName{},
		instances:  map[types.UID]*instance{},
		blockers:   map[types.UID]*blocker{},

		clusterQueue: queue.New(life, queue.Options[types.NamespacedName]{Name: "kinkcluster"}),
		machineQueue: queue.New(life, queue.Options[types.NamespacedName]{Name: "kinkmachine"}),
	}
	s.clusters = newCache[*infrav1.KinkCluster]("KinkClusters", s.clusterChanged)
	s.machines = newCache[*infrav1.KinkMachine]("KinkMachines", s.machineChanged)
	return s
}

// Connect must come before Start. It gives every sandbox back its port and ranges
// before any are handed out anew, and erases data that belongs to no KinkCluster.
func (s *Sandboxes) Connect(ctx context.Context, config *rest.Config, hub client.Client) error {
	s.config, s.client = config, hub
	close(s.connected)
	if s.options.SharedDatastore {
		// Any data here belongs to the SQLite hub that used this directory.
		return nil
	}
	var clusters infrav1.KinkClusterList
	if err := s.client.List(ctx, &clusters); err != nil {
		return fmt.Errorf("list KinkClusters: %w", err)
	}
	slices.SortStableFunc(clusters.Items, byPortPrecedence)
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		s.keys[cluster.UID] = client.ObjectKeyFromObject(cluster)
		if allocation := allocationOf(cluster); cluster.Status.Ready && !capi.ManagedElsewhere(cluster) {
			_, _ = s.allocator.Allocate(string(cluster.UID), allocation, nil) // its reconcile reports any refusal
		}
	}

	entries, err := os.ReadDir(s.options.Dir.Path(storage.Sandboxes))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		// The data directory may be one in which the user has a "sandboxes" of their own.
		if _, ok := s.keys[types.UID(entry.Name())]; !ok && uuid.Validate(entry.Name()) == nil {
			if err := os.RemoveAll(s.path(types.UID(entry.Name()))); err != nil {
				s.options.Log.Error(err, "Cannot erase the data of a deleted sandbox")
			}
		}
	}
	return nil
}

// Close stops every sandbox and keeps its data. Call it once Start has returned.
func (s *Sandboxes) Close() error {
	s.mu.Lock()
	instances := s.instances
	s.instances = nil
	s.mu.Unlock()

	failures := make(chan error)
	for _, i := range instances {
		go func() { failures <- i.stop() }()
	}
	var err error
	for range instances {
		err = errors.Join(err, <-failures)
	}
	return err
}

// PodDialer returns the way to the pods of a sandbox, which never touches the
// network. It stays valid while the sandbox stops and starts.
func (s *Sandboxes) PodDialer(kinkCluster types.UID) (func(ctx context.Context, address string) (net.Conn, error), bool) {
	key, ok := s.keyOf(kinkCluster)
	if !ok {
		return nil, false
	}
	return func(ctx context.Context, address string) (net.Conn, error) {
		plane := s.plane(kinkCluster)
		if plane == nil {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("sandbox %s is not running", key)}
		}
		return plane.Kubelet.DialPod(ctx, address)
	}, true
}

func (s *Sandboxes) keyOf(uid types.UID) (types.NamespacedName, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, ok := s.keys[uid]
	return key, ok
}

func (s *Sandboxes) path(uid types.UID, elem ...string) string {
	return s.options.Dir.Path(append([]string{storage.Sandboxes, string(uid)}, elem...)...)
}
