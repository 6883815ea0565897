package message

import (
	"fmt"
	"slices"
	"strings"
)

// Nearest returns the candidate that is fewest edits from name, or "" if none is close.
func Nearest(name string, candidates []string) string {
	nearest, least := "", max(2, len(name)/3)+1
	for _, candidate := range candidates {
		edits := distance(strings.ToLower(name), strings.ToLower(candidate))
		if edits < least || edits == least && nearest != "" && candidate < nearest {
			nearest, least = candidate, edits
		}
	}
	return nearest
}

// Hint is a sentence that offers the nearest name, with a leading space, or "".
func Hint(name string, candidates []string) string {
	if nearest := Nearest(name, candidates); nearest != "" {
		return fmt.Sprintf(" Did you mean %q?", nearest)
	}
	return ""
}

// Within reports whether at most this many edits turn a into b.
func Within(edits int, a, b string) bool {
	return max(len(a)-len(b), len(b)-len(a)) <= edits && distance(a, b) <= edits
}

// distance counts insertions, deletions and substitutions.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitute := diagonal
			if a[i] != b[j] {
				substitute++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitute, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Misspells reports whether a list has a name that does not exist, and is near the one that may have been meant.
func Misspells(list []string, meant string, exists func(name string) bool) bool {
	return slices.ContainsFunc(list, func(name string) bool { return !exists(name) && Nearest(name, []string{meant}) != "" })
}
