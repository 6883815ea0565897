package revision

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var (
	jobPolicy = corev1alpha1.PolicyReference{Namespace: "shop", Name: "main"}
	jobUnit   = resource.UnitRef("shop", jobPolicy)
	jobClock  = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
)

// jobHub has the members lima, oslo and pune, each a stage of its own, and a rollout that has given lima revision 2 and the others revision 1.
type jobHub struct {
	members   []*corev1alpha1.FederatedCluster
	policy    *corev1alpha1.PropagationPolicySpec
	rollout   *fleetv1alpha1.FleetRollout
	sources   map[resource.Ref]*unstructured.Unstructured
	federated map[resource.Ref]corev1alpha1.GenericFederatedObject
	owed      []*fleetv1alpha1.OwedJob
}

func newJobHub() *jobHub {
	h := &jobHub{
		policy: &corev1alpha1.PropagationPolicySpec{Rollout: &corev1alpha1.RolloutStrategy{}}, rollout: &fleetv1alpha1.FleetRollout{},
		sources: map[resource.Ref]*unstructured.Unstructured{}, federated: map[resource.Ref]corev1alpha1.GenericFederatedObject{},
	}
	for i, name := range []string{"lima", "oslo", "pune"} {
		labels, status := map[string]string{"site": name}, &h.rollout.Status
		h.members = append(h.members, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: labels}})
		h.policy.Rollout.Stages = append(h.policy.Rollout.Stages, corev1alpha1.RolloutStage{Name: name, ClusterSelector: labels})
		status.Stages = append(status.Stages, fleetv1alpha1.StageStatus{Name: name})
		status.Members = append(status.Members, fleetv1alpha1.RolloutMember{Cluster: name, UID: types.UID(name), Stage: name, Revision: int64(max(1, 2-i))})
	}
	return h
}

func (h *jobHub) Members() []*corev1alpha1.FederatedCluster { return h.members }
func (h *jobHub) PropagationPolicy(string, string) *corev1alpha1.PropagationPolicySpec {
	return h.policy
}
func (h *jobHub) Rollout(resource.Ref) *fleetv1alpha1.FleetRollout   { return h.rollout }
func (h *jobHub) Source(ref resource.Ref) *unstructured.Unstructured { return h.sources[ref] }
func (h *jobHub) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	return h.federated[ref]
}
func (h *jobHub) OwedIn(string) []*fleetv1alpha1.OwedJob { return h.owed }

func (h *jobHub) Workloads(string) []corev1alpha1.GenericFederatedObject { return h.InUnit(jobUnit) }

func (h *jobHub) InUnit(unit resource.Ref) (found []corev1alpha1.GenericFederatedObject) {
	for _, federated := range h.federated {
		if of, _ := resource.UnitOf(federated); of == unit {
			found = append(found, federated)
		}
	}
	return found
}

// place stores an object of the unit, whose UID is its name.
func (h *jobHub) place(apiVersion, kind, name string, hook bool) corev1alpha1.GenericFederatedObject {
	source := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"namespace": "shop", "name": name, "uid": name}}}
	federated := resource.NewFederated("shop", name)
	federated.SetAnnotations(map[string]string{corev1alpha1.SourceUIDAnnotation: name})
	spec := federated.GetSpec()
	spec.Template.Raw, _ = source.MarshalJSON()
	spec.Rollout = &corev1alpha1.RolloutMembership{Namespace: "shop", Policy: jobPolicy, Hook: hook}
	spec.Placements = []corev1alpha1.PlacementWithController{{Placement: []corev1alpha1.ClusterReference{{Cluster: "lima"}, {Cluster: "oslo"}, {Cluster: "pune"}}}}
	h.sources[resource.RefOf(source)], h.federated[resource.RefOf(source)] = source, federated
	return federated
}

// jobStory is what has happened to a Job.
type jobStory []func(*jobHub, *fleetv1alpha1.OwedJob)

