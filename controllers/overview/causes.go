package overview

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// unansweredReasons are those of a service whose callers get no answer.
var unansweredReasons = []string{health.ReasonNoEndpoints, health.ReasonCannotConnect, health.ReasonUnreachable}

// Diagnosis is the part of a fleet that bears on one object.
type Diagnosis struct {
	// Health is empty unless the fleet lists the object as a workload, or as an exported Service that is not healthy.
	Health Health
	// Problems are some of the fleet's: the object's own, and then those of the members and objects that it depends on.
	Problems []Problem
	// Effects say what a member's failure means for the object. They are no problems of their own.
	Effects []string
	// Removals and OwedJobs are those of the object, or of all objects if it is a member.
	Removals []Removal
	OwedJobs []OwedJob
}

// Diagnose picks from the fleet's problems, and finds none itself, so an explanation cannot disagree with the fleet.
func (s *State) Diagnose(ref Ref) (d Diagnosis) {
	f := s.survey()
	if i := slices.IndexFunc(f.Workloads, func(w Workload) bool { return w.Ref == ref }); i >= 0 {
		d.Health = f.Workloads[i].Health
	}
	if i := slices.IndexFunc(f.Services, func(x Service) bool { return x.Ref == ref && x.Type == "Export" && x.Health != Healthy }); i >= 0 {
		d.Health = f.Services[i].Health
	}
	about := func(object Ref, member string) bool { return object == ref || RefTo(MemberKind, "", member) == ref }
	d.Removals = slices.DeleteFunc(f.Removals, func(r Removal) bool { return !about(r.Ref, r.Member) })
	d.OwedJobs = slices.DeleteFunc(f.OwedJobs, func(job OwedJob) bool { return !about(job.Ref, job.Member) })
	dependencies, shared := s.dependencies(ref), sets.New[Problem]()
	for _, found := range s.servicesWithoutPods() {
		if slices.Contains(found.workloads, ref) {
			shared.Insert(found.Problem)
		}
	}
	for _, source := range s.Undecided {
		if RefOf(resource.RefOf(source)) == ref {
			_, problems := s.unplaced(source)
			shared.Insert(problems...)
		}
	}
	var causes []Problem
	for _, p := range f.Problems {
		switch isEffect := s.isEffect(p); {
		case p.Object == ref && isEffect:
			d.Effects = append(d.Effects, p.Message)
		case p.Object == ref:
			d.Problems = append(d.Problems, p)
		case !isEffect && (dependencies.Has(p.Object) || shared.Has(p) || s.holdsUp(p, ref)):
			causes = append(causes, p)
		}
	}
	d.Problems = append(d.Problems, causes...)
	return d
}

// dependencies are the members and objects whose problems hold up an object.
func (s *State) dependencies(ref Ref) sets.Set[Ref] {
	found := sets.New[Ref]()
	if config := s.Type(ref.GroupKind()); config != nil {
		found.Insert(RefTo(corev1alpha1.Kind("FederatedTypeConfig"), "", config.Name), RefOf(resource.CRDRef(config)))
	}
	var members []string
	if o := s.ObjectOf[ref.Source()]; o != nil {
		found.Insert(s.boundBy(o))
		if unit, staged := resource.UnitOf(o.Federated); staged {
			found.Insert(RefOf(unit))
		}
		members = s.skippedAsFailed(o)
		for _, m := range s.Clusters {
			waits := health.Delivery(o.Federated, m.Name).Status == corev1alpha1.WaitingForResume
			if waits || o.Decision(m.Name).Reason == schedule.ReasonAPIMissing && len(s.discoveryProblems(m)) > 0 {
				found.Insert(RefTo(MemberKind, "", m.Name))
			} else if resource.IsInvolved(o.Spec, m.Name) {
				members = append(members, m.Name)
			}
		}
	} else if slices.ContainsFunc(s.Undecided, func(source *unstructured.Unstructured) bool { return resource.RefOf(source) == ref.Source() }) {
		for _, placement := range s.placementsOf[ref.Namespace] {
			found.Insert(RefTo(PlacementKind, "", placement.Name))
		}
	}
	if x, found := s.exposureOf(ref); found {
		members = slices.Concat(members, x.Providers, x.Consumers, s.cutOffBy(x))
	}
	if placement := s.placementNamed(ref); placement != nil {
		members = append(members, placement.Status.SelectedCluster)
	}
	for _, name := range members {
		if s.failed.Has(name) {
			found.Insert(RefTo(MemberKind, "", name))
		}
	}
	return found
}

