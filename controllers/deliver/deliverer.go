// Package deliver makes each member hold what the federated objects call for.
//
// Every member has a queue and workers of its own, so a slow one delays only
// itself. A copy is removed only because a stored federated object withdraws it,
// a Removal orders it, its member has left the revision that sent it, or is unjoined with its copies.
// The member's view stands in for a stored federated object throughout. Results are published
// in memory; of the hub's objects this package writes only that member's finalizer.
package deliver

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Result is the outcome of the last attempt on one copy.
type Result struct {
	// UID and Generation are those of the federated object that was acted on.
	UID        types.UID
	Generation int64

	Status  corev1alpha1.PropagationStatusType
	Message string
	// Gone says that a withdrawal has been carried out.
	Gone bool
	// Blocked says that a withdrawal waits for something that will not go by itself.
	Blocked bool
	// Refused says that the member has answered, and turned the request down.
	Refused bool
	// Notices are what is wrong with a copy that runs all the same, sorted by reason.
	Notices []corev1alpha1.CopyProblem

	// Written is set while the member holds a copy that matches.
	Written
	// ownCRDRevision is set while a CRD of the member's own stands in for the copy. It changes with that and with the federated object.
	ownCRDRevision string
	// view is the key of the view that was acted on.
	view revision.Key
}

// Written identifies a copy as the hub left it.
type Written struct {
	// Hash is of what was asked for; Version and Generation are the copy's.
	Hash, Version  string
	CopyGeneration int64
	metadataDigest string
}

// untouched reports whether a copy's content is as the hub left it.
func (w Written) untouched(live *unstructured.Unstructured) bool {
	return w.Version == version(live.GroupVersionKind().GroupKind(), live)
}

// Past is what a merge may take from w, if hash is of what is now asked for.
func (w Written) Past(hash string, live *unstructured.Unstructured) decide.Past {
	past := decide.Past{Unchanged: w.Hash == hash}
	if w.untouched(live) {
		past.Accepted = live
	}
	return past
}

// Matches reports whether a live copy needs no write, if w is how the hub last left it and hash is of what is now
// asked for. What the member's defaults and webhooks made of that write is not drift.
func (w Written) Matches(hash string, wanted, live *unstructured.Unstructured) bool {
	return (w.Hash == hash && w.untouched(live) && decide.SameMetadata(wanted, live)) || decide.SameCopy(wanted, live)
}

// CopyState is what is known of one federated object in one member.
type CopyState struct {
	// Reachable says that the member has a session; Tried, that Result is for the generation asked about, and for View.
	Reachable, Tried bool
	Result
	// Copy is nil if the member has none, the hub has not seen it yet, or the watch on its kind is failing.
	Copy *catalog.Object
	// View is what the member is to hold. A copy of an older revision is in order if that is the member's own.
	View revision.View
}

// Current reports whether Copy was written from the generation asked about.
func (s CopyState) Current() bool {
	return s.Tried && s.Status == corev1alpha1.ClusterPropagationOK && s.Copy != nil && s.Copy.Generation >= s.CopyGeneration
}

// Copies is what the other controllers ask of a Deliverer.
type Copies interface {
	State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) CopyState
	Removal(member string, removal *fleetv1alpha1.Removal) CopyState
	Subscribe(notify func(resource.Ref, queue.Priority))
	Backlog() int
}

// Fleet runs a function for each reachable member, and keeps the members' conditions.
type Fleet interface {
	Each(func(context.Context, *member.Member))
	Report(member string, condition metav1.Condition)
}

// Deliverer runs a session for every reachable member.
type Deliverer struct {
	Catalog *catalog.Catalog
	Fleet   Fleet
	Hub     client.Writer
	Events  events.EventRecorder
	Delay   prometheus.Observer
	HubID   string

	// served holds the UID of each member that has had a session.
	served sync.Map
	// sessions holds a *session by member name.
	sessions    sync.Map
	mu          sync.RWMutex
	subscribers []func(resource.Ref, queue.Priority)
}

// NewDelayHistogram returns a metric for Deliverer.Delay.
func NewDelayHistogram() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "flotilla_propagation_delay_seconds",
		Help:    "Time from a stored decision to its copy being written in a reachable member.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 14),
	})
}

// Start delivers until ctx ends.
func (d *Deliverer) Start(ctx context.Context) error {
	if !d.Catalog.Wait(ctx) {
		return nil
	}
	departures := queue.New(ctx, queue.Options[string]{Name: "deliver"})
	noteDepartures := func() {
		for _, cluster := range d.Catalog.Members() {
			if cluster.DeletionTimestamp != nil {
				departures.Add(queue.Normal, cluster.Name)
			}
		}
	}
	d.Catalog.Subscribe(func(change catalog.Change) {
		if change.Topic == catalog.Members {
			noteDepartures()
		}
		units := unitsConcerned(d.Catalog, change)
		for _, s := range d.sessions.Range {
			s.(*session).hubChanged(change)
			s.(*session).queue.Add(change.Priority, units...)
		}
	})
	noteDepartures()
	d.Fleet.Each(d.serve)
	departures.Run(ctx, 1, d.depart)
	return nil
}

// Subscribe calls notify, which must not block, whenever a CopyState may have changed.
func (d *Deliverer) Subscribe(notify func(resource.Ref, queue.Priority)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.subscribers = append(slices.Clip(d.subscribers), notify)
}

func (d *Deliverer) notify(ref resource.Ref, priority queue.Priority) {
	d.mu.RLock()
	subscribers := d.subscribers
	d.mu.RUnlock()
	for _, notify := range subscribers {
		notify(ref, priority)
	}
}

// State says how a federated object stands in a member. With nil it tells of whatever the member is to hold under that name.
func (d *Deliverer) State(memberName string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) CopyState {
	seen := CopyState{View: d.Catalog.For(memberName, ref)}
	s := d.session(memberName)
	if s == nil {
		return seen
	}
	seen.Reachable, federated = true, cmp.Or(federated, seen.View.Federated)
	seen.Result, seen.Tried = s.resultFor(ref, seen.View, federated)
	// What a rollback has yet to remove says what it waits for.
	if removing := seen.View.TakenBack && seen.Tried && !seen.Gone; seen.View.Held && !removing {
		seen.Result, seen.Tried = awaitingRevision(seen.View), true
	}
	if seen.View.Remade {
		federated = seen.View.Federated
	}
	// An earlier object of the same name may still be on its way out.
	if live := s.cached(ref); live != nil && federated != nil && live.SourceUID == resource.SourceUID(federated) {
		seen.Copy = live
	}
	return seen
}

// Backlog is the number of copies that wait in the shortest queue: the work that the hub itself is behind with.
func (d *Deliverer) Backlog() int {
	var depths []int
	for _, s := range d.sessions.Range {
		depths = append(depths, s.(*session).queue.Len())
	}
	if len(depths) == 0 {
		return 0
	}
	return slices.Min(depths)
}

// session returns nil for a member that is not reachable.
func (d *Deliverer) session(name string) *session {
	value, _ := d.sessions.Load(name)
	s, _ := value.(*session)
	return s
}
