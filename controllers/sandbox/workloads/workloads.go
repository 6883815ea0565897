// Package workloads runs Kubernetes' own controllers in a sandbox.
//
// The scheduler and what every Deployment needs run from the start. Each other
// controller starts when the first object that needs it appears, so that a
// sandbox pays only for what it is used for.
package workloads

import (
	"context"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	volumecommon "k8s.io/kubernetes/pkg/controller/volume/common"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

// Cluster is the control plane that the controllers work on.
type Cluster struct {
	Config    *rest.Config
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	RootCA    []byte
	// Tokens signs the tokens in service account Secrets.
	Tokens serviceaccount.TokenGenerator
	Log    logr.Logger
}

// runFunc runs until its context ends.
type runFunc = func(context.Context)

type controller struct {
	name  string
	build func(context.Context, Cluster) (runFunc, error)
	// after lists the objects that call for the controller. With none, it always runs.
	after []trigger
}

type trigger struct {
	informer cache.SharedInformer
	// matches narrows the trigger down; nil takes any object.
	matches func(any) bool
}

// Start returns once the controllers are running. They are added to running,
// even if Start fails, and stop when ctx ends.
func Start(ctx context.Context, c Cluster, running *sync.WaitGroup) error {
	// These controllers' errors are about what users put in the sandbox, are retried, and show there as events.
	ctx = logr.NewContext(ctx, logfilter.Debug(c.Log))
	// The volume controllers start at the same moment. Each adds this index if it is missing, and one that loses that race fails.
	if err := volumecommon.AddPodPVCIndexerIfNotPresent(c.Informers.Core().V1().Pods().Informer().GetIndexer()); err != nil {
		return fmt.Errorf("index pods by their volume claims: %w", err)
	}
	var runs []runFunc
	// A controller shuts its queues down only when it runs, so each one that was built is run.
	defer func() {
		for _, run := range runs {
			running.Go(func() { run(ctx) })
		}
	}()
	for _, entry := range controllers(c.Informers) {
		build := entry.construct
		if len(entry.after) > 0 {
			build = entry.onDemand
		}
		run, err := build(ctx, c)
		if err != nil {
			return fmt.Errorf("set up the %s controller: %w", entry.name, err)
		}
		runs = append(runs, run)
	}
	return Sync(ctx, c.Informers)
}

// Sync starts the informers registered so far and waits for their first lists.
func Sync(ctx context.Context, factory informers.SharedInformerFactory) error {
	factory.StartWithContext(ctx)
	return factory.WaitForCacheSyncWithContext(ctx).AsError()
}

func (entry controller) onDemand(_ context.Context, c Cluster) (runFunc, error) {
	needed := make(chan struct{})
	fire := sync.OnceFunc(func() { close(needed) })
	for _, t := range entry.after {
		look := func(object any) {
			if t.matches == nil || t.matches(object) {
				fire()
			}
		}
		handler := cache.ResourceEventHandlerFuncs{AddFunc: look, UpdateFunc: func(_, object any) { look(object) }}
		if _, err := t.informer.AddEventHandlerWithResyncPeriod(handler, 0); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context) {
		select {
		case <-ctx.Done():
			return
		case <-needed:
		}
		run, err := entry.construct(ctx, c)
		if err == nil {
			err = Sync(ctx, c.Informers)
			defer run(ctx)
		}
		if err != nil && ctx.Err() == nil {
			c.Log.Error(err, "A sandbox controller could not start", "controller", entry.name)
		}
	}, nil
}

const workers = 2

func withWorkers(run func(context.Context, int)) runFunc {
	return func(ctx context.Context) { run(ctx, workers) }
}
