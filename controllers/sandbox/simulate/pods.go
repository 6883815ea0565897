package simulate

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

func (k *Kubelet) syncPod(ctx context.Context, name cache.ObjectName, _ queue.Priority) (time.Duration, error) {
	pod, err := k.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil {
		k.addresses.release(name)
		return 0, client.IgnoreNotFound(err)
	}
	if podutil.IsPodTerminal(pod) {
		k.addresses.release(name)
	}
	state, _ := k.nodeState(pod.Spec.NodeName)
	if !state.running {
		return k.collectOrphanedPod(ctx, pod)
	}

	var wake time.Time
	if !podutil.IsPodTerminal(pod) {
		var status corev1.PodStatus
		status, wake = podStatus(pod, k.podEnvironment(pod, state))
		if !equality.Semantic.DeepEqual(status, pod.Status) {
			pod = pod.DeepCopy()
			pod.Status = status
			if pod, err = k.Client.CoreV1().Pods(name.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
				return 0, fmt.Errorf("report pod status: %w", err)
			}
		}
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace > 0 {
		return 0, k.deletePod(ctx, pod)
	}
	if wake.IsZero() {
		return 0, nil
	}
	return max(time.Until(wake), time.Millisecond), nil
}

func (k *Kubelet) podEnvironment(pod *corev1.Pod, state nodeState) podEnvironment {
	s := podEnvironment{now: time.Now(), hostIP: state.address(), podIP: state.address()}
	if !pod.Spec.HostNetwork {
		s.podIP = k.addresses.assign(pod, state.podCIDR)
	}
	if pod.Status.Phase == corev1.PodPending {
		s.missing = missingConfig(&pod.Spec, func(kind, name string) (func(string) bool, bool) {
			return k.lookUp(kind, pod.Namespace, name)
		})
	}
	return s
}

// missingConfig names the first required ConfigMap, Secret or key that is
// absent, and is empty if the pod can start.
func missingConfig(spec *corev1.PodSpec, lookUp func(kind, name string) (hasKey func(string) bool, found bool)) string {
	for _, config := range podspec.ConfigReferences(spec) {
		if ptr.Deref(config.Optional, false) {
			continue
		}
		hasKey, found := lookUp(config.Kind, config.Name)
		if !found {
			return fmt.Sprintf("%s %q not found", strings.ToLower(config.Kind), config.Name)
		}
		for _, item := range config.Items {
			if !hasKey(item.Key) {
				return fmt.Sprintf("%s %q has no key %q", strings.ToLower(config.Kind), config.Name, item.Key)
			}
		}
	}
	return ""
}

func (k *Kubelet) lookUp(kind, namespace, name string) (hasKey func(string) bool, found bool) {
	if kind == "Secret" {
		secret, err := k.secrets.Secrets(namespace).Get(name)
		return func(key string) bool { _, ok := secret.Data[key]; return ok }, err == nil
	}
	configMap, err := k.configMaps.ConfigMaps(namespace).Get(name)
	return func(key string) bool {
		_, text := configMap.Data[key]
		_, binary := configMap.BinaryData[key]
		return text || binary
	}, err == nil
}

func (k *Kubelet) deletePod(ctx context.Context, pod *corev1.Pod) error {
	err := k.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
	// A conflict means that another pod has the name by now.
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}
