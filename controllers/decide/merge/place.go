package merge

import (
	"reflect"
)

// maybe is a value, which may be null, or none.
type maybe struct {
	value   any
	present bool
}

func some(value any) maybe { return maybe{value, true} }

func (v maybe) equal(other maybe) bool {
	return v.present == other.present && reflect.DeepEqual(v.value, other.value)
}

func (v maybe) fields() map[string]any {
	fields, _ := v.value.(map[string]any)
	return fields
}

func (v maybe) entries() []any {
	entries, _ := v.value.([]any)
	return entries
}

func (v maybe) field(name string) maybe {
	value, present := v.fields()[name]
	return maybe{value, present}
}

// place is one field or list entry, in each version of the object.
type place struct {
	path                   path
	wanted, live, accepted maybe
	sent                   *node
	owners                 owners
	// stays says that this or a field around it passes Rules.Stays.
	stays bool
	// orphanOf is the outermost map around it that the hub has stopped sending, or nil.
	orphanOf *path
}
