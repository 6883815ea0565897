package stages

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// Next returns a rollout's next status. Given that status and otherwise the same input, it changes nothing more.
func Next(in Input) Output {
	r := load(in)

	// 1. Act on what is new: the unit's end, a revision, or a user's request.
	if in.Ended {
		r.end()
	} else if in.Latest.Number > r.status.Revision {
		r.begin()
	}
	r.handleRequest()

	// 2. Judge each member by what is observed of it, and stop if too many have failed.
	failedBefore := len(r.failed())
	r.judgeAll()
	if r.gated() {
		r.review(len(r.failed()) > failedBefore)
	}

	// 3. Take the next step, if every gate allows it.
	if r.gated() {
		r.advance()
	}
	r.provide()

	// 4. Say where it stands.
	r.summarize()
	return Output{Status: *r.status, Wake: r.wake, Events: r.events}
}

// rollout is the state of one call of Next.
type rollout struct {
	Input
	spec   fleetv1alpha1.FleetRolloutSpec
	status *fleetv1alpha1.FleetRolloutStatus
	// members are sorted by name, and include the idle ones, which no stage does.
	members []*member
	stages  []*stage
	// changesPods says that some member runs pods of a workload that the latest revision changes.
	changesPods bool

	wake   time.Time
	events []Event
}

// stage is a stage with its members' entries.
type stage struct {
	Stage
	members []*member
	// passed is stored, so a member that comes late does not send the rollout back.
	passed bool
}

// reopen makes a stage one that has yet to pass, in which all members count alike.
func (s *stage) reopen() {
	s.passed = false
	for _, m := range s.members {
		m.entry.Joined = false
	}
}

func load(in Input) *rollout {
	// The stored form has microseconds, and a decision must not depend on whether its times have been stored.
	in.Now = in.Now.Truncate(time.Microsecond)
	r := &rollout{Input: in, spec: in.Rollout.Spec, status: in.Status.DeepCopy()}

	stored := map[string]fleetv1alpha1.RolloutMember{}
	for _, entry := range r.status.Members {
		stored[entry.Cluster] = entry
	}
	byName := map[string]*member{}
	for _, given := range in.Members {
		m := newMember(given, stored[given.Cluster.Name])
		r.members, byName[m.name] = append(r.members, m), m
		r.changesPods = r.changesPods || m.RunsChanged && !m.Idle
	}
	slices.SortFunc(r.members, func(a, b *member) int { return strings.Compare(a.name, b.name) })

	for _, assigned := range r.assign() {
		s := &stage{Stage: assigned}
		s.passed = slices.ContainsFunc(r.status.Stages, func(was fleetv1alpha1.StageStatus) bool {
			return was.Name == s.Name && was.State == fleetv1alpha1.StagePassed
		})
		for _, name := range s.Members {
			m := byName[name]
			s.members, m.stage, m.entry.Stage = append(s.members, m), s, s.Name
			m.entry.Joined = m.entry.Joined || s.passed && m.isNew
		}
		if !s.passed && r.gated() {
			s.reopen()
		}
		r.stages = append(r.stages, s)
	}
	return r
}

// assign keeps the stored stages while there is no strategy, so that the rollout can go on when it is back.
func (r *rollout) assign() []Stage {
	var clusters []*corev1alpha1.FederatedCluster
	storedIn := map[string][]string{}
	for _, m := range r.members {
		if !m.Idle {
			clusters = append(clusters, m.Cluster)
			storedIn[m.entry.Stage] = append(storedIn[m.entry.Stage], m.name)
		}
	}
	if r.Strategy != nil {
		return Assign(r.Strategy, clusters)
	}
	var stages []Stage
	for _, was := range r.status.Stages {
		stages = append(stages, Stage{Name: was.Name, Members: storedIn[was.Name], MaxConcurrent: 1})
	}
	return stages
}

// gated reports whether the latest revision is on its way through the stages.
func (r *rollout) gated() bool {
	return !r.Ended && r.status.Revision > r.status.GoodRevision && Outcome(r.status) == ""
}

// cleared reports whether every member may have the latest revision.
func (r *rollout) cleared() bool {
	return r.status.Revision > 0 && r.status.Revision == r.status.GoodRevision || Outcome(r.status) == OutcomeComplete
}

func (r *rollout) hasLatest(m *member) bool {
	return r.status.Revision > 0 && m.entry.Revision == r.status.Revision
}

// failed returns the members whose failure counts against the latest revision.
func (r *rollout) failed() []*member {
	return only(r.members, func(m *member) bool { return r.hasLatest(m) && m.is(fleetv1alpha1.MemberFailed) && !m.entry.Joined })
}

// due reports whether a moment has come, and otherwise asks to be woken then.
func (r *rollout) due(at time.Time) bool {
	if !r.Now.Before(at) {
		return true
	}
	if r.wake.IsZero() || at.Before(r.wake) {
		r.wake = at
	}
	return false
}

func (r *rollout) stamp() *metav1.MicroTime { return &metav1.MicroTime{Time: r.Now} }

func (r *rollout) note(reason, format string, args ...any) {
	r.events = append(r.events, Event{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (r *rollout) warn(reason, format string, args ...any) {
	r.events = append(r.events, Event{Warning: true, Reason: reason, Message: fmt.Sprintf(format, args...)})
}
