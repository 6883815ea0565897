// Package dropped finds the fields that a user set and a member did not store.
//
// An API server discards what it does not know, what is behind a feature gate
// that is off, and what a CRD's schema leaves out. Managed fields cannot tell the
// user's fields from the hub's defaults, so a field counts as a default if the
// hub would fill in the same value without it. The package does no I/O.
package dropped

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Write is one object that a member has accepted.
type Write struct {
	Sent, Stored *unstructured.Unstructured
	// Unknown are the paths that the member has called unknown. One older than Kubernetes 1.25 names none.
	Unknown []string
	// CRD returns the hub's definition of the kind, or nil.
	CRD func() *unstructured.Unstructured
}

// Fields returns the dotted paths of what the member has dropped, leaving out what makes no difference to the object.
func (w Write) Fields() (names []string) {
	sent := content(w.Sent)
	paths := slices.DeleteFunc(missing(nil, sent, w.Stored.Object), w.storedElsewhere)
	if len(paths) == 0 {
		return nil
	}
	withDefaults, typed := defaulter(w.Sent.GroupVersionKind(), w.CRD)
	whole := withDefaults(w.Sent.DeepCopy().Object)
	for _, p := range paths {
		value, refilled := p.in(whole), p.in(withDefaults(without(w.Sent.Object, p)))
		var matters bool
		switch {
		case value == nil:
			// The hub's own types have no place for it: it is empty, or an override has misspelt it.
			matters = !isZero(p.in(sent))
		case refilled != nil || typed:
			matters = !reflect.DeepEqual(value, refilled)
		default:
			// A webhook that is written in Go drops zero values, which then mean the same as none.
			matters = !isZero(value) || slices.Contains(w.Unknown, p.indexed())
		}
		if matters {
			names = append(names, p.String())
		}
	}
	return slices.Compact(names)
}

// Regained reports whether a member that has dropped something of sent from stored keeps it in trial.
func Regained(sent, stored, trial *unstructured.Unstructured) bool {
	fields := content(sent)
	still := missing(nil, fields, trial.Object)
	return slices.ContainsFunc(missing(nil, fields, stored.Object), func(p path) bool {
		return !slices.ContainsFunc(still, func(other path) bool { return slices.Equal(p, other) })
	})
}

func content(object *unstructured.Unstructured) map[string]any {
	fields := maps.Clone(object.Object)
	delete(fields, "metadata")
	delete(fields, "status")
	return fields
}

// without returns a copy of an object that lacks one field, or has an empty entry in place of one in a list.
func without(object map[string]any, p path) map[string]any {
	object = runtime.DeepCopyJSON(object)
	last := p[len(p)-1]
	switch parent := p[:len(p)-1].in(object).(type) {
	case map[string]any:
		delete(parent, last.name)
	case []any:
		parent[last.index] = map[string]any{}
	}
	return object
}

// storedElsewhere reports whether a field only repeats another, which the member has.
func (w Write) storedElsewhere(p path) bool {
	name := p.String()
	switch w.Sent.GroupVersionKind().GroupKind() {
	case resource.SecretKind:
		return name == "stringData"
	case resource.ServiceKind:
		addresses, _ := p.in(w.Sent.Object).([]any)
		return name == "spec.clusterIPs" && len(addresses) == 1
	case resource.PVCKind:
		return name == "spec.dataSourceRef" && resource.ValueAt(w.Stored.Object, "spec", "dataSource") != nil
	case resource.PodKind:
		// The hub turns a container's annotation into spec.containers[i].securityContext.appArmorProfile.
		return len(p) == 5 && strings.HasSuffix(name, ".securityContext.appArmorProfile") &&
			w.Stored.GetAnnotations()[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+p[2].name] != ""
	}
	return false
}

func isZero(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}
