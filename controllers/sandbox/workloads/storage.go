package workloads

import (
	"context"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/volume/ephemeral"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"
	"k8s.io/kubernetes/pkg/controller/volume/pvcprotection"
	"k8s.io/kubernetes/pkg/controller/volume/pvprotection"

	"github.com/flotilla-sh/flotilla/controllers/sandbox/simulate"
)

func newVolumeBinder(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	// It gets no volume plugins: those would touch the host's disks.
	binder, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient:                c.Client,
		SyncPeriod:                15 * time.Second,
		VolumeInformer:            core.PersistentVolumes(),
		ClaimInformer:             core.PersistentVolumeClaims(),
		ClassInformer:             c.Informers.Storage().V1().StorageClasses(),
		PodInformer:               core.Pods(),
		NodeInformer:              core.Nodes(),
		EnableDynamicProvisioning: true,
	})
	return binder.Run, err
}

func newProvisioner(ctx context.Context, c Cluster) (runFunc, error) {
	volumes, err := simulate.NewVolumes(ctx, c.Client, c.Informers)
	return volumes.Run, err
}

func newClaimProtection(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	protection, err := pvcprotection.NewPVCProtectionController(klog.FromContext(ctx), core.PersistentVolumeClaims(), core.Pods(), c.Client)
	return withWorkers(protection.Run), err
}

func newVolumeProtection(ctx context.Context, c Cluster) (runFunc, error) {
	protection, err := pvprotection.NewPVProtectionController(klog.FromContext(ctx), c.Informers.Core().V1().PersistentVolumes(), c.Client)
	return withWorkers(protection.Run), err
}

func newEphemeralVolumes(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	volumes, err := ephemeral.NewController(ctx, c.Client, core.Pods(), core.PersistentVolumeClaims())
	if err != nil {
		return nil, err
	}
	return withWorkers(volumes.Run), nil
}
