// Package ctrl makes the manager that runs a hub's controllers.
//
// It also stands in for controller-runtime's root package, which nothing in the
// hub may import: that registers a -kubeconfig flag, and a program that embeds
// a hub and has its own flag of that name would panic at start.
package ctrl

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/flotilla-sh/flotilla/internal/logfilter"
)

// The root package's names for types.
type (
	Manager = manager.Manager
	Request = reconcile.Request
	Result  = reconcile.Result
)

// NewControllerManagedBy is the root package's function of that name.
var NewControllerManagedBy = builder.ControllerManagedBy

// NewManager returns a manager whose runnables get the values of life, its logger among them.
func NewManager(life context.Context, hub *rest.Config, scheme *runtime.Scheme) (Manager, error) {
	return manager.New(hub, manager.Options{
		Scheme:      scheme,
		Logger:      logfilter.Library(life, logr.FromContextOrDiscard(life)),
		BaseContext: func() context.Context { return context.WithoutCancel(life) },
		Metrics:     metricsserver.Options{BindAddress: "0"},
		Cache:       cache.Options{DefaultTransform: dropManagedFields},
		// Names are unique in a hub, but not in a process.
		Controller:              config.Controller{SkipNameValidation: new(true)},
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
