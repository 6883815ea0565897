package turn_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func moment(second, revision int) corev1alpha1.Moment {
	return corev1alpha1.Moment{Time: metav1.NewTime(time.Unix(1e9+int64(second), 0)), Revision: int64(revision)}
}

func at(step int) corev1alpha1.Moment { return moment(step, step) }

// job has the UID "name@step". An option is its state or its turn.
func job(name string, step int, options ...any) turn.Job {
	j := turn.Job{Name: name, UID: types.UID(fmt.Sprint(name, "@", step)), Made: at(step)}
	for _, option := range options {
		switch option := option.(type) {
		case turn.State:
			j.State = option
		case fleetv1alpha1.Turn:
			j.Turn = option
		}
	}
	return j
}

func workload(name string, changed int) turn.Object {
	return turn.Object{Ref: resource.Ref{GroupKind: schema.GroupKind{Group: "apps", Kind: "Deployment"}, Name: name}, Workload: true, Since: at(changed)}
}

func configMap(name string, made int) turn.Object {
	return turn.Object{Ref: resource.Ref{GroupKind: resource.ConfigMapKind, Name: name}, Since: moment(made, 0)}
}

func lacking(o turn.Object) turn.Object    { o.Lacking = true; return o }
func complete(o turn.Object) turn.Object   { o.Tried = true; return o }
func rollingOut(o turn.Object) turn.Object { o.Tried, o.RollingOut = true, true; return o }

func uidOf(j *turn.Job) string {
	return string(cmp.Or(j, &turn.Job{}).UID)
}

const before, after = fleetv1alpha1.BeforeWorkloads, fleetv1alpha1.AfterWorkloads

func TestCompare(t *testing.T) {
	tests := map[string]struct {
		a, b corev1alpha1.Moment
		want int
	}{
		"revisions order one second":                    {moment(0, 7), moment(0, 8), -1},
		"and a write whose time was noted late":         {moment(3, 7), moment(2, 8), -1},
		"times order what a restore has come between":   {moment(0, 9e6), moment(3600, 5), -1},
		"and a moment that has no revision":             {moment(1, 0), moment(2, 8), -1},
		"which is level with any other of that second":  {moment(2, 0), moment(2, 8), 0},
		"the zero moment comes before all other things": {corev1alpha1.Moment{}, moment(0, 1), -1},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, turn.Compare(tt.a, tt.b))
			assert.Equal(t, -tt.want, turn.Compare(tt.b, tt.a))
		})
	}
}

// sequence lets each Job end in its turn, and says where the workloads' turn came.
func sequence(jobs []turn.Job, lastChange int) string {
	var steps []string
	for jobs = slices.Clone(jobs); ; {
		order := turn.Of(jobs, at(lastChange))
		if order.BeforeWrite(workload("web", lastChange)) == nil && !slices.Contains(steps, "workloads") {
			steps = append(steps, "workloads")
		}
		next := order.Next()
		if next == nil {
			return strings.Join(steps, " ")
		}
		if steps = append(steps, uidOf(next)); next.State == turn.Failed {
			return strings.Join(steps, " ") + " stops"
		}
		jobs[slices.IndexFunc(jobs, func(j turn.Job) bool { return j.UID == next.UID })].State = turn.Done
	}
}

