package schedule

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// manualMigration is the applied form of the migration-configuration annotation, with
// which a user takes one object off some members by hand.
type manualMigration struct {
	Limits    map[string]int64 `json:"limitedCapacity,omitempty"`
	Evictions []eviction       `json:"unavailableClusters,omitempty"`
}

type eviction struct {
	Cluster string    `json:"cluster"`
	Until   time.Time `json:"validUntil"`
}

func (w *workload) readManualMigration() {
	text, ok := w.annotations[corev1alpha1.MigrationConfigurationAnnotation]
	if !ok {
		return
	}
	var err error
	if w.manual, err = parseManualMigration(text, w.Type.Spec.PathDefinition.ReplicasSpec != ""); err != nil {
		w.report(ProblemInvalidMigration, "Annotation %s is not valid, so its last valid value stays in force: %v.", corev1alpha1.MigrationConfigurationAnnotation, err)
		// With no earlier value this fails too, and nothing is drained.
		_ = replaceJSON(w.AppliedMigration, &w.manual)
	}
}

func parseManualMigration(text string, hasReplicas bool) (manualMigration, error) {
	var asked struct {
		Replicas []struct {
			Cluster string `json:"cluster"`
			Limit   *int64 `json:"limitedCapacity"`
		} `json:"replicasMigrations"`
		Workloads []struct {
			Cluster string `json:"cluster"`
			Until   string `json:"validUntil"`
		} `json:"workloadMigrations"`
	}
	if err := replaceJSON(text, &asked); err != nil {
		return manualMigration{}, err
	}
	if len(asked.Replicas) > 0 && !hasReplicas {
		return manualMigration{}, errors.New("this kind has no replicas; use workloadMigrations")
	}

	d := manualMigration{Limits: map[string]int64{}}
	var names []string
	for _, entry := range asked.Replicas {
		if entry.Limit == nil || *entry.Limit < 0 {
			return manualMigration{}, fmt.Errorf("cluster %q needs a limitedCapacity of 0 or more", entry.Cluster)
		}
		d.Limits[entry.Cluster] = *entry.Limit
		names = append(names, entry.Cluster)
	}
	for _, entry := range asked.Workloads {
		until, err := time.Parse(time.RFC3339, entry.Until)
		if err != nil {
			return manualMigration{}, fmt.Errorf("cluster %q needs a validUntil in RFC 3339 form", entry.Cluster)
		}
		d.Evictions = append(d.Evictions, eviction{Cluster: entry.Cluster, Until: until})
		names = append(names, entry.Cluster)
	}
	slices.Sort(names)
	for i, name := range names {
		if name == "" {
			return manualMigration{}, errors.New("an entry names no cluster")
		}
		if i > 0 && name == names[i-1] {
			return manualMigration{}, fmt.Errorf("cluster %q appears twice", name)
		}
	}
	slices.SortFunc(d.Evictions, func(a, b eviction) int { return cmp.Compare(a.Cluster, b.Cluster) })
	return d, nil
}

func (d manualMigration) encode() string {
	if len(d.Limits)+len(d.Evictions) == 0 {
		return ""
	}
	text, _ := json.Marshal(d) // Times that parsed also marshal.
	return string(text)
}

// evictedAt returns the evictions that have not run out.
func (d manualMigration) evictedAt(now time.Time) []eviction {
	return slices.DeleteFunc(slices.Clone(d.Evictions), func(e eviction) bool { return !e.Until.After(now) })
}