// add stores a Job that every member owes, and that was made a minute ago. A turn makes it a hook.
func (h *jobHub) add(name string, turn fleetv1alpha1.Turn, story jobStory) *fleetv1alpha1.OwedJob {
	h.place("batch/v1", "Job", name, turn != "")
	owed := &fleetv1alpha1.OwedJob{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}, Spec: fleetv1alpha1.OwedJobSpec{
		Job:  fleetv1alpha1.KeptObject{Group: "batch", Kind: "Job", Namespace: "shop", Name: name, UID: types.UID(name)},
		Made: corev1alpha1.Moment{Time: metav1.NewTime(jobClock.Add(-time.Minute))}, Turn: turn,
		Rollout: &fleetv1alpha1.OwedRollout{Policy: jobPolicy, Hook: turn != ""},
	}}
	for _, member := range h.members {
		owed.Spec.Members = append(owed.Spec.Members, fleetv1alpha1.OwingMember{Cluster: member.Name, UID: member.UID})
	}
	h.owed = append(h.owed, owed)
	for _, event := range story {
		event(h, owed)
	}
	return owed
}

func jobOf(revision int64) func(*jobHub, *fleetv1alpha1.OwedJob) {
	return func(h *jobHub, owed *fleetv1alpha1.OwedJob) {
		h.rollout.Status.Jobs = append(h.rollout.Status.Jobs, fleetv1alpha1.RolloutJob{Name: owed.Spec.Job.Name, UID: owed.Spec.Job.UID, Revision: revision})
	}
}

func jobCancelled(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.rollout.Status.Jobs[0].Cancelled = true }

// jobEnded also deletes the Job from the hub.
func jobEnded(h *jobHub, owed *fleetv1alpha1.OwedJob) {
	owed.Spec.Finished = true
	delete(h.federated, resource.KeptRef(owed.Spec.Job))
}

func jobFailed(h *jobHub, owed *fleetv1alpha1.OwedJob) {
	jobEnded(h, owed)
	owed.Spec.Rollout.Failed = true
}

func jobReleaseEnds(in time.Duration) func(*jobHub, *fleetv1alpha1.OwedJob) {
	return func(_ *jobHub, owed *fleetv1alpha1.OwedJob) {
		owed.Spec.Rollout.ReleaseEnd = new(metav1.NewTime(jobClock.Add(in)))
	}
}

// jobWorkloads gives the Job's revision one workload for each flag, which says that it has left the unit since.
func jobWorkloads(left ...bool) func(*jobHub, *fleetv1alpha1.OwedJob) {
	return func(h *jobHub, owed *fleetv1alpha1.OwedJob) {
		for i, gone := range left {
			name := fmt.Sprint("web-", i)
			if federated := h.place("apps/v1", "Deployment", name, false); gone {
				federated.GetSpec().Rollout = nil
			}
			owed.Spec.Rollout.Workloads = append(owed.Spec.Rollout.Workloads, corev1alpha1.Need{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: name})
		}
	}
}

