package deliver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// memberObject is the metadata of any object in a member.
type memberObject struct {
	metav1.Object
	ref resource.Ref
}

func memberObjectOf(object *unstructured.Unstructured) memberObject {
	return memberObject{object, resource.RefOf(object)}
}

// describe names an object as kubectl takes it. The namespace is left out if it is the one given.
func describe(ref resource.Ref, namespace string) string {
	name := ref.KindName()
	if ref.Namespace != namespace {
		name += " -n " + ref.Namespace
	}
	return name
}

// survey follows owner references in one namespace of a member, or in all. It asks the member, and lists
// each kind at most once, so it serves a single attempt.
type survey struct {
	*session
	namespace string

	listsMu sync.Mutex
	lists   map[schema.GroupKind]map[types.UID]memberObject
}

func (s *session) survey(namespace string) *survey {
	return &survey{session: s, namespace: namespace, lists: map[schema.GroupKind]map[types.UID]memberObject{}}
}

// list returns the objects of a kind, sorted by name. It is safe for concurrent use.
func (v *survey) list(ctx context.Context, kind corev1alpha1.APIResource) ([]memberObject, error) {
	objects := v.member.Metadata.Resource(kind.GVR()).Namespace("")
	if kind.Scope == apiextensionsv1.NamespaceScoped {
		objects = v.member.Metadata.Resource(kind.GVR()).Namespace(v.namespace)
	}
	var found []memberObject
	byUID := map[types.UID]memberObject{}
	err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return objects.List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		head := item.(*metav1.PartialObjectMetadata)
		object := memberObject{head, resource.Ref{GroupKind: kind.GVK().GroupKind(), Namespace: head.Namespace, Name: head.Name}}
		found, byUID[head.UID] = append(found, object), object
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", kind.GVR().GroupResource(), err)
	}
	v.listsMu.Lock()
	defer v.listsMu.Unlock()
	v.lists[kind.GVK().GroupKind()] = byUID
	slices.SortFunc(found, func(a, b memberObject) int { return cmp.Compare(a.ref.Key(), b.ref.Key()) })
	return found, nil
}

// owner returns the object that a reference names, or nil if that has gone.
// served is false if the member has no such kind, so that its garbage collector never acts on the reference.
func (v *survey) owner(ctx context.Context, reference metav1.OwnerReference) (owner *memberObject, served bool, err error) {
	gvk := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	if _, listed := v.lists[gvk.GroupKind()]; !listed {
		kind, err := v.resolve(ctx, gvk)
		if err == nil {
			_, err = v.list(ctx, kind)
		}
		if apierrors.IsNotFound(err) {
			v.lists[gvk.GroupKind()] = nil
		} else if err != nil {
			return nil, false, err
		}
	}
	objects := v.lists[gvk.GroupKind()]
	if object, exists := objects[reference.UID]; exists {
		return &object, true, nil
	}
	return nil, objects != nil, nil
}

// resolve finds the resource of a kind. It asks the member only about a kind that is new there.
func (v *survey) resolve(ctx context.Context, gvk schema.GroupVersionKind) (corev1alpha1.APIResource, error) {
	if cluster := v.Catalog.Member(v.member.Name); cluster != nil {
		for _, known := range cluster.Status.APIResourceTypes {
			if known.GVK() == gvk {
				return known, nil
			}
		}
	}
	list, err := v.member.Kube.Discovery().ServerResourcesForGroupVersionWithContext(ctx, gvk.GroupVersion().String())
	if err != nil {
		return corev1alpha1.APIResource{}, fmt.Errorf("look up kind %s: %w", gvk.GroupKind(), err)
	}
	for _, served := range list.APIResources {
		if served.Kind == gvk.Kind && !strings.Contains(served.Name, "/") {
			return inventory.KindOf(gvk.GroupVersion(), served), nil
		}
	}
	return corev1alpha1.APIResource{}, apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group}, gvk.Kind)
}

// descends reports whether any chain of an object's owners reaches the object with this UID.
func (v *survey) descends(ctx context.Context, object metav1.Object, ancestor types.UID) (bool, error) {
	seen := sets.New[types.UID]()
	for pending := object.GetOwnerReferences(); len(pending) > 0; pending = pending[1:] {
		reference := pending[0]
		if reference.UID == ancestor {
			return true, nil
		}
		if seen.Has(reference.UID) || isNamespace(reference) {
			continue
		}
		seen.Insert(reference.UID)
		owner, _, err := v.owner(ctx, reference)
		if err != nil {
			return false, err
		}
		if owner != nil {
			pending = slices.Concat(pending, owner.GetOwnerReferences())
		}
	}
	return false, nil
}

// goesWith reports whether an object would go if the chosen ones did. Like the garbage collector,
// it takes an object to go once every one of its owners has. dependents are those that led to it.
func (v *survey) goesWith(ctx context.Context, object memberObject, chosen func(memberObject) bool, dependents ...types.UID) (bool, error) {
	if object.GetDeletionTimestamp() != nil {
		orphansThem := len(dependents) > 0 && slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents)
		return !orphansThem, nil
	}
	if chosen(object) {
		return true, nil
	}
	if len(object.GetOwnerReferences()) == 0 || slices.Contains(dependents, object.GetUID()) {
		return false, nil
	}
	for _, reference := range object.GetOwnerReferences() {
		// To be owned by one's namespace is to have no owner.
		if isNamespace(reference) {
			return false, nil
		}
		owner, served, err := v.owner(ctx, reference)
		if err != nil || !served {
			return false, err
		}
		if owner == nil {
			continue
		}
		if goes, err := v.goesWith(ctx, *owner, chosen, append(dependents, object.GetUID())...); err != nil || !goes {
			return false, err
		}
	}
	return true, nil
}

func isNamespace(reference metav1.OwnerReference) bool {
	return reference.APIVersion == "v1" && reference.Kind == resource.NamespaceKind.Kind
}

// listWhole returns the objects of a resource, sorted by name, and the version of the list. A member that lacks the resource has none.
func (s *session) listWhole(ctx context.Context, gvr schema.GroupVersionResource, namespace string) (objects []*unstructured.Unstructured, version string, err error) {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := s.member.Dynamic.Resource(gvr).Namespace(namespace).List(ctx, options)
		if err == nil {
			version = page.GetResourceVersion()
		}
		return page, err
	}).List(ctx, metav1.ListOptions{})
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			objects = append(objects, item.(*unstructured.Unstructured))
			return nil
		})
	}
	if client.IgnoreNotFound(err) != nil {
		return nil, "", fmt.Errorf("list %s: %w", gvr.GroupResource(), err)
	}
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects, version, nil
}
