package rollout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	mostSentences = 5
	// longestNote is in bytes, and is the most that the API server takes.
	longestNote = 1024
)

// announce records the steps of one write, with one event for each reason. The recorder would drop all but the first of those.
func (c *Controller) announce(rollout *fleetv1alpha1.FleetRollout, steps []stages.Event) {
	messages := map[string][]string{}
	var first []stages.Event
	for _, step := range steps {
		if messages[step.Reason] == nil {
			first = append(first, step)
		}
		messages[step.Reason] = append(messages[step.Reason], step.Message)
	}
	for _, step := range first {
		step.Message = message.Sentences(messages[step.Reason], mostSentences)
		c.record(rollout, step)
	}
}

// announceFailures repeats the end of a failed rollout on the workloads that caused it, where "kubectl describe" shows it.
func (s *survey) announceFailures(rollout *fleetv1alpha1.FleetRollout, members []stages.Member, steps []stages.Event) {
	at := slices.IndexFunc(steps, func(step stages.Event) bool { return step.Reason == stages.EventFailed })
	if at < 0 {
		return
	}
	causes := map[string]bool{}
	for _, m := range members {
		entry, _ := resource.RolloutEntry(rollout, m.Cluster)
		if entry.State == fleetv1alpha1.MemberSoaking {
			continue
		}
		for _, w := range m.Observed.Workloads {
			if w.State != health.Complete && entry.Reason != "" && strings.Contains(entry.Message, w.Name+": ") {
				causes[w.Name] = true
			}
		}
	}
	for _, federated := range s.Catalog.InUnit(s.unit) {
		if ref := resource.SourceRef(federated); causes[describeRef(ref)] {
			if source := s.Catalog.Source(ref); source != nil {
				s.record(source, steps[at])
			}
		}
	}
}

func (c *Controller) record(object runtime.Object, step stages.Event) {
	kind := corev1.EventTypeNormal
	if step.Warning {
		kind = corev1.EventTypeWarning
	}
	c.Events.Eventf(object, nil, kind, step.Reason, "RollOut", "%s", strings.ToValidUTF8(step.Message[:min(len(step.Message), longestNote)], ""))
}
