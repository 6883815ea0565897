package stages

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

func wakesIn(d time.Duration) step {
	return func(f *fleet) { require.WithinDuration(f.t, f.now.Add(d), f.wake, time.Microsecond) }
}

func TestWhenAMemberPasses(t *testing.T) {
	play(t, map[string]script{
		"after a soak, which may be longer than the deadline": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), wakesIn(DefaultDeadline), completes("a"), wakesIn(time.Hour), says("a to stay complete for 1h"),
			wait(time.Hour - time.Second), want("Progressing a:2:Soaking b:1:Waiting"),
			wait(time.Second), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"a soak starts again when the member lapses": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), wait(30 * time.Minute), lingers("a"), want("Progressing a:2:Updating b:1:Waiting"),
			completes("a"), wakesIn(time.Hour),
		}},
		"scaling does not start a soak again, however often": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), wait(20 * time.Minute), together(scaled("a", 2), lingers("a")), want("Progressing a:2:Soaking b:1:Waiting"),
			wakesIn(DefaultDeadline), scaled("a", 1), completes("a"), wakesIn(40 * time.Minute),
			wait(39 * time.Minute), together(scaled("a", 3), lingers("a")), wait(time.Minute), want("Progressing a:2:Soaking b:1:Waiting"),
			completes("a"), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"a lapse after scaling does, and has its own deadline": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), together(scaled("a", 2), lingers("a")), completes("a"), wait(30 * time.Minute),
			lingers("a"), want("Progressing a:2:Updating b:1:Waiting"), wakesIn(DefaultDeadline), completes("a"), wakesIn(time.Hour),
		}},
		"and so do its first changed pods": {strategy: soakFirst, members: "a=canary b", steps: []step{
			scaled("a", 0), change(), completes("a"), wait(30 * time.Minute), together(scaled("a", 1), lingers("a")), completes("a"), wakesIn(time.Hour),
		}},
		"even if they were not seen to start": {strategy: soakFirst, members: "a=canary b", steps: []step{
			scaled("a", 0), change(), completes("a"), wait(30 * time.Minute), scaled("a", 1), wakesIn(time.Hour),
		}},
		"a soak counts only while the member answers": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), each("a", func(f *fleet, s *site) { s.heard = f.now }), wait(time.Hour), want("Progressing a:2:Soaking b:1:Waiting"), wakesIn(hearingPoll),
			each("a", func(f *fleet, s *site) { s.heard = f.now }), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"not on what it reported of another revision": {strategy: `{}`, members: "a b", steps: []step{
			change(), completes("a"), change(), want("Progressing a:3:Updating b:2:Waiting"),
			func(f *fleet) {
				in := f.input()
				in.Members[0].Observed = Observation{Known: true, Revision: 2}
				f.store(Next(in))
			},
			want("Progressing a:3:Updating b:2:Waiting"),
		}},
		"although a workload that is unchanged was already failing": {strategy: `{}`, members: "a b", steps: []step{
			db("a", health.Failing), change(), completes("a"), want("Progressing a:2:Passed b:2:Updating"),
			change(), completes("a"), want("Progressing a:3:Passed b:3:Updating"),
		}},
	})
}

