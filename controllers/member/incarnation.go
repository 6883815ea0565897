package member

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// KeepIncarnation puts a member's incarnation back into an update that lacks it, as "kubectl replace" sends.
// The member would otherwise be its first incarnation again, and that one's agent would be let in.
func KeepIncarnation() admission.MutationInterface {
	return typed.Mutating(func(_ admission.Attributes, member, old metav1.Object) error {
		if old == nil || member.GetAnnotations()[health.IncarnationAnnotation] != "" {
			return nil
		}
		if incarnation := old.GetAnnotations()[health.IncarnationAnnotation]; incarnation != "" {
			member.SetAnnotations(labels.Merge(member.GetAnnotations(), labels.Set{health.IncarnationAnnotation: incarnation}))
		}
		return nil
	}, corev1alpha1.Resource("federatedclusters"))
}
