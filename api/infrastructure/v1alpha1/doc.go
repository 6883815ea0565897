// Package v1alpha1 defines sandbox clusters and their simulated machines, as a
// Cluster API infrastructure provider. Manifests written for Kink apply unchanged.
//
// +kubebuilder:object:generate=true
// +groupName=infrastructure.cluster.x-k8s.io
// +groupGoName=Infrastructure
package v1alpha1
