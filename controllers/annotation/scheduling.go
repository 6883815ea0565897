package annotation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// errAllowsAll is for an empty value, which would lift the policy's restriction and put none in its place.
var errAllowsAll = errors.New("it is empty, which would allow every member; remove it to use the policy's setting")

// ParseSchedulingMode reads the scheduling-mode annotation.
func ParseSchedulingMode(text string) (corev1alpha1.SchedulingMode, error) {
	return corev1alpha1.SchedulingMode(text), oneOf(string(corev1alpha1.SchedulingModeDuplicate), string(corev1alpha1.SchedulingModeDivide))(text)
}

// ParseMaxClusters reads the maxClusters annotation.
func ParseMaxClusters(text string) (*int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return nil, errors.New("it must be a whole number, 0 or more")
	}
	return &n, nil
}

// ParsePlacements reads the placements annotation.
func ParsePlacements(text string) ([]corev1alpha1.DesiredPlacement, error) {
	placements, err := decodeJSON[[]corev1alpha1.DesiredPlacement](text)
	if err != nil {
		return nil, err
	}
	if len(placements) == 0 {
		return nil, errAllowsAll
	}
	for _, placement := range placements {
		switch p := placement.Preferences; {
		case placement.Cluster == "":
			return nil, errors.New("an entry names no cluster")
		case min(p.MinReplicas, ptr.Deref(p.MaxReplicas, 0), ptr.Deref(p.Weight, 0), ptr.Deref(p.Priority, 0)) < 0:
			return nil, fmt.Errorf("a preference of %s is negative", placement.Cluster)
		case p.MaxReplicas != nil && p.MinReplicas > *p.MaxReplicas:
			return nil, fmt.Errorf("minReplicas of %s is above its maxReplicas", placement.Cluster)
		}
	}
	return placements, nil
}

// ParseTolerations reads the tolerations annotation.
func ParseTolerations(text string) ([]corev1.Toleration, error) {
	tolerations, err := decodeJSON[[]corev1.Toleration](text)
	if err != nil {
		return nil, err
	}
	operators := []corev1.TolerationOperator{"", corev1.TolerationOpEqual, corev1.TolerationOpExists, corev1.TolerationOpLt, corev1.TolerationOpGt}
	effects := []corev1.TaintEffect{"", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for _, t := range tolerations {
		switch {
		case !slices.Contains(operators, t.Operator):
			return nil, fmt.Errorf("operator %q is not Equal, Exists, Lt or Gt", t.Operator)
		case t.Key == "" && t.Operator != corev1.TolerationOpExists:
			return nil, errors.New("an entry without a key needs operator Exists")
		case !slices.Contains(effects, t.Effect):
			return nil, fmt.Errorf("effect %q is not NoSchedule, PreferNoSchedule or NoExecute", t.Effect)
		}
	}
	return tolerations, nil
}

// ParseClusterSelector reads the clusterSelector annotation.
func ParseClusterSelector(text string) (map[string]string, error) {
	selector, err := decodeJSON[map[string]string](text)
	if err != nil {
		return nil, err
	}
	if len(selector) == 0 {
		return nil, errAllowsAll
	}
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(selector[key])) > 0 {
			return nil, fmt.Errorf("%s=%s is not a label", key, selector[key])
		}
	}
	return selector, nil
}

// Affinity is the value of the affinity annotation.
type Affinity struct {
	Required  []corev1alpha1.ClusterSelectorTerm
	Preferred []PreferredTerm
}

// PreferredTerm raises the score of the members that fit it.
type PreferredTerm struct {
	Weight     int32                            `json:"weight"`
	Preference corev1alpha1.ClusterSelectorTerm `json:"preference"`
}

// ParseAffinity reads the affinity annotation.
func ParseAffinity(text string) (Affinity, error) {
	asked, err := decodeJSON[struct {
		ClusterAffinity struct {
			Required *struct {
				Terms []corev1alpha1.ClusterSelectorTerm `json:"clusterSelectorTerms"`
			} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
			Preferred []PreferredTerm `json:"preferredDuringSchedulingIgnoredDuringExecution"`
		} `json:"clusterAffinity"`
	}](text)
	if err != nil {
		return Affinity{}, err
	}
	required, affinity := asked.ClusterAffinity.Required, Affinity{Preferred: asked.ClusterAffinity.Preferred}
	if required != nil {
		affinity.Required = required.Terms
	}
	if len(affinity.Required) == 0 && (required != nil || len(affinity.Preferred) == 0) {
		return Affinity{}, errAllowsAll
	}
	var preferences []corev1alpha1.ClusterSelectorTerm
	for i := range affinity.Preferred {
		// Only labels count towards a preference.
		affinity.Preferred[i].Preference.MatchFields = nil
		preferences = append(preferences, affinity.Preferred[i].Preference)
	}
	if errs := append(match.Validate(affinity.Required, field.NewPath("clusterSelectorTerms")), match.Validate(preferences, field.NewPath("preferred"))...); len(errs) > 0 {
		return Affinity{}, errs[0]
	}
	return affinity, nil
}

// Migration is the value of the migration-configuration annotation, by member.
type Migration struct {
	// Limits are the most replicas that members may run.
	Limits map[string]int64
	// EvictedUntil says for how long members are to run nothing.
	EvictedUntil map[string]time.Time
}

// ParseMigration reads the migration-configuration annotation.
func ParseMigration(text string) (Migration, error) {
	asked, err := decodeJSON[struct {
		ReplicasMigrations []struct {
			Cluster         string
			LimitedCapacity *int64
		}
		WorkloadMigrations []struct{ Cluster, ValidUntil string }
	}](text)
	if err != nil {
		return Migration{}, err
	}

	migration := Migration{Limits: map[string]int64{}, EvictedUntil: map[string]time.Time{}}
	var names []string
	for _, entry := range asked.ReplicasMigrations {
		if entry.LimitedCapacity == nil || *entry.LimitedCapacity < 0 {
			return Migration{}, fmt.Errorf("cluster %q needs a limitedCapacity of 0 or more", entry.Cluster)
		}
		migration.Limits[entry.Cluster], names = *entry.LimitedCapacity, append(names, entry.Cluster)
	}
	for _, entry := range asked.WorkloadMigrations {
		until, err := time.Parse(time.RFC3339, entry.ValidUntil)
		if err != nil {
			return Migration{}, fmt.Errorf("cluster %q needs a validUntil in RFC 3339 form", entry.Cluster)
		}
		migration.EvictedUntil[entry.Cluster], names = until, append(names, entry.Cluster)
	}
	for i, name := range names {
		if name == "" {
			return Migration{}, errors.New("an entry names no cluster")
		}
		if slices.Contains(names[:i], name) {
			return Migration{}, fmt.Errorf("cluster %q appears twice", name)
		}
	}
	return migration, nil
}
