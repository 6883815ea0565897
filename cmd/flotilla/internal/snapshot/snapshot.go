// Package snapshot decides what a command must read from a hub in order to make the hub's own decisions.
package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

// Hub is a hub's contents. Changing it changes nothing on the hub.
type Hub struct {
	decide.Snapshot
	Locations  map[string]*schedulingv1alpha1.Location
	Placements map[string]*schedulingv1alpha1.Placement

	members  map[string]*corev1alpha1.FederatedCluster
	configs  map[string]*corev1alpha1.FederatedTypeConfig
	webhooks webhook.Clients
}

// Load reads the settings, every federated object, and every source of a configured kind.
func Load(ctx context.Context, hub client.Reader) (*Hub, error) {
	h := &Hub{
		Snapshot: decide.Snapshot{
			Namespaces:           map[string]*corev1.Namespace{},
			PropagationPolicies:  map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec{},
			OverridePolicies:     map[types.NamespacedName]*corev1alpha1.OverridePolicySpec{},
			Profiles:             map[string]*corev1alpha1.SchedulingProfile{},
			Webhooks:             map[string]schedule.Webhook{},
			MultiClusterServices: map[types.NamespacedName]*networkingv1alpha1.MultiClusterService{},
			Sources:              map[resource.Ref]*unstructured.Unstructured{},
			Objects:              map[resource.Ref]corev1alpha1.GenericFederatedObject{},
		},
		Locations: map[string]*schedulingv1alpha1.Location{}, Placements: map[string]*schedulingv1alpha1.Placement{},
		members: map[string]*corev1alpha1.FederatedCluster{}, configs: map[string]*corev1alpha1.FederatedTypeConfig{},
	}
	settings := []client.ObjectList{
		&corev1.NamespaceList{}, &corev1alpha1.FederatedClusterList{}, &corev1alpha1.FederatedTypeConfigList{},
		&corev1alpha1.PropagationPolicyList{}, &corev1alpha1.ClusterPropagationPolicyList{},
		&corev1alpha1.OverridePolicyList{}, &corev1alpha1.ClusterOverridePolicyList{},
		&corev1alpha1.SchedulingProfileList{}, &corev1alpha1.SchedulerPluginWebhookConfigurationList{},
		&corev1alpha1.FederatedObjectList{}, &corev1alpha1.ClusterFederatedObjectList{},
		&networkingv1alpha1.MultiClusterServiceList{}, &schedulingv1alpha1.LocationList{}, &schedulingv1alpha1.PlacementList{},
	}
	if err := readAll(ctx, hub, settings, func(item runtime.Object) error { return h.Set(item.(client.Object), true) }); err != nil {
		return nil, err
	}
	return h, h.LoadSources(ctx, hub, slices.Collect(maps.Values(h.Types))...)
}

// LoadSources reads the sources of these kinds.
func (h *Hub) LoadSources(ctx context.Context, hub client.Reader, configs ...*corev1alpha1.FederatedTypeConfig) error {
	var lists []client.ObjectList
	for _, config := range configs {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(config.GVK().GroupVersion().WithKind(config.GVK().Kind + "List"))
		lists = append(lists, list)
	}
	return readAll(ctx, hub, lists, func(item runtime.Object) error {
		source := item.(*unstructured.Unstructured)
		if ref := resource.RefOf(source); h.Sources[ref] == nil {
			h.Sources[ref] = source
		}
		return nil
	})
}

func readAll(ctx context.Context, hub client.Reader, lists []client.ObjectList, each func(runtime.Object) error) error {
	reads, ctx := errgroup.WithContext(ctx)
	for _, list := range lists {
		reads.Go(func() error {
			// A type config may name a kind that the hub does not serve yet.
			if err := hub.List(ctx, list); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
				return fmt.Errorf("read the hub: %w", err)
			}
			return nil
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, list := range lists {
		if err := meta.EachListItem(list, each); err != nil {
			return err
		}
	}
	return nil
}

// Set stores or removes an object that decisions depend on, and ignores any other.
func (h *Hub) Set(object client.Object, exists bool) error {
	key := client.ObjectKeyFromObject(object)
	switch o := object.(type) {
	case *corev1.Namespace:
		set(h.Namespaces, key.Name, o, exists)
	case corev1alpha1.GenericPropagationPolicy:
		set(h.PropagationPolicies, key, o.GetSpec(), exists)
	case corev1alpha1.GenericOverridePolicy:
		set(h.OverridePolicies, key, o.GetSpec(), exists)
	case corev1alpha1.GenericFederatedObject:
		set(h.Objects, resource.SourceRef(o), o, exists)
	case *corev1alpha1.SchedulingProfile:
		set(h.Profiles, key.Name, o, exists)
	case *networkingv1alpha1.MultiClusterService:
		set(h.MultiClusterServices, key, o, exists)
	case *schedulingv1alpha1.Location:
		set(h.Locations, key.Name, o, exists)
	case *schedulingv1alpha1.Placement:
		set(h.Placements, key.Name, o, exists)
	case *corev1alpha1.FederatedTypeConfig:
		set(h.configs, key.Name, o, exists)
		h.Types = resource.TypeConfigsInForce(slices.Collect(maps.Values(h.configs)))
	case *corev1alpha1.FederatedCluster:
		set(h.members, key.Name, o, exists)
		h.Clusters = slices.SortedFunc(maps.Values(h.members), func(a, b *corev1alpha1.FederatedCluster) int { return cmp.Compare(a.Name, b.Name) })
	case *corev1alpha1.SchedulerPluginWebhookConfiguration:
		caller, err := h.webhooks.For(o)
		if err != nil {
			return fmt.Errorf("webhook %s: %w", key.Name, err)
		}
		set(h.Webhooks, key.Name, caller, exists)
	}
	return nil
}

func set[K comparable, V any](entries map[K]V, key K, value V, exists bool) {
	if exists {
		entries[key] = value
	} else {
		delete(entries, key)
	}
}

// ID is the identity that the hub puts on its copies.
func (h *Hub) ID() string {
	if system := h.Namespaces["kube-system"]; system != nil {
		return string(system.UID)
	}
	return ""
}
