package workloads

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/informers"
)

// controllers is everything that a sandbox runs beyond what every control plane
// does: garbage collection, namespace deletion and role aggregation.
func controllers(f informers.SharedInformerFactory) []controller {
	core, apps, batch := f.Core().V1(), f.Apps().V1(), f.Batch().V1()
	claims := []trigger{{informer: core.PersistentVolumeClaims().Informer()}, {informer: core.PersistentVolumes().Informer()}}
	jobs := []trigger{{informer: batch.Jobs().Informer()}}
	services := []trigger{{core.Services().Informer(), func(o any) bool { return o.(*corev1.Service).Spec.Selector != nil }}}
	return []controller{
		{name: "scheduler", build: newScheduler},
		{name: "node lifecycle", build: newNodeLifecycle},
		{name: "taint eviction", build: newTaintEviction},
		{name: "service account", build: newServiceAccounts},
		{name: "root certificate", build: newRootCAPublisher},
		{name: "Deployment", build: newDeployments},
		{name: "ReplicaSet", build: newReplicaSets},
		{name: "EndpointSlice", build: newEndpointSlices},

		{"ReplicationController", newReplicationControllers, []trigger{{informer: core.ReplicationControllers().Informer()}}},
		{"StatefulSet", newStatefulSets, []trigger{{informer: apps.StatefulSets().Informer()}}},
		{"DaemonSet", newDaemonSets, []trigger{{informer: apps.DaemonSets().Informer()}}},
		{"Job", newJobs, jobs},
		{"finished Job clean-up", newJobTTL, jobs},
		{"CronJob", newCronJobs, []trigger{{informer: batch.CronJobs().Informer()}}},
		{"disruption budget", newDisruptionBudgets, []trigger{{informer: f.Policy().V1().PodDisruptionBudgets().Informer()}}},
		{"quota", newQuotas, []trigger{{informer: core.ResourceQuotas().Informer()}}},
		{"volume binding", newVolumeBinder, claims},
		{"volume provisioning", newProvisioner, claims},
		{"claim protection", newClaimProtection, claims},
		{"volume protection", newVolumeProtection, claims},
		{"ephemeral volume", newEphemeralVolumes, []trigger{{core.Pods().Informer(), hasEphemeralVolume}}},
		{"Endpoints", newEndpoints, services},
		{"Endpoints mirroring", newEndpointsMirror, []trigger{{core.Endpoints().Informer(), isHandWritten}}},
		{"token", newTokens, []trigger{{core.Secrets().Informer(), isTokenSecret}}},
	}
}

func hasEphemeralVolume(object any) bool {
	return slices.ContainsFunc(object.(*corev1.Pod).Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}

func isHandWritten(object any) bool {
	labels := object.(interface{ GetLabels() map[string]string }).GetLabels()
	return labels["endpoints.kubernetes.io/managed-by"] == "" && labels[discoveryv1.LabelSkipMirror] != "true"
}

func isTokenSecret(object any) bool {
	return object.(*corev1.Secret).Type == corev1.SecretTypeServiceAccountToken
}
