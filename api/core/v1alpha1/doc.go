// Package v1alpha1 defines members, policies and the objects that record what
// goes to which member. Manifests written for KubeAdmiral apply unchanged.
//
// +kubebuilder:object:generate=true
// +groupName=core.kubeadmiral.io
// +groupGoName=Core
package v1alpha1
