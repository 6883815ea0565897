// Package match decides whether a member fits a label selector or affinity
// terms, and says why not. Propagation and override policies share it.
package match

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const nameField = "metadata.name"

// Selector returns "" if the member has every label of the selector, and
// otherwise the first difference.
func Selector(selector map[string]string, member *corev1alpha1.FederatedCluster) (whyNot string) {
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if value, ok := member.Labels[key]; !ok || value != selector[key] {
			return fmt.Sprintf("%s, policy wants %s=%s", has(member, key), key, selector[key])
		}
	}
	return ""
}

// Terms returns "" if there are no terms or the member fits one of them, and
// otherwise why it fits none. A malformed term, once reached, rejects.
func Terms(terms []corev1alpha1.ClusterSelectorTerm, member *corev1alpha1.FederatedCluster) (whyNot string) {
	var reasons []string
	for i, term := range terms {
		if errs := validateTerm(term, field.NewPath("clusterAffinity").Index(i)); len(errs) > 0 {
			return "a term is malformed: " + errs[0].Error()
		}
		why := mismatch(term, member)
		if why == "" {
			return ""
		}
		reasons = append(reasons, why)
	}
	if len(reasons) > 1 {
		return fmt.Sprintf("fits none of %d affinity terms; for the first it %s", len(reasons), reasons[0])
	}
	return strings.Join(reasons, "")
}

func mismatch(term corev1alpha1.ClusterSelectorTerm, member *corev1alpha1.FederatedCluster) string {
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return "cannot fit an empty term"
	}
	for _, r := range term.MatchExpressions {
		if value, present := member.Labels[r.Key]; !holds(r, value, present) {
			return fmt.Sprintf("%s, policy wants %s", has(member, r.Key), describe(r))
		}
	}
	for _, r := range term.MatchFields {
		if !holds(r, member.Name, true) {
			return fmt.Sprintf("is named %s, policy wants %s", member.Name, describe(r))
		}
	}
	return ""
}

// holds expects a requirement that passed validation.
func holds(r corev1alpha1.ClusterSelectorRequirement, value string, present bool) bool {
	switch r.Operator {
	case "In":
		return present && slices.Contains(r.Values, value)
	case "NotIn":
		return !present || !slices.Contains(r.Values, value)
	case "Exists":
		return present
	case "DoesNotExist":
		return !present
	}
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return false
	}
	bound, _ := strconv.ParseInt(r.Values[0], 10, 64)
	if r.Operator == "Gt" {
		return number > bound
	}
	return number < bound
}

func has(member *corev1alpha1.FederatedCluster, key string) string {
	if value, ok := member.Labels[key]; ok {
		return fmt.Sprintf("has %s=%s", key, value)
	}
	return "has no label " + key
}

func describe(r corev1alpha1.ClusterSelectorRequirement) string {
	values := strings.Join(r.Values, ", ")
	switch r.Operator {
	case "In":
		return fmt.Sprintf("%s in (%s)", r.Key, values)
	case "NotIn":
		return fmt.Sprintf("%s not in (%s)", r.Key, values)
	case "Exists":
		return "a label " + r.Key
	case "DoesNotExist":
		return "no label " + r.Key
	case "Gt":
		return r.Key + " above " + values
	}
	return r.Key + " below " + values
}

// Validate finds the terms that no member could ever be tested against.
func Validate(terms []corev1alpha1.ClusterSelectorTerm, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, term := range terms {
		errs = append(errs, validateTerm(term, path.Index(i))...)
	}
	return errs
}

func validateTerm(term corev1alpha1.ClusterSelectorTerm, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, r := range term.MatchExpressions {
		errs = append(errs, validateExpression(r, path.Child("matchExpressions").Index(i))...)
	}
	for i, r := range term.MatchFields {
		at := path.Child("matchFields").Index(i)
		if r.Key != nameField {
			errs = append(errs, field.NotSupported(at.Child("key"), r.Key, []string{nameField}))
		}
		if r.Operator != "In" && r.Operator != "NotIn" {
			errs = append(errs, field.NotSupported(at.Child("operator"), r.Operator, []string{"In", "NotIn"}))
		}
		if len(r.Values) != 1 {
			errs = append(errs, field.Invalid(at.Child("values"), r.Values, "must hold exactly one name; write one term for each member"))
		}
	}
	return errs
}

func validateExpression(r corev1alpha1.ClusterSelectorRequirement, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if problems := validation.IsQualifiedName(r.Key); len(problems) > 0 {
		errs = append(errs, field.Invalid(path.Child("key"), r.Key, problems[0]))
	}
	values := path.Child("values")
	switch r.Operator {
	case "In", "NotIn":
		if len(r.Values) == 0 {
			errs = append(errs, field.Required(values, fmt.Sprintf("%s needs at least one value", r.Operator)))
		}
		for i, value := range r.Values {
			if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
				errs = append(errs, field.Invalid(values.Index(i), value, problems[0]))
			}
		}
	case "Exists", "DoesNotExist":
		if len(r.Values) > 0 {
			errs = append(errs, field.Forbidden(values, fmt.Sprintf("%s takes no values; use In or NotIn to compare", r.Operator)))
		}
	case "Gt", "Lt":
		if len(r.Values) != 1 {
			errs = append(errs, field.Invalid(values, r.Values, fmt.Sprintf("%s needs exactly one whole number", r.Operator)))
		} else if _, err := strconv.ParseInt(r.Values[0], 10, 64); err != nil {
			errs = append(errs, field.Invalid(values.Index(0), r.Values[0], "must be a whole number"))
		}
	default:
		errs = append(errs, field.NotSupported(path.Child("operator"), r.Operator, []string{"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"}))
	}
	return errs
}
