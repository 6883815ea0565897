package workloads

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	kubecontroller "k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/cronjob"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/replication"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/ttlafterfinished"
	"k8s.io/kubernetes/pkg/controller/util/consistency"
)

func newDeployments(ctx context.Context, c Cluster) (runFunc, error) {
	apps := c.Informers.Apps().V1()
	deployments, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), c.Informers.Core().V1().Pods(), c.Client)
	return withWorkers(deployments.Run), err
}

// newReplicaSets avoids the usual constructor, whose check for a stale cache
// writes errors to the process-wide log on every rollout. Expectations, which
// stay, already keep it from making too many pods.
func newReplicaSets(ctx context.Context, c Cluster) (runFunc, error) {
	events := record.NewBroadcaster(record.WithContext(ctx))
	pods := kubecontroller.RealPodControl{KubeClient: c.Client, Recorder: events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "replicaset-controller"})}
	return withWorkers(replicaset.NewBaseController(klog.FromContext(ctx),
		c.Informers.Apps().V1().ReplicaSets(), c.Informers.Core().V1().Pods(), c.Client, replicaset.BurstReplicas,
		appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), "replicaset_controller", "replicaset",
		pods, events, replicaset.DefaultReplicaSetControllerFeatures(), consistency.NewNoopConsistencyStore()).Run), nil
}

func newReplicationControllers(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	return withWorkers(replication.NewReplicationManager(ctx, core.Pods(), core.ReplicationControllers(), c.Client, replication.BurstReplicas).Run), nil
}

func newStatefulSets(ctx context.Context, c Cluster) (runFunc, error) {
	core, apps := c.Informers.Core().V1(), c.Informers.Apps().V1()
	return withWorkers(statefulset.NewStatefulSetController(ctx,
		core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(), apps.ControllerRevisions(), c.Client).Run), nil
}

func newDaemonSets(ctx context.Context, c Cluster) (runFunc, error) {
	core, apps := c.Informers.Core().V1(), c.Informers.Apps().V1()
	daemons, err := daemon.NewDaemonSetsController(ctx,
		apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(), c.Client, flowcontrol.NewBackOff(time.Second, 15*time.Minute))
	return withWorkers(daemons.Run), err
}

func newJobs(ctx context.Context, c Cluster) (runFunc, error) {
	// The last two informers serve gang scheduling, which is off.
	jobs, err := job.NewController(ctx, c.Client, c.Informers.Core().V1().Pods(), c.Informers.Batch().V1().Jobs(), nil, nil)
	return withWorkers(jobs.Run), err
}

func newJobTTL(ctx context.Context, c Cluster) (runFunc, error) {
	return withWorkers(ttlafterfinished.New(ctx, c.Informers.Batch().V1().Jobs(), c.Client).Run), nil
}

func newCronJobs(ctx context.Context, c Cluster) (runFunc, error) {
	batch := c.Informers.Batch().V1()
	cronJobs, err := cronjob.NewControllerV2(ctx, batch.Jobs(), batch.CronJobs(), c.Client)
	return withWorkers(cronJobs.Run), err
}

func newDisruptionBudgets(ctx context.Context, c Cluster) (runFunc, error) {
	core, apps, discovery := c.Informers.Core().V1(), c.Informers.Apps().V1(), c.Client.Discovery()
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery))
	scales, err := scale.NewForConfig(rest.CopyConfig(c.Config), mapper, dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(discovery))
	if err != nil {
		return nil, err
	}
	budgets := disruption.NewDisruptionController(ctx, core.Pods(), c.Informers.Policy().V1().PodDisruptionBudgets(),
		core.ReplicationControllers(), apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(), c.Client, mapper, scales, discovery)
	return withWorkers(budgets.Run), nil
}
