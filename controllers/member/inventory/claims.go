package inventory

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// newClaimCache indexes only the bound claims. Err leaves it out: a member that hides its claims still runs work.
func newClaimCache(changed func(namespace string)) *watch.Cache[*corev1.PersistentVolumeClaim] {
	return watch.New(watch.Options[*corev1.PersistentVolumeClaim]{
		Index: func(claim *corev1.PersistentVolumeClaim) []string {
			if !bound(claim) {
				return nil
			}
			return []string{claim.Namespace}
		},
		Changed: func(before, after *corev1.PersistentVolumeClaim, _ bool) {
			if bound(before) != bound(after) || (bound(after) && !sameMetadata(before, after)) {
				changed(cmp.Or(before, after).Namespace)
			}
		},
		StateChanged: func() { changed(metav1.NamespaceAll) },
	})
}

func bound(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.Status.Phase == corev1.ClaimBound
}

func sameMetadata(a, b *corev1.PersistentVolumeClaim) bool {
	return maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.OwnerReferences, b.OwnerReferences)
}

// trimClaim keeps what says whether a claim holds data, whose it is, and whether it may be left behind.
func trimClaim(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	trimmed := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion, OwnerReferences: claim.OwnerReferences,
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase},
	}
	if value, ok := claim.Annotations[corev1alpha1.MovableAnnotation]; ok {
		trimmed.Annotations = map[string]string{corev1alpha1.MovableAnnotation: value}
	}
	return trimmed
}

// Claims returns a namespace's bound volume claims, sorted by name, as trimClaim leaves them. Callers must not
// change them. current is false until they have been listed, and while their watch fails.
func (i *Inventory) Claims(namespace string) (claims []*corev1.PersistentVolumeClaim, current bool) {
	if state := i.claims.State(); !state.Current() {
		// A member that does not serve claims has none.
		return nil, apierrors.IsNotFound(state.Err) && !state.Listed
	}
	claims = i.claims.ByIndex(namespace)
	slices.SortFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int { return cmp.Compare(a.Name, b.Name) })
	return claims, true
}

// ClaimsForbidden reports whether the member refuses to show its volume claims.
func (i *Inventory) ClaimsForbidden() bool { return apierrors.IsForbidden(i.claims.State().Err) }
