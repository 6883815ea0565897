package deliver

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// debt is an owed Job with this member's entry.
type debt struct {
	*fleetv1alpha1.OwedJob
	fleetv1alpha1.OwingMember
	// stage says whether the Job's rollout lets the member start it.
	stage revision.JobTurn
}

func (d debt) ref() resource.Ref { return resource.KeptRef(d.Spec.Job) }

func (d debt) uid() types.UID { return d.Spec.Job.UID }

// closed reports whether the hub has stored that the member need not run the Job any more.
func (d debt) closed() bool {
	stored, _ := resource.StatusOf(d.Status.Members, d.Cluster)
	return d.Skipped || stored.Reason == fleetv1alpha1.RunComplete
}

func (d debt) job(state turn.State) turn.Job {
	return turn.Job{Name: d.Spec.Job.Name, UID: d.uid(), Made: d.Spec.Made, Turn: d.Spec.Turn, State: state}
}

// run is what a session has found of one debt. Only the worker that handles the Job's name changes it.
type run struct {
	job resource.Ref
	// refs name the Job and its needs, which must be queued after the OwedJob has gone.
	refs    []resource.Ref
	retries int32
	skipped bool
	state   turn.State
	// early and next are its place in the order, which a change of a workload can move.
	early, next bool
	// status has no reason until there is something to tell.
	status fleetv1alpha1.MemberStatus
	// waitingSince is when the Job first waited for other objects.
	waitingSince time.Time
	// suspendedAt is the hash of a version that the member keeps suspended, although the hub's is not.
	suspendedAt string
}

// Run says how a member's run of an owed Job stands, for the member's present count of retries. It returns false if that is not known.
// Subscribers hear of a change under the Job's name.
func (d *Deliverer) Run(member string, owed *fleetv1alpha1.OwedJob) (fleetv1alpha1.MemberStatus, bool) {
	s, cluster := d.session(member), d.Catalog.Member(member)
	if s == nil || cluster == nil {
		return fleetv1alpha1.MemberStatus{}, false
	}
	entry, owes := resource.DebtOf(owed, cluster)
	if r, _ := s.runOf(owed.Spec.Job.UID); owes && r.retries == entry.Retries && r.status.Reason != "" {
		return r.status, true
	}
	return fleetv1alpha1.MemberStatus{}, false
}

func (s *session) runOf(job types.UID) (run, bool) {
	stored, found := s.catchUp.runs.Load(job)
	r, _ := stored.(run)
	return r, found
}

func (s *session) runsIn(namespace string) map[types.UID]run {
	runs := map[types.UID]run{}
	for uid, stored := range s.catchUp.runs.Range {
		if r := stored.(run); r.job.Namespace == namespace {
			runs[uid.(types.UID)] = r
		}
	}
	return runs
}

// noteRun stores a run, and tells those who wait for it.
func (s *session) noteRun(d debt, r run) {
	r.job, r.refs, r.retries, r.skipped, r.status.Cluster = d.ref(), resource.OwedRefs(d.OwedJob), d.Retries, d.Skipped, d.Cluster
	last, known := s.runOf(d.uid())
	s.catchUp.runs.Store(d.uid(), r)
	if !known || last.state != r.state || last.early != r.early || last.next != r.next {
		s.wake(d.Namespace)
	}
	if last.status != r.status || last.retries != r.retries {
		s.notify(d.ref(), queue.Normal)
	}
}

// forgetRuns drops the runs of a name that are owed no more. A skip is remembered for as long as the hub holds the Job.
func (s *session) forgetRuns(ref resource.Ref, debts []debt) {
	for uid, r := range s.runsIn(ref.Namespace) {
		source := s.Catalog.Stored(ref)
		stands := slices.ContainsFunc(debts, func(d debt) bool { return d.uid() == uid }) || (r.skipped && source != nil && source.UID == uid)
		if r.job == ref && !stands {
			s.wake(ref.Namespace)
			s.catchUp.runs.Delete(uid)
		}
	}
}

// skipped reports whether a user has let the member go on without a task's Job.
func (s *session) skipped(t task) bool {
	r, _ := s.runOf(resource.SourceUID(t.Federated))
	return r.skipped
}

