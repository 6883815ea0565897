package health

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// The reasons of notices. A notice is a problem that delivery finds with a copy which runs all the same, so nothing waits for it to end.
const (
	// ReasonFieldDropped is for fields that the user set and the member did not store.
	ReasonFieldDropped = "FieldDropped"
	// ReasonMemberWarning is for the warnings with which the member accepted the last write.
	ReasonMemberWarning = "MemberWarning"
	// ReasonWorkloadExtended is for the containers, host paths and privileges that someone else has added to a workload.
	ReasonWorkloadExtended = "WorkloadExtended"
	// ReasonClaimNotShrunk is for a volume claim that keeps a larger size than the hub sends.
	ReasonClaimNotShrunk = "ClaimNotShrunk"
	// ReasonDataKept is for a claim or a volume that was deleted and made again while its member was behind, and still holds the old data.
	ReasonDataKept = "DataKept"
)

var noticeReasons = []string{ReasonFieldDropped, ReasonMemberWarning, ReasonWorkloadExtended, ReasonClaimNotShrunk, ReasonDataKept}

// IsNotice reports whether a copy's problem is a notice.
func IsNotice(p corev1alpha1.CopyProblem) bool {
	return slices.Contains(noticeReasons, p.Reason)
}

// Notices returns those of an entry's problems that are notices.
func Notices(entry corev1alpha1.PropagationStatus) []corev1alpha1.CopyProblem {
	return slices.DeleteFunc(slices.Clone(entry.Problems), func(p corev1alpha1.CopyProblem) bool { return !IsNotice(p) })
}

// Failures returns those of an entry's problems that make its copy count as failing: all but the notices.
func Failures(entry corev1alpha1.PropagationStatus) []corev1alpha1.CopyProblem {
	return slices.DeleteFunc(slices.Clone(entry.Problems), IsNotice)
}
