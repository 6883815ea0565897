package resource

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// HasPods reports whether the objects of a kind say what pods to run. Its type config may be nil.
func HasPods(kind schema.GroupKind, config *corev1alpha1.FederatedTypeConfig) bool {
	_, builtin := podspec.Path(kind)
	return builtin || (config != nil && len(config.Spec.PathDefinition.PodTemplates) > 0)
}

// UsedByPods returns what a pod, or a workload's pods, cannot start without.
func UsedByPods(workload *unstructured.Unstructured) []Ref {
	spec, err := podspec.Of(workload)
	if spec == nil || err != nil {
		return nil
	}
	return usedByPod(spec, workload.GetNamespace())
}

// UsedByPodTemplates is UsedByPods for a custom workload, whose type config says where its pod templates are.
func UsedByPodTemplates(workload *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) (used []Ref) {
	if workload.GetNamespace() == "" {
		return nil
	}
	for _, spec := range podspec.At(workload.Object, config.Spec.PathDefinition.PodTemplates) {
		used = append(used, usedByPod(spec, workload.GetNamespace())...)
	}
	return used
}

func usedByPod(spec *corev1.PodSpec, namespace string) (used []Ref) {
	add := func(kind schema.GroupKind, name string) {
		if name != "" {
			used = append(used, Ref{GroupKind: kind, Namespace: namespace, Name: name})
		}
	}
	if spec.ServiceAccountName != "default" {
		add(ServiceAccountKind, spec.ServiceAccountName)
	}
	for _, secret := range spec.ImagePullSecrets {
		add(SecretKind, secret.Name)
	}
	for _, config := range podspec.ConfigReferences(spec) {
		add(schema.GroupKind{Kind: config.Kind}, config.Name)
	}
	for _, v := range spec.Volumes {
		add(PVCKind, orZero(v.PersistentVolumeClaim).ClaimName)
		add(SecretKind, orZero(v.AzureFile).SecretName)
		for _, driver := range []*corev1.LocalObjectReference{
			orZero(v.CSI).NodePublishSecretRef, orZero(v.CephFS).SecretRef, orZero(v.Cinder).SecretRef, orZero(v.FlexVolume).SecretRef,
			orZero(v.ISCSI).SecretRef, orZero(v.RBD).SecretRef, orZero(v.ScaleIO).SecretRef, orZero(v.StorageOS).SecretRef,
		} {
			add(SecretKind, orZero(driver).Name)
		}
	}
	return used
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
