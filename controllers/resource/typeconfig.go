package resource

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// TypeConfigsInForce picks one type config for each kind: the oldest, and among equals the first by name.
// One that is being deleted gives way to any that is not, so that replacing a type config keeps every decision.
func TypeConfigsInForce(configs []*corev1alpha1.FederatedTypeConfig) map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig {
	byKind := map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{}
	for _, config := range configs {
		kind := config.GVK().GroupKind()
		if chosen := byKind[kind]; chosen == nil || takesPrecedence(config, chosen) {
			byKind[kind] = config
		}
	}
	return byKind
}

func takesPrecedence(a, b *corev1alpha1.FederatedTypeConfig) bool {
	if aStays, bStays := a.DeletionTimestamp.IsZero(), b.DeletionTimestamp.IsZero(); aStays != bStays {
		return aStays
	}
	return CompareAge(a, b) < 0
}

// CompareAge orders objects with the oldest first, and by name within one second.
func CompareAge(a, b metav1.Object) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

// StatusVersions lists the versions of a CRD that have a status subresource; none for any other object.
func StatusVersions(crd *unstructured.Unstructured) []string {
	var names []string
	for _, version := range ListAt(crd.Object, "spec", "versions") {
		if crd.GetKind() == CRDKind.Kind && ObjectAt(version, "subresources", "status") != nil {
			names = append(names, StringAt(version, "name"))
		}
	}
	return names
}

// OnlyVersion returns the one version in which the hub can write a CRD's objects: the stored one, if its conversion
// webhook names a Service, behind which nothing runs on the hub. It is "" for other CRDs, and if that version is not served.
func OnlyVersion(crd map[string]any) string {
	if ObjectAt(crd, "spec", "conversion", "webhook", "clientConfig", "service") == nil {
		return ""
	}
	for _, version := range ListAt(crd, "spec", "versions") {
		if version["storage"] == true && version["served"] == true {
			return StringAt(version, "name")
		}
	}
	return ""
}
