package v1alpha1

import (
	"slices"
	"strconv"
	"strings"
)

// ParseBoolean reads true or false in any letter case, and 1 or 0.
func ParseBoolean(text string) (value, readable bool) {
	value, err := strconv.ParseBool(strings.ToLower(text))
	return value, err == nil
}

// AnnotationIsTrue reports whether an annotation says true. It is for orders, which a value that cannot be read does not give.
func AnnotationIsTrue(annotations map[string]string, key string) bool {
	value, readable := booleanIn(annotations, key)
	return readable && value
}

// AnnotationMayBeTrue reports whether an annotation is there and does not say false.
// It is for safeguards, which a value that cannot be read does not switch off.
func AnnotationMayBeTrue(annotations map[string]string, key string) bool {
	if _, set := annotations[key]; !set {
		return false
	}
	value, readable := booleanIn(annotations, key)
	return value || !readable
}

func booleanIn(annotations map[string]string, key string) (value, readable bool) {
	text, set := annotations[key]
	if !set {
		return false, false
	}
	value, readable = ParseBoolean(text)
	// An earlier release took such a value for its opposite. It read "true", which the hub itself may write, as it is.
	return value != (text != "true" && slices.Contains(AwaitingRebalance(annotations), key)), readable
}

// AwaitingRebalance lists the annotations that are read as an earlier release read them, until the object is rebalanced.
func AwaitingRebalance(annotations map[string]string) []string {
	if keys := annotations[AwaitsRebalanceAnnotation]; keys != "" {
		return strings.Split(keys, ",")
	}
	return nil
}

// LabelIsFalse reports whether a label says false.
func LabelIsFalse(labels map[string]string, key string) bool {
	value, readable := ParseBoolean(labels[key])
	return readable && !value
}
