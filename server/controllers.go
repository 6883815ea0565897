package server

import (
	"fmt"

	"k8s.io/client-go/metadata"
	"k8s.io/kubernetes/pkg/controller/bootstrap"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
)

// startControllers runs what it takes for the API itself to keep its promises.
// Workloads are not among them.
func (p *Plane) startControllers() error {
	objects, err := metadata.NewForConfig(p.loopback)
	if err != nil {
		return err
	}
	if err := p.collectGarbage(objects); err != nil {
		return fmt.Errorf("start the garbage collector: %w", err)
	}
	if err := p.deleteNamespaces(objects); err != nil {
		return fmt.Errorf("start namespace deletion: %w", err)
	}
	roles := clusterroleaggregation.NewClusterRoleAggregation(p.informers.Rbac().V1().ClusterRoles(), p.client.RbacV1())
	p.workers.Go(func() { roles.Run(p.life, 1) })

	if p.config.Role == Hub {
		cleaner, err := bootstrap.NewTokenCleaner(p.client, p.tokens.Core().V1().Secrets(), bootstrap.DefaultTokenCleanerOptions())
		if err != nil {
			return fmt.Errorf("start token clean-up: %w", err)
		}
		p.workers.Go(func() { cleaner.Run(p.life) })
	}
	return nil
}