func TestWhenAMemberFails(t *testing.T) {
	play(t, map[string]script{
		"at its deadline": {strategy: `{deadline: 90s}`, members: "a b", steps: []step{
			change(), lingers("a"), wait(89 * time.Second), want("Progressing a:2:Updating b:1:Waiting"),
			wait(time.Second), want("Failed a:2:Failed b:1:Waiting"), memberSays("a", ReasonDeadline, "not complete within 1m30s. Deployment web: Pod web-1 is down."),
		}},
		"which counts from its own turn": {strategy: `{}`, members: "a b", steps: []step{
			change(), wait(9 * time.Minute), completes("a"), wakesIn(DefaultDeadline),
		}},
		"as soon as its pods plainly fail, and for good": {strategy: canaryFirst, members: "a=canary b", steps: []step{
			change(), crashes("a"), want("Failed a:2:Failed b:1:Waiting"), wantStages("canary:Failed rest:Waiting"),
			memberSays("a", "CrashLoopBackOff", "Pod web-1 is down."), says("Revision 2 failed in a. Deployment web: Pod web-1 is down."),
			completes("a"), want("Failed a:2:Failed b:1:Waiting"),
		}},
		"if a changed workload fails as it did before": {strategy: `{}`, members: "a", steps: []step{
			crashes("a"), change(), crashes("a"), want("Failed a:2:Failed"),
		}},
		"if an unchanged workload starts to fail": {strategy: `{}`, members: "a", steps: []step{
			change(), db("a", health.Failing), completes("a"), want("Failed a:2:Failed"), memberSays("a", "OOMKilled", "db-0"),
		}},
		"if one that was only starting completes, and then fails": {strategy: soakFirst, members: "a=canary", steps: []step{
			db("a", health.Progressing), change(), completes("a"), want("Progressing a:2:Soaking"),
			db("a", health.Complete), db("a", health.Failing), want("Failed a:2:Failed"),
		}},
		"not if one that was failing comes and goes": {strategy: soakFirst, members: "a=canary", steps: []step{
			db("a", health.Failing), change(), completes("a"), db("a", health.Complete), db("a", health.Failing), want("Progressing a:2:Soaking"),
		}},
		"and it stays so when the rollout completes, although it failed before too": {strategy: `{maxFailures: 1}`, members: "a b", steps: []step{
			crashes("b"), change(), completes("a"), crashes("b"), want("Complete a:2:Passed b:2:Failed"),
			func(f *fleet) {
				// The revision is the good one now, so the hub reports nothing as changed.
				in := f.input()
				in.Members[1].Observed.Workloads[1].Changed = false
				require.Equal(f.t, "Complete a:2:Passed b:2:Failed", describe(Next(in).Status))
			},
		}},
		"if the next revision does not mend what the last one broke": {strategy: `{}`, members: "a", steps: []step{
			change(), db("a", health.Failing), completes("a"), change(), completes("a"), want("Failed a:3:Failed"),
		}},
		"if it breaks after it has passed": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), together(crashes("a"), approve("rest")), want("Failed a:2:Failed b:1:Waiting"),
		}},
		"if it lapses after it has passed, and does not recover": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), wait(time.Hour), lingers("a"), approve("rest"),
			want("Progressing a:2:Passed b:1:Waiting"), says("a, which passed, to be seen complete again"),
			wait(DefaultDeadline), want("Failed a:2:Failed b:1:Waiting"),
		}},
		"not if it recovers": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), lingers("a"), completes("a"), wait(time.Hour), lingers("a"), approve("rest"), completes("a"), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"if its pods keep coming and going": {strategy: soakFirst, members: "a=canary", steps: []step{
			change(), completes("a"), lingers("a"), completes("a"), wait(DefaultDeadline), lingers("a"), want("Failed a:2:Failed"),
			memberSays("a", ReasonDeadline, "did not stay complete, and had not settled 10m later"),
		}},
		"not if it is only scaled, unless that never completes": {strategy: soakFirst, members: "a=canary", steps: []step{
			change(), completes("a"), together(scaled("a", 2), lingers("a")), completes("a"), wait(DefaultDeadline),
			together(scaled("a", 3), lingers("a")), want("Progressing a:2:Soaking"), wait(DefaultDeadline), want("Failed a:2:Failed"),
		}},
		"not once the rollout is complete": {strategy: `{onFailure: Rollback}`, members: "a", steps: []step{
			change(), completes("a"), crashes("a"), want("Complete a:2:Passed"),
		}},
	})
}

func TestAfterARestart(t *testing.T) {
	restart := func(f *fleet) { f.started = f.now }
	play(t, map[string]script{
		"nothing passes until it is seen, and the soak is not begun again": {strategy: soakFirst, members: "a=canary b", steps: []step{
			change(), completes("a"), unknown("a", true), together(wait(time.Hour), restart), want("Progressing a:2:Soaking b:1:Waiting"),
			unknown("a", false), want("Progressing a:2:Passed b:2:Updating"),
		}},
		"nothing fails until it is seen, and the deadline is not begun again": {strategy: `{}`, members: "a", steps: []step{
			change(), lingers("a"), unknown("a", true), together(wait(time.Hour), restart), want("Progressing a:2:Updating"),
			unknown("a", false), want("Failed a:2:Failed"),
		}},
		"a member that the hub had yet to write to gets its time": {strategy: `{}`, members: "a", steps: []step{
			change(), together(wait(time.Hour), restart), want("Progressing a:2:Updating"),
			lingers("a"), want("Progressing a:2:Updating"),
			wait(DefaultDeadline), want("Failed a:2:Failed"),
		}},
		"even if the write is the first thing that is seen": {strategy: `{}`, members: "a", steps: []step{
			change(), together(wait(time.Hour), restart, lingers("a")), want("Progressing a:2:Updating"), wakesIn(DefaultDeadline),
		}},
		"and so does one that it had sent only a part": {strategy: `{}`, members: "a", steps: []step{
			change(), func(f *fleet) { f.rollout.Status.Members[0].Taken = true }, together(wait(time.Hour), restart), want("Progressing a:2:Updating"),
		}},
		"no step is taken until those that passed are seen": {strategy: thenApproval, members: "a=canary b", steps: []step{
			change(), completes("a"), unknown("a", true), approve("rest"), want("Progressing a:2:Passed b:1:Waiting"),
		}},
		"the order of the members stays": {strategy: `{}`, members: "a b", steps: []step{
			unknown("a", true), change(), want("Progressing a:1:Waiting b:1:Waiting"), says("to report"),
			unknown("a", false), want("Progressing a:2:Updating b:1:Waiting"),
		}},
	})
}
