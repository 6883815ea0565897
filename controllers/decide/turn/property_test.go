package turn_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/test/seed"
)

// member catches up with one namespace, in any order that the rule allows, while the hub goes on changing it.
type member struct {
	t       *rapid.T
	now     int
	jobs    []turn.Job
	objects []turn.Object
}

func (m *member) order() turn.Order {
	var lastChange corev1alpha1.Moment
	for _, object := range m.objects {
		if object.Workload && turn.Compare(object.Since, lastChange) > 0 {
			lastChange = object.Since
		}
	}
	return turn.Of(m.jobs, lastChange)
}

func (m *member) changeOnHub() {
	m.now++
	name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(m.t, "name")
	object := workload(name, m.now)
	switch rapid.SampledFrom([]string{"job", "job", "workload", "configmap"}).Draw(m.t, "change") {
	case "job":
		m.jobs = append(m.jobs, job(name, m.now, rapid.SampledFrom([]fleetv1alpha1.Turn{"", "", before, after}).Draw(m.t, "turn"),
			rapid.SampledFrom([]turn.State{turn.NotStarted, turn.NotStarted, turn.NotStarted, turn.Suspended}).Draw(m.t, "state")))
		return
	case "configmap":
		object = configMap(name, m.now)
	}
	i := slices.IndexFunc(m.objects, func(o turn.Object) bool { return o.Ref == object.Ref })
	if i < 0 {
		object.Lacking = rapid.Bool().Draw(m.t, "lacking")
		m.objects = append(m.objects, object)
		return
	}
	if m.objects[i].Tried, m.objects[i].RollingOut = false, false; object.Workload {
		m.objects[i].Since = object.Since
	}
}

// moves returns all that may happen next without help. No Job loses patience, so the rule itself must leave a way on.
func (m *member) moves() (moves []func()) {
	order := m.order()
	for i := range m.objects {
		switch object := &m.objects[i]; {
		case object.RollingOut:
			moves = append(moves, func() { object.RollingOut = false })
		case !object.Tried && order.BeforeWrite(*object) == nil:
			moves = append(moves, func() {
				m.requireMigrated(*object)
				object.Tried, object.Lacking, object.RollingOut = true, false, object.Workload
			})
		}
	}
	for i := range m.jobs {
		switch j := &m.jobs[i]; {
		case order.Replaced(j.UID):
		case j.State == turn.Running:
			moves = append(moves, func() { j.State = rapid.SampledFrom([]turn.State{turn.Done, turn.Failed}).Draw(m.t, "end") })
		case j.State == turn.Failed:
			moves = append(moves, func() {
				j.State = rapid.SampledFrom([]turn.State{turn.Done, turn.NotStarted}).Draw(m.t, "skip or retry")
			})
		case j.State == turn.NotStarted && order.JobBefore(*j) == nil && order.ObjectBefore(m.objects) == nil:
			moves = append(moves, func() {
				m.requireInPlace(*j)
				j.State = turn.Running
			})
		}
	}
	return moves
}

// isOpen reports whether a Job has yet to be seen through, and is the last of its name.
func (m *member) isOpen(i int) bool {
	last := !slices.ContainsFunc(m.jobs[i+1:], func(later turn.Job) bool { return later.Name == m.jobs[i].Name })
	return last && m.jobs[i].State != turn.Done && m.jobs[i].State != turn.Suspended
}

func (m *member) requireMigrated(object turn.Object) {
	for i, j := range m.jobs {
		migrates := object.Workload && j.Turn != after && turn.Compare(j.Made, object.Since) < 0
		require.False(m.t, migrates && m.isOpen(i), "%s is written before %s has ended", object.Ref.Name, j.UID)
	}
}

func (m *member) requireInPlace(starting turn.Job) {
	for i, j := range m.jobs {
		require.False(m.t, j.Name == starting.Name && j.State == turn.Running, "%s starts while %s has its name", starting.UID, j.UID)
		overtaken := turn.Compare(j.Made, starting.Made) < 0 && j.Turn == starting.Turn && m.isOpen(i) && j.State != turn.Running
		replaces := slices.ContainsFunc(m.jobs, func(other turn.Job) bool { return other.Name == starting.Name && other.UID != starting.UID })
		require.False(m.t, overtaken && !replaces, "%s starts before %s", starting.UID, j.UID)
	}
	for _, object := range m.objects {
		require.False(m.t, starting.Turn == after && (!object.Tried || object.RollingOut), "%s starts before %s is in place", starting.UID, object.Ref.Name)
	}
}

func (m *member) move() bool {
	moves := m.moves()
	if len(moves) > 0 {
		moves[rapid.IntRange(0, len(moves)-1).Draw(m.t, "move")]()
	}
	return len(moves) > 0
}

func TestAMemberAlwaysCatchesUpAndNoWorkloadOvertakesItsMigration(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		m := &member{t: t}
		for range rapid.IntRange(1, 12).Draw(t, "changes") {
			m.changeOnHub()
			for range rapid.IntRange(0, 3).Draw(t, "moves") {
				m.move()
			}
		}
		for m.move() {
		}
		state := fmt.Sprintf("%+v\n%+v", m.jobs, m.objects)
		require.Nil(t, m.order().Next(), "the removals never get their turn: %s", state)
		require.False(t, slices.ContainsFunc(m.objects, func(o turn.Object) bool { return !o.Tried }), state)
	})
}
