package inventory

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// newClaimCache indexes only the claims that hold data. Err leaves it out: a member that hides its claims still runs work.
func newClaimCache(changed func(namespace string)) *watch.Cache[*corev1.PersistentVolumeClaim] {
	return watch.New(watch.Options[*corev1.PersistentVolumeClaim]{
		Index: func(claim *corev1.PersistentVolumeClaim) []string {
			if !resource.HoldsData(claim) {
				return nil
			}
			return []string{claim.Namespace}
		},
		Changed: func(before, after *corev1.PersistentVolumeClaim, _ bool) {
			if resource.HoldsData(before) != resource.HoldsData(after) || (resource.HoldsData(after) && !sameMetadata(before, after)) {
				changed(cmp.Or(before, after).Namespace)
			}
		},
		StateChanged: func() { changed(metav1.NamespaceAll) },
	})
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
	for _, key := range []string{corev1alpha1.MovableAnnotation, resource.ClaimOfCopyAnnotation} {
		if value, ok := claim.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	return trimmed
}

// Claims returns what is known of a namespace's volume claims, as trimClaim and trimStatefulSet leave them.
// Callers must not change them. They are unknown until they have been listed, and while their watch fails.
func (i *Inventory) Claims(namespace string) decide.Claims {
	switch state := i.claims.State(); {
	case state.Current() && !i.statefulSets.State().Listing():
		bound := i.claims.ByIndex(namespace)
		slices.SortFunc(bound, func(a, b *corev1.PersistentVolumeClaim) int { return cmp.Compare(a.Name, b.Name) })
		return decide.Claims{State: decide.ClaimsCurrent, Bound: bound, OwnedStatefulSets: i.statefulSets.ByIndex(namespace)}
	case apierrors.IsNotFound(state.Err) && !state.Listed:
		return decide.Claims{State: decide.ClaimsCurrent} // A member that does not serve claims has none.
	case apierrors.IsForbidden(state.Err):
		return decide.Claims{State: decide.ClaimsForbidden}
	}
	return decide.Claims{State: decide.ClaimsUnknown}
}

// newStatefulSetCache indexes only the StatefulSets that have an owner and use claims. They are
// all that leads from a custom resource to its data, if its operator leaves the claims to Kubernetes.
func newStatefulSetCache(changed func(namespace string)) *watch.Cache[*unstructured.Unstructured] {
	linksClaims := func(set *unstructured.Unstructured) bool {
		return set != nil && len(set.GetOwnerReferences()) > 0 && resource.UsesClaims(set)
	}
	return watch.New(watch.Options[*unstructured.Unstructured]{
		Index: func(set *unstructured.Unstructured) []string {
			if !linksClaims(set) {
				return nil
			}
			return []string{set.GetNamespace()}
		},
		Changed: func(before, after *unstructured.Unstructured, _ bool) {
			if linksClaims(before) != linksClaims(after) || (linksClaims(after) && before.GetGeneration() != after.GetGeneration()) {
				changed(cmp.Or(before, after).GetNamespace())
			}
		},
		StateChanged: func() { changed(metav1.NamespaceAll) },
	})
}

// trimStatefulSet keeps the owners, and what resource.UsesClaim reads.
func trimStatefulSet(set *appsv1.StatefulSet) *unstructured.Unstructured {
	var templates, volumes []any
	for _, template := range set.Spec.VolumeClaimTemplates {
		templates = append(templates, map[string]any{"metadata": map[string]any{"name": template.Name}})
	}
	for _, volume := range set.Spec.Template.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			volumes = append(volumes, map[string]any{"persistentVolumeClaim": map[string]any{"claimName": claim.ClaimName}})
		}
	}
	trimmed := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"volumeClaimTemplates": templates, "template": map[string]any{"spec": map[string]any{"volumes": volumes}}},
	}}
	trimmed.SetNamespace(set.Namespace)
	trimmed.SetName(set.Name)
	trimmed.SetUID(set.UID)
	trimmed.SetResourceVersion(set.ResourceVersion)
	trimmed.SetGeneration(set.Generation)
	trimmed.SetOwnerReferences(set.OwnerReferences)
	return trimmed
}