// debts returns what the member owes in a namespace, oldest first. One that is leaving the fleet owes nothing.
func (s *session) debts(namespace string) (debts []debt) {
	for _, owed := range s.Catalog.OwedIn(namespace) {
		cluster := s.Catalog.Member(s.member.Name)
		if cluster == nil || cluster.UID != s.member.UID || cluster.DeletionTimestamp != nil || s.Catalog.Type(resource.JobKind) == nil {
			return nil
		}
		if entry, owes := resource.DebtOf(owed, cluster); owes {
			debts = append(debts, debt{owed, entry, revision.TurnOfOwed(s.Catalog, cluster, owed)})
		}
	}
	slices.SortFunc(debts, func(a, b debt) int { return turn.CompareAge(a.job(turn.NotStarted), b.job(turn.NotStarted)) })
	return debts
}

// owing is the debts of one namespace that are not dormant, and their order.
type owing struct {
	turn.Order
	debts []debt
	// known is false until the session has looked at the copy of each Job.
	known bool
}

func (s *session) owing(namespace string) owing {
	o := owing{debts: slices.DeleteFunc(s.debts(namespace), func(d debt) bool { return d.stage.Dormant() }), known: true}
	if len(o.debts) == 0 {
		return o
	}
	var owed []turn.Job
	for _, d := range o.debts {
		state, known := s.stateOf(d)
		overtaken := slices.ContainsFunc(o.debts, func(hook debt) bool {
			state, _ := s.stateOf(hook)
			return state == turn.NotStarted && hook.overtakes(d)
		})
		if o.known = o.known && known; !overtaken {
			owed = append(owed, d.job(state))
		}
	}
	var lastChange corev1alpha1.Moment
	for _, federated := range s.hub.FederatedIn(namespace) {
		if changed := turn.Changed(federated); turn.Compare(changed, lastChange) > 0 && s.isWorkload(resource.SourceRef(federated)) && s.delivers(federated) {
			lastChange = changed
		}
	}
	o.Order = turn.Of(owed, lastChange)
	return o
}

// stateOf returns the state that gives a debt its place in the order. It reports false until the session has looked at the Job's copy.
func (s *session) stateOf(d debt) (turn.State, bool) {
	switch r, known := s.runOf(d.uid()); {
	case d.closed():
		return turn.Done, true
	case r.state == turn.OnTime && d.Spec.Finished:
		// What follows the Job's end on the hub must not overtake the worker that notes it.
		return turn.Running, known
	case r.state == turn.Running && d.stage == revision.JobAtOnce:
		return turn.OnTime, known
	default:
		return r.state, known
	}
}

// beginCatchUp queues the owed Jobs, once the catalog has all that were stored while the member was away.
func (s *session) beginCatchUp(ctx context.Context) {
	s.Catalog.AwaitOwed(ctx)
	for _, owed := range s.Catalog.AllOwed() {
		s.queue.Add(queue.Normal, resource.KeptRef(owed.Spec.Job))
	}
}

// debtsChanged queues what a change on the hub may have given its turn.
func (s *session) debtsChanged(change catalog.Change) {
	namespaces := sets.New[string]()
	switch change.Topic {
	case catalog.Owed:
		namespaces.Insert(change.Ref.Namespace)
	case catalog.Rollout:
		if s.stagesChanged(change) {
			namespaces.Insert(change.Ref.Namespace)
		}
	case catalog.Setting:
		for _, owed := range s.Catalog.AllOwed() {
			if owed.Spec.Rollout != nil && change.Ref.GroupKind == catalog.PropagationPolicyKind {
				namespaces.Insert(owed.Namespace)
			}
		}
	case catalog.Members:
		// A member that has refused no write gets no new session when it is resumed.
		for _, owed := range s.Catalog.AllOwed() {
			namespaces.Insert(owed.Namespace)
		}
	case catalog.Federated:
		for _, d := range s.debts(change.Ref.Namespace) {
			s.queue.Add(queue.Normal, d.ref())
		}
	}
	for namespace := range namespaces {
		if len(s.debts(namespace)) > 0 || len(s.runsIn(namespace)) > 0 {
			s.wake(namespace)
		}
	}
}
