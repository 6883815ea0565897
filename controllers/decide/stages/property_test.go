package stages

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/test/seed"
)

var rings = []string{"", "x", "y"}

func pick[T any](t *rapid.T, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(t, label)
}

func drawStrategy(t *rapid.T) string {
	var stages []string
	for i := range pick(t, "stages", 2, 1, 3, 0) {
		stages = append(stages, fmt.Sprintf("{name: s%d, clusterSelector: %s, maxConcurrent: %s, soak: %s, approval: %t}", i,
			pick(t, "selector", "{ring: 'x'}", "{ring: 'y'}", "{}"), pick(t, "maxConcurrent", "1", "2", "50%"), pick(t, "soak", "0s", "1m", "20m"), pick(t, "approval", false, false, true)))
	}
	return fmt.Sprintf("{stages: [%s], maxFailures: %s, onFailure: %s}", strings.Join(stages, ", "), pick(t, "maxFailures", "0", "1", "40%"), pick(t, "onFailure", "Pause", "Rollback"))
}

// trial is a fleet that keeps its own record of what really happened, to check the machine's against.
type trial struct {
	*fleet
	// soundSince is since when each member has held its revision, complete, whenever the hub could see it.
	soundSince map[*site]time.Time
	// soundWith is how many replicas each had when it was last complete, or -1 once it has been scaled since.
	soundWith map[*site]int64
	// succeeded is the last revision that a member of the first stage has really passed.
	succeeded int64
	log       func(...any)
}

func newTrial(t *rapid.T) *trial {
	f := &trial{fleet: newFleet(t, drawStrategy(t), ""), soundSince: map[*site]time.Time{}, soundWith: map[*site]int64{}, log: t.Log}
	for i := range pick(t, "members", 4, 2, 6, 1) {
		f.join(fmt.Sprint("m", i), pick(t, "ring", rings...))
	}
	if pick(t, "baseline", true, true, false) {
		f.baseline()
	}
	f.cut(Revision{})
	return f
}

// disturb lets one thing happen. Most are steps of a healthy rollout, so that trials get far.
func (f *trial) disturb(t *rapid.T) {
	s := pick(t, "member", f.sites...)
	deliver := func(state health.State) {
		if s.present() {
			f.deliver(s, state)
		}
	}
	switch pick(t, "event", "progress", "progress", "progress", "progress", "progress", "complete", "complete", "linger", "crash", "wait", "off", "off", "member", "user", "edit") {
	case "progress":
		f.progress()
	case "complete":
		deliver(health.Complete)
	case "linger":
		deliver(health.Progressing)
	case "crash":
		deliver(health.Failing)
	case "wait":
		f.now = f.now.Add(pick(t, "wait", time.Second, time.Minute, 11*time.Minute))
	case "off":
		s.off = !s.off
	case "member":
		pick(t, "what",
			func() { s.paused = !s.paused }, func() { s.idle = !s.idle }, func() { s.frozen = !s.frozen }, func() { s.unknown = !s.unknown },
			func() { s.replicas = pick[int64](t, "replicas", 0, 1, 2) }, func() { s.ring = pick(t, "ring", rings...) },
			func() { f.join(fmt.Sprint("n", f.joins), pick(t, "ring", rings...)) },
			func() { f.leave(s.name); f.join(s.name, s.ring) },
			func() {
				if len(f.sites) > 1 {
					f.leave(s.name)
				}
			})()
	case "user":
		pick[step](t, "command", retry, undo, pause, resume, resume)(f.fleet)
	case "edit":
		pick(t, "edit", change(), change("job"), revert, strategy(drawStrategy(t)), strategy("null"))(f.fleet)
	}
}

// progress is what happens next in a healthy fleet whose user approves everything.
func (f *trial) progress() {
	moved := false
	for _, s := range f.sites {
		if s.present() && (s.holds != entryOf(f.rollout.Status, s).Revision || s.web != health.Complete) {
			f.deliver(s, health.Complete)
			moved = true
		}
	}
	switch {
	case moved:
	case f.rollout.Status.Phase == fleetv1alpha1.RolloutWaitingForApproval:
		f.approve(f.rollout.Status.Stage)
	case f.wake.After(f.now):
		f.now = f.wake
	}
}

func (f *trial) stages() []Stage {
	var clusters []*corev1alpha1.FederatedCluster
	for _, s := range f.sites {
		if !s.idle {
			clusters = append(clusters, s.cluster())
		}
	}
	return slices.DeleteFunc(Assign(f.strategy, clusters), func(s Stage) bool { return len(s.Members) == 0 })
}

