package deliver

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// reasonChangeUndone is of the event that tells of a repair.
const reasonChangeUndone = "ChangeUndone"

// damageOf leaves out what is under the hub's own name, which is what the member's admission made of a write.
func damageOf(reverts []merge.Revert) damage {
	return damage{reverts: slices.DeleteFunc(slices.Clone(reverts), func(revert merge.Revert) bool { return revert.Manager == resource.FieldManager })}
}

// fightOver returns nil for a copy that has not been repaired lately. Only the worker that handles a copy touches its fight.
func (s *session) fightOver(t task) *fight {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if f := s.fights[t.ref]; f != nil && f.uid == t.Federated.GetUID() {
		return f
	}
	return nil
}

func (s *session) startFight(t task, f *fight) *fight {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.uid, f.hash, s.fights[t.ref] = t.Federated.GetUID(), t.Hash(), f
	return f
}

func (s *session) endFight(ref resource.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.fights, ref)
}

// resumeFight takes over a fight from the stored status, so that a restart or an outage does not interrupt its report.
func (s *session) resumeFight(t task) {
	if _, tried := s.result(t.ref); tried || s.fightOver(t) != nil {
		return
	}
	if stored := health.StandingDelivery(t.Federated, s.Catalog.Member(t.Member)); stored.Status == corev1alpha1.Contested {
		s.startFight(t, &fight{contested: true, earlierReport: stored.Message, peaceSince: time.Now()})
	}
}

// lastWritten is how this session last left a copy, which may have gone since.
func (s *session) lastWritten(t task) Written {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.accepted[t.ref].Written
}

// mayHold reports whether a repair could be put off. A cache that lags behind the last repair is no ground for that.
func (s *session) mayHold(t task) bool {
	f := s.fightOver(t)
	return f != nil && (f.contested || f.onTheBrink(time.Now()))
}

// holdRepair puts off a write that would only repair a contested copy. An edit on the hub is never put off.
func (s *session) holdRepair(t task, hash string, found damage) (_ outcome, held bool) {
	f, last := s.fightOver(t), s.lastWritten(t)
	if f == nil || found.none() || last.Hash != hash {
		return outcome{}, false
	}
	interval := slowRepair
	if t.OwnsWhole() {
		interval = guardedRepair
	}
	wait := f.wait(time.Now(), found, interval)
	if wait <= 0 {
		return outcome{}, false
	}
	o := waiting(corev1alpha1.Contested, f.report(t), wait)
	o.Written = last
	return o, true
}

// noteRepair follows a write that has changed a copy, before that is accepted.
func (s *session) noteRepair(t task, hash string, undone damage) {
	if undone.none() {
		return
	}
	f := s.fightOver(t)
	if len(undone.reverts) > 0 && (f == nil || !f.contested) {
		s.tellUndone(t, undone)
	}
	// The hub's own edits count for nothing, however fast they come.
	if s.lastWritten(t).Hash != hash {
		return
	}
	if f == nil {
		f = s.startFight(t, &fight{})
	}
	f.repaired(time.Now(), undone)
}

func (s *session) tellUndone(t task, undone damage) {
	// Events that differ only in their text are folded into the first.
	source := sourceReference(t)
	source.FieldPath = undone.fields()
	s.eventOn(source, t, corev1.EventTypeNormal, reasonChangeUndone, "Repair", "%.1000s", undoneReport(t.Member, undone, retainedFields(t)))
}

// showFight keeps a copy Contested between two blows, and forgets a fight that is over.
func (s *session) showFight(t task, o outcome) outcome {
	f := s.fightOver(t)
	switch {
	case f == nil:
		return o
	case o.Status == corev1alpha1.ClusterPropagationOK:
		left, hash := f.whole(time.Now()), t.Hash()
		if left <= 0 || (hash != f.hash && f.concede(t.Retains)) {
			s.endFight(t.ref)
			return o
		}
		f.hash, o.after = hash, left
	case o.Status != corev1alpha1.WaitingForRemoval:
		return o
	}
	if f.contested {
		o.Status, o.Message = corev1alpha1.Contested, resultOf(corev1alpha1.Contested, f.report(t)).Message
	}
	return o
}

func (f *fight) report(t task) string {
	if f.over.none() {
		return f.earlierReport
	}
	return fightReport(f.over, t.OwnsWhole(), retainedFields(t))
}

func retainedFields(t task) string {
	return t.Federated.GetAnnotations()[corev1alpha1.RetainFieldsAnnotation]
}
