package deliver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	departurePoll = 250 * time.Millisecond
	// releaseTimeout is how long a member that keeps its copies has to take the hub's finalizer off them.
	releaseTimeout = 6 * time.Second
	// mostKeptNamed keeps the list of what an unjoin has left within the size of an annotation.
	mostKeptNamed = 200
)

// departure is what a session knows of its member's unjoin.
type departure struct {
	begun atomic.Bool
	// kept has a key for each object that stays in the member.
	kept sync.Map
}

// depart removes a deleted member's finalizer, once its copies have gone if it asked for that.
// It never waits for the member: the member's own workers do the work.
func (d *Deliverer) depart(ctx context.Context, name string, _ queue.Priority) (time.Duration, error) {
	cluster := d.Catalog.Member(name)
	if cluster == nil || cluster.DeletionTimestamp == nil || !controllerutil.ContainsFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer) {
		return 0, nil
	}

	s, freed := d.session(name), cluster.DeepCopy()
	switch {
	case cluster.IsPaused() && cluster.IsJoined():
		return 0, nil // Its resumption queues it again.
	case cluster.Cascades() && cluster.IsJoined():
		if s == nil || !s.emptied() {
			return departurePoll, nil
		}
		if kept := s.keptNames(); len(kept) > 0 {
			metav1.SetMetaDataAnnotation(&freed.ObjectMeta, resource.KeptAnnotation, strings.Join(kept, "\n"))
		}
	case s == nil || len(s.retainedCopies()) == 0:
	case time.Since(leavingSince(cluster)) < releaseTimeout:
		s.queue.Add(queue.Normal, s.retainedCopies()...)
		return departurePoll, nil
	default:
		logr.FromContextOrDiscard(ctx).Info("Copies keep the hub's finalizer; remove it by hand", "member", name, "objects", fmt.Sprint(s.retainedCopies()))
	}
	controllerutil.RemoveFinalizer(freed, corev1alpha1.CascadingDeleteFinalizer)
	if err := d.Hub.Update(ctx, freed); client.IgnoreNotFound(err) != nil {
		return 0, fmt.Errorf("let member %s go: %w", name, err)
	}
	return 0, nil
}

// leavingSince is when a member was deleted, or else resumed, if that came later.
func leavingSince(cluster *corev1alpha1.FederatedCluster) time.Time {
	if resumed := cluster.Condition(corev1alpha1.ClusterPaused); resumed != nil && resumed.LastTransitionTime.After(cluster.DeletionTimestamp.Time) {
		return resumed.LastTransitionTime.Time
	}
	return cluster.DeletionTimestamp.Time
}

// emptied reports whether every copy has gone, and queues those that have not had the order.
func (s *session) emptied() bool {
	// What was waiting when the unjoin began may not have to wait any more.
	empty, first := len(s.unfinished(s.Catalog.AllRemovals())) == 0, !s.departure.begun.Swap(true)
	for _, federated := range s.hub.AllFederated() {
		ref := resource.SourceRef(federated)
		if !s.involved(federated) || s.Catalog.Type(ref.GroupKind) == nil {
			continue
		}
		if seen := s.State(s.member.Name, ref, federated); !seen.Gone {
			empty = false
			if first || !seen.Tried || (seen.Status != corev1alpha1.WaitingForRemoval && seen.Status != corev1alpha1.DeletionFailed) {
				s.queue.Add(queue.Normal, ref)
			}
		}
	}
	return empty
}

// noteKept records what an unjoin leaves in the member.
func (s *session) noteKept(ref resource.Ref) {
	if cluster := s.Catalog.Member(s.member.Name); cluster != nil && cluster.DeletionTimestamp != nil {
		s.departure.kept.Store(describe(ref, ""), nil)
	}
}

func (s *session) keptNames() (names []string) {
	for name := range s.departure.kept.Range {
		names = append(names, name.(string))
	}
	slices.Sort(names)
	if len(names) > mostKeptNamed {
		names = append(names[:mostKeptNamed], fmt.Sprintf("and %d more", len(names)-mostKeptNamed))
	}
	return names
}

// retainedCopies returns the unfinished Jobs and Pods with the hub's finalizer, which nobody else would ever remove.
func (s *session) retainedCopies() (refs []resource.Ref) {
	for _, kind := range []schema.GroupKind{resource.JobKind, resource.PodKind} {
		c := s.cache(kind)
		if c == nil {
			continue
		}
		for _, live := range c.List() {
			if live.Managed && retained(live) {
				refs = append(refs, live.Ref)
			}
		}
	}
	return refs
}

// leaveRunning takes the hub's finalizer off a copy in a member that is unjoined without its copies.
func (s *session) leaveRunning(ctx context.Context, ref resource.Ref, config *corev1alpha1.FederatedTypeConfig) (err error) {
	if live := s.cached(ref); live != nil && live.Managed && retained(live) {
		_, err = removeRetainFinalizer(ctx, s.member.Dynamic.Resource(config.GVR()).Namespace(ref.Namespace), live.Decode())
	}
	return client.IgnoreNotFound(err)
}
