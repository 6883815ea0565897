package rollup

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// volumeClaim is Bound once it is bound wherever a workload uses it. Elsewhere a
// volume that waits for its first consumer never binds.
func volumeClaim(in Input, source *corev1.PersistentVolumeClaim, reports []report[corev1.PersistentVolumeClaim]) corev1.PersistentVolumeClaimStatus {
	unused := func(r report[corev1.PersistentVolumeClaim]) bool { return !r.used }
	if used := slices.DeleteFunc(slices.Clone(reports), unused); len(used) > 0 {
		reports = used
	} else if source.Status.Phase == corev1.ClaimBound && slices.ContainsFunc(in.Skipped, func(r Report) bool { return r.Used }) {
		return source.Status // Only members that are behind use it, and they have not unbound their volumes.
	}

	if slices.ContainsFunc(reports, func(r report[corev1.PersistentVolumeClaim]) bool { return r.copy.Status.Phase == corev1.ClaimLost }) {
		return corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimLost}
	}

	// The smallest volume stands for all, so an expansion shows as under way until it has ended everywhere.
	status := corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	silent := false
	for _, r := range reports {
		s := r.copy.Status
		switch {
		case !r.present:
			silent = true
		case r.health.State != health.Complete:
			return corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
		case status.Capacity == nil || s.Capacity.Storage().Cmp(*status.Capacity.Storage()) < 0:
			status = s
		}
	}
	// A member that does not answer has not unbound its volume.
	if silent {
		return source.Status
	}
	return status
}

// volume shows the first of these phases that any copy is in. Like a claim, it is Bound if it is wherever it is used.
func volume(in Input, source *corev1.PersistentVolume, reports []report[corev1.PersistentVolume]) corev1.PersistentVolumeStatus {
	if slices.ContainsFunc(reports, func(r report[corev1.PersistentVolume]) bool { return !r.present }) {
		return source.Status
	}
	status := corev1.PersistentVolumeStatus{Phase: corev1.VolumePending}
	for _, phase := range []corev1.PersistentVolumePhase{corev1.VolumeFailed, corev1.VolumePending, corev1.VolumeBound, corev1.VolumeReleased, corev1.VolumeAvailable} {
		if i := slices.IndexFunc(reports, func(r report[corev1.PersistentVolume]) bool { return r.copy.Status.Phase == phase }); i >= 0 {
			status = reports[i].copy.Status
			break
		}
	}
	// It may be bound in a member that is behind.
	if len(in.Skipped) > 0 && source.Status.Phase == corev1.VolumeBound && status.Phase == corev1.VolumeAvailable {
		return source.Status
	}
	// Left empty, the time is set by the API server.
	if status.LastPhaseTransitionTime = nil; status.Phase == source.Status.Phase {
		status.LastPhaseTransitionTime = source.Status.LastPhaseTransitionTime
	}
	return status
}
