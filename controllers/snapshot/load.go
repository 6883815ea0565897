package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// PlacementKinds are the kinds that say where each object is placed.
func PlacementKinds() []client.ObjectList {
	return []client.ObjectList{
		&corev1alpha1.FederatedClusterList{}, &corev1alpha1.FederatedTypeConfigList{}, &schedulingv1alpha1.PlacementList{},
		&corev1alpha1.FederatedObjectList{}, &corev1alpha1.ClusterFederatedObjectList{},
	}
}

// bindingKinds adds what sends objects to members.
func bindingKinds() []client.ObjectList {
	return append(PlacementKinds(), &corev1.NamespaceList{}, &schedulingv1alpha1.LocationList{}, &networkingv1alpha1.MultiClusterServiceList{},
		&corev1alpha1.PropagationPolicyList{}, &corev1alpha1.ClusterPropagationPolicyList{})
}

// StatusKinds are the kinds that describe a fleet. No source is among them, so a kind that cannot be listed does no harm.
func StatusKinds() []client.ObjectList {
	return append(bindingKinds(), &corev1alpha1.CollectedStatusList{}, &corev1alpha1.ClusterCollectedStatusList{}, &networkingv1alpha1.MultiClusterIngressList{},
		&fleetv1alpha1.RemovalList{}, &fleetv1alpha1.OwedJobList{}, &fleetv1alpha1.FleetRolloutList{})
}

// Dispensable reports whether a fleet can be described without a kind whose list has failed: the hub does not serve it, or
// it tells what members have yet to catch up on and the caller may not read it. The members' conditions and the objects' statuses sum that up.
func Dispensable(kind client.ObjectList, err error) bool {
	switch kind.(type) {
	case *fleetv1alpha1.RemovalList, *fleetv1alpha1.OwedJobList, *fleetv1alpha1.FleetRolloutList, *fleetv1alpha1.FleetRevisionList:
		if apierrors.IsForbidden(err) {
			return true
		}
	}
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err)
}

// Load lists the given kinds. An empty namespace means all; cluster-scoped kinds are always listed whole.
func Load(ctx context.Context, hub client.Reader, namespace string, kinds ...client.ObjectList) (*Contents, error) {
	c := NewIn(namespace)
	return c, c.load(ctx, hub, namespace, kinds)
}

// LoadAll reads everything that decisions depend on, including every source of a configured kind.
func LoadAll(ctx context.Context, hub client.Reader) (*Contents, error) {
	c, err := Load(ctx, hub, "", append(bindingKinds(), &corev1alpha1.OverridePolicyList{}, &corev1alpha1.ClusterOverridePolicyList{},
		&corev1alpha1.SchedulingProfileList{}, &corev1alpha1.SchedulerPluginWebhookConfigurationList{},
		&fleetv1alpha1.FleetRolloutList{}, &fleetv1alpha1.FleetRevisionList{}, &fleetv1alpha1.OwedJobList{})...)
	if err != nil {
		return nil, err
	}
	return c, c.LoadSources(ctx, hub, slices.Collect(maps.Values(c.Types))...)
}

// LoadSources adds the sources of these kinds.
func (c *Contents) LoadSources(ctx context.Context, hub client.Reader, configs ...*corev1alpha1.FederatedTypeConfig) error {
	var lists []client.ObjectList
	for _, config := range configs {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(config.GVK().GroupVersion().WithKind(config.GVK().Kind + "List"))
		lists = append(lists, list)
	}
	return c.load(ctx, hub, "", lists)
}

func (c *Contents) load(ctx context.Context, hub client.Reader, namespace string, lists []client.ObjectList) error {
	reads, ctx := errgroup.WithContext(ctx)
	for _, list := range lists {
		reads.Go(func() error {
			if err := hub.List(ctx, list, client.InNamespace(namespace)); err != nil && !Dispensable(list, err) {
				return fmt.Errorf("read the hub: %w", err)
			}
			return nil
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, list := range lists {
		// Each item is copied, so that keeping one object does not keep its whole list in memory.
		if err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error { return c.Set(item.(client.Object), true) }); err != nil {
			return err
		}
	}
	return nil
}

// ProblemEvents lists the standing events that tell of the hub's own failures with cluster-scoped
// objects and with those in namespace, or in all if that is empty. It skips what the caller may not read.
func ProblemEvents(ctx context.Context, hub client.Reader, namespace string) ([]corev1.Event, error) {
	// The events of cluster-scoped objects are stored in the default namespace.
	namespaces := []string{namespace}
	if namespace != "" && namespace != metav1.NamespaceDefault {
		namespaces = append(namespaces, metav1.NamespaceDefault)
	}
	var events []corev1.Event
	for _, storedIn := range namespaces {
		var list corev1.EventList
		if err := hub.List(ctx, &list, client.InNamespace(storedIn), client.HasLabels{resource.ProblemLabel}); err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("read the hub's events: %w", err)
		}
		events = append(events, slices.DeleteFunc(list.Items, func(event corev1.Event) bool {
			elsewhere := storedIn != namespace && event.InvolvedObject.Namespace != ""
			return elsewhere || event.Type != corev1.EventTypeWarning
		})...)
	}
	return events, nil
}
