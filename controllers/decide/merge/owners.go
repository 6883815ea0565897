package merge

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ByHand reports whether a field manager is a person's kubectl.
func ByHand(manager string) bool {
	return manager == "kubectl" || strings.HasPrefix(manager, "kubectl-") || manager == "kubectl.exe"
}

// owner is a field manager that wrote a value, or something within it.
type owner struct {
	manager string
	// here says that it wrote the value itself, and within has what it wrote inside.
	here   bool
	within *fieldpath.Set
	// lumped says that it was only the last to write some part of an atomic list or map around the value.
	lumped bool
}

type owners []owner

// ownersOf reads an object's managed fields.
func ownersOf(entries []metav1.ManagedFieldsEntry) (all owners) {
	for _, entry := range entries {
		set := &fieldpath.Set{}
		if entry.Subresource != "status" && entry.FieldsV1 != nil && set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			all = append(all, owner{manager: entry.Manager, within: set})
		}
	}
	return all
}

// author is the manager, other than the hub, that wrote most of an object's content.
func (all owners) author() (author string) {
	most := 0
	for _, o := range all {
		if size := o.within.Size() - o.within.WithPrefix(fieldpath.FieldNameElement("metadata")).Size(); size > most && o.manager != resource.FieldManager {
			author, most = o.manager, size
		}
	}
	return author
}

// atomic reports whether the managed fields say nothing of a value's parts.
func (all owners) atomic() bool {
	return !slices.ContainsFunc(all, func(o owner) bool { return !o.within.Empty() })
}

func (all owners) field(name string) owners { return all.child(fieldpath.FieldNameElement(name)) }

func (all owners) child(element fieldpath.PathElement) (found owners) {
	atomic := all.atomic()
	for _, o := range all {
		if atomic {
			found = append(found, owner{manager: o.manager, here: true, within: o.within, lumped: true})
		} else if here, within := o.within.Members.Has(element), o.within.WithPrefix(element); here || !within.Empty() {
			found = append(found, owner{manager: o.manager, here: here, within: within})
		}
	}
	return found
}

// entryKey returns what tells a list's entries apart in the member. It is nil for an atomic list, or one that nobody has written.
func (all owners) entryKey() func(entry any) fieldpath.PathElement {
	var sample fieldpath.PathElement
	for _, o := range all {
		note := func(element fieldpath.PathElement) { sample = element }
		o.within.Members.Iterate(note)
		o.within.Children.Iterate(note)
	}
	switch {
	case sample.Value != nil:
		return func(entry any) fieldpath.PathElement { return fieldpath.ValueElement(value.NewValueInterface(entry)) }
	case sample.Key != nil:
		return func(entry any) fieldpath.PathElement {
			fields, _ := entry.(map[string]any)
			var key value.FieldList
			for _, field := range *sample.Key {
				key = append(key, value.Field{Name: field.Name, Value: value.NewValueInterface(fields[field.Name])})
			}
			return fieldpath.PathElement{Key: &key}
		}
	}
	return nil
}

// only reports whether someone wrote the value itself, and all who did pass a test.
func (all owners) only(test func(owner) bool) bool {
	return slices.ContainsFunc(all, func(o owner) bool { return o.here }) && !slices.ContainsFunc(all, func(o owner) bool { return o.here && !test(o) })
}

// writer names who else has written a value or a part of it. It is the hub if nobody else has, and empty if nobody is on record.
func (all owners) writer() (manager string) {
	for _, o := range all {
		if manager == "" || manager == resource.FieldManager {
			manager = o.manager
		}
	}
	return manager
}

func isHub(o owner) bool { return o.manager == resource.FieldManager }

func isHubExactly(o owner) bool { return isHub(o) && !o.lumped }
