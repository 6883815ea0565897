package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// memberTimeout is how long a member has for one list of its copies, or one object.
const memberTimeout = 30 * time.Second

// Pending is what the hub would write to a member as things stand, were it not paused.
type Pending struct {
	Plan
	// Unknown are the copies that the hub has no record of, and leaves alone.
	Unknown []overview.Ref `json:"unknownCopies,omitempty"`
}

// Decided holds a hub's stored decisions, to be compared with what its members hold.
type Decided struct {
	hub      client.Reader
	contents *snapshot.Contents
	// versions says how the hub left each copy, by the name of its federated object.
	versions map[types.NamespacedName][]corev1alpha1.ClusterObjectVersion
}

// LoadDecided reads no source but those of the Jobs and Pods that a comparison asks about.
func LoadDecided(ctx context.Context, hub client.Reader) (*Decided, error) {
	namespaced, clusterWide := &corev1alpha1.PropagatedVersionList{}, &corev1alpha1.ClusterPropagatedVersionList{}
	contents, err := snapshot.Load(ctx, hub, "", append(snapshot.PlacementKinds(), &corev1.NamespaceList{}, &fleetv1alpha1.RemovalList{},
		&fleetv1alpha1.FleetRolloutList{}, &fleetv1alpha1.FleetRevisionList{}, namespaced, clusterWide)...)
	if err != nil {
		return nil, err
	}
	d := &Decided{hub: hub, contents: contents, versions: map[types.NamespacedName][]corev1alpha1.ClusterObjectVersion{}}
	for _, record := range namespaced.Items {
		d.versions[client.ObjectKeyFromObject(&record)] = record.Status.ClusterVersions
	}
	for _, record := range clusterWide.Items {
		d.versions[client.ObjectKeyFromObject(&record)] = record.Status.ClusterVersions
	}
	return d, nil
}

// PendingIn reads a member through remote, and compares it with the decisions.
func (d *Decided) PendingIn(ctx context.Context, member *corev1alpha1.FederatedCluster, remote dynamic.Interface) (*Pending, error) {
	pending := &Pending{Plan: Plan{Objects: []Object{}, Removed: map[string]int{}}}
	if member.DeletionTimestamp != nil && !member.Cascades() {
		return pending, nil
	}
	views, err := d.contents.World(ctx, d.hub).Views(member)
	if err != nil {
		return nil, fmt.Errorf("read its revisions: %w", err)
	}
	involved := map[resource.Ref]corev1alpha1.GenericFederatedObject{}
	for ref, view := range views {
		if view.Federated != nil && d.contents.Type(ref.GroupKind) != nil && resource.IsInvolved(view.Federated.GetSpec(), member.Name) {
			involved[ref] = view.Federated
		}
	}
	copies, err := d.listCopies(ctx, remote)
	if err != nil {
		return nil, err
	}

	orders := d.ordersFor(member)
	maps.DeleteFunc(orders, func(ref resource.Ref, _ decide.Delivery) bool { return views[ref].HoldsRemovals() })
	for _, ref := range slices.SortedFunc(maps.Keys(sets.KeySet(involved).Union(sets.KeySet(orders))), inReadingOrder) {
		delivery := views[ref].Delivery(d.contents.Type(ref.GroupKind), member.Name, d.contents.HubID())
		if involved[ref] == nil {
			delivery = orders[ref]
		}
		live := copies[ref]
		if live == nil {
			// The member may have an object of its own under the name.
			if live, err = getCopy(ctx, remote, delivery.Type, ref); err != nil {
				return nil, err
			}
		}
		order, ordered := orders[ref]
		var effect Copy
		switch {
		case member.DeletionTimestamp != nil || !resource.IsPlaced(delivery.Federated.GetSpec(), member.Name):
			if ordered {
				delivery = order
			}
			effect = pendingRemoval(delivery, live)
		case views[ref].Skipped, live == nil && d.awaitsTurn(member, delivery.Federated):
		case ordered:
			effect, err = d.pendingReplacement(ctx, order, delivery, live)
		default:
			effect, err = d.pendingWrite(ctx, delivery, live)
		}
		if err != nil {
			return nil, err
		}
		if effect.Member = member.Name; effect.Action != "" {
			pending.add(Object{Ref: overview.RefOf(ref), Copies: []Copy{effect}})
		}
	}
	for _, ref := range slices.SortedFunc(maps.Keys(copies), inReadingOrder) {
		live := copies[ref]
		if _, ordered := orders[ref]; !ordered && involved[ref] == nil && !views[ref].Held && resource.ManagedBy(live, d.contents.HubID()) && len(live.GetOwnerReferences()) == 0 && live.GetDeletionTimestamp() == nil {
			pending.Unknown = append(pending.Unknown, overview.RefOf(ref))
		}
	}
	return pending, nil
}

// awaitsTurn reports whether an object is a staged Job whose revision the member does not have.
func (d *Decided) awaitsTurn(member *corev1alpha1.FederatedCluster, federated corev1alpha1.GenericFederatedObject) bool {
	unit, staged := resource.UnitOf(federated)
	if !staged || resource.SourceRef(federated).GroupKind != resource.JobKind {
		return false
	}
	return revision.TurnByRevision(d.contents.Rollout(unit), member, resource.SourceUID(federated)).Dormant()
}

