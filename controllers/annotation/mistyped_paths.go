package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// MistypedPaths warns of each path in a retain-fields value that an object lacks, and that is near one which it has.
// Any other path may name a field that only a member sets.
func MistypedPaths(object map[string]any, value string) (warnings []string) {
	paths, _ := ParseRetainFields(value) // Unreadable tells of the rest.
	for _, path := range paths {
		meant, _ := correct(object, path)
		if top, _, _ := strings.Cut(path, "."); meant == path && object[top] == nil {
			if below, found := correct(object["spec"], path); found {
				meant = "spec." + below
			}
		}
		if meant != path {
			warnings = append(warnings, fmt.Sprintf("Annotation %s names %s, which this object does not have. Did you mean %s?", corev1alpha1.RetainFieldsAnnotation, path, meant))
		}
	}
	return warnings
}

// correct returns a path below a value with its slips put right, and whether the value has that path.
func correct(value any, path string) (meant string, found bool) {
	children := childrenOf(value)
	// A name may hold dots, so the longest comes first.
	names := slices.SortedFunc(maps.Keys(children), func(a, b string) int { return strings.Compare(b, a) })
	steps := strings.Split(path, ".")
	descend := func(name string, used int) (string, bool) {
		if used == len(steps) {
			return name, true
		}
		rest, found := correct(children[name], strings.Join(steps[used:], "."))
		return name + "." + rest, found
	}
	for _, exact := range []bool{true, false} {
		for _, name := range names {
			used := min(strings.Count(name, ".")+1, len(steps))
			if written := strings.Join(steps[:used], "."); written == name || (!exact && isSlip(written, name)) {
				return descend(name, used)
			}
		}
	}
	if list, isList := value.([]any); isList {
		if index, err := strconv.Atoi(steps[0]); err == nil && index >= 0 && index < len(list) && nameOf(list[index]) != "" {
			return descend(nameOf(list[index]), 1)
		}
	}
	return path, false
}

// childrenOf returns an object's fields, or a list's entries by their names.
func childrenOf(value any) map[string]any {
	list, isList := value.([]any)
	if !isList {
		fields, _ := value.(map[string]any)
		return fields
	}
	entries := map[string]any{}
	for _, entry := range list {
		if name := nameOf(entry); name != "" {
			entries[name] = entry
		}
	}
	return entries
}

func nameOf(entry any) string {
	fields, _ := entry.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

// isSlip allows fewer edits in a short name, which is near many others.
func isSlip(written, name string) bool {
	return message.Within(min(len(name)/4, 2), strings.ToLower(written), strings.ToLower(name))
}
