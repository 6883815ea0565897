package workloads

import (
	"context"
	"time"

	"k8s.io/client-go/tools/events"
	"k8s.io/kubernetes/pkg/controller/nodelifecycle"
	"k8s.io/kubernetes/pkg/controller/tainteviction"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"github.com/flotilla-sh/flotilla/controllers/sandbox/simulate"
)

// These are kube-controller-manager's defaults.
const (
	nodeMonitorPeriod      = 5 * time.Second
	nodeStartupGrace       = time.Minute
	nodeEvictionsPerSecond = 0.1
	slowEvictionsPerSecond = 0.01
	largeClusterNodes      = 50
	unhealthyZoneShare     = 0.55
)

func newScheduler(ctx context.Context, c Cluster) (runFunc, error) {
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: c.Client.EventsV1()})
	sched, err := scheduler.New(ctx, c.Client, c.Informers, nil, profile.NewRecorderFactory(broadcaster), scheduler.WithParallelism(workers))
	if err == nil {
		err = broadcaster.StartRecordingToSinkWithContext(ctx)
	}
	if err != nil {
		broadcaster.Shutdown()
		return nil, err
	}
	return func(ctx context.Context) {
		defer broadcaster.Shutdown()
		_ = sched.WaitForHandlersSync(ctx) // it fails only when ctx ends, and Run then just cleans up
		sched.Run(ctx)
	}, nil
}

func newNodeLifecycle(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	lifecycle, err := nodelifecycle.NewNodeLifecycleController(ctx,
		c.Informers.Coordination().V1().Leases(), core.Pods(), core.Nodes(), c.Informers.Apps().V1().DaemonSets(), c.Client,
		nodeMonitorPeriod, nodeStartupGrace, simulate.LeaseDuration,
		nodeEvictionsPerSecond, slowEvictionsPerSecond, largeClusterNodes, unhealthyZoneShare)
	return lifecycle.Run, err
}

func newTaintEviction(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	eviction, err := tainteviction.New(ctx, c.Client, core.Pods(), core.Nodes(), "taint-eviction-controller")
	return eviction.Run, err
}
