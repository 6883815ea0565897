package schedule

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// Validate finds what can never work in a policy, whatever the fleet is like.
func Validate(spec *corev1alpha1.PropagationPolicySpec, path *field.Path) field.ErrorList {
	errs := match.Validate(spec.ClusterAffinity, path.Child("clusterAffinity"))
	// Duplicate never reads the bounds, so there they cannot be wrong.
	if spec.SchedulingMode == corev1alpha1.SchedulingModeDivide {
		errs = append(errs, validateBounds(spec.Placements, path.Child("placement"))...)
	}
	if spec.MaxClusters != nil && *spec.MaxClusters < 0 {
		errs = append(errs, field.Invalid(path.Child("maxClusters"), *spec.MaxClusters, "must be 0 or more; leave it out for no limit"))
	}
	if failover := spec.Failover; failover != nil {
		if failover.After != nil && failover.After.Duration < 0 {
			errs = append(errs, field.Invalid(path.Child("failover", "after"), failover.After.Duration.String(), "must not be negative"))
		}
		if spec.ReschedulePolicy != nil && spec.ReschedulePolicy.DisableRescheduling {
			errs = append(errs, field.Forbidden(path.Child("failover"), "nothing can fail over while reschedulePolicy.disableRescheduling is true; remove one of them"))
		}
	}
	return errs
}

func validateBounds(placements []corev1alpha1.DesiredPlacement, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, placement := range placements {
		if p := placement.Preferences; p.MaxReplicas != nil && p.MinReplicas > *p.MaxReplicas {
			errs = append(errs, field.Invalid(path.Index(i).Child("preferences", "minReplicas"), p.MinReplicas,
				fmt.Sprintf("must not be above maxReplicas (%d)", *p.MaxReplicas)))
		}
	}
	return errs
}

// ValidateProfile finds what can never work in a profile. An unknown name
// passes, since a webhook of that name may be registered later.
func ValidateProfile(spec *corev1alpha1.SchedulingProfileSpec, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for _, point := range points(spec) {
		seen := map[string]bool{}
		for i, entry := range point.set.Enabled {
			name := path.Child("plugins", point.name, "enabled").Index(i).Child("name")
			at := slices.IndexFunc(builtIn, func(p plugin) bool { return p.name == entry.Name })
			switch {
			case entry.Name == "":
				errs = append(errs, field.Required(name, "name a built-in plugin or a SchedulerPluginWebhookConfiguration"))
			case seen[entry.Name]:
				errs = append(errs, field.Duplicate(name, entry.Name))
			case at >= 0 && !point.servedBy(builtIn[at]):
				errs = append(errs, field.Invalid(name, entry.Name, fmt.Sprintf("is not a %s plugin", point.name)))
			}
			seen[entry.Name] = true
		}
	}
	return errs
}

// ProfileWarnings names the fields of a profile that have no effect.
func ProfileWarnings(spec *corev1alpha1.SchedulingProfileSpec) []string {
	if len(spec.PluginConfig) > 0 {
		return []string{"spec.pluginConfig has no effect: no plugin takes arguments"}
	}
	return nil
}
