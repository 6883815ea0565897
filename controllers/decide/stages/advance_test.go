package stages

import (
	"testing"
	"time"
)

func TestStages(t *testing.T) {
	play(t, map[string]script{
		"the empty strategy takes one member at a time": {strategy: `{}`, members: "a b", steps: []step{
			want("Complete a:1:Passed b:1:Passed"),
			change(), want("Progressing a:2:Updating b:1:Waiting"), says("in stage all, and waits for a to complete it"),
			memberSays("a", "", "has yet to be written"), memberSays("b", "", "its turn in stage all, which takes 1 at a time"),
			completes("a"), want("Progressing a:2:Passed b:2:Updating"),
			completes("b"), want("Complete a:2:Passed b:2:Passed"), wantOutcomes("Complete", "Complete"),
		}},
		"the first revision goes through the stages too": {strategy: canaryFirst, members: "a b=canary", isNew: true, steps: []step{
			change(), want("Progressing a:0:Waiting b:1:Updating"), memberSays("a", "", "waits for stage canary"),
			completes("b"), completes("a"), want("Complete a:1:Passed b:1:Passed"),
		}},
		"a slot is filled as soon as it is free": {strategy: `{stages: [{name: s, maxConcurrent: 50%}]}`, members: "a b c d", steps: []step{
			change(), want("Progressing a:2:Updating b:2:Updating c:1:Waiting d:1:Waiting"),
			completes("b"), want("Progressing a:2:Updating b:2:Passed c:2:Updating d:1:Waiting"),
		}},
		"an empty stage is skipped, approval and all": {strategy: `{stages: [{name: none, clusterSelector: {ring: x}, approval: true}]}`, members: "a", steps: []step{
			change(), want("Progressing a:2:Updating"), wantStages("none:Empty rest:Progressing"),
		}},
		"a member where nothing is placed is in no stage": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			edit("a", func(s *site) { s.idle = true }), change(), want("Progressing a:1:PassedOver b:2:Updating"), wantStages("canary:Empty rest:Progressing"),
		}},
		"with no member, nothing is proved": {strategy: `{}`, isNew: true, steps: []step{
			change(), want("Progressing"), says("the policy sends nothing anywhere"),
		}},
		"approval waits before its stage, and is for one revision": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), want("WaitingForApproval a:2:Passed b:1:Waiting"), wantStages("canary:Passed rest:WaitingForApproval"),
			wantLastEvent(EventWaitingForApproval), memberSays("b", "", "approval of stage rest"),
			approve("canary"), wait(time.Hour), want("WaitingForApproval a:2:Passed b:1:Waiting"),
			approve("rest"), want("Progressing a:2:Passed b:2:Updating"),
			change(), completes("a"), want("WaitingForApproval a:3:Passed b:2:Waiting"),
		}},
		"members that are off do not get round an approval": {strategy: thenApproval, members: "a=canary b", steps: []step{
			off("b"), change(), completes("a"), want("WaitingForApproval a:2:Passed b:1:PassedOver"),
			approve("rest"), want("Complete a:2:Passed b:2:PassedOver"),
		}},
		"a pause holds the next member, and newer revisions": {strategy: `{}`, members: "a b", steps: []step{
			change(), pause, completes("a"), want("Paused a:2:Passed b:1:Waiting"),
			change(), want("Paused a:2:Waiting b:1:Waiting"), memberSays("a", "", "resumed"),
			resume, want("Progressing a:3:Updating b:1:Waiting"),
		}},
		"a pause holds the members that are off too": {strategy: `{}`, members: "a b", steps: []step{
			off("b"), change(), pause, completes("a"), want("Paused a:2:Passed b:1:PassedOver"),
			resume, want("Complete a:2:Passed b:2:PassedOver"),
		}},
	})
}