// isEffect reports whether a problem only follows from the failure of a member, and ends when that returns.
// The member is then the one problem, however much depends on it. A mistake that happens to be about the member is no effect.
// The fault that has stopped a rollout counts too, since the rollout's problem tells of it.
func (s *State) isEffect(p Problem) bool {
	if (p.Reason == string(corev1alpha1.ClusterNotReady) || p.Reason == plan.ReasonProviderSilent) && p.Object.GroupKind() == ServiceKind {
		return true
	}
	if s.stoppedRollout(p) {
		return true
	}
	if len(s.failed) == 0 {
		return false
	}
	if slices.Contains(unansweredReasons, p.Reason) {
		x, found := s.exposureOf(p.Object)
		return found && len(s.cutOffBy(x)) > 0
	}
	if placement := s.placementNamed(p.Object); placement != nil {
		cannotMove := p.Reason == schedulingv1alpha1.ScheduleNoValidTargetReason || p.Reason == schedulingv1alpha1.BoundClaimReason
		return cannotMove && s.failed.Has(placement.Status.SelectedCluster)
	}
	if p.Object.GroupKind() == MemberKind {
		return p.Reason == services.ReasonSyncFailed && !s.isReady(p.Object.Name)
	}
	o := s.ObjectOf[p.Object.Source()]
	if o == nil {
		return false
	}
	switch p.Reason {
	case schedule.ProblemNowhereToFailOver:
		return s.failed.Has(p.Member)
	case schedule.ProblemNoMemberFits, schedule.ProblemUnplacedReplicas:
		return len(s.skippedAsFailed(o)) > 0
	case decide.ReasonHandoverStalled:
		return slices.ContainsFunc(o.Spec.Held, func(held corev1alpha1.HeldReplicas) bool { return s.failed.HasAny(held.For...) })
	case health.ReasonUnschedulable, health.ReasonNodeNotReady:
		return s.failed.Has(p.Member)
	}
	return false
}

// skippedAsFailed returns the members that an object's policy would use, had they not failed.
func (s *State) skippedAsFailed(o *Object) (members []string) {
	by := s.boundBy(o)
	policy := s.PropagationPolicies[types.NamespacedName{Namespace: by.Namespace, Name: by.Name}]
	if policy == nil || o.Spec.Decision == nil {
		return nil
	}
	for _, entry := range o.Spec.Decision.Members {
		// The scheduler asks whether a member is ready before it asks whether the policy lists it.
		listed := len(policy.Placements) == 0 || slices.ContainsFunc(policy.Placements, func(p corev1alpha1.DesiredPlacement) bool { return p.Cluster == entry.Cluster })
		if listed && s.failed.Has(entry.Cluster) && (entry.Reason == schedule.ReasonNotReady || entry.Reason == schedule.ReasonFailedOver) {
			members = append(members, entry.Cluster)
		}
	}
	return members
}

// cutOffBy returns the failed members that have the pods of a service, if they alone account for its silence.
func (s *State) cutOffBy(x Exposure) (members []string) {
	if len(x.Providers) > 0 && s.failed.HasAll(x.Providers...) {
		return x.Providers
	}
	backends := x.Backends
	if len(backends) == 0 {
		backends = []string{x.Name}
	}
	for _, name := range backends {
		var failed []string
		served := false
		for _, o := range s.behind(s.ObjectOf[resource.Ref{GroupKind: resource.ServiceKind, Namespace: x.Namespace, Name: name}]) {
			w, _ := s.Workload(o)
			served = served || w.Replicas != nil && w.Replicas.Ready > 0
			failed = slices.Concat(failed, sets.List(resource.Involved(o.Spec).Intersection(s.failed)), s.skippedAsFailed(o))
		}
		switch {
		case served:
		case len(failed) == 0:
			return nil
		default:
			members = append(members, failed...)
		}
	}
	return members
}

// exposureOf finds one of Exposures, without the work of describing the others.
func (s *State) exposureOf(ref Ref) (Exposure, bool) {
	if service := s.MultiClusterServices[types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}]; service != nil && ref.GroupKind() == ServiceKind {
		return s.multiClusterService(service), true
	}
	for _, ingress := range s.Ingresses {
		if ref == RefTo(IngressKind, ingress.Namespace, ingress.Name) {
			return s.ingress(ingress), true
		}
	}
	for _, x := range s.Exports {
		if x.Ref == ref {
			return x, true
		}
	}
	return Exposure{}, false
}
