package decide

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// These read into an object of any kind without copying, and give zero for what is not there.

func valueAt(object map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return value
}

func objectAt(object map[string]any, path ...string) map[string]any {
	fields, _ := valueAt(object, path...).(map[string]any)
	return fields
}

func stringAt(object map[string]any, path ...string) string {
	text, _ := valueAt(object, path...).(string)
	return text
}

func listAt(object map[string]any, path ...string) []map[string]any {
	items, _ := valueAt(object, path...).([]any)
	var list []map[string]any
	for _, item := range items {
		if fields, ok := item.(map[string]any); ok {
			list = append(list, fields)
		}
	}
	return list
}

// CountAt is the whole number at a dotted path, or 0.
func CountAt(object *unstructured.Unstructured, dotted string) int64 {
	count, _ := valueAt(object.Object, strings.Split(dotted, ".")...).(int64)
	return count
}
