package rollout

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
)

var (
	phasesDesc = prometheus.NewDesc("flotilla_rollouts", "FleetRollouts in each phase. It is absent while the hub cannot count them.", []string{"phase"}, nil)
	phases     = []fleetv1alpha1.RolloutPhase{
		fleetv1alpha1.RolloutProgressing, fleetv1alpha1.RolloutWaitingForApproval, fleetv1alpha1.RolloutPaused,
		fleetv1alpha1.RolloutFailed, fleetv1alpha1.RolloutRolledBack, fleetv1alpha1.RolloutComplete,
	}
)

// metrics have no label that names an object, so the series do not grow with the workloads.
type metrics struct {
	contents *catalog.Catalog
	outcomes *prometheus.CounterVec
	duration prometheus.Histogram
}

func newMetrics(contents *catalog.Catalog) metrics {
	m := metrics{
		contents: contents,
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "flotilla_rollout_outcomes_total", Help: "Times that a revision's rollout has come to each outcome.",
		}, []string{"outcome"}),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "flotilla_rollout_duration_seconds", Help: "Time from a revision being made to its rollout being complete.",
			Buckets: prometheus.ExponentialBuckets(1, 3, 12),
		}),
	}
	// A series that starts at one would hide the first increase.
	for _, outcome := range []string{stages.OutcomeComplete, stages.OutcomeFailed, stages.OutcomeRolledBack, stages.OutcomeSuperseded} {
		m.outcomes.WithLabelValues(outcome)
	}
	return m
}

// Describe implements prometheus.Collector.
func (m metrics) Describe(to chan<- *prometheus.Desc) {
	to <- phasesDesc
	m.outcomes.Describe(to)
	m.duration.Describe(to)
}

// Collect implements prometheus.Collector.
func (m metrics) Collect(to chan<- prometheus.Metric) {
	m.outcomes.Collect(to)
	m.duration.Collect(to)
	rollouts, state := m.contents.All(&fleetv1alpha1.FleetRolloutList{})
	if !state.Current() {
		return
	}
	counts := map[fleetv1alpha1.RolloutPhase]float64{}
	for _, rollout := range rollouts {
		counts[rollout.(*fleetv1alpha1.FleetRollout).Status.Phase]++
	}
	for _, phase := range phases {
		to <- prometheus.MustNewConstMetric(phasesDesc, prometheus.GaugeValue, counts[phase], string(phase))
	}
}

// count records the outcomes that one write of a status has brought.
func (m metrics) count(before, after *fleetv1alpha1.FleetRolloutStatus, now time.Time) {
	for _, summary := range after.History {
		known := slices.ContainsFunc(before.History, func(was fleetv1alpha1.RevisionSummary) bool {
			return was.Revision == summary.Revision && was.Outcome == summary.Outcome
		})
		if known || summary.Outcome == "" {
			continue
		}
		m.outcomes.WithLabelValues(summary.Outcome).Inc()
		if summary.Outcome == stages.OutcomeComplete && summary.Revision == after.Revision {
			m.duration.Observe(now.Sub(summary.Created.Time).Seconds())
		}
	}
}
