package stages

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

func TestOnFailure(t *testing.T) {
	play(t, map[string]script{
		"nothing further is touched": {strategy: `{stages: [{name: s, maxConcurrent: 2}]}`, members: "a b c", steps: []step{
			change("migrate"), crashes("a"), completes("b"), want("Failed a:2:Failed b:2:Passed c:1:Waiting"), wantCancelled(), says("flotilla rollout undo"),
		}},
		"failures are tolerated up to a share of the whole rollout": {strategy: `{maxFailures: 25%, stages: [` + canary + `]}`, members: "a=canary b c d", steps: []step{
			change(), completes("a"), crashes("b"), want("Progressing a:2:Passed b:2:Failed c:2:Updating d:1:Waiting"),
			crashes("c"), want("Failed a:2:Passed b:2:Failed c:2:Failed d:1:Waiting"), says("failed in b, c."),
		}},
		"a rollback reaches every member that got the revision, and keeps the cause": {strategy: rollingBack, members: "a=canary b c", steps: []step{
			change("migrate"), completes("a"), crashes("b"),
			want("RolledBack a:1:Updating b:1:Updating c:1:Waiting"), says("being put back in a, b"), wantLeaving("b", 2, 2), wantLeaving("c", 0), wantCancelled("migrate"),
			completes("a b"), want("RolledBack a:1:RolledBack b:1:RolledBack c:1:Waiting"), wantLeaving("b", 2), wantOutcomes("Complete", "RolledBack"),
			memberSays("b", "CrashLoopBackOff", "web-1"), says("Revision 2 failed in b"), wantStages("canary:Waiting rest:Failed"),
		}},
		"and those with a revision that was superseded": {strategy: rollingBack, members: "a=canary b", steps: []step{
			change("one"), completes("a"), lingers("b"), change("two"), crashes("a"),
			want("RolledBack a:1:Updating b:1:Updating"), wantLeaving("b", 2, 2), wantCancelled("one", "two"), wantOutcomes("Complete", "Superseded", "RolledBack"),
		}},
		"and those that are off, when they return": {strategy: rollingBack, members: "a=canary b", steps: []step{
			change(), completes("a"), off("a"), crashes("b"), completes("b"), want("RolledBack a:1:PassedOver b:1:RolledBack"), says("has yet to reach a"),
			wait(time.Hour), together(on("a"), completes("a")), want("RolledBack a:1:RolledBack b:1:RolledBack"), says("The fleet is back at revision 1"),
		}},
		"a member that does not recover holds the rollback only until its deadline": {strategy: rollingBack, members: "a", steps: []step{
			change(), crashes("a"), lingers("a"), want("RolledBack a:1:Updating"), wait(DefaultDeadline), want("RolledBack a:1:RolledBack"),
		}},
		"and not at all with what failed there before": {strategy: rollingBack, members: "a", steps: []step{
			db("a", health.Progressing), change(), crashes("a"), completes("a"), want("RolledBack a:1:RolledBack"),
		}},
		"with no good revision it pauses": {strategy: rollingBack, members: "a=canary b", isNew: true, steps: []step{
			change(), crashes("a"), want("Failed a:1:Failed b:0:Waiting"), says("no good revision"),
		}},
	})
}

func TestANewerChange(t *testing.T) {
	play(t, map[string]script{
		"starts again from the first stage": {strategy: canaryFirst, members: "a=canary b c", steps: []step{
			change(), completes("a"), change(), want("Progressing a:3:Updating b:2:Waiting c:1:Waiting"), wantStages("canary:Progressing rest:Waiting"),
			wantOutcomes("Complete", "Superseded", ""), wantLeaving("a", 0, 2),
		}},
		"goes at once to members that failed, whose success opens nothing": {strategy: canaryFirst, members: "a=canary b c", steps: []step{
			change(), completes("a"), crashes("b"), change(), want("Progressing a:3:Updating b:3:Updating c:1:Waiting"),
			completes("b"), want("Progressing a:3:Updating b:3:Passed c:1:Waiting"),
		}},
		"unless the rollout is paused": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), crashes("b"), pause, change(), want("Paused a:2:Waiting b:2:Failed"),
			resume, want("Progressing a:3:Updating b:3:Updating"),
		}},
		"or they were rolled back": {strategy: rollingBack, members: "a=canary b", steps: []step{
			change("one"), completes("a"), crashes("b"), completes("a b"), change("two"), want("Progressing a:3:Updating b:1:Waiting"),
			wantCancelled("one"), wantLeaving("a", 0, 1), memberSays("b", "", "stage canary"),
		}},
		"that returns to the good revision skips every gate": {strategy: `{stages: [` + soaking + `, ` + approved + `]}`, members: "a=canary b c", steps: []step{
			change("migrate"), crashes("a"), pause, off("c"), revert, want("Progressing a:3:Updating b:3:Updating c:3:PassedOver"), wantCancelled("migrate"),
			completes("a b"), want("Complete a:3:Passed b:3:Passed c:3:PassedOver"), wantOutcomes("Complete", "RolledBack", "Complete"),
		}},
		"a return that fails says so until the member recovers": {strategy: rollingBack, members: "a", steps: []step{
			change(), revert, crashes("a"), want("Failed a:3:Failed"), completes("a"), want("Complete a:3:Passed"),
		}},
	})
}

