package resource

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// secretLists say where the kinds without pods name the Secrets that they need: the path of a list, and the field of its entries.
// A ServiceAccount's "secrets" are not among them, since each cluster issues those for itself.
var secretLists = map[schema.GroupKind]struct {
	path  []string
	field string
}{
	IngressKind:        {[]string{"spec", "tls"}, "secretName"},
	ServiceAccountKind: {[]string{"imagePullSecrets"}, "name"},
}

// NamesSecrets reports whether NamedSecrets can return any for a kind.
func NamesSecrets(kind schema.GroupKind) bool {
	_, names := secretLists[kind]
	return names
}

// NamedSecrets returns the TLS Secrets of an Ingress, or the pull Secrets of a ServiceAccount.
func NamedSecrets(object *unstructured.Unstructured) (secrets []Ref) {
	list, names := secretLists[object.GroupVersionKind().GroupKind()]
	if !names {
		return nil
	}
	for _, entry := range ListAt(object.Object, list.path...) {
		if name := StringAt(entry, list.field); name != "" {
			secrets = append(secrets, Ref{SecretKind, object.GetNamespace(), name})
		}
	}
	return secrets
}