func TestWhenAMemberMayStartAStagedJob(t *testing.T) {
	const pre, post = fleetv1alpha1.BeforeWorkloads, fleetv1alpha1.AfterWorkloads
	noRollout := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.rollout = nil }
	noPolicy := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.policy = nil }
	switchedOff := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.policy.Rollout = nil }
	rolledBack := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.rollout.Status.Phase = fleetv1alpha1.RolloutRolledBack }
	retried := func(_ *jobHub, owed *fleetv1alpha1.OwedJob) { owed.Spec.Members[0].Retries++ }
	exempt := func(_ *jobHub, owed *fleetv1alpha1.OwedJob) { owed.Spec.Rollout.Exempt = true }
	notInLima := func(h *jobHub, owed *fleetv1alpha1.OwedJob) {
		placed := &h.federated[resource.KeptRef(owed.Spec.Job)].GetSpec().Placements[0]
		placed.Placement = placed.Placement[1:]
	}
	for name, tt := range map[string]struct {
		turn  fleetv1alpha1.Turn
		story jobStory
		// want is for lima, oslo and pune.
		want string
	}{
		"a plain Job waits for a revision":                  {"", nil, "waits waits waits"},
		"and then for the member to have that":              {"", jobStory{jobOf(2)}, "due waits waits"},
		"or a later one":                                    {"", jobStory{jobOf(1), jobEnded}, "due due due"},
		"a rollback cancels it":                             {"", jobStory{jobOf(2), jobCancelled}, "cancelled cancelled cancelled"},
		"a hook runs at once in the first stage":            {pre, nil, "now waits waits"},
		"even before there is a rollout":                    {pre, jobStory{noRollout}, "now waits waits"},
		"which is the first that it is placed in":           {pre, jobStory{notInLima}, "waits now waits"},
		"a missing policy keeps the stages":                 {pre, jobStory{noPolicy}, "now waits waits"},
		"once it has ended it goes with its revision":       {pre, jobStory{jobEnded}, "waits waits waits"},
		"a post- hook waits for its revision":               {post, jobStory{jobOf(3)}, "waits waits waits"},
		"the first stage tries it first":                    {post, jobStory{jobOf(1)}, "due waits waits"},
		"and then the others":                               {post, jobStory{jobOf(1), jobEnded}, "due due due"},
		"one made after a rollback does not wait for ever":  {post, jobStory{jobOf(3), rolledBack}, "due waits waits"},
		"a failed hook holds nothing up":                    {post, jobStory{jobOf(1), jobFailed}, "cancelled cancelled cancelled"},
		"but can be retried":                                {post, jobStory{jobOf(1), jobFailed, retried}, "due cancelled cancelled"},
		"a hook that serves as a test has no stages":        {pre, jobStory{exempt}, "due due due"},
		"without stages the migration goes with the rest":   {pre, jobStory{jobOf(2), jobEnded, jobCancelled, switchedOff}, "due due due"},
		"unless it has failed":                              {"", jobStory{jobOf(2), jobFailed, switchedOff}, "cancelled cancelled cancelled"},
		"it follows workloads that have all left the unit":  {pre, jobStory{jobOf(2), jobEnded, jobWorkloads(true, true)}, "due due due"},
		"and stays with the stages while one of them does":  {pre, jobStory{jobOf(2), jobEnded, jobWorkloads(true, false)}, "due waits waits"},
		"a missing policy releases nothing to later stages": {"", jobStory{jobOf(2), noPolicy}, "due waits waits"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newJobHub()
			owed := h.add("migrate", tt.turn, tt.story)
			var got []string
			for _, member := range h.members {
				got = append(got, map[JobTurn]string{JobDue: "due", JobAtOnce: "now", JobAwaitsTurn: "waits", JobCancelled: "cancelled"}[TurnOfOwed(h, member, owed)])
			}
			assert.Equal(t, tt.want, strings.Join(got, " "))
		})
	}
}

