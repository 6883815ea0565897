package rollup

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// volumeClaim is Bound once it is bound wherever a workload uses it. Elsewhere a
// volume that waits for its first consumer never binds.
func volumeClaim(_ Input, source *corev1.PersistentVolumeClaim, reports []report[corev1.PersistentVolumeClaim]) corev1.PersistentVolumeClaimStatus {
	unused := func(r report[corev1.PersistentVolumeClaim]) bool { return !r.used }
	if used := slices.DeleteFunc(slices.Clone(reports), unused); len(used) > 0 {
		reports = used
	}

	status := corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	for _, r := range reports {
		s := r.copy.Status
		switch {
		case !r.present:
			// A member that does not answer has not unbound its volume.
			return source.Status
		case r.health.State != health.Complete:
			return corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
		case status.Capacity == nil || s.Capacity.Storage().Cmp(*status.Capacity.Storage()) < 0:
			status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: s.AccessModes, Capacity: s.Capacity}
		}
	}
	return status
}
