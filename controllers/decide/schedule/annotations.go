package schedule

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
)

// settings are the parts of a policy that an object's annotations can replace.
type settings struct {
	mode        corev1alpha1.SchedulingMode
	sticky      bool
	placements  []corev1alpha1.DesiredPlacement
	tolerations []corev1.Toleration
	selector    map[string]string
	required    []corev1alpha1.ClusterSelectorTerm
	preferred   []annotation.PreferredTerm
	maxClusters *int64
}

// readSettings lays the annotations over the policy. It fails if one cannot be read, since the policy may allow more than was meant.
func (w *workload) readSettings() error {
	p := w.Policy
	w.settings = settings{
		mode: p.SchedulingMode, sticky: w.reschedulingDisabled(), placements: p.Placements, tolerations: p.Tolerations,
		selector: p.ClusterSelector, maxClusters: p.MaxClusters,
	}
	affinity := annotation.Affinity{Required: p.ClusterAffinity}
	err := errors.Join(
		replace(w, &w.mode, corev1alpha1.SchedulingModeAnnotation, annotation.ParseSchedulingMode),
		replace(w, &w.sticky, corev1alpha1.StickyClusterAnnotation, annotation.ParseBoolean),
		replace(w, &w.placements, corev1alpha1.PlacementsAnnotation, annotation.ParsePlacements),
		replace(w, &w.tolerations, corev1alpha1.TolerationsAnnotation, annotation.ParseTolerations),
		replace(w, &w.selector, corev1alpha1.ClusterSelectorAnnotation, annotation.ParseClusterSelector),
		replace(w, &w.maxClusters, corev1alpha1.MaxClustersAnnotation, annotation.ParseMaxClusters),
		replace(w, &affinity, corev1alpha1.AffinityAnnotation, annotation.ParseAffinity),
	)
	w.required, w.preferred = affinity.Required, affinity.Preferred
	return err
}

// replace gives a setting the value of its annotation, if that is there and in effect.
func replace[T any](w *workload, setting *T, key string, parse func(string) (T, error)) error {
	text, set := w.annotations[key]
	if !set || slices.Contains(corev1alpha1.AwaitingRebalance(w.annotations), key) {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("read annotation %s: %w", key, err)
	}
	*setting = value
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
