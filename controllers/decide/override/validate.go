package override

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

const (
	// MaxRules is the most rules that one policy may have.
	MaxRules = 1000
	// MaxOverriders is the most entries that one rule may have in all its lists.
	MaxOverriders = 1000
)

// Validate finds what can never work in a policy, whatever it is applied to.
func Validate(spec *corev1alpha1.OverridePolicySpec, path *field.Path) field.ErrorList {
	path = path.Child("overrideRules")
	if len(spec.OverrideRules) > MaxRules {
		return field.ErrorList{field.TooMany(path, len(spec.OverrideRules), MaxRules)}
	}
	var errs field.ErrorList
	for i, rule := range spec.OverrideRules {
		if rule.TargetClusters != nil {
			errs = append(errs, match.Validate(rule.TargetClusters.ClusterAffinity, path.Index(i).Child("targetClusters", "clusterAffinity"))...)
		}
		if rule.Overriders != nil {
			errs = append(errs, validateOverriders(rule.Overriders, path.Index(i).Child("overriders"))...)
		}
	}
	return errs
}

func validateOverriders(o *corev1alpha1.Overriders, path *field.Path) field.ErrorList {
	if n := len(o.Image) + len(o.Command) + len(o.Args) + len(o.Envs) + len(o.Annotations) + len(o.Labels) + len(o.JsonPatch); n > MaxOverriders {
		return field.ErrorList{field.TooMany(path, n, MaxOverriders)}
	}
	var errs field.ErrorList
	for i, entry := range o.Image {
		for j, operation := range entry.Operations {
			if err := checkImageValue(operation); err != nil {
				errs = append(errs, field.Invalid(path.Child("image").Index(i).Child("operations").Index(j).Child("value"), operation.Value, err.Error()))
			}
		}
	}
	needsValue := func(list string, i int, operator string, values int) {
		if values == 0 && (operator == appendItems || operator == addIfAbsent) {
			errs = append(errs, field.Required(path.Child(list).Index(i).Child("value"), errNoValue(operator).Error()))
		}
	}
	for i, entry := range o.Command {
		needsValue("command", i, entry.Operator, len(entry.Value))
	}
	for i, entry := range o.Args {
		needsValue("args", i, entry.Operator, len(entry.Value))
	}
	for i, entry := range o.Envs {
		needsValue("envs", i, entry.Operator, len(entry.Value))
	}
	for i, entry := range o.Annotations {
		needsValue("annotations", i, entry.Operator, len(entry.Value))
	}
	for i, entry := range o.Labels {
		needsValue("labels", i, entry.Operator, len(entry.Value))
	}
	for i, entry := range o.JsonPatch {
		errs = append(errs, validateJSONPatch(entry, path.Child("jsonpatch").Index(i))...)
	}
	return errs
}

func validateJSONPatch(o corev1alpha1.JsonPatchOverrider, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	// There is no from field, so move and copy have nothing to work with.
	if operations := []string{opAdd, opRemove, opReplace, opTest}; o.Operator != "" && !slices.Contains(operations, o.Operator) {
		errs = append(errs, field.NotSupported(path.Child("operator"), o.Operator, operations))
	}
	switch {
	case o.Path != "" && !strings.HasPrefix(o.Path, "/"):
		errs = append(errs, field.Invalid(path.Child("path"), o.Path, "must be a JSON pointer such as /spec/replicas"))
	case o.Operator != opTest && slices.Contains([]string{"/kind", "/metadata/name", "/metadata/namespace", "/metadata/generateName"}, o.Path):
		errs = append(errs, field.Invalid(path.Child("path"), o.Path, "a copy keeps the kind, name and namespace of its source"))
	}
	return errs
}
