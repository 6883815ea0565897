package member

import corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"

// These conditions are true while a member has yet to make up for what it missed. Package status reports them.
const (
	ConditionPendingRemovals corev1alpha1.ClusterConditionType = "PendingRemovals"
	ConditionOwedJobs        corev1alpha1.ClusterConditionType = "OwedJobs"
)
