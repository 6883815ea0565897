// Package message builds the parts of messages for people: lists that stay short
// however large the fleet is, and suggestions for misspelt names.
package message

import (
	"fmt"
	"strings"
)

// List joins the first items and counts the rest: "a, b and 3 more".
func List(items []string, separator string, most int) string {
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], separator), len(items)-most)
}

// Sentences is List for whole sentences.
func Sentences(all []string, most int) string {
	if len(all) <= most {
		return strings.Join(all, " ")
	}
	return fmt.Sprintf("%s And %d more.", strings.Join(all[:most], " "), len(all)-most)
}
