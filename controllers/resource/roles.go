package resource

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AsRole reads a Role or a ClusterRole, whose fields include a Role's. It is nil for any other object, and for nil.
func AsRole(object *unstructured.Unstructured) *rbacv1.ClusterRole {
	if object == nil || !slices.Contains([]schema.GroupKind{RoleKind, ClusterRoleKind}, object.GroupVersionKind().GroupKind()) {
		return nil
	}
	role := &rbacv1.ClusterRole{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, role) != nil {
		return nil
	}
	return role
}

// NamedResources returns the resources that a role's rules name, and that a CRD could define. A subresource stands
// for its resource, and rbacv1.ResourceAll for all of its group. A rule for every group names none, or an administrator's
// role would name them all. Nor does an aggregated role, whose rules are those of others.
func NamedResources(role *rbacv1.ClusterRole) (named []schema.GroupResource) {
	if role.AggregationRule != nil {
		return nil
	}
	for _, rule := range role.Rules {
		for _, group := range rule.APIGroups {
			for _, path := range rule.Resources {
				plural, _, _ := strings.Cut(path, "/")
				if group == CRDKind.Group && plural == "customresourcedefinitions" {
					for _, crd := range rule.ResourceNames {
						named = append(named, schema.ParseGroupResource(crd))
					}
				} else if MayHaveCRD(schema.GroupKind{Group: group}) {
					named = append(named, schema.GroupResource{Group: group, Resource: plural})
				}
			}
		}
	}
	return named
}

// NamesCRD reports whether one of NamedResources stands for the CRD of that name.
func NamesCRD(named schema.GroupResource, crd string) bool {
	defined := schema.ParseGroupResource(crd)
	return named == defined || (named.Resource == rbacv1.ResourceAll && named.Group == defined.Group)
}

// Aggregates reports whether a ClusterRole takes the rules of another by its labels.
// A selector that needs no label, as an empty one or one with only NotIn, names none.
func Aggregates(role *rbacv1.ClusterRole, part metav1.Object) bool {
	return role.AggregationRule != nil && slices.ContainsFunc(role.AggregationRule.ClusterRoleSelectors, func(selector metav1.LabelSelector) bool {
		parsed, err := metav1.LabelSelectorAsSelector(&selector)
		return err == nil && !parsed.Matches(labels.Set{}) && parsed.Matches(labels.Set(part.GetLabels()))
	})
}

// WidensDefaultRoles reports whether every cluster adds a ClusterRole's rules to its own view, edit or admin.
func WidensDefaultRoles(role metav1.Object) bool {
	return slices.ContainsFunc([]string{"view", "edit", "admin"}, func(name string) bool {
		return role.GetLabels()[rbacv1.GroupName+"/aggregate-to-"+name] == "true"
	})
}

// BoundRole returns the role that a RoleBinding or ClusterRoleBinding grants.
func BoundRole(binding *unstructured.Unstructured) Ref {
	name := StringAt(binding.Object, "roleRef", "name")
	if StringAt(binding.Object, "roleRef", "kind") == RoleKind.Kind {
		return Ref{RoleKind, binding.GetNamespace(), name}
	}
	return Ref{ClusterRoleKind, "", name}
}
