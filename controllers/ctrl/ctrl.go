// Package ctrl stands in for controller-runtime's root package, which nothing
// in the hub may import: it registers a -kubeconfig flag, and a program that
// embeds a hub and has its own flag of that name would panic at start.
package ctrl

import (
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The root package's names for types.
type (
	Manager = manager.Manager
	Options = manager.Options
	Request = reconcile.Request
	Result  = reconcile.Result
)

// The root package's names for functions.
var (
	NewManager             = manager.New
	NewControllerManagedBy = builder.ControllerManagedBy
	LoggerFrom             = log.FromContext
)
