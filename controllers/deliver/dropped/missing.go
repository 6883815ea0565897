package dropped

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// step leads to a field by its name or, if index is not noIndex, to a list entry, which may have a name too.
type step struct {
	name  string
	index int
}

const noIndex = -1

type path []step

func (p path) with(s step) path { return append(slices.Clip(p), s) }

// String names a list entry by its name if it has one, as the paths of retained fields do.
func (p path) String() string { return p.format(true) }

// indexed is the path as an API server writes it.
func (p path) indexed() string { return p.format(false) }

func (p path) format(named bool) string {
	var text strings.Builder
	for _, s := range p {
		if s.index == noIndex || (named && s.name != "") {
			text.WriteString("." + s.name)
		} else {
			fmt.Fprintf(&text, "[%d]", s.index)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// in returns the value at a path, or nil.
func (p path) in(value any) any {
	for _, s := range p {
		fields, _ := value.(map[string]any)
		entries, _ := value.([]any)
		switch {
		case s.index == noIndex:
			value = fields[s.name]
		case s.index < len(entries):
			value = entries[s.index]
		default:
			return nil
		}
	}
	return value
}

// missing returns the outermost fields and named list entries that sent has and stored lacks. A changed value is not missing.
func missing(at path, sent, stored any) (paths []path) {
	switch sent := sent.(type) {
	case map[string]any:
		fields, ok := stored.(map[string]any)
		if !ok {
			return nil
		}
		for _, name := range slices.Sorted(maps.Keys(sent)) {
			switch value := sent[name]; {
			case value == nil:
			case fields[name] == nil:
				paths = append(paths, at.with(step{name, noIndex}))
			case isContainer(value):
				paths = append(paths, missing(at.with(step{name, noIndex}), value, fields[name])...)
			}
		}
	case []any:
		entries, _ := stored.([]any)
		for i, entry := range sent {
			if fields, ok := entry.(map[string]any); ok {
				name, _ := fields["name"].(string)
				paths = append(paths, missingInEntry(at.with(step{name, i}), fields, entries)...)
			}
		}
	}
	return paths
}

// missingInEntry compares a list entry with the most complete of those that it may have become, since a member's admission adds entries anywhere.
func missingInEntry(at path, sent map[string]any, stored []any) (fewest []path) {
	self, found := at[len(at)-1], false
	for offset := range stored {
		// Most entries are where they were sent.
		candidate, _ := stored[(self.index+offset)%len(stored)].(map[string]any)
		if !mayBeSame(sent, candidate, self.name) {
			continue
		}
		if paths := missing(at, sent, candidate); len(paths) == 0 {
			return nil
		} else if !found || len(paths) < len(fewest) {
			fewest, found = paths, true
		}
	}
	if !found && self.name != "" {
		return []path{at}
	}
	return fewest
}

// mayBeSame tells entries by their name or, without one, by the plain values that both have.
func mayBeSame(sent, stored map[string]any, name string) bool {
	if name != "" {
		return stored["name"] == name
	}
	for field, value := range sent {
		if other := stored[field]; other != nil && !isContainer(value) && value != other {
			return false
		}
	}
	return true
}

func isContainer(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}
