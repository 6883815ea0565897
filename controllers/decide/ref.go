package decide

import (
	"path"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func policyName(policy corev1alpha1.PolicyReference) string {
	return policy.Kind + " " + path.Join(policy.Namespace, policy.Name)
}
