package merge

import (
	"slices"
	"strings"
)

// path is where a value is in an object.
type path struct {
	// dotted names fields, and list entries by their names. It ends at a list whose entries have none.
	dotted string
	ended  bool
	// fields are the names of the fields on the way, without list entries.
	fields []string
}

func (p path) field(name string) path {
	p = p.step(name)
	p.fields = append(slices.Clip(p.fields), name)
	return p
}

func (p path) entry(entry any) path {
	name := nameOf(entry)
	p.ended = p.ended || name == ""
	return p.step(name)
}

func (p path) step(name string) path {
	if !p.ended {
		p.dotted = strings.TrimPrefix(p.dotted+"."+name, ".")
	}
	return p
}

func nameOf(entry any) string {
	fields, _ := entry.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

func hasChildren(value any) bool {
	fields, _ := value.(map[string]any)
	entries, _ := value.([]any)
	return len(fields)+len(entries) > 0
}
