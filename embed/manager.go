package embed

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/flotilla-sh/flotilla/controllers/ctrl"
	"github.com/flotilla-sh/flotilla/controllers/queue"
)

// ownConfig is how the hub's controllers reach its API.
func (p *parts) ownConfig() *rest.Config {
	own := p.plane.RESTConfig()
	own.UserAgent = "flotilla"
	// Warnings on apply are for people.
	own.WarningHandler, own.WarningHandlerWithContext = nil, rest.NoWarnings{}
	return own
}

func newManager(p *parts) (ctrl.Manager, error) {
	return ctrl.NewManager(p.ownConfig(), ctrl.Options{
		Scheme: p.client.Scheme(),
		Logger: p.log,
		BaseContext: func() context.Context {
			return queue.WithMetrics(logr.NewContext(context.Background(), p.log), p.queues)
		},
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultTransform: dropManagedFields},
		Controller: config.Controller{
			// Names are unique in a hub, but not in a process.
			SkipNameValidation: new(true),
			Logger:             p.log,
		},
		GracefulShutdownTimeout: new(30 * time.Second),
	})
}

// dropManagedFields spares Services, where managed fields tell what the user
// chose from what the hub allocated.
func dropManagedFields(object any) (any, error) {
	if u, ok := object.(*unstructured.Unstructured); ok && u.GetKind() == "Service" && u.GetAPIVersion() == "v1" {
		return object, nil
	}
	if _, ok := object.(*corev1.Service); ok {
		return object, nil
	}
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

// runManager returns when the caches are full and the controllers are starting.
func runManager(ctx context.Context, p *parts) error {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := p.manager.Start(logr.NewContext(p.life, p.log)); err != nil {
			p.fail(fmt.Errorf("run controllers: %w", err))
		}
	}()
	p.onClose(func() error {
		<-stopped
		return nil
	})
	select {
	case <-p.manager.Elected():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
