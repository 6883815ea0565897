package simulate

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// nodeWait is how long a pod that names its node may wait for that node to appear.
const nodeWait = 40 * time.Second

// collectOrphanedPod deletes a pod that no kubelet will ever finish. Kubernetes' own pod
// garbage collector links in the whole kubelet, which registers flags in the host program.
func (k *Kubelet) collectOrphanedPod(ctx context.Context, pod *corev1.Pod) (time.Duration, error) {
	node, _ := k.nodes.Get(pod.Spec.NodeName) // It fails only for an absent node.
	// A Node comes back for as long as it has a machine.
	if node == nil && k.Machines.Get(pod.Spec.NodeName) != nil {
		return nodeWait, nil
	}
	if ended, wait := isOrphaned(pod, node, time.Now()); !ended {
		return wait, nil
	}
	// A Job counts a pod only once it has a final phase.
	if !podutil.IsPodTerminal(pod) {
		failed := pod.DeepCopy()
		failed.Status.Phase = corev1.PodFailed
		if _, err := k.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, failed, metav1.UpdateOptions{}); client.IgnoreNotFound(err) != nil {
			return 0, fmt.Errorf("fail a pod without a node: %w", err)
		}
	}
	return 0, k.deletePod(ctx, pod)
}

// isOrphaned takes a nil node for one that does not exist. wait is when to look again, or zero.
func isOrphaned(pod *corev1.Pod, node *corev1.Node, now time.Time) (ended bool, wait time.Duration) {
	deleted := pod.DeletionTimestamp != nil
	switch {
	case node != nil && deleted:
		return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }), nodeWait
	case node != nil, pod.Spec.NodeName == "" && !deleted:
		return false, 0
	case deleted:
		return true, 0
	}
	wait = pod.CreationTimestamp.Add(nodeWait).Sub(now)
	return wait <= 0, wait
}
