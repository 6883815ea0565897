package plan

import (
	corev1 "k8s.io/api/core/v1"
)

// Fallback returns a derived Service for a member that refuses its trafficDistribution, or nil if it has none.
// Before Kubernetes 1.34 the only value is PreferClose, which means PreferSameZone and is what PreferSameNode falls back on.
// version is the member's.
func Fallback(wanted *corev1.Service, version string) *corev1.Service {
	if wanted.Spec.TrafficDistribution == nil {
		return nil
	}
	older := wanted.DeepCopy()
	older.Annotations[fallbackAnnotation] = digest(version, wanted.Spec.TrafficDistribution)
	switch *wanted.Spec.TrafficDistribution {
	case corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode:
		older.Spec.TrafficDistribution = new(preferClose)
	default:
		older.Spec.TrafficDistribution = nil
	}
	return older
}

const preferClose = "PreferClose"

// AsAccepted returns the Fallback if live shows that this version of the member has refused wanted, and otherwise wanted.
func AsAccepted(wanted, live *corev1.Service, version string) *corev1.Service {
	if older := Fallback(wanted, version); older != nil && older.Annotations[fallbackAnnotation] == live.Annotations[fallbackAnnotation] {
		return older
	}
	return wanted
}