func TestTheFirstSuccess(t *testing.T) {
	play(t, map[string]script{
		"canaries that are off wave nothing through": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			off("a"), change(), wait(time.Hour), want("Progressing a:1:PassedOver b:1:Waiting"), says("a first success, which must come from a member that is passed over: a"),
			on("a"), completes("a"), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"nor do frozen ones": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			edit("a", func(s *site) { s.frozen = true }), change(), want("Progressing a:1:PassedOver b:1:Waiting"), memberSays("a", ReasonFrozen, "frozen"),
		}},
		"nor does one that runs no changed pod": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			scaled("a", 0), change(), completes("a"), want("Progressing a:2:Passed b:1:Waiting"), says("runs pods of the changed workloads"),
			together(scaled("a", 1), lingers("a")), want("Progressing a:2:Updating b:1:Waiting"),
			completes("a"), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"pods that come after a pass have a soak of their own": {strategy: soakFirst, members: "a=canary b", steps: []step{
			scaled("a", 0), change(), completes("a"), wait(time.Hour), want("Progressing a:2:Passed b:1:Waiting"),
			together(scaled("a", 1), lingers("a")), completes("a"), want("Progressing a:2:Soaking b:1:Waiting"),
			wait(time.Hour), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"members with such pods go first": {strategy: `{}`, members: "a b", steps: []step{
			scaled("a", 0), change(), want("Progressing a:1:Waiting b:2:Updating"),
		}},
		"any member will do if no pod changes anywhere": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			scaled("a b", 0), change(), completes("a"), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"tolerated failures are no success": {strategy: `{maxFailures: 2, stages: [` + canary + `]}`, members: "a=canary b", steps: []step{
			change(), crashes("a"), want("Failed a:2:Failed b:1:Waiting"), says("No member of stage canary is left"),
		}},
		"a success that breaks is none": {strategy: `{maxFailures: 1, stages: [` + canary + `, ` + approved + `]}`, members: "a=canary b", steps: []step{
			change(), completes("a"), crashes("a"), approve("rest"), want("Failed a:2:Failed b:1:Waiting"),
		}},
	})
}

func TestMembersThatAreBehind(t *testing.T) {
	play(t, map[string]script{
		"hold no slot, and get the revision once it is good": {strategy: `{}`, members: "a b c", steps: []step{
			off("a"), edit("b", func(s *site) { s.paused = true }), change(), want("Progressing a:1:PassedOver b:1:PassedOver c:2:Updating"),
			memberSays("a", "NotReady", "not ready"), memberSays("b", "Paused", "paused"),
			completes("c"), want("Complete a:2:PassedOver b:2:PassedOver c:2:Passed"), says("Passed over: a, b."),
			wait(time.Hour), on("a"), want("Complete a:2:Updating b:2:PassedOver c:2:Passed"),
			crashes("a"), want("Complete a:2:Failed b:2:PassedOver c:2:Passed"),
			completes("a"), want("Complete a:2:Passed b:2:PassedOver c:2:Passed"),
		}},
		"keep no revision stored that they never saw": {strategy: `{}`, members: "a b", steps: []step{
			off("a"), change(), completes("b"), change(), completes("b"), change(), completes("b"), want("Complete a:4:PassedOver b:4:Passed"), wantLeaving("a", 0, 1),
			undo, wantLeaving("a", 0, 1), wantLeaving("b", 4, 4),
		}},
		"that return together in mid-rollout take their stage's slots, without its soak": {
			strategy: `{stages: [` + soaking + `, ` + approved + `]}`, members: "a=canary b=canary c=canary d", steps: []step{
				off("b c"), change(), completes("a"), wait(time.Hour),
				on("b c"), want("WaitingForApproval a:2:Passed b:2:Updating c:1:Waiting d:1:Waiting"), wantStages("canary:Passed rest:WaitingForApproval"),
				approve("rest"), completes("d"), want("Progressing a:2:Passed b:2:Updating c:1:Waiting d:2:Passed"),
				completes("b"), completes("c"), want("Complete a:2:Passed b:2:Passed c:2:Passed d:2:Passed"),
			}},
		"that return after a failure keep the good revision": {strategy: canaryFirst, members: "a=canary b=canary c", steps: []step{
			off("b"), change(), completes("a"), crashes("c"), on("b"), want("Failed a:2:Passed b:1:Waiting c:2:Failed"),
		}},
		"that fall silent with the revision keep their slot, and fail at their deadline": {strategy: `{}`, members: "a b", steps: []step{
			change(), lingers("a"), off("a"), wait(DefaultDeadline - time.Second), want("Progressing a:2:Updating b:1:Waiting"),
			wait(time.Second), want("Failed a:2:Failed b:1:Waiting"), memberSays("a", ReasonSilent, "not back within 10m"),
		}},
		"that fall silent in their soak do not pass": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), off("a"), wait(time.Hour), want("Failed a:2:Failed b:1:Waiting"),
		}},
		"that are paused with the revision do not fail": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			change(), lingers("a"), edit("a", func(s *site) { s.paused, s.off = true, true }), wait(time.Hour), want("Progressing a:2:PassedOver b:1:Waiting"),
			edit("a", func(s *site) { s.paused, s.off = false, false }), want("Progressing a:2:Updating b:1:Waiting"),
		}},
		"that had died before their turn never took it": {strategy: `{}`, members: "a b", steps: []step{
			change(), off("a"), want("Progressing a:1:PassedOver b:2:Updating"), wantLeaving("a", 2, 2),
		}},
		"after the first success, silence is no failure": {strategy: `{}`, members: "a b c", steps: []step{
			change(), completes("a"), lingers("b"), off("a b"), want("Progressing a:2:Passed b:2:PassedOver c:2:Updating"),
			completes("c"), wait(time.Hour), want("Complete a:2:Passed b:2:PassedOver c:2:Passed"),
		}},
	})
}

