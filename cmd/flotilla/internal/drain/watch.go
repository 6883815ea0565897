package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// Report is how a drain stands.
type Report struct {
	Member string `json:"member"`
	// Departed are the objects that have left since the command began.
	Departed  []Departure `json:"departed,omitempty"`
	Remaining []Item      `json:"remaining,omitempty"`
	// PodsUnknown says why it cannot be known whether the old pods have stopped, if it cannot.
	PodsUnknown string `json:"podsUnknown,omitempty"`
}

// Moving reports whether there is anything to wait for.
func (r Report) Moving() bool {
	return slices.ContainsFunc(r.Remaining, func(item Item) bool { return item.State == Moving })
}

// Lines has a line for each object that has left, and then for each that has not.
func (r Report) Lines() (lines []string) {
	for _, departure := range r.Departed {
		lines = append(lines, departure.Object+": "+departure.Message)
	}
	for _, item := range r.Remaining {
		lines = append(lines, item.Object+": "+item.Message)
	}
	return lines
}

// Watcher follows the drain of one member.
type Watcher struct {
	hub, remote client.Reader
	member      string
	// before are the federated objects that involved the member at the start.
	before   map[resource.Ref]corev1alpha1.GenericFederatedObject
	departed map[resource.Ref]Departure
}

// Watch notes where everything is, so it comes before the member is tainted. remote reads the member.
func Watch(ctx context.Context, hub, remote client.Reader, member string) (*Watcher, error) {
	contents, err := snapshot.Load(ctx, hub, "", snapshot.PlacementKinds()...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(contents.Objects, func(ref resource.Ref, federated corev1alpha1.GenericFederatedObject) bool {
		return ref.GroupKind == resource.NamespaceKind || resource.DryRun(federated) || !resource.IsInvolved(federated.GetSpec(), member)
	})
	return &Watcher{hub: hub, remote: remote, member: member, before: contents.Objects, departed: map[resource.Ref]Departure{}}, nil
}

// Look reads the hub and, once the hub has nothing more to move, the member's pods.
// A hub that is away is something to wait for, since the drain goes on when it is back.
func (w *Watcher) Look(ctx context.Context) (Report, error) {
	report, err := w.look(ctx)
	if cause := outage(err); cause != nil && ctx.Err() == nil {
		away := Item{Object: "hub", State: Moving, Message: fmt.Sprintf("waiting for it to answer: %v", cause)}
		return Report{Member: w.member, Departed: w.departures(), Remaining: []Item{away}}, nil
	}
	return report, err
}

// outage returns the cause of an error that says that the hub is down, stopping or overloaded. For any other it returns nil.
func outage(err error) error {
	if request, failed := errors.AsType[*url.Error](err); failed {
		return request.Err
	}
	overloaded := apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err)
	if overloaded || apierrors.IsServiceUnavailable(err) || errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return nil
}

func (w *Watcher) departures() []Departure {
	return slices.SortedFunc(maps.Values(w.departed), func(a, b Departure) int { return cmp.Compare(a.Object, b.Object) })
}

func (w *Watcher) look(ctx context.Context) (report Report, err error) {
	contents, err := snapshot.Load(ctx, w.hub, "", snapshot.PlacementKinds()...)
	if err != nil {
		return report, err
	}
	// An order passes from a federated object to a Removal, so they are read in that order.
	orders, err := snapshot.Load(ctx, w.hub, "", &fleetv1alpha1.RemovalList{})
	if err != nil {
		return report, err
	}
	report.Member, contents.Removals = w.member, orders.Removals
	member := contents.Member(w.member)
	if member == nil {
		report.PodsUnknown = "it has left the fleet"
		return report, nil
	}
	in := inspection{hub: w.hub, world: contents.World(ctx, w.hub), member: member}
	if report.Remaining, err = in.remaining(ctx); err != nil {
		return report, err
	}

	deleted := in.deleted()
	for ref, before := range w.before {
		now := contents.Objects[ref]
		_, beingRemoved := deleted[ref]
		if _, noted := w.departed[ref]; beingRemoved || (now != nil && resource.IsInvolved(now.GetSpec(), w.member)) {
			delete(w.departed, ref)
		} else if !noted {
			w.departed[ref] = departureOf(before, now, w.member, w.released(ctx, before))
		}
	}
	report.Departed = w.departures()

	switch {
	case !member.IsReady():
		report.PodsUnknown = "it is not ready"
	case !report.Moving():
		var stopping []Item
		stopping, report.PodsUnknown, err = w.oldPods(ctx, contents.Objects)
		if apierrors.IsForbidden(err) {
			report.PodsUnknown = fmt.Sprintf("you may not read them (%v)", err)
		} else if err != nil {
			// Either this passes, or the hub soon finds that the member is not ready.
			stopping = []Item{{Object: "member/" + w.member, State: Moving, Message: fmt.Sprintf("cannot read its pods: %v", err)}}
		}
		report.Remaining = append(report.Remaining, stopping...)
	}
	return report, nil
}
