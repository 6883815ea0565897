package stages

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// hearingPoll is how soon to look again at a member whose soak is over, but which has not answered since.
const hearingPoll = time.Second

// soak passes a member that has been complete for long enough. One that comes after its stage has passed need not wait.
func (r *rollout) soak(m *member) {
	if m.inScaling() {
		m.entry.Lapsed = nil
	}
	if m.entry.CompleteSince == nil || m.gotFirstPods() {
		m.entry.CompleteSince = r.stamp()
	}
	if !m.is(fleetv1alpha1.MemberPassed) {
		if !m.stage.passed && !r.soaked(m) {
			m.entry.Replicas = m.replicas()
			m.set(fleetv1alpha1.MemberSoaking, "", fmt.Sprintf("It is complete, and must stay so for %s.", short(m.stage.Soak)))
			if !r.canProve(m) {
				m.entry.Reason = ReasonNoChangedPods
			}
			return
		}
		r.note(EventMemberPassed, "Revision %d has passed in %s.", r.status.Revision, m.name)
	}
	m.entry.Lapsed, m.entry.Replicas = nil, 0
	m.set(fleetv1alpha1.MemberPassed, "", "")
}

func (r *rollout) soaked(m *member) bool {
	end := m.entry.CompleteSince.Add(m.stage.Soak)
	if !r.due(end) {
		return false
	}
	// A member that has died looks complete until the hub notices.
	if heard := m.Observed.Heard; m.stage.Soak > 0 && !heard.IsZero() && heard.Before(end) {
		return r.due(r.Now.Add(hearingPoll))
	}
	return true
}

// gotFirstPods reports whether a member's soak so far has been without the changed pods that it now runs.
func (m *member) gotFirstPods() bool { return m.entry.Reason == ReasonNoChangedPods && m.RunsChanged }

// inScaling reports whether a member has ceased to be complete while its soak goes on, which only scaling allows.
func (m *member) inScaling() bool {
	return m.entry.CompleteSince != nil && m.entry.Lapsed != nil && m.entry.Lapsed.After(m.entry.CompleteSince.Time)
}

// onlyScaled reports whether a member that is known, and not complete, has been scaled in its soak.
func (m *member) onlyScaled() bool {
	scaled := m.inScaling() || m.replicas() != m.entry.Replicas
	return scaled && m.is(fleetv1alpha1.MemberSoaking) && m.entry.CompleteSince != nil && m.Observed.Missing == "" && !m.gotFirstPods()
}

// awaitScaling lets a soak go on, or a busy autoscaler would keep the member from ever passing. It has a deadline to be complete again.
func (r *rollout) awaitScaling(m *member, verdict health.Status) {
	if !m.inScaling() {
		m.entry.Lapsed = r.stamp()
		if !m.inScaling() {
			m.entry.Lapsed = &metav1.MicroTime{Time: m.entry.CompleteSince.Add(time.Microsecond)}
		}
	}
	m.entry.Message = "It is being scaled, and its soak goes on. " + verdict.Message
}

// lapse notes that a member is not complete. If it was, it has a deadline to recover in. Only
// scaling starts that anew in a soak, so that pods which come and go cannot hold a rollout for ever.
func (r *rollout) lapse(m *member) {
	if m.entry.CompleteSince == nil {
		return
	}
	if scaled := m.known() && m.replicas() != m.entry.Replicas; m.entry.Lapsed == nil || scaled {
		m.entry.Lapsed = r.stamp()
	}
	m.entry.CompleteSince = nil
}
