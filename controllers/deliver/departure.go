package deliver

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	departureWorkers = 4
	departurePoll    = 250 * time.Millisecond
	// A member that leaves with its copies is given this long to free them.
	farewellTimeout = 5 * time.Second
)

// depart lets a member go, once its copies have if it asked for that.
func (d *Deliverer) depart(ctx context.Context, name string, _ queue.Priority) (time.Duration, error) {
	cluster := d.Catalog.Member(name)
	if cluster == nil || cluster.DeletionTimestamp == nil || !controllerutil.ContainsFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer) {
		return 0, nil
	}

	s := d.session(name)
	switch {
	case !cluster.Cascades() || !cluster.IsJoined():
		if s != nil {
			s.freeRuns(ctx)
		}
	case s == nil || !s.emptied():
		return departurePoll, nil
	}

	freed := cluster.DeepCopy()
	controllerutil.RemoveFinalizer(freed, corev1alpha1.CascadingDeleteFinalizer)
	if err := d.Hub.Update(ctx, freed); client.IgnoreNotFound(err) != nil {
		return 0, fmt.Errorf("let member %s go: %w", name, err)
	}
	return 0, nil
}

// emptied reports whether every copy has gone, and queues those that have not had the order.
func (s *session) emptied() bool {
	empty := true
	for _, federated := range s.Catalog.AllFederated() {
		ref := resource.SourceRef(federated)
		if !s.involved(federated) || s.Catalog.Type(ref.GroupKind) == nil {
			continue
		}
		if seen := s.Sight(s.member.Name, ref, federated); !seen.Gone {
			empty = false
			if !seen.Tried || seen.Status != corev1alpha1.WaitingForRemoval && seen.Status != corev1alpha1.DeletionFailed {
				s.queue.Add(queue.Normal, ref)
			}
		}
	}
	return empty
}

// freeRuns takes the hub's finalizer off unfinished Jobs and Pods, which nobody else would ever remove.
func (s *session) freeRuns(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	for _, federated := range s.Catalog.AllFederated() {
		ref := resource.SourceRef(federated)
		live, config := s.cached(ref), s.Catalog.Type(ref.GroupKind)
		if live == nil || config == nil || !retained(live) {
			continue
		}
		if _, err := letGo(ctx, s.member.Dynamic.Resource(config.GVR()).Namespace(ref.Namespace), live.Decode()); err != nil {
			logr.FromContextOrDiscard(ctx).Info("A copy keeps the hub's finalizer; remove it by hand", "member", s.member.Name, "object", ref.String(), "cause", err.Error())
		}
	}
}
