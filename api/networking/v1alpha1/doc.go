// Package v1alpha1 defines services and ingresses that span members. Manifests
// written for Karmada apply unchanged.
//
// +kubebuilder:object:generate=true
// +groupName=networking.karmada.io
// +groupGoName=Networking
package v1alpha1
