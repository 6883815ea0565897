package schedule

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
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
		_ = json.Unmarshal([]byte(w.AppliedMigration), &w.manual)
	}
}

func parseManualMigration(text string, hasReplicas bool) (manualMigration, error) {
	asked, err := annotation.ParseMigration(text)
	if err != nil {
		return manualMigration{}, err
	}
	if len(asked.Limits) > 0 && !hasReplicas {
		return manualMigration{}, errors.New("this kind has no replicas; use workloadMigrations")
	}
	d := manualMigration{Limits: asked.Limits}
	for member, until := range asked.EvictedUntil {
		d.Evictions = append(d.Evictions, eviction{Cluster: member, Until: until})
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