// ordersFor returns a member's order for the copy of each deleted name. Of several, one that leaves the copy running counts.
func (d *Decided) ordersFor(member *corev1alpha1.FederatedCluster) map[resource.Ref]decide.Delivery {
	orders := map[resource.Ref]decide.Delivery{}
	for _, removal := range d.contents.Removals {
		ref := resource.RemovedRef(removal)
		if entry, ordered := resource.OrderFor(removal, member); ordered && (orders[ref].Federated == nil || entry.Release) {
			orders[ref] = decide.Ordered(removal, entry, d.contents.HubID())
		}
	}
	return orders
}

// pendingReplacement is pendingWrite for an object that was made after another of its name had been deleted.
func (d *Decided) pendingReplacement(ctx context.Context, order, delivery decide.Delivery, live *unstructured.Unstructured) (Copy, error) {
	removed, kind := pendingRemoval(order, live), delivery.Type.GVK().GroupKind()
	switch {
	case removed.Action == "" || live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] == string(resource.SourceUID(delivery.Federated)):
		return d.pendingWrite(ctx, delivery, live)
	case removed.Action == Release:
		removed.Message = "it then stands in the way of the new object of its name"
		return removed, nil
	case delivery.MustReplace(live):
		removed.Message = "the new object of its name takes its place"
		return removed, nil
	}
	effect, err := d.pendingWrite(ctx, delivery, live)
	switch {
	case effect.Action != Change:
	case resource.IsStorage(kind):
		effect.Message = "it was deleted and made again, and keeps its old data"
	default:
		effect.Message = "it was deleted and made again, and is replaced if the member refuses this"
	}
	return effect, err
}

// listCopies skips the kinds that the member does not serve or show. If one is placed there, getCopy then tells.
func (d *Decided) listCopies(ctx context.Context, remote dynamic.Interface) (map[resource.Ref]*unstructured.Unstructured, error) {
	copies := map[resource.Ref]*unstructured.Unstructured{}
	for _, config := range d.contents.Types {
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, memberTimeout)
			defer cancel()
			return remote.Resource(config.GVR()).List(ctx, options)
		})
		err := pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: corev1alpha1.ManagedLabel + "=true"}, func(item runtime.Object) error {
			live := item.(*unstructured.Unstructured)
			live.SetManagedFields(nil)
			copies[resource.RefOf(live)] = live
			return nil
		})
		if client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("list its %s: %w", config.GVR().GroupResource(), err)
		}
	}
	return copies, nil
}

// getCopy returns nil if the member has no such object.
func getCopy(ctx context.Context, remote dynamic.Interface, config *corev1alpha1.FederatedTypeConfig, ref resource.Ref) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	live, err := remote.Resource(config.GVR()).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read its %s: %w", ref, err)
	} else if err != nil {
		return nil, nil
	}
	return live, nil
}

func pendingRemoval(delivery decide.Delivery, live *unstructured.Unstructured) Copy {
	if live == nil || !delivery.Owns(live) || live.GetLabels()[corev1alpha1.ManagedLabel] != "true" || live.GetDeletionTimestamp() != nil {
		return Copy{}
	}
	effect := removal(delivery.Federated, resource.RefOf(live), delivery.Member, live)
	if effect.Action == Delete && delivery.IsDefaultAccount() {
		return settingsWithdrawn(delivery, delivery.Member, live)
	}
	if effect.Action == Delete {
		effect.Diff = diff(live, nil)
	}
	return effect
}

func (d *Decided) pendingWrite(ctx context.Context, delivery decide.Delivery, live *unstructured.Unstructured) (Copy, error) {
	federated := delivery.Federated
	if resource.DryRun(federated) || len(resource.PendingStages(federated)) > 0 || (live != nil && delivery.UsesAsItIs(live)) {
		return Copy{}, nil
	}
	effect := Copy{Action: Change}
	if live != nil && !delivery.Owns(live) {
		if conflict := delivery.Adopts(live); conflict != nil {
			return Copy{Action: Blocked, Message: conflict.Message}, nil
		}
		effect.Message = takeover(delivery)
	}
	var last deliver.Written
	for _, version := range d.versions[client.ObjectKeyFromObject(federated)] {
		if version.ClusterName == delivery.Member {
			last = deliver.Written{Hash: version.Hash, Version: version.Version}
		}
	}
	var past decide.Past
	if live != nil {
		past = last.Past(delivery.Hash(), live)
	}
	wanted, _, err := delivery.Merge(live, past)
	if err != nil {
		return Copy{Action: Blocked, Message: err.Error()}, nil
	}
	if live == nil {
		if retired, err := d.isRetired(ctx, delivery, wanted); retired || err != nil {
			return Copy{}, err
		}
		return Copy{Action: Create, Diff: diff(nil, wanted)}, nil
	}

	if last.Matches(delivery.Hash(), wanted, live) {
		return Copy{}, nil
	}
	if effect.Diff = diff(live, wanted); effect.Diff == "" && effect.Message == "" {
		effect.Message = "only the hub's own annotations"
	}
	return effect, nil
}

// isRetired reports whether a missing copy stays missing: nothing in the member uses it, or it has run to its end.
func (d *Decided) isRetired(ctx context.Context, delivery decide.Delivery, wanted *unstructured.Unstructured) (bool, error) {
	if retained := resource.PlacedBy(delivery.Federated.GetSpec(), resource.RetainController).Has(delivery.Member); retained || !resource.RunsOnce(wanted) {
		return retained, nil
	}
	source := wanted.DeepCopy()
	if err := d.hub.Get(ctx, client.ObjectKeyFromObject(source), source); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return resource.Finished(source), nil
}
