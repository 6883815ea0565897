package stages

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

const (
	canary   = `{name: canary, clusterSelector: {ring: canary}}`
	soaking  = `{name: canary, clusterSelector: {ring: canary}, soak: 1h}`
	approved = `{name: rest, approval: true}`

	canaryFirst  = `{stages: [` + canary + `]}`
	soakFirst    = `{stages: [` + soaking + `]}`
	thenApproval = `{stages: [` + canary + `, ` + approved + `]}`
	rollingBack  = `{onFailure: Rollback, stages: [` + canary + `]}`
)

// script is a fleet whose members hold revision 1, and what happens to it. The machine decides after each step.
type script struct {
	strategy, members string
	// isNew leaves revision 1 out.
	isNew bool
	steps []step
}

type step func(*fleet)

func play(t *testing.T, scripts map[string]script) {
	for name, s := range scripts {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, s.strategy, s.members)
			if !s.isNew {
				f.baseline()
			}
			for _, step := range s.steps {
				step(f)
				f.decide()
				f.decide()
			}
		})
	}
}

func want(state string) step {
	return func(f *fleet) { require.Equal(f.t, state, f.String(), f.rollout.Status.Message) }
}

func says(text string) step {
	return func(f *fleet) { require.Contains(f.t, f.rollout.Status.Message, text) }
}

func memberSays(name, reason, text string) step {
	return func(f *fleet) {
		require.Equal(f.t, reason, f.entry(name).Reason)
		require.Contains(f.t, f.entry(name).Message, text)
	}
}

// wantStages takes "canary:Passed rest:Waiting".
func wantStages(states string) step {
	return func(f *fleet) {
		var got []string
		for _, s := range f.rollout.Status.Stages {
			got = append(got, s.Name+":"+string(s.State))
		}
		require.Equal(f.t, states, strings.Join(got, " "))
	}
}

func wantCancelled(jobs ...string) step {
	return func(f *fleet) {
		var got []string
		for _, job := range f.rollout.Status.Jobs {
			if job.Cancelled {
				got = append(got, job.Name)
			}
		}
		require.Equal(f.t, jobs, got)
	}
}

func wantOutcomes(outcomes ...string) step {
	return func(f *fleet) {
		var got []string
		for _, summary := range f.rollout.Status.History {
			got = append(got, summary.Outcome)
		}
		require.Equal(f.t, outcomes, got)
	}
}

func wantLeaving(name string, reached int64, leaving ...int64) step {
	return func(f *fleet) {
		require.Equal(f.t, leaving, f.entry(name).Leaving)
		require.Equal(f.t, reached, f.entry(name).Reached)
	}
}

func wantLastEvent(reason string) step {
	return func(f *fleet) { require.Equal(f.t, reason, f.events[len(f.events)-1].Reason) }
}

func change(jobs ...string) step { return func(f *fleet) { f.cut(Revision{}, jobs...) } }
func revert(f *fleet)            { f.cut(Revision{Restores: true}) }
func undo(f *fleet)              { f.request(fleetv1alpha1.ActionUndo) }
func retry(f *fleet)             { f.request(fleetv1alpha1.ActionRetry) }
func pause(f *fleet)             { f.rollout.Spec.Paused = true }
func resume(f *fleet)            { f.rollout.Spec.Paused = false }
func approve(stage string) step  { return func(f *fleet) { f.approve(stage) } }
func wait(d time.Duration) step  { return func(f *fleet) { f.now = f.now.Add(d) } }
func joins(name, ring string) step {
	return func(f *fleet) { f.join(name, ring) }
}
func leaves(name string) step   { return func(f *fleet) { f.leave(name) } }
func strategy(text string) step { return func(f *fleet) { f.strategy = parse(f.t, text) } }

func each(names string, do func(*fleet, *site)) step {
	return func(f *fleet) {
		for _, name := range strings.Fields(names) {
			do(f, f.site(name))
		}
	}
}

func edit(names string, do func(*site)) step { return each(names, func(_ *fleet, s *site) { do(s) }) }

func holds(names string, web health.State) step {
	return each(names, func(f *fleet, s *site) { f.deliver(s, web) })
}

func completes(names string) step { return holds(names, health.Complete) }
func lingers(names string) step   { return holds(names, health.Progressing) }
func crashes(names string) step   { return holds(names, health.Failing) }
func off(names string) step       { return edit(names, func(s *site) { s.off = true }) }
func on(names string) step        { return edit(names, func(s *site) { s.off = false }) }

func scaled(names string, replicas int64) step {
	return edit(names, func(s *site) { s.replicas = replicas })
}

func db(names string, state health.State) step { return edit(names, func(s *site) { s.db = state }) }

func unknown(names string, is bool) step { return edit(names, func(s *site) { s.unknown = is }) }

// together makes several steps one.
func together(steps ...step) step {
	return func(f *fleet) {
		for _, step := range steps {
			step(f)
		}
	}
}
