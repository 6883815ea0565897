package decide

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// usedByRole returns what a role is empty without: the CRDs whose resources it names, or the ClusterRoles
// that it aggregates. It lists only what is on the hub, since most resources that roles name have no CRD.
func (f *federation) usedByRole(object *unstructured.Unstructured) (used []resource.Ref) {
	role := resource.AsRole(object)
	if role == nil {
		return nil
	}
	if role.AggregationRule != nil {
		return f.aggregatedBy(role)
	}
	for _, named := range resource.NamedResources(role) {
		candidates := []resource.Ref{{GroupKind: resource.CRDKind, Name: named.String()}}
		if named.Resource == rbacv1.ResourceAll {
			candidates = f.world.SourcesOfKind(resource.CRDKind)
		}
		for _, crd := range candidates {
			if resource.NamesCRD(named, crd.Name) && !resource.Builtin(crd, &metav1.ObjectMeta{}) && f.world.HasSource(crd) {
				used = append(used, crd)
			}
		}
	}
	return used
}

// aggregatedBy returns the ClusterRoles from which a member fills in an aggregated one. It leaves out those that would
// widen the member's default roles, and those that aggregate this one in turn, since roles that follow each other would never leave.
func (f *federation) aggregatedBy(role *rbacv1.ClusterRole) (parts []resource.Ref) {
	var all []*rbacv1.ClusterRole
	for _, ref := range f.world.SourcesOfKind(resource.ClusterRoleKind) {
		if other := resource.AsRole(f.world.Source(ref)); other != nil && !resource.Builtin(ref, other) {
			all = append(all, other)
		}
	}
	above := sets.New(role.Name)
	for waiting := []*rbacv1.ClusterRole{role}; len(waiting) > 0; waiting = waiting[1:] {
		for _, other := range all {
			if !above.Has(other.Name) && resource.Aggregates(other, waiting[0]) {
				above.Insert(other.Name)
				waiting = append(waiting, other)
			}
		}
	}
	for _, part := range slices.DeleteFunc(all, func(other *rbacv1.ClusterRole) bool {
		return above.Has(other.Name) || resource.WidensDefaultRoles(other) || !resource.Aggregates(role, other)
	}) {
		parts = append(parts, resource.Ref{GroupKind: resource.ClusterRoleKind, Name: part.Name})
	}
	return parts
}

// IsOnlyAPart reports whether the copy is a ClusterRole that nothing sends to the member but the roles
// that aggregate it. needing are the objects that need it.
func (d Delivery) IsOnlyAPart(needing []corev1alpha1.GenericFederatedObject) bool {
	if d.Type.GVK().GroupKind() != resource.ClusterRoleKind || placedUnled(d.Federated.GetSpec()).Has(d.Member) {
		return false
	}
	return !slices.ContainsFunc(needing, func(leader corev1alpha1.GenericFederatedObject) bool {
		return resource.SourceRef(leader).GroupKind != resource.ClusterRoleKind && resource.IsPlaced(leader.GetSpec(), d.Member)
	})
}
