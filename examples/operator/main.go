// Command operator is an ordinary controller-runtime operator that runs against
// a hub. It turns each Site into a Deployment divided over the fleet, and
// reports where that is serving. Its test shows embed in the place of envtest.
//
//	kubectl apply -f examples/operator/crd.yaml
//	go run ./examples/operator
package main

import (
	"context"
	"log"
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, hub *rest.Config) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(hub, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := setup(manager); err != nil {
		return err
	}
	return manager.Start(ctx)
}
