package v1alpha1

import (
	"strconv"
	"strings"
)

// AnnotationIsTrue reports whether an annotation says true, in any letter case.
func AnnotationIsTrue(annotations map[string]string, key string) bool {
	on, _ := strconv.ParseBool(strings.ToLower(annotations[key])) // What cannot be read is refused or reported elsewhere.
	return on
}
