package rollout

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// placement says where a unit's present objects go.
type placement struct {
	// involved are the members that hold any of them, are wanted, or have yet to give one up.
	involved sets.Set[string]
	// wanted are those that get an object, or would if they were Ready. edited are those of them where one is not frozen.
	wanted, edited sets.Set[string]
}

func placementOf(objects []corev1alpha1.GenericFederatedObject) placement {
	p := placement{involved: sets.New[string](), wanted: sets.New[string](), edited: sets.New[string]()}
	for _, federated := range objects {
		spec := federated.GetSpec()
		frozen := resource.Frozen(spec)
		want := func(member string) {
			if p.edited.Has(member) {
				return
			}
			p.involved.Insert(member)
			p.wanted.Insert(member)
			if !frozen.Has(member) {
				p.edited.Insert(member)
			}
		}
		for _, entry := range spec.Placements {
			for _, placed := range entry.Placement {
				// A claim that a workload has left behind gives its member no place in a stage.
				if entry.Controller == resource.RetainController {
					p.involved.Insert(placed.Cluster)
				} else {
					want(placed.Cluster)
				}
			}
		}
		for _, withdrawal := range spec.Withdrawn {
			p.involved.Insert(withdrawal.Cluster)
		}
		if spec.Decision != nil {
			for _, decision := range spec.Decision.Members {
				if onlyAway(decision) {
					want(decision.Cluster)
				}
			}
		}
	}
	return p
}

// owedJobsOf returns the Jobs that members owe in a unit, as they were placed. They may be all that is left of it.
func owedJobsOf(unit resource.Ref, inNamespace []*fleetv1alpha1.OwedJob) (jobs []corev1alpha1.GenericFederatedObject) {
	for _, owed := range inNamespace {
		if of, _ := resource.UnitOfOwed(owed); of == unit && owed.Spec.Job.Spec != nil {
			jobs = append(jobs, &corev1alpha1.FederatedObject{Spec: *owed.Spec.Job.Spec})
		}
	}
	return jobs
}

// frozen reports whether a member has copies, and none of them gets edits.
func (p placement) frozen(member string) bool { return p.wanted.Has(member) && !p.edited.Has(member) }

// onlyAway reports whether a member is left out for being away. A canary that is off must not look like an empty stage.
func onlyAway(decision corev1alpha1.MemberDecision) bool {
	return decision.Reason == schedule.ReasonNotReady || decision.Reason == schedule.ReasonFailedOver
}

// awaitedBy reports whether an object is not placed in a member only because that is away.
func awaitedBy(spec *corev1alpha1.GenericFederatedObjectSpec, member string) bool {
	return spec.Decision != nil && slices.ContainsFunc(spec.Decision.Members, func(d corev1alpha1.MemberDecision) bool { return d.Cluster == member && onlyAway(d) })
}
