package message

import (
	"fmt"
	"maps"
	"slices"
)

// Count is a number with its noun: "1 copy", "2 copies".
func Count(n int, singular, plural string) string {
	if n == 1 {
		return "1 " + singular
	}
	return fmt.Sprintf("%d %s", n, plural)
}

// CopiesFrom takes the number of copies that each member loses: "5 copies: 3 from lima, 2 from oslo".
func CopiesFrom(byMember map[string]int) string {
	total, members := 0, slices.Sorted(maps.Keys(byMember))
	parts := make([]string, len(members))
	for i, member := range members {
		total, parts[i] = total+byMember[member], fmt.Sprintf("%d from %s", byMember[member], member)
	}
	if len(members) == 1 {
		return Count(total, "copy", "copies") + " from " + members[0]
	}
	return Count(total, "copy", "copies") + ": " + List(parts, ", ", 10)
}
