package schedule

import (
	"cmp"
	"math"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
)

// taintEffect is what a member's taints mean for one workload.
type taintEffect struct {
	// noExecute and noSchedule are untolerated taints with these effects.
	noExecute, noSchedule *corev1.Taint
	// expired is true if the noExecute taint was tolerated for a while.
	expired bool
	// preferNoSchedule counts untolerated PreferNoSchedule taints.
	preferNoSchedule int64
	// evictsAt is when the first timed toleration runs out.
	evictsAt time.Time
	// firstSeen stands in for the timeAdded that a taint lacks, in Unix seconds.
	firstSeen int64
}

func readTaints(w *workload, m *member) taintEffect {
	var effect taintEffect
	for i := range m.Spec.Taints {
		taint := &m.Spec.Taints[i]
		tolerated, seconds := tolerance(w.tolerations, taint)
		switch {
		case tolerated && seconds != nil:
			effect.countDown(w, m, taint, *seconds)
		case tolerated:
		case taint.Effect == corev1.TaintEffectNoExecute:
			effect.noExecute = taint
		case taint.Effect == corev1.TaintEffectNoSchedule:
			effect.noSchedule = taint
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
			effect.preferNoSchedule++
		}
	}
	return effect
}

// countDown works out when a taint that is tolerated for some seconds evicts the workload.
func (e *taintEffect) countDown(w *workload, m *member, taint *corev1.Taint, seconds int64) {
	last := w.last.Members[m.Name]
	if last.Taints != hashTaints(m.Spec.Taints) {
		last = memberRecord{}
	}
	var start time.Time
	if taint.TimeAdded != nil {
		start = taint.TimeAdded.Time
	} else {
		e.firstSeen = cmp.Or(last.TaintsSeen, w.Now.Unix())
		start = time.Unix(e.firstSeen, 0)
	}
	// A restart of the hub starts a running workload's toleration again, unless it had run out.
	if m.running && !last.Expired && start.Before(w.HubStarted) {
		start = w.HubStarted
	}
	deadline := start.Add(time.Duration(min(seconds, math.MaxInt32)) * time.Second)
	if seconds > 0 && w.Now.Before(deadline) {
		e.evictsAt = earliest(e.evictsAt, deadline)
	} else if e.noExecute == nil {
		e.noExecute, e.expired = taint, true
	}
}

// tolerance returns the most lenient toleration's limit; nil is for ever.
func tolerance(tolerations []corev1.Toleration, taint *corev1.Taint) (tolerated bool, seconds *int64) {
	for _, t := range tolerations {
		if !t.ToleratesTaint(logr.Discard(), taint, true) {
			continue
		}
		if t.TolerationSeconds == nil || taint.Effect != corev1.TaintEffectNoExecute {
			return true, nil
		}
		if seconds == nil || *t.TolerationSeconds > *seconds {
			seconds = t.TolerationSeconds
		}
	}
	return seconds != nil, seconds
}
