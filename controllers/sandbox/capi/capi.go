// Package capi reads what Cluster API says about a Kink object: which
// cluster it is part of, whether it is paused, and what its Machine asks for.
//
// Cluster API is optional. Its objects are read, without its Go types, while
// its CRDs exist; otherwise there simply are none.
package capi

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

const group = "cluster.x-k8s.io"

// Object is what we read of a Cluster or a Machine. The fields are the same in
// every version of the contract.
type Object struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// Spec has Paused for a Cluster, and ClusterName and FailureDomain for a Machine.
type Spec struct {
	Paused            bool      `json:"paused"`
	ClusterName       string    `json:"clusterName"`
	FailureDomain     string    `json:"failureDomain"`
	InfrastructureRef Reference `json:"infrastructureRef"`
}

// Reference names a provider's object.
type Reference struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Owner returns the name of the Cluster or Machine that owns object, if any.
func Owner(object metav1.Object, kind string) string {
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == kind && schema.FromAPIVersionAndKind(owner.APIVersion, kind).Group == group {
			return owner.Name
		}
	}
	return ""
}

// Clusters is the Clusters of one namespace.
type Clusters []Object

// NameOf returns the cluster name of a KinkCluster. One that was written by hand
// has neither label nor owner at first, but a Cluster may refer to it already.
func (clusters Clusters) NameOf(kinkCluster metav1.Object) string {
	if name := kinkCluster.GetLabels()[infrav1.ClusterNameLabel]; name != "" {
		return name
	}
	if name := Owner(kinkCluster, "Cluster"); name != "" {
		return name
	}
	if cluster := referring(clusters, Reference{"KinkCluster", kinkCluster.GetName()}); cluster != nil {
		return cluster.Name
	}
	return kinkCluster.GetName()
}

// Pauses reports whether object, which is part of the named cluster, is paused.
func (clusters Clusters) Pauses(object metav1.Object, clusterName string) bool {
	_, annotated := object.GetAnnotations()[infrav1.PausedAnnotation]
	return annotated || slices.ContainsFunc(clusters, func(c Object) bool { return c.Name == clusterName && c.Spec.Paused })
}

// ManagedElsewhere reports whether something else looks after a KinkCluster.
func ManagedElsewhere(object metav1.Object) bool {
	_, annotated := object.GetAnnotations()[infrav1.ManagedByAnnotation]
	_, labelled := object.GetLabels()[infrav1.ManagedByAnnotation]
	return annotated || labelled
}

func referring(objects []Object, to Reference) *Object {
	if i := slices.IndexFunc(objects, func(o Object) bool { return o.Spec.InfrastructureRef == to }); i >= 0 {
		return &objects[i]
	}
	return nil
}
