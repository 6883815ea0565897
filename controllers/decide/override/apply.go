package override

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	opAdd     = "add"
	opRemove  = "remove"
	opReplace = "replace"
	opTest    = "test"

	finalizersPath = "/metadata/finalizers"
)

// Apply patches the object, or leaves it untouched and says why not.
//
// Beyond RFC 6902, the default operation is replace, which also creates a
// missing key of an existing map; and labels, annotations and finalizers count
// as present even when empty. Whatever path a patch takes, it may not change
// which object this is.
func Apply(object *unstructured.Unstructured, patches []corev1alpha1.OverridePatch) error {
	if len(patches) == 0 {
		return nil
	}
	patched := object.DeepCopy()
	for _, p := range patches {
		p.Op = cmp.Or(p.Op, opReplace)
		if err := applyOne(patched.Object, p); err != nil {
			return fmt.Errorf("cannot %s %s: %w", p.Op, p.Path, err)
		}
	}
	for _, path := range []string{"/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/generateName"} {
		if before := lookup(object.Object, path); fmt.Sprint(before) != fmt.Sprint(lookup(patched.Object, path)) {
			return fmt.Errorf("an override may not change %s", path)
		}
	}
	if err := tidyMetadata(patched); err != nil {
		return err
	}
	object.Object = patched.Object
	return nil
}

func applyOne(object map[string]any, p corev1alpha1.OverridePatch) error {
	if !slices.Contains([]string{opAdd, opRemove, opReplace, opTest}, p.Op) {
		return errors.New("the operation must be add, remove, replace or test")
	}
	if !strings.HasPrefix(p.Path, "/") && p.Path != "" {
		return errors.New("the path must start with /")
	}
	if metadata, ok := object["metadata"].(map[string]any); ok {
		for name, empty := range map[string]any{"labels": map[string]any{}, "annotations": map[string]any{}, "finalizers": []any{}} {
			if metadata[name] == nil && within(p.Path, "/metadata/"+name) {
				metadata[name] = empty
			}
		}
	}
	if p.Path != "" {
		parentPath := p.Path[:strings.LastIndex(p.Path, "/")]
		switch lookup(object, parentPath).(type) {
		case map[string]any:
			if p.Op == opReplace {
				p.Op = opAdd
			}
		case []any:
		default:
			return fmt.Errorf("the object has no map or list at %s; add that first", parentPath)
		}
	}

	value := p.Value.Raw
	if len(bytes.TrimSpace(value)) == 0 {
		value = []byte("null")
	}
	operation, err := json.Marshal([]map[string]any{{"op": p.Op, "path": p.Path, "value": apiextensionsv1.JSON{Raw: value}}})
	if err != nil {
		return err
	}
	patch, err := jsonpatch.DecodePatch(operation)
	if err != nil {
		return err
	}
	document, err := json.Marshal(object)
	if err != nil {
		return err
	}
	switch document, err = patch.Apply(document); {
	case errors.Is(err, jsonpatch.ErrTestFailed):
		return errors.New("the object has another value there")
	case errors.Is(err, jsonpatch.ErrMissing), errors.Is(err, jsonpatch.ErrInvalidIndex):
		return errors.New("the object has nothing there")
	case err != nil:
		return err
	}
	clear(object)
	return json.Unmarshal(document, &object)
}

// tidyMetadata refuses values that the accessors of an unstructured object
// would silently drop, and removes what applyOne and repeated patches leave behind.
func tidyMetadata(object *unstructured.Unstructured) error {
	metadata, _ := object.Object["metadata"].(map[string]any)
	for _, name := range []string{"annotations", "labels"} {
		values, _, err := unstructured.NestedStringMap(metadata, name)
		if metadata[name] != nil && err != nil {
			return fmt.Errorf("an override must leave /metadata/%s a map of strings; quote numbers and booleans", name)
		}
		if len(values) == 0 {
			delete(metadata, name)
		}
	}
	finalizers, _, err := unstructured.NestedStringSlice(metadata, "finalizers")
	if metadata["finalizers"] != nil && err != nil {
		return fmt.Errorf("an override must leave %s a list of strings", finalizersPath)
	}
	var distinct []string
	for _, finalizer := range finalizers {
		if !slices.Contains(distinct, finalizer) {
			distinct = append(distinct, finalizer)
		}
	}
	object.SetFinalizers(distinct)
	return nil
}

// lookup follows a JSON pointer. It returns nil if nothing is there.
func lookup(value any, pointer string) any {
	for _, token := range strings.Split(pointer, "/")[1:] {
		switch parent := value.(type) {
		case map[string]any:
			value = parent[strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~")]
		case []any:
			i, err := strconv.Atoi(token)
			if i < 0 {
				i += len(parent) // The patch library counts these from the end.
			}
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			value = parent[i]
		default:
			return nil
		}
	}
	return value
}

func escape(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

func within(path, parent string) bool {
	return path == parent || strings.HasPrefix(path, parent+"/")
}
