package rollout

import (
	"context"
	"time"

	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// quietPeriod is how long a unit must go without an edit before its edits become a revision.
	quietPeriod = 2 * time.Second
	// longestBurst ends the wait for quiet, so that an object which changes all the time holds up no other.
	longestBurst = 30 * time.Second
	// lagRetry is the wait for a part of the hub that is behind, and refusedRetry that after a write has been refused.
	lagRetry     = 250 * time.Millisecond
	refusedRetry = 5 * time.Second
)

// burst is a run of edits that are in no revision yet.
type burst struct {
	pending     revision.Pending
	first, last time.Time
}

// see notes what is pending now, and returns how much longer it must stay so.
func (b *burst) see(pending revision.Pending, now time.Time) (wait time.Duration, overdue bool) {
	// Hooks may wait for their release for a long time, which must not count against its edits.
	if wasOnlyHooks := b.pending.Step == revision.StepFoldHooks || b.pending.AwaitsHook; b.first.IsZero() || (wasOnlyHooks && pending != b.pending) {
		b.first = now
	}
	if pending != b.pending {
		b.pending, b.last = pending, now
	}
	left := longestBurst - now.Sub(b.first)
	if skipsGates := pending.Step == revision.StepEnd || pending.Step == revision.StepUninstall; skipsGates {
		// The gap between a deletion and the apply that follows must never pass for an uninstall.
		left = longestBurst - now.Sub(b.last)
	}
	return max(0, min(left, quietPeriod-now.Sub(b.last))), left <= 0
}

// settle returns how long to wait before a pending step is taken, or 0 to take it now.
func (p *revisePass) settle(ctx context.Context, pending revision.Pending) (time.Duration, error) {
	if pending.Step == revision.StepBaseline {
		return 0, nil
	}
	wait, overdue := p.memory.burst.see(pending, time.Now())
	if wait > 0 {
		return wait, nil
	}
	if pending.AwaitsHook {
		return quietPeriod, nil
	}
	if pending.Step == revision.StepFoldHooks {
		// Nothing tells of the end of a release, so it is asked for again.
		if p.assignJobs(revision.JobStep{Quiet: true}).HooksWait {
			return quietPeriod, nil
		}
		if releasing, err := owed.Releasing(ctx, p.hub, p.ref.Namespace); releasing || err != nil {
			return quietPeriod, err
		}
	}
	if overdue {
		return 0, nil
	}
	// Each check looks at what the one before it feeds, so that no edit slips between two of them.
	if p.catalog.Lags(ctx, p.ref.Namespace, p.unit.Kinds()) || p.isFederating(p.ref) || p.unit.Undecided() {
		return lagRetry, nil
	}
	if p.survey(); p.pending() != pending || len(p.unit.Amended()) > 0 {
		return lagRetry, nil
	}
	return 0, nil
}

func (r *reviser) isFederating(unit resource.Ref) bool {
	return r.federating != nil && r.federating(unit.Namespace)
}
