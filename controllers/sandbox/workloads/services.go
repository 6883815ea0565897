package workloads

import (
	"context"

	"k8s.io/kubernetes/pkg/controller/endpoint"
	"k8s.io/kubernetes/pkg/controller/endpointslice"
	"k8s.io/kubernetes/pkg/controller/endpointslicemirroring"
)

// These are kube-controller-manager's defaults.
const (
	endpointsPerSlice  = 100
	endpointsPerSubset = 1000
)

func newEndpointSlices(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	return withWorkers(endpointslice.NewController(ctx,
		core.Pods(), core.Services(), core.Nodes(), c.Informers.Discovery().V1().EndpointSlices(), endpointsPerSlice, c.Client, 0).Run), nil
}

func newEndpoints(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	return withWorkers(endpoint.NewEndpointController(ctx, core.Pods(), core.Services(), core.Endpoints(), c.Client, 0).Run), nil
}

func newEndpointsMirror(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	return withWorkers(endpointslicemirroring.NewController(ctx,
		core.Endpoints(), c.Informers.Discovery().V1().EndpointSlices(), core.Services(), endpointsPerSubset, c.Client, 0).Run), nil
}
