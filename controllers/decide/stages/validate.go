package stages

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

const mostMembersInWarning = 5

// Validate finds what can never work in a strategy, which may be nil. The policy's schema checks durations and the number of stages.
func Validate(strategy *corev1alpha1.RolloutStrategy, path *field.Path) field.ErrorList {
	if strategy == nil {
		return nil
	}
	errs, names := validateShare(strategy.MaxFailures, 0, path.Child("maxFailures")), sets.New[string]()
	for i, stage := range strategy.Stages {
		at := path.Child("stages").Index(i)
		if names.Has(stage.Name) {
			errs = append(errs, field.Duplicate(at.Child("name"), stage.Name))
		}
		names.Insert(stage.Name)
		for _, key := range slices.Sorted(maps.Keys(stage.ClusterSelector)) {
			if problems := validation.IsQualifiedName(key); len(problems) > 0 {
				errs = append(errs, field.Invalid(at.Child("clusterSelector"), key, problems[0]))
			} else if problems := validation.IsValidLabelValue(stage.ClusterSelector[key]); len(problems) > 0 {
				errs = append(errs, field.Invalid(at.Child("clusterSelector").Key(key), stage.ClusterSelector[key], problems[0]))
			}
		}
		errs = append(errs, validateShare(stage.MaxConcurrent, 1, at.Child("maxConcurrent"))...)
	}
	return errs
}

// validateShare checks a number or a percentage, which may be nil.
func validateShare(value *intstr.IntOrString, least int, path *field.Path) field.ErrorList {
	if value == nil {
		return nil
	}
	want := fmt.Sprintf("must be a number from %d, without quotes, or a whole percentage from %[1]d%% to 100%%", least)
	if value.Type == intstr.Int {
		if value.IntValue() < least {
			return field.ErrorList{field.Invalid(path, value.IntVal, want)}
		}
		return nil
	}
	digits, isPercentage := strings.CutSuffix(value.StrVal, "%")
	if percent, err := strconv.ParseUint(digits, 10, 8); !isPercentage || err != nil || int(percent) < least || percent > 100 {
		return field.ErrorList{field.Invalid(path, value.StrVal, want)}
	}
	return nil
}

// Warnings name the stages of a policy that have no member, among those that it may send anything to.
func Warnings(policy *corev1alpha1.PropagationPolicySpec, members []*corev1alpha1.FederatedCluster, path *field.Path) (warnings []string) {
	if policy.Rollout == nil {
		return nil
	}
	allowed := slices.DeleteFunc(slices.Clone(members), func(member *corev1alpha1.FederatedCluster) bool { return !allows(policy, member) })
	assigned := Assign(policy.Rollout, allowed)
	for i, stage := range policy.Rollout.Stages {
		if len(assigned[i].Members) > 0 {
			continue
		}
		effect := "it is skipped"
		if first := slices.IndexFunc(assigned, func(s Stage) bool { return len(s.Members) > 0 }); i == 0 && first > 0 {
			effect = fmt.Sprintf("there is no canary, and a change starts in stage %q", assigned[first].Name)
		} else if i == 0 {
			effect = "there is no canary"
		}
		warnings = append(warnings, fmt.Sprintf("%s: stage %q matches no member, so %s. %s",
			path.Child("stages").Index(i), stage.Name, effect, whyEmpty(stage.ClusterSelector, members, allowed)))
	}
	return warnings
}

// allows reports whether a policy's own terms let it choose a member.
func allows(policy *corev1alpha1.PropagationPolicySpec, member *corev1alpha1.FederatedCluster) bool {
	listed := len(policy.Placements) == 0 || slices.ContainsFunc(policy.Placements, func(p corev1alpha1.DesiredPlacement) bool { return p.Cluster == member.Name })
	return listed && match.Selector(policy.ClusterSelector, member) == "" && match.Terms(policy.ClusterAffinity, member) == ""
}

// whyEmpty says why a stage with this selector has none of the allowed members.
func whyEmpty(selector map[string]string, members, allowed []*corev1alpha1.FederatedCluster) string {
	matching := func(among []*corev1alpha1.FederatedCluster) string {
		var names []string
		for _, member := range among {
			if match.Selector(selector, member) == "" {
				names = append(names, member.Name)
			}
		}
		return message.List(names, ", ", mostMembersInWarning)
	}
	switch {
	case len(members) == 0:
		return "The fleet has no members yet."
	case matching(allowed) != "":
		return "Earlier stages take " + matching(allowed) + "."
	case matching(members) != "":
		return "The policy sends nothing to " + matching(members) + "."
	}
	known := sets.New[string]()
	for _, member := range members {
		for key, value := range member.Labels {
			known.Insert(key + "=" + value)
		}
	}
	text := "No member is labelled " + labels.Set(selector).String() + "."
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if label := key + "=" + selector[key]; !known.Has(label) {
			return text + message.Hint(label, sets.List(known))
		}
	}
	return text
}