func (f *trial) sound(s *site) bool {
	return s.present() && !s.unknown && s.holds == f.latest.Number && s.web == health.Complete
}

func (f *trial) record() {
	for _, s := range f.sites {
		_, was := f.soundSince[s]
		if f.sound(s) {
			f.soundWith[s] = s.replicas
		} else if f.soundWith[s] != s.replicas {
			f.soundWith[s] = -1
		}
		lapsed := s.present() && !s.unknown && !f.sound(s) && f.soundWith[s] >= 0
		if f.sound(s) && !was {
			f.soundSince[s] = f.now
		} else if s.holds != f.latest.Number || lapsed && entryOf(f.rollout.Status, s).State != fleetv1alpha1.MemberPassed {
			delete(f.soundSince, s)
		}
	}
	if f.strategy == nil || len(f.stages()) == 0 {
		return
	}
	first := f.stages()[0]
	anyPods := slices.ContainsFunc(f.sites, func(s *site) bool { return !s.idle && s.replicas > 0 })
	for _, name := range first.Members {
		s := f.site(name)
		// A pass stands although the soak is made longer, or the member is moved to another stage.
		soaked := f.now.Sub(f.soundSince[s]) >= first.Soak-time.Microsecond || entryOf(f.rollout.Status, s).State == fleetv1alpha1.MemberPassed
		if f.sound(s) && soaked && (s.replicas > 0 || !anyPods) {
			f.succeeded = f.latest.Number
		}
	}
}

// step decides once, and checks every invariant.
func (f *trial) step() {
	f.record()
	in := f.input()
	given := in.Status.DeepCopy()
	out := Next(in)
	f.log(describe(out.Status))
	require.Equal(f.t, *given, in.Status, "Next changed its input")

	f.checkGates(in.Status, out.Status)
	f.checkEntries(in.Status, out.Status)
	f.store(out)
	f.checkRest(in, out)
}

// checkGates checks each member that gets a revision which is not good yet.
func (f *trial) checkGates(before, after fleetv1alpha1.FleetRolloutStatus) {
	latest := after.Revision
	if after.GoodRevision == latest {
		if before.GoodRevision != latest && !f.latest.Restores {
			require.Equal(f.t, latest, f.succeeded, "the revision is good without a real success")
		}
		return
	}
	stateOf := func(stage string) fleetv1alpha1.StageState {
		return after.Stages[slices.IndexFunc(after.Stages, func(s fleetv1alpha1.StageStatus) bool { return s.Name == stage })].State
	}
	for _, s := range f.sites {
		was, is := entryOf(before, s), entryOf(after, s)
		if is.Revision == was.Revision || is.Revision <= after.GoodRevision {
			continue
		}
		require.Equal(f.t, latest, is.Revision, "%s got a revision that is neither good nor the latest", s.name)
		require.NotNil(f.t, f.strategy, "%s got the revision without a policy", s.name)
		require.False(f.t, f.rollout.Spec.Paused, "%s got the revision in a pause", s.name)
		require.Empty(f.t, Outcome(&after), "%s got the revision after it was stopped", s.name)
		if was.State == fleetv1alpha1.MemberFailed {
			continue
		}
		require.True(f.t, s.present(), "%s got the revision while it was passed over", s.name)

		stages := f.stages()
		at := slices.IndexFunc(stages, func(stage Stage) bool { return slices.Contains(stage.Members, s.name) })
		inFlight := 0
		for _, name := range stages[at].Members {
			if entry := entryOf(after, f.site(name)); !entry.Joined && (entry.State == fleetv1alpha1.MemberUpdating || entry.State == fleetv1alpha1.MemberSoaking) {
				inFlight++
			}
		}
		if !is.Joined {
			require.LessOrEqual(f.t, inFlight, stages[at].MaxConcurrent, "too many are in flight in the stage of %s", s.name)
		}
		if stages[at].Approval && stateOf(is.Stage) != fleetv1alpha1.StagePassed {
			require.Contains(f.t, f.rollout.Spec.Approvals, fleetv1alpha1.Approval{Revision: latest, Stage: is.Stage}, "%s got the revision unapproved", s.name)
		}
		for _, earlier := range stages[:at] {
			require.Equal(f.t, fleetv1alpha1.StagePassed, stateOf(earlier.Name), "%s is ahead of its stage", s.name)
			require.Equal(f.t, latest, f.succeeded, "%s got the revision without a real success", s.name)
		}
		for _, other := range f.sites {
			if entry := entryOf(after, other); entry.State == fleetv1alpha1.MemberPassed && other.present() && !entry.Joined {
				require.True(f.t, f.sound(other), "%s got the revision on the stale success of %s", s.name, other.name)
			}
		}
	}

	for _, stage := range after.Stages {
		stood := before.Revision == latest && slices.ContainsFunc(before.Stages, func(s fleetv1alpha1.StageStatus) bool { return s.Name == stage.Name && s.State == stage.State })
		for _, s := range f.sites {
			if entry := entryOf(after, s); stage.State == fleetv1alpha1.StagePassed && !stood && entry.Stage == stage.Name && s.present() {
				require.True(f.t, f.sound(s) || entry.State == fleetv1alpha1.MemberFailed, "stage %s passed without %s", stage.Name, s.name)
			}
		}
	}
}

