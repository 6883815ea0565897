package rollout

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// reportTimeout is how long a Ready member's report is awaited before its absence counts against the member.
const reportTimeout = 20 * time.Second

// survey gathers what one pass needs to know of a unit's members.
type survey struct {
	*Controller
	unit    resource.Ref
	memory  *memory
	rollout *fleetv1alpha1.FleetRollout
	now     time.Time
	// gated says that the latest revision is on its way through the stages, or is about to be.
	gated bool
	// refs are the objects of the unit and of its revisions, but for the Jobs, sorted. workloads are those that report their health.
	refs, workloads []resource.Ref
	// changed are those that differ between the good revision and the latest.
	changed   sets.Set[resource.Ref]
	latest    int64
	placement placement
	// wake is when the first wait for a report ends, or zero.
	wake time.Time
}

func (c *Controller) newSurvey(unit resource.Ref, memory *memory, got revised, now time.Time) *survey {
	status := &got.Rollout.Status
	objects := slices.Concat(c.Catalog.InUnit(unit), owedJobsOf(unit, c.Catalog.OwedIn(unit.Namespace)))
	s := &survey{Controller: c, unit: unit, memory: memory, rollout: got.Rollout, now: now, placement: placementOf(objects)}
	s.refs = slices.DeleteFunc(slices.Clone(c.Catalog.UnitRefs(unit)), func(ref resource.Ref) bool { return ref.GroupKind == resource.JobKind })
	slices.SortFunc(s.refs, func(a, b resource.Ref) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
	})
	for _, ref := range s.refs {
		if reportsHealth(ref.GroupKind, c.Catalog.Type(ref.GroupKind)) {
			s.workloads = append(s.workloads, ref)
		}
	}
	if got.Latest != nil {
		s.gated = underWay(status) || got.Latest.Spec.Revision > status.Revision || got.Rollout.Generation != status.ObservedGeneration
		var good *fleetv1alpha1.FleetRevision
		for _, stored := range c.Catalog.Revisions(unit) {
			if stored.Spec.Revision == status.GoodRevision {
				good = stored
			}
		}
		s.changed, s.latest = revision.Changed(good, got.Latest), got.Latest.Spec.Revision
	}
	return s
}

// underWay reports whether the latest revision has yet to come to an outcome.
func underWay(status *fleetv1alpha1.FleetRolloutStatus) bool {
	return status.Revision > 0 && stages.Outcome(status) == ""
}

// followed reports whether a member's health matters after the rollout has come to an outcome.
func followed(status *fleetv1alpha1.FleetRolloutStatus, entry fleetv1alpha1.RolloutMember) bool {
	mayRecover := entry.State == fleetv1alpha1.MemberFailed && entry.Revision == status.GoodRevision
	return entry.State == fleetv1alpha1.MemberUpdating || entry.State == fleetv1alpha1.MemberSoaking || mayRecover || stages.AwaitsRollback(status, entry)
}

// atRest reports whether nothing that happens to a copy can change a status.
func atRest(status *fleetv1alpha1.FleetRolloutStatus) bool {
	return !underWay(status) && !slices.ContainsFunc(status.Members, func(entry fleetv1alpha1.RolloutMember) bool {
		return followed(status, entry) || len(entry.Leaving) > 0
	})
}

// members returns those that have a part in the unit, or have had one. A member keeps
// its entry while it is in the fleet, since a rollback may put something back there.
func (s *survey) members() (members []stages.Member) {
	s.memory.readings.startPass()
	awaitedSince, supplied := map[string]time.Time{}, map[supply]bool{}
	for _, cluster := range s.Catalog.Members() {
		entry, listed := resource.RolloutEntry(s.rollout, cluster)
		if !listed && (!cluster.IsJoined() || !s.placement.involved.Has(cluster.Name)) {
			continue
		}
		m := stages.Member{Cluster: cluster, Frozen: s.placement.frozen(cluster.Name)}
		m.Idle = cluster.DeletionTimestamp != nil || (!s.placement.wanted.Has(cluster.Name) && !s.keepsAny(entry))
		for _, left := range entry.Leaving {
			if s.Copies.CleanedUp(cluster.Name, s.unit, left) {
				m.Left = append(m.Left, left)
			}
		}
		given := supply{health.Incarnation(cluster), entry.Revision}
		supplied[given] = s.memory.supplied[given]
		if entry.Revision > 0 && !m.Idle && !health.IsBehind(cluster) && (s.gated || followed(&s.rollout.Status, entry)) {
			facts := s.gather(cluster, entry, supplied[given])
			supplied[given] = supplied[given] || (len(facts.copies) > 0 && facts.supplied())
			m.RunsChanged = s.runsChanged(cluster, facts)
			facts.mustRunPods = m.RunsChanged && entry.Revision == s.latest
			m.Observed = observe(facts)
			m.Observed.Heard = s.Fleet.Heard(cluster.Name)
			if !m.Observed.Known {
				awaitedSince[cluster.Name] = cmp.Or(s.memory.awaitedSince[cluster.Name], s.now)
				m.Observed.Known = s.due(awaitedSince[cluster.Name].Add(reportTimeout))
			}
		} else {
			m.RunsChanged = !m.Idle && s.runsChanged(cluster, memberFacts{})
		}
		members = append(members, m)
	}
	s.memory.awaitedSince, s.memory.supplied = awaitedSince, supplied
	return members
}

