package view

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Hub reads a hub, and its members through it, with the caller's rights.
type Hub struct {
	client client.Client
	config *rest.Config
	http   *http.Client
}

// NewHub takes a client that knows the hub's kinds, and that client's configuration.
func NewHub(c client.Client, config *rest.Config) (*Hub, error) {
	httpClient, err := rest.HTTPClientFor(config)
	return &Hub{client: c, config: config, http: httpClient}, err
}

// Fleet reads the fleet once. An empty namespace means all.
func (h *Hub) Fleet(ctx context.Context, namespace string) (*Fleet, error) {
	s, err := h.read(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return s.fleet(), nil
}

func (h *Hub) read(ctx context.Context, namespace string) (*state, error) {
	s, err := readState(ctx, h.client, namespace, nil)
	if err == nil {
		s.exports = h.readExports(ctx, s.members, namespace)
	}
	return s, err
}

// state is what the hub stores. Everything that is made from it does no I/O.
type state struct {
	// These are sorted by namespace and name.
	members    []*corev1alpha1.FederatedCluster
	namespaces []*corev1.Namespace
	locations  []*schedulingv1alpha1.Location
	placements []*schedulingv1alpha1.Placement
	services   []*networkingv1alpha1.MultiClusterService
	ingresses  []*networkingv1alpha1.MultiClusterIngress
	policies   []corev1alpha1.GenericPropagationPolicy
	objects    []*object
	exports    []export

	memberNamed map[string]*corev1alpha1.FederatedCluster
	objectOf    map[resource.Ref]*object
	types       map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig
}

// lists holds one list of each kind that a state is made from.
type lists struct {
	members         corev1alpha1.FederatedClusterList
	types           corev1alpha1.FederatedTypeConfigList
	namespaced      corev1alpha1.FederatedObjectList
	global          corev1alpha1.ClusterFederatedObjectList
	collected       corev1alpha1.CollectedStatusList
	policies        corev1alpha1.PropagationPolicyList
	clusterPolicies corev1alpha1.ClusterPropagationPolicyList
	namespaces      corev1.NamespaceList
	locations       schedulingv1alpha1.LocationList
	placements      schedulingv1alpha1.PlacementList
	services        networkingv1alpha1.MultiClusterServiceList
	ingresses       networkingv1alpha1.MultiClusterIngressList
}

func (l *lists) all() []client.ObjectList {
	return []client.ObjectList{
		&l.members, &l.types, &l.namespaced, &l.global, &l.collected, &l.policies, &l.clusterPolicies,
		&l.namespaces, &l.locations, &l.placements, &l.services, &l.ingresses,
	}
}

// readState takes what has not changed from previous, which may be nil.
func readState(ctx context.Context, reader client.Reader, namespace string, previous *state) (*state, error) {
	var l lists
	for _, list := range l.all() {
		if err := reader.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("read the fleet: %w", err)
		}
	}
	s := &state{
		members: sorted(l.members.Items), namespaces: sorted(l.namespaces.Items), locations: sorted(l.locations.Items),
		placements: sorted(l.placements.Items), services: sorted(l.services.Items), ingresses: sorted(l.ingresses.Items),
		memberNamed: map[string]*corev1alpha1.FederatedCluster{},
		objectOf:    map[resource.Ref]*object{},
		types:       map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{},
	}
	for _, member := range s.members {
		s.memberNamed[member.Name] = member
	}
	for _, config := range sorted(l.types.Items) {
		s.types[config.GVK().GroupKind()] = config
	}
	for _, policy := range sorted(l.clusterPolicies.Items) {
		s.policies = append(s.policies, policy)
	}
	for _, policy := range sorted(l.policies.Items) {
		s.policies = append(s.policies, policy)
	}
	collected := map[types.NamespacedName]*corev1alpha1.CollectedStatus{}
	for i := range l.collected.Items {
		collected[client.ObjectKeyFromObject(&l.collected.Items[i])] = &l.collected.Items[i]
	}

	add := func(federated corev1alpha1.GenericFederatedObject) {
		ref, reports := resource.SourceRef(federated), collected[client.ObjectKeyFromObject(federated)]
		var o *object
		if previous != nil {
			o = previous.objectOf[ref]
		}
		if o == nil || o.version != versionOf(federated, s.types[ref.GroupKind], reports) {
			o = newObject(federated, s.types[ref.GroupKind], reports)
		}
		s.objects, s.objectOf[ref] = append(s.objects, o), o
	}
	// Copies, so that an object that is kept does not keep its whole list.
	for _, federated := range l.namespaced.Items {
		add(&federated)
	}
	for _, federated := range l.global.Items {
		add(&federated)
	}
	slices.SortFunc(s.objects, func(a, b *object) int { return a.compare(b.Ref) })
	return s, nil
}

func sorted[T any, P interface {
	*T
	metav1.Object
}](items []T) []P {
	pointers := make([]P, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	slices.SortFunc(pointers, func(a, b P) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return pointers
}

func (s *state) fleet() *Fleet {
	f := &Fleet{Problems: []Problem{}, Members: []Member{}, Workloads: []Workload{}, Services: []Service{}, Locations: []Location{}, Placements: []Placement{}}
	for _, cluster := range s.members {
		f.Members = append(f.Members, memberOf(cluster))
		f.Problems = append(f.Problems, memberProblems(cluster)...)
	}
	for _, o := range s.objects {
		workload, problems := s.survey(o)
		f.Problems = append(f.Problems, problems...)
		if o.runsPods {
			f.Workloads = append(f.Workloads, workload)
		}
	}
	for _, policy := range s.policies {
		f.Problems = append(f.Problems, s.strangers(policy)...)
	}
	for _, e := range s.exposures() {
		f.Services, f.Problems = append(f.Services, e.Service), append(f.Problems, e.problems...)
	}
	for _, location := range s.locations {
		f.Locations = append(f.Locations, s.location(location))
	}
	for _, stored := range s.placements {
		placement, problems := s.placement(stored)
		f.Placements, f.Problems = append(f.Placements, placement), append(f.Problems, problems...)
	}
	for _, found := range s.scattered() {
		f.Problems = append(f.Problems, found.Problem)
	}
	// Members stay ahead of the objects that their trouble may explain.
	slices.SortStableFunc(f.Problems, func(a, b Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return f
}

// memberNames returns the names that keep accepts.
func (s *state) memberNames(keep func(*corev1alpha1.FederatedCluster) bool) []string {
	names := []string{}
	for _, member := range s.members {
		if keep(member) {
			names = append(names, member.Name)
		}
	}
	return names
}

func (s *state) isReady(member string) bool {
	return s.memberNamed[member] != nil && s.memberNamed[member].IsReady()
}
