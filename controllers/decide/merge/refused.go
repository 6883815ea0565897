package merge

import (
	"regexp"
	"slices"
	"strings"
)

// Some fields exclude each other, as a probe's handlers do, and some mean nothing alone. No schema says which, so the
// member's refusal tells when an addition cannot stay beside the hub's fields.

var index = regexp.MustCompile(`\[[^\]]*\]`)

func withoutIndexes(fields []string) (plain []string) {
	for _, field := range fields {
		plain = append(plain, index.ReplaceAllString(field, ""))
	}
	return plain
}

// refusedAround reports whether the member has refused a field, something in it, or something beside it.
func (m *merger) refusedAround(at path) bool {
	parent := strings.Join(at.fields[:len(at.fields)-1], ".")
	return slices.ContainsFunc(m.refused, func(field string) bool { return strings.HasPrefix(field+".", parent+".") || parent == "" })
}

// dropRivals takes the additions out of a refused map in which the hub changes a field. If the refusal names some of them, only those go.
func (m *merger) dropRivals(at place, merged map[string]any) {
	if len(m.refused) == 0 || at.stays {
		return
	}
	here := strings.Join(at.path.fields, ".")
	var additions, named []string
	changes, refused := false, slices.Contains(m.refused, here)
	for _, field := range m.refused {
		rest, within := strings.CutPrefix(field, here+".")
		refused = refused || (within && !strings.Contains(rest, "."))
	}
	for name, value := range merged {
		child := at.path.field(name)
		if at.wanted.field(name).present {
			changes = changes || !some(value).equal(at.live.field(name))
		} else if !m.retains(child) && (m.Stays == nil || !m.Stays(child.fields)) {
			additions = append(additions, name)
			if slices.Contains(m.refused, here+"."+name) {
				named = append(named, name)
			}
		}
	}
	if len(named) > 0 {
		additions = named
	}
	if changes && refused {
		for _, name := range additions {
			delete(merged, name)
		}
	}
}