func TestTheOrderOfJobsAndWorkloads(t *testing.T) {
	// The workloads last changed at step 10.
	tests := map[string]struct {
		jobs []turn.Job
		want string
	}{
		"nothing owed": {nil, "workloads"},
		"oldest first, on each side of the change":        {[]turn.Job{job("d", 12), job("a", 2), job("c", 11), job("b", 1)}, "b@1 a@2 workloads c@11 d@12"},
		"a post- hook needs the release in place":         {[]turn.Job{job("post", 1, after), job("pre", 2)}, "pre@2 workloads post@1"},
		"a pre- hook comes before a change yet to come":   {[]turn.Job{job("pre", 12, before)}, "pre@12 workloads"},
		"and so do the Jobs before it":                    {[]turn.Job{job("a", 11), job("pre", 12, before), job("b", 13)}, "a@11 pre@12 workloads b@13"},
		"a suspended Job holds up nothing":                {[]turn.Job{job("a", 1, turn.Suspended), job("b", 2)}, "b@2 workloads"},
		"nor does one that the member has not missed":     {[]turn.Job{job("a", 1, turn.OnTime)}, "workloads"},
		"nor one that is done":                            {[]turn.Job{job("a", 1, turn.Done)}, "workloads"},
		"a failed Job holds all that follows":             {[]turn.Job{job("a", 1, turn.Failed), job("b", 2)}, "a@1 stops"},
		"a failed post- hook holds only later Jobs":       {[]turn.Job{job("post", 1, after, turn.Failed), job("b", 12)}, "workloads post@1 stops"},
		"an unstarted Job gives way to its name's next":   {[]turn.Job{job("a", 1), job("b", 2), job("a", 3)}, "b@2 a@3 workloads"},
		"so does a failed one, which passes on its place": {[]turn.Job{job("a", 1, turn.Failed), job("a", 11), job("a", 12)}, "a@12 workloads"},
		"a running one does not":                          {[]turn.Job{job("a", 1, turn.Running), job("a", 2)}, "a@1 a@2 workloads"},
		"nor one whose next comes after the workloads":    {[]turn.Job{job("a", 1), job("a", 11, after)}, "a@1 workloads a@11"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, sequence(tt.jobs, 10)) })
	}
}

func TestWhatIsWrittenAheadOfAJob(t *testing.T) {
	early, late := turn.Of([]turn.Job{job("migrate", 5)}, at(10)), turn.Of([]turn.Job{job("migrate", 5)}, at(4))
	unowed := turn.Object{Ref: resource.Ref{GroupKind: resource.JobKind, Name: "other"}, Lacking: true, Since: at(1)}
	tests := map[string]struct {
		order  turn.Order
		object turn.Object
		waits  bool
	}{
		"a missing database is created":              {early, lacking(workload("db", 4)), false},
		"with what was there beside it":              {early, lacking(configMap("settings", 5)), false},
		"a workload that has changed since is not":   {early, lacking(workload("web", 6)), true},
		"nor is an object that was made later":       {early, lacking(configMap("settings", 6)), true},
		"a copy stays as it is":                      {early, workload("db", 4), true},
		"everything comes before a later Job":        {late, workload("web", 4), false},
		"except a Job that is not owed":              {late, unowed, true},
		"which waits for nothing if nothing is owed": {turn.Order{}, unowed, false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.waits, tt.order.BeforeWrite(tt.object) != nil) })
	}
}

func TestWhatAJobWaitsFor(t *testing.T) {
	early, late := turn.Of([]turn.Job{job("migrate", 5)}, at(10)), turn.Of([]turn.Job{job("migrate", 5)}, at(4))
	tests := map[string]struct {
		order  turn.Order
		object turn.Object
		waits  bool
	}{
		"an early Job, for its database to be created": {early, lacking(workload("db", 4)), true},
		"and to be complete":                           {early, rollingOut(workload("db", 4)), true},
		"but no longer":                                {early, complete(workload("db", 4)), false},
		"nor if the member has refused it":             {early, lacking(complete(workload("db", 4))), false},
		"nor for an edit that waits for the Job":       {early, workload("db", 4), false},
		"nor for a later workload":                     {early, lacking(workload("web", 10)), false},
		"a later Job, for everything to be tried":      {late, configMap("settings", 9), true},
		"and for the workloads to be complete":         {late, rollingOut(workload("web", 4)), true},
		"and for nothing else":                         {late, complete(workload("web", 4)), false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.waits, tt.order.ObjectBefore([]turn.Object{tt.object}) != nil) })
	}

	running, pre, suspended := job("a", 1, after, turn.Running), job("a", 2, before), job("b", 3, turn.Suspended)
	order := turn.Of([]turn.Job{running, pre, suspended, job("c", 4)}, at(10))
	assert.Equal(t, "a@1", uidOf(order.JobBefore(pre)), "its name is taken")
	assert.Equal(t, "a@2", uidOf(order.JobBefore(job("c", 4))))
	assert.Nil(t, order.JobBefore(suspended), "to make a suspended Job starts nothing")
}