// due reports whether a moment has come, and otherwise asks to be woken then.
func (s *survey) due(at time.Time) bool {
	if at.After(s.now) && (s.wake.IsZero() || at.Before(s.wake)) {
		s.wake = at
	}
	return !at.After(s.now)
}

// keepsAny reports whether a member's revision gives it an object that the hub no longer places there.
func (s *survey) keepsAny(entry fleetv1alpha1.RolloutMember) bool {
	if stillIdle := entry.Reason == stages.ReasonIdle && entry.Revision == s.latest; stillIdle || entry.Revision == 0 {
		return false
	}
	return slices.ContainsFunc(s.refs, func(ref resource.Ref) bool {
		view := s.Catalog.For(entry.Cluster, ref)
		return view.Unit == s.unit && view.Kept && holds(view, entry.Cluster)
	})
}

// holds reports whether a member is to hold an object.
func holds(view revision.View, member string) bool {
	return view.Federated != nil && !view.Held && resource.IsPlaced(view.Federated.GetSpec(), member)
}

// gather reads a member's state from memory. It never waits for the member. Of one that
// has been supplied with the rest of its revision, it reads only the workloads.
func (s *survey) gather(cluster *corev1alpha1.FederatedCluster, entry fleetv1alpha1.RolloutMember, supplied bool) memberFacts {
	facts := memberFacts{entry: entry, lacksNodes: health.LacksReadyNodes(cluster)}
	refs := s.refs
	if supplied {
		refs = s.workloads
	}
	for _, ref := range refs {
		c := copyFacts{ref: ref, changed: s.changed.Has(ref), state: s.Copies.State(cluster.Name, ref, nil)}
		view, config := c.state.View, s.Catalog.Type(ref.GroupKind)
		// The member's own revision lists it, so its template has been lost.
		lost := view.Held && c.changed && entry.Revision == s.latest
		if config == nil || view.Unit != s.unit || (!lost && !holds(view, cluster.Name)) {
			continue
		}
		c.hasPods = runsPods(ref.GroupKind, config)
		if live := c.state.Copy; live != nil && reportsHealth(ref.GroupKind, config) {
			c.reading = s.memory.readings.of(live, config)
			c.findings, c.findingsComplete = s.Fleet.Findings(cluster.Name, ref, live.UID)
		}
		facts.copies = append(facts.copies, c)
	}
	for _, standing := range owed.Outstanding(s.Catalog, s.Copies, s.rollout, cluster) {
		job := jobFacts{Standing: standing, changed: standing.Revision > s.rollout.Status.GoodRevision}
		if live := s.Copies.State(cluster.Name, standing.Job, nil).Copy; live != nil {
			job.findings, _ = s.Fleet.Findings(cluster.Name, standing.Job, live.UID)
		}
		facts.jobs = append(facts.jobs, job)
	}
	return facts
}

// runsChanged reports whether a member is to run pods of a workload that the latest revision changes.
func (s *survey) runsChanged(cluster *corev1alpha1.FederatedCluster, facts memberFacts) bool {
	if !s.gated {
		return false
	}
	member := cluster.Name
	for ref := range s.changed {
		federated, config := s.Catalog.Federated(ref), s.Catalog.Type(ref.GroupKind)
		if federated == nil || config == nil || !runsPods(ref.GroupKind, config) {
			continue
		}
		spec := federated.GetSpec()
		if !health.MemberAvailable(cluster) && awaitedBy(spec, member) {
			return true
		}
		if !resource.IsPlaced(spec, member) || resource.Frozen(spec).Has(member) {
			continue
		}
		// A copy knows best, as it may have an autoscaler, or be a DaemonSet.
		if at := slices.IndexFunc(facts.copies, func(c copyFacts) bool { return c.ref == ref }); at >= 0 && facts.copies[at].reading != nil {
			if facts.copies[at].reading.pods > 0 {
				return true
			}
		} else if planned, err := (decide.Delivery{Federated: federated, Type: config, Member: member}).Copy(nil); err != nil || read(planned, config).pods > 0 {
			return true
		}
	}
	return false
}
