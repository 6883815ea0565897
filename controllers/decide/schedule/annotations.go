package schedule

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// settings are the parts of a policy that an object's annotations can replace.
type settings struct {
	mode        corev1alpha1.SchedulingMode
	sticky      bool
	placements  []corev1alpha1.DesiredPlacement
	tolerations []corev1.Toleration
	selector    map[string]string
	required    []corev1alpha1.ClusterSelectorTerm
	preferred   []preferredTerm
	maxClusters *int64
}

type preferredTerm struct {
	Weight     int32                            `json:"weight"`
	Preference corev1alpha1.ClusterSelectorTerm `json:"preference"`
}

func (w *workload) readSettings() {
	p := w.Policy
	w.settings = settings{
		mode: p.SchedulingMode, sticky: w.reschedulingDisabled(), placements: p.Placements, tolerations: p.Tolerations,
		selector: p.ClusterSelector, required: p.ClusterAffinity, maxClusters: p.MaxClusters,
	}
	for _, annotation := range []struct {
		key string
		set func(string) error
	}{
		{corev1alpha1.SchedulingModeAnnotation, w.setMode},
		{corev1alpha1.StickyClusterAnnotation, w.setSticky},
		{corev1alpha1.PlacementsAnnotation, w.setPlacements},
		{corev1alpha1.TolerationsAnnotation, func(text string) error { return replaceJSON(text, &w.tolerations) }},
		{corev1alpha1.ClusterSelectorAnnotation, func(text string) error { return replaceJSON(text, &w.selector) }},
		{corev1alpha1.MaxClustersAnnotation, w.setMaxClusters},
		{corev1alpha1.AffinityAnnotation, w.setAffinity},
	} {
		if text, ok := w.annotations[annotation.key]; ok {
			if err := annotation.set(text); err != nil {
				w.report(ProblemInvalidAnnotation, "Annotation %s is not valid, so the policy's setting is used: %v.", annotation.key, err)
			}
		}
	}
}

// replaceJSON leaves the destination, which may be the policy's own, untouched on failure.
func replaceJSON[T any](text string, destination *T) error {
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("unexpected JSON %s at offset %d", mismatch.Value, mismatch.Offset)
		}
		return fmt.Errorf("it is not valid JSON: %w", err)
	}
	*destination = value
	return nil
}

func (s *settings) setMode(text string) error {
	mode := corev1alpha1.SchedulingMode(text)
	if mode != corev1alpha1.SchedulingModeDuplicate && mode != corev1alpha1.SchedulingModeDivide {
		return errors.New("it must be Duplicate or Divide")
	}
	s.mode = mode
	return nil
}

func (s *settings) setSticky(text string) error {
	if text != "true" && text != "false" {
		return errors.New("it must be true or false")
	}
	s.sticky = text == "true"
	return nil
}

func (s *settings) setMaxClusters(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return errors.New("it must be a whole number, 0 or more")
	}
	s.maxClusters = &n
	return nil
}

func (s *settings) setPlacements(text string) error {
	var placements []corev1alpha1.DesiredPlacement
	if err := replaceJSON(text, &placements); err != nil {
		return err
	}
	// A negative number costs only its own setting, not the list of members.
	var negative error
	for i := range placements {
		own, fallback := &placements[i].Preferences, s.preferences(placements[i].Cluster)
		if own.MinReplicas < 0 {
			own.MinReplicas = fallback.MinReplicas
			negative = fmt.Errorf("minReplicas of %s is negative", placements[i].Cluster)
		}
		reset := func(name string, value **int64, to *int64) {
			if *value != nil && **value < 0 {
				*value = to
				negative = fmt.Errorf("%s of %s is negative", name, placements[i].Cluster)
			}
		}
		reset("maxReplicas", &own.MaxReplicas, fallback.MaxReplicas)
		reset("weight", &own.Weight, fallback.Weight)
		reset("priority", &own.Priority, fallback.Priority)
	}
	if errs := validateBounds(placements, field.NewPath("placements")); len(errs) > 0 && s.mode == corev1alpha1.SchedulingModeDivide {
		return errs[0]
	}
	s.placements = placements
	return negative
}

func (s *settings) setAffinity(text string) error {
	var affinity struct {
		ClusterAffinity struct {
			Required struct {
				Terms []corev1alpha1.ClusterSelectorTerm `json:"clusterSelectorTerms"`
			} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
			Preferred []preferredTerm `json:"preferredDuringSchedulingIgnoredDuringExecution"`
		} `json:"clusterAffinity"`
	}
	if err := replaceJSON(text, &affinity); err != nil {
		return err
	}
	required, preferred := affinity.ClusterAffinity.Required.Terms, affinity.ClusterAffinity.Preferred
	var preferences []corev1alpha1.ClusterSelectorTerm
	for i := range preferred {
		// Only labels count towards a preference.
		preferred[i].Preference.MatchFields = nil
		preferences = append(preferences, preferred[i].Preference)
	}
	errs := append(match.Validate(required, field.NewPath("clusterSelectorTerms")), match.Validate(preferences, field.NewPath("preferred"))...)
	if len(errs) > 0 {
		return errs[0]
	}
	s.required, s.preferred = required, preferred
	return nil
}

// preferences returns those of the member's last entry in the placement list.
func (s *settings) preferences(member string) (p corev1alpha1.Preferences) {
	for _, placement := range s.placements {
		if placement.Cluster == member {
			p = placement.Preferences
		}
	}
	return p
}

func (s *settings) staticWeights() bool {
	return slices.ContainsFunc(s.placements, func(p corev1alpha1.DesiredPlacement) bool { return p.Preferences.Weight != nil })
}

func (s *settings) priorities() map[string]int64 {
	priorities := map[string]int64{}
	for _, placement := range s.placements {
		if p := placement.Preferences.Priority; p != nil {
			priorities[placement.Cluster] = *p
		}
	}
	return priorities
}
