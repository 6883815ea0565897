package view

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// explainUnsentCRD says why a CRD goes to no member, and what would take it there.
func (s state) explainUnsentCRD(ctx context.Context, hub client.Reader, e *Explanation, ref overview.Ref, crd *unstructured.Unstructured) {
	if corev1alpha1.AnnotationMayBeTrue(crd.GetAnnotations(), corev1alpha1.DisableFollowingAnnotation) {
		e.Summary = fmt.Sprintf("It goes to no member: it has no policy label, and its annotation %s keeps it from following. Members need their own.", corev1alpha1.DisableFollowingAnnotation)
		e.next("To let it follow roles and resources:", kubectl(ref, "annotate", corev1alpha1.DisableFollowingAnnotation+"-"))
		s.adviseBinding(e, ref, crd)
		return
	}
	e.Summary = "It is in no member: it has no policy label, and nothing takes it along. " +
		"A CRD follows the roles that name its resource, and its resources in a namespace that is placed as a whole."
	if roles := rolesNaming(ctx, hub, ref.Name); len(roles) > 0 {
		var names []string
		for _, role := range roles {
			names = append(names, role.Argument()+namespaceFlag(role))
		}
		e.note("Roles that name it, but take it nowhere", shortList(names))
		e.next("To see where the first of them goes:", explainCommand(roles[0]))
	}
	s.adviseBinding(e, ref, crd)
}

// rolesNaming returns the hub's roles that name a CRD's resource, as far as the caller may list them.
func rolesNaming(ctx context.Context, hub client.Reader, crd string) (roles []overview.Ref) {
	for _, kind := range []schema.GroupKind{resource.ClusterRoleKind, resource.RoleKind} {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.WithVersion("v1"))
		if hub.List(ctx, &list) != nil {
			continue
		}
		for _, object := range list.Items {
			role := resource.AsRole(&object)
			if role != nil && slices.ContainsFunc(resource.NamedResources(role), func(named schema.GroupResource) bool { return resource.NamesCRD(named, crd) }) {
				roles = append(roles, overview.RefOf(resource.RefOf(&object)))
			}
		}
	}
	return roles
}

// noteUnsentCRD tells of a custom resource whose CRD the hub sends nowhere, if some member does not serve its kind.
func (s state) noteUnsentCRD(ctx context.Context, hub client.Reader, e *Explanation, o *overview.Object) {
	config := s.Type(o.GroupKind())
	if config == nil || !resource.MayHaveCRD(o.GroupKind()) {
		return
	}
	ref, crd := resource.CRDRef(config), &metav1.PartialObjectMetadata{}
	if sent := s.ObjectOf[ref]; resource.Builtin(ref, crd) || (sent != nil && len(sent.Placed) > 0) {
		return
	}
	var lacking []string
	for _, member := range s.Clusters {
		isKind := func(served corev1alpha1.APIResource) bool { return served.Group == o.Group && served.Kind == o.Kind }
		if served := member.Status.APIResourceTypes; len(served) > 0 && !slices.ContainsFunc(served, isKind) {
			lacking = append(lacking, member.Name)
		}
	}
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind(ref.Kind))
	if len(lacking) > 0 && hub.Get(ctx, client.ObjectKey{Name: ref.Name}, crd) == nil {
		e.note("Its CRD", fmt.Sprintf("%s goes to no member, and is missing in %s.", ref.Name, shortList(lacking)))
		e.next("To see why its CRD goes nowhere:", explainCommand(overview.RefOf(ref)))
	}
}
