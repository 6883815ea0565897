package override

import (
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// metadata edits the object's labels or annotations. It patches key by key, so
// that the keys which delivery adds survive.
func (e *editor) metadata(field string, o corev1alpha1.StringMapOverrider) error {
	if o.Operator == addIfAbsent && len(o.Value) == 0 {
		return errNoValue(addIfAbsent)
	}
	for _, key := range slices.Sorted(maps.Keys(o.Value)) {
		path := "/metadata/" + field + "/" + escape(key)
		current := lookup(e.object.Object, path)
		var err error
		switch {
		case o.Operator == addIfAbsent:
			if current == nil {
				err = e.set(path, o.Value[key])
			}
		case o.Operator == deleteItems:
			if current != nil {
				err = e.patch(corev1alpha1.OverridePatch{Op: opRemove, Path: path})
			}
		case current == nil:
			e.note("there is no key %s to overwrite; use addIfAbsent to add it", key)
		case current != o.Value[key]:
			err = e.set(path, o.Value[key])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