func TestRequests(t *testing.T) {
	play(t, map[string]script{
		"undo does what a rollback does, in a pause too": {strategy: `{}`, members: "a b", steps: []step{
			change("migrate"), lingers("a"), pause, undo, want("RolledBack a:1:Updating b:1:Waiting"), wantCancelled("migrate"), says("Revision 2 was undone"),
			undo, wantLastEvent(EventDeclined),
		}},
		"after a complete rollout it goes to the good revision before": {strategy: `{}`, members: "a b", steps: []step{
			change(), crashes("a"), change(), completes("a"), completes("b"),
			undo, want("RolledBack a:1:Updating b:1:Updating"), wantOutcomes("Complete", "Failed", "RolledBack"),
			joins("c", ""), want("RolledBack a:1:Updating b:1:Updating c:1:Waiting"),
		}},
		"with nothing to go back to it stops a rollout": {strategy: `{}`, members: "a b", isNew: true, steps: []step{
			change(), undo, completes("a"), want("Failed a:1:Passed b:0:Waiting"),
			retry, completes("b"), undo, want("Complete a:1:Passed b:1:Passed"), wantLastEvent(EventDeclined),
		}},
		"a request about an earlier revision is declined": {strategy: `{}`, members: "a", steps: []step{
			change(), together(undo, change()), want("Progressing a:3:Updating"),
			func(f *fleet) { require.Equal(f.t, f.rollout.Spec.Request.ID, f.rollout.Status.HandledRequest) },
		}},
		"retry gives those that failed a new deadline": {strategy: canaryFirst, members: "a=canary b c", steps: []step{
			change(), completes("a"), lingers("b"), wait(DefaultDeadline), want("Failed a:2:Passed b:2:Failed c:1:Waiting"),
			retry, want("Progressing a:2:Passed b:2:Updating c:1:Waiting"), wakesIn(DefaultDeadline),
			completes("b"), want("Progressing a:2:Passed b:2:Passed c:2:Updating"),
		}},
		"the failure from before a retry has a moment to clear": {strategy: `{}`, members: "a", steps: []step{
			change(), crashes("a"), retry, want("Progressing a:2:Updating"), wakesIn(retryGrace), wait(retryGrace), want("Failed a:2:Failed"),
		}},
		"in a complete rollout too": {strategy: `{maxFailures: 1}`, members: "a b", steps: []step{
			change(), completes("a"), crashes("b"), retry, want("Complete a:2:Passed b:2:Updating"), wait(retryGrace), want("Complete a:2:Passed b:2:Failed"),
		}},
		"a canary that broke must soak again": {strategy: `{stages: [` + soaking + `, ` + approved + `]}`, members: "a=canary b", steps: []step{
			change(), completes("a"), wait(time.Hour), crashes("a"), completes("a"), approve("rest"), retry, want("Progressing a:2:Soaking b:1:Waiting"),
		}},
		"after a rollback it starts from the first stage, with that rollback's Jobs": {strategy: rollingBack, members: "a=canary b", steps: []step{
			change("one"), crashes("a"), change("two"), change("three"), completes("a"), crashes("b"), completes("a b"), wantCancelled("one", "two", "three"),
			retry, want("Progressing a:4:Updating b:1:Waiting"), wantCancelled("one"),
		}},
	})
}

func TestTheEndOfAUnit(t *testing.T) {
	play(t, map[string]script{
		"no member has a revision, and one that comes back has no good one": {strategy: rollingBack, members: "a=canary b", steps: []step{
			change(), crashes("a"), completes("a"), func(f *fleet) { f.ended = true },
			want("Progressing a:0:Waiting b:0:Waiting"), wantLeaving("a", 0, 1),
			together(func(f *fleet) { f.ended = false }, change()), completes("b"), want("Progressing a:3:Updating b:0:Waiting"),
		}},
		"its leftovers go everywhere at once": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), pause, func(f *fleet) { f.cut(Revision{Baseline: true}) }, want("Complete a:3:Passed b:3:Passed"),
		}},
	})
}

func TestConditionsFollowThePhase(t *testing.T) {
	conditions := func(complete, failed bool) step {
		return func(f *fleet) {
			assert.Len(f.t, f.rollout.Status.Conditions, 2)
			assert.Equal(f.t, complete, meta.IsStatusConditionTrue(f.rollout.Status.Conditions, ConditionComplete), f.String())
			assert.Equal(f.t, failed, meta.IsStatusConditionTrue(f.rollout.Status.Conditions, ConditionFailed), f.String())
		}
	}
	collecting := func(is bool) step { return func(f *fleet) { f.rollout.Status.Collecting = is } }
	play(t, map[string]script{"edits that come to nothing leave the outcome as it was": {strategy: `{}`, members: "a b", steps: []step{
		conditions(true, false), collecting(true), conditions(false, false), collecting(false), conditions(true, false),
		change(), conditions(false, false), crashes("a"), conditions(false, true),
		collecting(true), want("Progressing a:2:Failed b:1:Waiting"), collecting(false), want("Failed a:2:Failed b:1:Waiting"),
		undo, conditions(false, true),
	}}})
}

func TestEachStepIsOneEvent(t *testing.T) {
	play(t, map[string]script{"to a rollback": {strategy: rollingBack, members: "a=canary b", steps: []step{
		change(), completes("a"), crashes("b"), completes("a b"),
		func(f *fleet) {
			var got []string
			for _, event := range f.events {
				got = append(got, event.Reason)
			}
			require.Equal(f.t, []string{
				EventComplete, EventStarted, EventMemberStarted, EventMemberPassed, EventStagePassed, EventMemberStarted, EventMemberFailed, EventFailed, EventRolledBack,
			}, got)
		},
	}}})
}