func TestWhichRevisionAJobBelongsTo(t *testing.T) {
	const pre, post = fleetv1alpha1.BeforeWorkloads, fleetv1alpha1.AfterWorkloads
	cut, quiet, collecting := JobStep{Latest: 3, New: true}, JobStep{Latest: 2, Quiet: true}, JobStep{Latest: 2}
	paid := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.owed = nil }
	justMade := func(_ *jobHub, owed *fleetv1alpha1.OwedJob) { owed.Spec.Made.Time = metav1.NewTime(jobClock) }
	recorded := func(_ *jobHub, owed *fleetv1alpha1.OwedJob) { owed.Spec.Rollout.ReleaseVersion = 2 }
	releaseFailed := func(_ *jobHub, owed *fleetv1alpha1.OwedJob) { owed.Spec.Rollout.ReleaseFailed = true }
	sibling := func(turn fleetv1alpha1.Turn, event func(*jobHub, *fleetv1alpha1.OwedJob)) func(*jobHub, *fleetv1alpha1.OwedJob) {
		return func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.add("seed", turn, jobStory{recorded, event}) }
	}
	anotherHook := func(h *jobHub, _ *fleetv1alpha1.OwedJob) { h.add("seed", pre, nil) }
	for name, tt := range map[string]struct {
		turn  fleetv1alpha1.Turn
		story jobStory
		step  JobStep
		// want is the revision, "dropped", "new" for a Job that calls for a revision, "waits", with the time if that is known, or "".
		want string
	}{
		"a plain Job calls for a revision":                     {"", nil, quiet, "new"},
		"and gets that":                                        {"", nil, cut, "3"},
		"even if nobody owes it, as under Divide":              {"", jobStory{paid}, cut, "3"},
		"it keeps its revision after it has left the hub":      {"", jobStory{jobOf(2), jobEnded}, cut, "2"},
		"until nobody owes it":                                 {"", jobStory{jobOf(2), jobEnded, paid}, quiet, ""},
		"a cancelled Job can be retried":                       {"", jobStory{jobOf(2), jobCancelled}, quiet, "2"},
		"until there is a newer revision":                      {"", jobStory{jobOf(2), jobCancelled}, cut, "dropped"},
		"a failed Job does not hold up the fix":                {"", jobStory{jobOf(2), jobFailed}, cut, "dropped"},
		"an uninstall drops what is owed":                      {pre, jobStory{jobOf(2), jobEnded}, JobStep{Latest: 2, Ends: true}, "dropped"},
		"a hook waits for its release's revision":              {pre, jobStory{jobEnded}, quiet, "waits"},
		"and goes with that":                                   {pre, jobStory{jobEnded}, cut, "3"},
		"or with the latest, if the release brings none":       {pre, jobStory{jobEnded, jobReleaseEnds(0)}, quiet, "2"},
		"but not before the release has ended":                 {pre, jobStory{jobEnded, jobReleaseEnds(time.Second)}, quiet, "waits 1s"},
		"nor while its edits are collected":                    {pre, jobStory{jobEnded, jobReleaseEnds(0)}, collecting, "waits"},
		"nor while a hook runs that may be of that release":    {pre, jobStory{jobEnded, jobReleaseEnds(0), anotherHook}, quiet, "waits"},
		"which Helm's record rules out":                        {pre, jobStory{jobEnded, recorded, jobReleaseEnds(0), anotherHook}, quiet, "2"},
		"the hooks of a release get their revision together":   {pre, jobStory{jobEnded, recorded, jobReleaseEnds(0), sibling(pre, jobReleaseEnds(time.Second))}, quiet, "waits 1s"},
		"so a post- hook takes those before it along":          {pre, jobStory{jobEnded, recorded, sibling(post, jobEnded)}, quiet, "2"},
		"a release that fails without a revision drops it":     {pre, jobStory{jobEnded, jobReleaseEnds(0), releaseFailed}, quiet, "dropped"},
		"a post- hook goes with the latest revision":           {post, nil, quiet, "2"},
		"once the edits before it have had time to be noticed": {post, jobStory{justMade}, quiet, "waits 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newJobHub()
			h.add("migrate", tt.turn, tt.story)
			tt.step.Now = jobClock
			next := AssignJobs(h, jobUnit, h.rollout.Status.Jobs, tt.step)

			got := ""
			switch i := slices.IndexFunc(next.Jobs, func(job fleetv1alpha1.RolloutJob) bool { return job.Name == "migrate" }); {
			case i >= 0 && Dropped(next.Jobs[i]):
				got = "dropped"
			case i >= 0:
				got = fmt.Sprint(next.Jobs[i].Revision)
			case len(NewJobs(h, jobUnit, next.Jobs)) > 0:
				got = "new"
			case next.LookAgainIn > 0:
				got = fmt.Sprint("waits ", next.LookAgainIn)
			case next.HooksWait:
				got = "waits"
			}
			assert.Equal(t, tt.want, got)
			assert.Equal(t, next.Jobs, AssignJobs(h, jobUnit, next.Jobs, JobStep{Latest: tt.step.Latest, Quiet: tt.step.Quiet, Now: jobClock}).Jobs, "the next pass changes nothing")
		})
	}
}
