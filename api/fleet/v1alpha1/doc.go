// Package v1alpha1 defines what the hub keeps for members that have yet to act
// on it: the orders to remove a deleted object's copies, and the Jobs that they missed.
//
// +kubebuilder:object:generate=true
// +groupName=fleet.flotilla.sh
// +groupGoName=Fleet
package v1alpha1
