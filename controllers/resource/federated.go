package resource

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// NewFederated returns an empty federated object of the scope that namespace implies.
func NewFederated(namespace, name string) corev1alpha1.GenericFederatedObject {
	if namespace == "" {
		return &corev1alpha1.ClusterFederatedObject{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	return &corev1alpha1.FederatedObject{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// PendingStages returns the groups of third-party controllers that have yet to process a federated object before it is delivered.
func PendingStages(federated metav1.Object) [][]string {
	var stages [][]string
	if json.Unmarshal([]byte(federated.GetAnnotations()[corev1alpha1.PendingControllersAnnotation]), &stages) != nil {
		return nil
	}
	return slices.DeleteFunc(stages, func(stage []string) bool { return len(stage) == 0 })
}

// DryRun reports whether an object is scheduled but not delivered. It has no effect once there are copies.
func DryRun(federated corev1alpha1.GenericFederatedObject) bool {
	return corev1alpha1.AnnotationMayBeTrue(federated.GetAnnotations(), corev1alpha1.DryRunAnnotation) && len(federated.GetStatus().Clusters) == 0
}

// TemplateHead returns the kind and metadata of the template, empty if it has none.
func TemplateHead(federated corev1alpha1.GenericFederatedObject) *metav1.PartialObjectMetadata {
	var head metav1.PartialObjectMetadata
	if json.Unmarshal(federated.GetSpec().Template.Raw, &head) != nil {
		return &metav1.PartialObjectMetadata{}
	}
	return &head
}

// Generated reports whether the hub made a federated object for a source. Otherwise a user wrote it.
func Generated(federated metav1.Object) bool {
	return federated.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] != ""
}

// SourceUID is the UID that copies are annotated with: the source's, or without a source the federated object's.
func SourceUID(federated metav1.Object) types.UID {
	return cmp.Or(types.UID(federated.GetAnnotations()[corev1alpha1.SourceUIDAnnotation]), federated.GetUID())
}
