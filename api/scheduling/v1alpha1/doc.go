// Package v1alpha1 defines pools of members, and the Placements that send whole
// namespaces to one member of a pool. Manifests written for kcp apply unchanged.
//
// +kubebuilder:object:generate=true
// +groupName=scheduling.kcp.io
// +groupGoName=Scheduling
package v1alpha1
