package resource

import (
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Ref names a source, and with it its federated object and its copies.
type Ref struct {
	schema.GroupKind
	Namespace, Name string
}

// String is unique for each Ref.
func (r Ref) String() string {
	return r.GroupKind.String() + " " + r.Key()
}

// Key is "namespace/name", or the name of a cluster-scoped object.
func (r Ref) Key() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// KindName is "kind/name", as kubectl and flotilla's commands take it.
func (r Ref) KindName() string {
	return strings.ToLower(r.Kind) + "/" + r.Name
}

// Path is "namespace/kind/name", or KindName for a cluster-scoped object.
func (r Ref) Path() string {
	return path.Join(r.Namespace, r.KindName())
}

// Argument is KindName with the -n flag, unless the object is cluster-scoped.
func (r Ref) Argument() string {
	if r.Namespace == "" {
		return r.KindName()
	}
	return r.KindName() + " -n " + r.Namespace
}

// GetNamespace is empty for a cluster-scoped object.
func (r Ref) GetNamespace() string {
	return r.Namespace
}

// RefOf names a source or a copy.
func RefOf(object *unstructured.Unstructured) Ref {
	return Ref{object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName()}
}

// NeedRef names the object that an entry of a federated object's spec.needs refers to.
func NeedRef(need corev1alpha1.Need) Ref {
	return Ref{schema.GroupKind{Group: need.Group, Kind: need.Kind}, need.Namespace, need.Name}
}

// HasNeed reports whether some needs name an object.
func HasNeed(needs []corev1alpha1.Need, ref Ref) bool {
	return slices.ContainsFunc(needs, func(need corev1alpha1.Need) bool { return need.Name == ref.Name && NeedRef(need) == ref })
}

// LeaderRef names the object that an entry of a federated object's spec.follows refers to.
func LeaderRef(leader corev1alpha1.LeaderReference) Ref {
	return Ref{schema.GroupKind{Group: leader.Group, Kind: leader.Kind}, leader.Namespace, leader.Name}
}

// SourceRef names the source of a federated object. The namespace is always
// the object's own, whatever a hand-written template says.
func SourceRef(federated corev1alpha1.GenericFederatedObject) Ref {
	if owner := metav1.GetControllerOfNoCopy(federated); owner != nil && Generated(federated) {
		return Ref{schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind(), federated.GetNamespace(), owner.Name}
	}
	head := TemplateHead(federated)
	return Ref{head.GroupVersionKind().GroupKind(), federated.GetNamespace(), head.Name}
}

// CRDRef names the CRD that defines a type, should it be a custom one.
func CRDRef(config *corev1alpha1.FederatedTypeConfig) Ref {
	return Ref{CRDKind, "", fmt.Sprintf("%s.%s", config.Spec.SourceType.PluralName, config.Spec.SourceType.Group)}
}
