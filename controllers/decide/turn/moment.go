package turn

import (
	"cmp"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// closeTogether is how much later than a write the hub may have noted its time.
const closeTogether = time.Minute

// Compare orders two moments, as cmp.Compare does numbers. Revisions order those that are close together.
// Times order the rest, since a restore can set the revision back.
func Compare(a, b corev1alpha1.Moment) int {
	if a.Revision > 0 && b.Revision > 0 && a.Time.Sub(b.Time.Time).Abs() <= closeTogether {
		return cmp.Compare(a.Revision, b.Revision)
	}
	return a.Time.Compare(b.Time.Time)
}

// Changed is when a Job was made, or when another workload last changed. Without a record, it is when the federated object was made.
func Changed(federated corev1alpha1.GenericFederatedObject) corev1alpha1.Moment {
	if changed := federated.GetSpec().Changed; changed != nil {
		return *changed
	}
	return corev1alpha1.Moment{Time: federated.GetCreationTimestamp()}
}
