// Package snapshot loads a hub's contents with a client. Each caller names
// the kinds that it needs, so it takes no more rights and time than those do.
package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

// Contents is what was loaded from a hub. Changing it changes nothing on the hub.
type Contents struct {
	decide.Snapshot
	// namespace is the one that was loaded, or empty for all.
	namespace string
	// These lists are sorted by namespace and name.
	Removals   []*fleetv1alpha1.Removal
	OwedJobs   []*fleetv1alpha1.OwedJob
	Rollouts   []*fleetv1alpha1.FleetRollout
	Locations  []*schedulingv1alpha1.Location
	Placements []*schedulingv1alpha1.Placement
	Ingresses  []*networkingv1alpha1.MultiClusterIngress
	// AllFederated has every federated object by its own name. Objects has only the oldest for each source.
	AllFederated map[types.NamespacedName]corev1alpha1.GenericFederatedObject
	Collected    map[types.NamespacedName]*corev1alpha1.CollectedStatus

	revisions   []*fleetv1alpha1.FleetRevision
	typeConfigs []*corev1alpha1.FederatedTypeConfig
	webhooks    webhook.Clients
}

// New returns the contents of an empty hub.
func New() *Contents { return NewIn("") }

// NewIn is New for the contents of one namespace, and what is cluster-scoped.
func NewIn(namespace string) *Contents {
	return &Contents{
		namespace: namespace,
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
		AllFederated: map[types.NamespacedName]corev1alpha1.GenericFederatedObject{},
		Collected:    map[types.NamespacedName]*corev1alpha1.CollectedStatus{},
	}
}

// Set stores or removes an object. It ignores the kinds for which Contents has no field.
func (c *Contents) Set(object client.Object, exists bool) error {
	key := client.ObjectKeyFromObject(object)
	switch o := object.(type) {
	case *unstructured.Unstructured:
		// A source that a plan has changed must survive the loading of its kind.
		if ref := resource.RefOf(o); c.Sources[ref] == nil {
			c.Sources[ref] = o
		}
	case *corev1.Namespace:
		set(c.Namespaces, key.Name, o, exists)
	case corev1alpha1.GenericPropagationPolicy:
		set(c.PropagationPolicies, key, o.GetSpec(), exists)
	case corev1alpha1.GenericOverridePolicy:
		set(c.OverridePolicies, key, o.GetSpec(), exists)
	case corev1alpha1.GenericFederatedObject:
		set(c.AllFederated, key, o, exists)
		ref := resource.SourceRef(o)
		if other := c.Objects[ref]; other == nil || other.GetName() == key.Name || resource.CompareAge(o, other) < 0 {
			set(c.Objects, ref, o, exists)
		}
	case *corev1alpha1.CollectedStatus:
		set(c.Collected, key, o, exists)
	case *corev1alpha1.ClusterCollectedStatus:
		set(c.Collected, key, (*corev1alpha1.CollectedStatus)(o), exists)
	case *corev1alpha1.SchedulingProfile:
		set(c.Profiles, key.Name, o, exists)
	case *networkingv1alpha1.MultiClusterService:
		set(c.MultiClusterServices, key, o, exists)
	case *networkingv1alpha1.MultiClusterIngress:
		setSorted(&c.Ingresses, o, exists)
	case *fleetv1alpha1.Removal:
		// The order is cluster-scoped, whatever its object was.
		if was := o.Spec.Object.Namespace; c.namespace == "" || was == "" || was == c.namespace {
			setSorted(&c.Removals, o, exists)
		}
	case *fleetv1alpha1.FleetRevision:
		setSorted(&c.revisions, o, exists)
	case *fleetv1alpha1.OwedJob:
		setSorted(&c.OwedJobs, o, exists)
	case *fleetv1alpha1.FleetRollout:
		setSorted(&c.Rollouts, o, exists)
	case *schedulingv1alpha1.Location:
		setSorted(&c.Locations, o, exists)
	case *schedulingv1alpha1.Placement:
		setSorted(&c.Placements, o, exists)
	case *corev1alpha1.FederatedCluster:
		setSorted(&c.Clusters, o, exists)
	case *corev1alpha1.FederatedTypeConfig:
		setSorted(&c.typeConfigs, o, exists)
		c.Types = resource.TypeConfigsInForce(c.typeConfigs)
	case *corev1alpha1.SchedulerPluginWebhookConfiguration:
		caller, err := c.webhooks.For(o)
		if err != nil {
			return fmt.Errorf("webhook %s: %w", key.Name, err)
		}
		set(c.Webhooks, key.Name, caller, exists)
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

func setSorted[T client.Object](sorted *[]T, object T, exists bool) {
	i, found := slices.BinarySearchFunc(*sorted, object, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	if found {
		*sorted = slices.Delete(*sorted, i, i+1)
	}
	if exists {
		*sorted = slices.Insert(*sorted, i, object)
	}
}

// Member returns nil if there is no member of that name.
func (c *Contents) Member(name string) *corev1alpha1.FederatedCluster {
	if i, found := slices.BinarySearchFunc(c.Clusters, name, func(m *corev1alpha1.FederatedCluster, name string) int { return cmp.Compare(m.Name, name) }); found {
		return c.Clusters[i]
	}
	return nil
}

// Rollout returns a unit's FleetRollout, or nil.
func (c *Contents) Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout {
	i, found := slices.BinarySearchFunc(c.Rollouts, unit, func(r *fleetv1alpha1.FleetRollout, unit resource.Ref) int {
		return cmp.Or(cmp.Compare(r.Namespace, unit.Namespace), cmp.Compare(r.Name, unit.Name))
	})
	if !found {
		return nil
	}
	return c.Rollouts[i]
}

// MemberNames returns the names of all members.
func (c *Contents) MemberNames() []string {
	names := []string{}
	for _, member := range c.Clusters {
		names = append(names, member.Name)
	}
	return names
}

// HubID is the identity that the hub puts on its copies.
func (c *Contents) HubID() string {
	if system := c.Namespaces["kube-system"]; system != nil {
		return string(system.UID)
	}
	return ""
}
