package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// Why a service answers nobody. The first two are no fault.
const (
	ReasonStarting      = "Starting"
	ReasonScaledToZero  = "ScaledToZero"
	ReasonNoEndpoints   = "NoEndpoints"
	ReasonCannotConnect = "CannotConnect"
	ReasonUnreachable   = "EndpointsUnreachable"
)

// firstEndpointWait is how long a Service may wait for its first ready endpoint while no workload on the hub is starting for it.
// Its workload may be applied next, or be the member's own.
const firstEndpointWait = 20 * time.Second

// Backend is a workload whose pods a Service selects.
type Backend struct {
	Ref resource.Ref
	// Idle says that it is scaled to zero, Starting that some copy is on the way to its first ready pod, and Failing that one has a fault.
	Idle, Starting, Failing bool
}

// Workload is what the hub stores about a workload.
type Workload struct {
	Federated corev1alpha1.GenericFederatedObject
	Paths     corev1alpha1.PathDefinition
	Reports   []corev1alpha1.CollectedFieldsWithCluster
}

// Behind reports whether a Service's selector picks the workload's pods, and how it stands. Only copies in available members can be starting.
func (w Workload) Behind(selector map[string]string, available func(member string) bool) (Backend, bool) {
	b, template := Backend{Ref: resource.SourceRef(w.Federated)}, fields(resource.Decode(w.Federated.GetSpec().Template.Raw))
	_, hasPods := podspec.Path(b.Ref.GroupKind)
	if !hasPods || len(selector) == 0 || b.Ref.GroupKind == resource.CronJobKind {
		return Backend{}, false
	}
	if !labels.ValidatedSetSelector(selector).Matches(labels.Set(podspec.Labels(b.Ref.GroupKind, template))) {
		return Backend{}, false
	}

	checker, placed := Checker{Kind: b.Ref.GroupKind, Paths: w.Paths, Source: template}, w.Federated.GetSpec().Clusters()
	// An autoscaler in the members may have scaled the copies to zero.
	emptyCopies := 0
	for _, member := range placed {
		status := Status{State: Progressing}
		if i := slices.IndexFunc(w.Reports, func(r corev1alpha1.CollectedFieldsWithCluster) bool { return r.Cluster == member }); i >= 0 {
			status = checker.Check(resource.Decode(w.Reports[i].CollectedFields.Raw))
		}
		state := CopyState(w.Federated, member, status.State, 0)
		switch replicas := cmp.Or(status.Replicas, &Replicas{Desired: 1}); {
		case state == Complete && replicas.Desired == 0 && w.Paths.ReplicasSpec != "":
			emptyCopies++
		case !available(member):
		case state == Failing || len(Failures(Delivery(w.Federated, member))) > 0:
			b.Failing = true
		case state == Progressing && replicas.Ready == 0:
			b.Starting = true
		}
	}
	b.Idle = template.countOr(w.Paths.ReplicasSpec, 1) == 0 || (emptyCopies > 0 && emptyCopies == len(placed))
	return b, true
}

// EndpointHistory tells a Service that is starting from one that has gone down. The zero value has seen nothing.
type EndpointHistory struct {
	// Served says that it has had a ready endpoint since it was created, or last scaled to zero.
	Served bool
	// excusedAt is when its workloads were last seen starting or scaled to zero.
	excusedAt time.Time
}

// Shortage says why a Service has no ready endpoint.
type Shortage struct {
	Reason, Message string
	// History is for the next call, which is due after Recheck: no watch tells of a change in the backends.
	History EndpointHistory
	Recheck time.Duration
}

// Shortage judges a Service that has no ready endpoint now. backends are sorted.
func (h EndpointHistory) Shortage(service string, created time.Time, backends []Backend, now time.Time) Shortage {
	wanted := slices.DeleteFunc(slices.Clone(backends), func(b Backend) bool { return b.Idle })
	if len(backends) > 0 && len(wanted) == 0 {
		return Shortage{ReasonScaledToZero, fmt.Sprintf("Service %s has no endpoints, because its workloads are scaled to zero.", service), EndpointHistory{excusedAt: now}, 10 * time.Second}
	}
	starting := slices.ContainsFunc(wanted, func(b Backend) bool { return b.Starting })
	failing := slices.ContainsFunc(wanted, func(b Backend) bool { return b.Failing })
	if starting && !h.Served {
		h.excusedAt = now
	}
	mayWait := !failing && now.Sub(later(created, h.excusedAt)) < firstEndpointWait
	if !h.Served && (starting || mayWait) {
		return Shortage{ReasonStarting, fmt.Sprintf("Service %s is waiting for its first ready endpoint.", service), h, 2 * time.Second}
	}

	wayOut := "Check that its selector matches running pods, and that they are ready."
	if len(wanted) > 0 {
		wayOut = fmt.Sprintf("Check that the pods of %s %s are ready, in a member that provides the Service.", wanted[0].Ref.Kind, wanted[0].Ref.Name)
	}
	return Shortage{ReasonNoEndpoints, fmt.Sprintf("No member has a ready endpoint of Service %s. %s", service, wayOut), h, 10 * time.Second}
}