func TestJoiningAndLeaving(t *testing.T) {
	play(t, map[string]script{
		"a new member gets the good revision until its turn": {strategy: canaryFirst, members: "a=canary", steps: []step{
			change(), joins("b", ""), want("Progressing a:2:Updating b:1:Waiting"),
			completes("a b"), want("Progressing a:2:Passed b:2:Updating"), wantLeaving("b", 0, 1),
			completes("b"), wantLeaving("b", 0),
		}},
		"so does a failover target, even in a pause or after a failure": {strategy: canaryFirst, members: "a=canary", steps: []step{
			change(), pause, joins("b", "canary"), crashes("a"), joins("c", ""), want("Failed a:2:Failed b:1:Waiting c:1:Waiting"),
		}},
		"one that joins a stage which has passed gets the revision, and fails nothing": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), joins("c", "canary"), joins("d", "canary"), want("WaitingForApproval a:2:Passed b:1:Waiting c:2:Updating d:2:Updating"),
			crashes("c"), wait(time.Hour), approve("rest"), completes("b"), want("Complete a:2:Passed b:2:Passed c:2:Failed d:2:Failed"),
		}},
		"one that joins a complete rollout gets its revision": {strategy: thenApproval, members: "a", steps: []step{
			joins("b", ""), want("Complete a:1:Passed b:1:Updating"), wantLeaving("b", 0),
		}},
		"one that leaves frees its slot": {strategy: `{}`, members: "a b", steps: []step{
			change(), lingers("a"), leaves("a"), want("Progressing b:2:Updating"),
		}},
		"leaving does not turn a tolerated failure into too many": {strategy: `{maxFailures: 34%}`, members: "a b c", steps: []step{
			change(), crashes("a"), leaves("c"), completes("b"), want("Complete a:2:Failed b:2:Passed"),
		}},
		"another cluster of the same name is a new member": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), together(leaves("a"), joins("a", "")), want("Progressing a:1:Waiting b:2:Updating"),
		}},
	})
}

func TestEditsInMidRollout(t *testing.T) {
	play(t, map[string]script{
		"a canary that is relabelled keeps the revision, and opens no gate": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), edit("a", func(s *site) { s.ring = "" }), want("WaitingForApproval a:2:Passed b:1:Waiting"),
		}},
		"a member that is relabelled into a stage which has passed takes the revision": {strategy: thenApproval, members: "a=canary b c", steps: []step{
			change(), completes("a"), edit("c", func(s *site) { s.ring = "canary" }), want("WaitingForApproval a:2:Passed b:1:Waiting c:2:Updating"),
		}},
		"a shorter soak counts from when the member was complete": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), wait(time.Minute), strategy(`{stages: [{name: renamed, clusterSelector: {ring: canary}, soak: 1m}]}`),
			want("Progressing a:2:Passed b:2:Updating"),
		}},
		"without its policy nothing further is touched, and then it goes on": {strategy: canaryFirst, members: "a=canary b c", steps: []step{
			change(), completes("a"), strategy("null"), completes("b"), joins("d", ""), wait(time.Hour),
			want("Progressing a:2:Passed b:2:Updating c:1:Waiting d:1:Waiting"), says("its policy shop, which is missing"), wantStages("canary:Passed rest:Progressing"),
			strategy(canaryFirst), want("Progressing a:2:Passed b:2:Passed c:2:Updating d:1:Waiting"),
		}},
		"without its policy a new revision waits, and an undo works": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			change(), crashes("a"), strategy("null"), change(), want("Progressing a:2:Failed b:1:Waiting"),
			undo, want("RolledBack a:1:Updating b:1:Waiting"),
		}},
	})
}
