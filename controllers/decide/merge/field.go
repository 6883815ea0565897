package merge

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Field is a value in an object, which knows where it is and who wrote it.
type Field struct {
	Value  any
	path   path
	owners owners
}

// Root returns a whole object as a Field.
func Root(object *unstructured.Unstructured) Field {
	return Field{Value: object.Object, owners: ownersOf(object.GetManagedFields())}
}

// At returns the fields at a dotted path below this one. The step "*" stands for each entry of a list or a map.
func (f Field) At(dotted string) (found []Field) {
	if dotted == "" {
		return []Field{f}
	}
	step, rest, _ := strings.Cut(dotted, ".")
	fields, names := some(f.Value).fields(), []string{step}
	if step == "*" {
		names = slices.Sorted(maps.Keys(fields))
		key := f.owners.entryKey()
		for _, entry := range some(f.Value).entries() {
			var element fieldpath.PathElement
			if key != nil {
				element = key(entry)
			}
			found = append(found, Field{entry, f.path.entry(entry), f.owners.child(element)}.At(rest)...)
		}
	}
	for _, name := range names {
		if fields[name] != nil {
			found = append(found, Field{fields[name], f.path.field(name), f.owners.field(name)}.At(rest)...)
		}
	}
	return found
}

// Path is as Rules.Retained takes it.
func (f Field) Path() string { return f.path.dotted }

// Name is that of a list entry, or empty.
func (f Field) Name() string { return nameOf(f.Value) }

// Manager is who, other than the hub, wrote the value. It is empty if nobody is on record, as for what admission has injected.
func (f Field) Manager() string {
	if manager := f.owners.writer(); manager != resource.FieldManager {
		return manager
	}
	return ""
}
