package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/controlplane"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

const (
	loopback   = "127.0.0.1"
	retryStart = 10 * time.Second
)

// An instance is one attempt to run a sandbox. Only its cluster's reconcile starts and stops it.
type instance struct {
	port  int32
	hosts []string
	abort context.CancelFunc
	// previous is why the attempt before this one failed.
	previous error

	// started is closed when the fields below it are set.
	started chan struct{}
	plane   *controlplane.Plane
	err     error
	ended   time.Time
}

func (i *instance) starting() bool {
	select {
	case <-i.started:
		return false
	default:
		return true
	}
}

func (i *instance) stop() error {
	i.abort()
	<-i.started
	if i.plane == nil {
		return nil
	}
	return i.plane.Close()
}

func (s *Sandboxes) instance(uid types.UID) *instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instances[uid]
}

// plane returns nil unless the sandbox is running.
func (s *Sandboxes) plane(uid types.UID) *controlplane.Plane {
	if i := s.instance(uid); i != nil && !i.starting() {
		return i.plane
	}
	return nil
}

// run starts or restarts the sandbox to match its spec, and returns a blocker until it does.
func (s *Sandboxes) run(ctx context.Context, cluster *infrav1.KinkCluster) error {
	endpoint := cluster.Spec.ControlPlaneEndpoint
	hosts := []string{endpoint.Host}
	i := s.instance(cluster.UID)
	var previous error
	if i != nil && !i.starting() && i.err != nil && time.Since(i.ended) >= retryStart {
		previous = i.err
	}
	if i == nil || i.port != endpoint.Port || previous != nil {
		s.stop(cluster)
		i = &instance{port: endpoint.Port, hosts: hosts, previous: previous, started: make(chan struct{})}
		if err := s.start(ctx, cluster, i); err != nil {
			return err
		}
	}

	switch starting := i.starting(); {
	case starting && i.previous == nil:
		return blockedf(infrav1.StartingReason, "The control plane is starting.")
	case starting:
		return startFailed(i.previous)
	case i.err != nil:
		return startFailed(i.err)
	case !slices.Equal(i.hosts, hosts):
		if err := i.plane.Server.SetHosts(hosts); err != nil {
			return fmt.Errorf("renew the serving certificate: %w", err)
		}
		i.hosts = hosts
	}
	return nil
}

func startFailed(err error) error {
	return blockedf(infrav1.StartFailedReason, "The control plane could not start: %v. It is tried again; to start afresh, delete the KinkCluster.", err)
}

func (s *Sandboxes) start(ctx context.Context, cluster *infrav1.KinkCluster, i *instance) error {
	authority, err := s.authority(cluster)
	if err != nil {
		return err
	}
	// Listening first makes an early client wait instead of fail.
	listener, err := listen(i.port)
	if errors.Is(err, syscall.EADDRINUSE) {
		return blockedf(infrav1.PortInUseReason, "Another program is listening on port %d. Stop it, or change spec.controlPlaneEndpoint.port.", i.port)
	} else if err != nil {
		return blockedf(infrav1.StartFailedReason, "Cannot listen on port %d: %v. Change spec.controlPlaneEndpoint.port.", i.port, err)
	}
	key, allocation := client.ObjectKeyFromObject(cluster), allocationOf(cluster)
	config := controlplane.Config{
		Name:       cluster.Spec.MemberName,
		Database:   s.path(cluster.UID, storage.SandboxDatabase),
		Disposable: s.options.Disposable,
		Authority:  authority,
		Listener:   listener,
		Hosts:      i.hosts,
		Pods:       allocation.Pods,
		Services:   allocation.Services,
		Machines:   machineSource{s, key},
		Log:        s.options.Log.WithValues("sandbox", key.String()),
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.instances == nil {
		return errors.Join(errors.New("the hub is stopping"), listener.Close())
	}
	s.instances[cluster.UID] = i
	// A reconcile's context lasts as long as its controller.
	starting, abort := context.WithCancel(ctx)
	i.abort = abort
	go func() {
		defer abort()
		s.startSlots <- struct{}{}
		i.plane, i.err = controlplane.Start(starting, config)
		i.ended = time.Now()
		<-s.startSlots
		close(i.started)
		s.clusterQueue.Add(queue.Normal, key)
		s.enqueueMachinesOf(key)
	}()
	return nil
}

// stop halts a sandbox, if it runs, and keeps its data.
func (s *Sandboxes) stop(cluster client.Object) {
	s.mu.Lock()
	i := s.instances[cluster.GetUID()]
	delete(s.instances, cluster.GetUID())
	s.mu.Unlock()
	if i == nil {
		return
	}
	if err := i.stop(); err != nil {
		s.options.Log.Error(err, "The sandbox did not stop cleanly", "sandbox", client.ObjectKeyFromObject(cluster).String())
	}
	s.enqueueMachinesOf(client.ObjectKeyFromObject(cluster))
}

func (s *Sandboxes) authority(cluster *infrav1.KinkCluster) (*pki.Authority, error) {
	authority, err := pki.Open(s.path(cluster.UID, storage.Keys))
	if err != nil {
		return nil, startFailed(err)
	}
	return authority, nil
}

func listen(port int32) (net.Listener, error) {
	return net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(int(port))))
}

func portFree(port int32) bool {
	listener, err := listen(port)
	return err == nil && listener.Close() == nil
}