func (f *trial) checkEntries(before, after fleetv1alpha1.FleetRolloutStatus) {
	require.Len(f.t, after.Members, len(f.sites))
	require.NotEmpty(f.t, after.Message)
	for _, s := range f.sites {
		was, is := entryOf(before, s), entryOf(after, s)
		require.GreaterOrEqual(f.t, is.Revision, after.GoodRevision, "%s lacks the good revision", s.name)
		require.GreaterOrEqual(f.t, max(is.Revision, is.Reached), max(s.holds, was.Reached), "the claims of %s went back", s.name)
		require.NotContains(f.t, is.Leaving, is.Revision)
		if s.holds > 0 && s.holds != is.Revision {
			require.Contains(f.t, is.Leaving, s.holds, "%s would keep the objects of a revision that it has left", s.name)
		}
		if Outcome(&after) == OutcomeRolledBack {
			require.Equal(f.t, after.GoodRevision, is.Revision, "%s was not rolled back", s.name)
		}
		if changed := is.State != was.State; changed && s.unknown && s.present() {
			require.NotContains(f.t, []fleetv1alpha1.MemberState{fleetv1alpha1.MemberPassed, fleetv1alpha1.MemberFailed}, is.State, "%s was judged unseen", s.name)
		}
	}
}

// checkRest checks that nothing more happens before the wake time, whether or not the status has been through storage.
func (f *trial) checkRest(in Input, out Output) {
	later := in.Now.Add(1000 * time.Hour)
	if !out.Wake.IsZero() {
		require.True(f.t, out.Wake.After(in.Now.Add(-time.Microsecond)), "it asks to be woken in the past")
		later = out.Wake.Add(-time.Microsecond)
	}
	for i := range in.Members {
		in.Members[i].Left = nil
	}
	for _, status := range []fleetv1alpha1.FleetRolloutStatus{out.Status, f.rollout.Status} {
		in.Status = status
		again := Next(in)
		if !reflect.DeepEqual(status, again.Status) {
			require.JSONEq(f.t, encode(f.t, status), encode(f.t, again.Status))
			require.Fail(f.t, "the status is written again although it is stored the same")
		}
		require.Empty(f.t, again.Events)
		in.Now = later
	}
}

func TestNoGateIsEverPassedByMistake(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		f := newTrial(t)
		for range 60 {
			f.step()
			f.disturb(t)
		}
	})
}

func TestAHealthyFleetCompletesWhateverCameBefore(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		f := newTrial(t)
		for range pick(t, "disturbances", 30, 10, 0) {
			f.decide()
			f.disturb(t)
		}
		for _, s := range f.sites {
			s.off, s.paused, s.idle, s.frozen, s.unknown, s.replicas = false, false, false, false, false, 1
			f.deliver(s, health.Complete)
		}
		together(resume, strategy(drawStrategy(t)))(f.fleet)
		f.decide()
		// Both ways out of a failure must work.
		pick(t, "mend", retry, change())(f.fleet)

		for range 5 * (len(f.sites) + 2) {
			f.decide()
			t.Log(f)
			f.progress()
		}
		require.Equal(t, fleetv1alpha1.RolloutComplete, f.rollout.Status.Phase, f.rollout.Status.Message)
		require.Zero(t, f.wake)
		for _, entry := range f.rollout.Status.Members {
			require.Equal(t, f.latest.Number, entry.Revision)
			require.Equal(t, fleetv1alpha1.MemberPassed, entry.State)
			require.Empty(t, entry.Leaving)
		}
	})
}
