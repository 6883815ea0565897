package decide

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mostPasses bounds Settle. The longest chain of followers is workload, ServiceAccount, binding, role, aggregated role, CRD.
const mostPasses = 12

// Snapshot is a World held in plain values, on which changes can be tried out.
type Snapshot struct {
	// Clusters must be sorted by name.
	Clusters   []*corev1alpha1.FederatedCluster
	Namespaces map[string]*corev1.Namespace
	Types      map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig
	// A cluster-wide policy has no namespace.
	PropagationPolicies  map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec
	OverridePolicies     map[types.NamespacedName]*corev1alpha1.OverridePolicySpec
	Profiles             map[string]*corev1alpha1.SchedulingProfile
	Webhooks             map[string]schedule.Webhook
	MultiClusterServices map[types.NamespacedName]*networkingv1alpha1.MultiClusterService
	// A source that is being deleted stays here, with a deletion timestamp.
	Sources map[resource.Ref]*unstructured.Unstructured
	Objects map[resource.Ref]corev1alpha1.GenericFederatedObject
	// Observed may be nil. No member then reports, so withdrawals stay on record.
	Observed func(member string, ref resource.Ref) Observation

	// Claimed may be nil. What the federated objects record of volume claims then stands.
	Claimed func(member, namespace string) Claims

	// Units may be nil, which stands for Foreseen.
	Units Units

	needing, attached map[resource.Ref][]resource.Ref
}

// Settle decides every source until nothing changes any more, as the hub would, and leaves the outcome in Objects.
func (s *Snapshot) Settle(ctx context.Context, settings Settings) (map[resource.Ref]Result, error) {
	if s.Objects == nil {
		s.Objects = map[resource.Ref]corev1alpha1.GenericFederatedObject{}
	}
	refs := slices.Concat(slices.Collect(maps.Keys(s.Sources)), slices.Collect(maps.Keys(s.Objects)))
	slices.SortFunc(refs, compareRefs)
	refs = slices.DeleteFunc(slices.Compact(refs), func(ref resource.Ref) bool { return s.Types[ref.GroupKind] == nil })
	// Workloads go first. Where no handover waits, nothing else keeps a Service until its workload has been pinned.
	var workloads, others []resource.Ref
	for _, ref := range refs {
		if stored := s.Objects[ref]; stored != nil && resource.IsWorkload(stored) {
			workloads = append(workloads, ref)
		} else {
			others = append(others, ref)
		}
	}
	refs = slices.Concat(workloads, others)

	results := map[resource.Ref]Result{}
	for range mostPasses {
		s.index()
		changed := false
		for _, ref := range refs {
			result, err := Federate(ctx, s, settings, ref)
			if err != nil {
				return nil, err
			}
			results[ref] = result
			switch stored := s.Objects[ref]; {
			case result.Object == nil:
				changed = changed || stored != nil
				delete(s.Objects, ref)
			case stored == nil || !Same(stored, result.Object):
				changed, s.Objects[ref] = true, result.Object
			}
		}
		if !changed {
			return results, nil
		}
	}
	return nil, errors.New("the decisions keep changing one another")
}

// index prepares the answers of Needing and Attached.
func (s *Snapshot) index() {
	s.needing, s.attached = map[resource.Ref][]resource.Ref{}, map[resource.Ref][]resource.Ref{}
	for ref, federated := range s.Objects {
		for _, need := range federated.GetSpec().Needs {
			s.needing[resource.NeedRef(need)] = append(s.needing[resource.NeedRef(need)], ref)
		}
	}
	for ref, source := range s.Sources {
		if config := s.Types[ref.GroupKind]; config != nil {
			for _, leader := range resource.ReferencedLeaders(source, config) {
				s.attached[leader] = append(s.attached[leader], ref)
			}
		}
	}
}

// The rest implements World.

func (s *Snapshot) Members() []*corev1alpha1.FederatedCluster { return s.Clusters }

func (s *Snapshot) Namespace(name string) *corev1.Namespace { return s.Namespaces[name] }

func (s *Snapshot) Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig {
	return s.Types[kind]
}

func (s *Snapshot) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	return s.PropagationPolicies[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *Snapshot) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	return s.OverridePolicies[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *Snapshot) Profile(name string) *corev1alpha1.SchedulingProfile { return s.Profiles[name] }

func (s *Snapshot) Names(kind, namespace string) []string {
	keys := maps.Keys(s.PropagationPolicies)
	switch strings.TrimPrefix(kind, "Cluster") {
	case "SchedulingProfile":
		return slices.Collect(maps.Keys(s.Profiles))
	case "OverridePolicy":
		keys = maps.Keys(s.OverridePolicies)
	}
	var names []string
	for key := range keys {
		if key.Namespace == namespace {
			names = append(names, key.Name)
		}
	}
	return names
}

func (s *Snapshot) Webhook(name string) (schedule.Webhook, error) { return s.Webhooks[name], nil }

func (s *Snapshot) MultiClusterService(namespace, name string) *networkingv1alpha1.MultiClusterService {
	return s.MultiClusterServices[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *Snapshot) Source(ref resource.Ref) *unstructured.Unstructured { return s.Sources[ref] }

func (s *Snapshot) HasSource(ref resource.Ref) bool { return s.Sources[ref] != nil }

func (s *Snapshot) SourcesOfKind(kind schema.GroupKind) (refs []resource.Ref) {
	for ref := range s.Sources {
		if ref.GroupKind == kind {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (s *Snapshot) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	return s.Objects[ref]
}

func (s *Snapshot) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	var leaders []corev1alpha1.GenericFederatedObject
	for _, leader := range s.needing[ref] {
		if federated := s.Objects[leader]; federated != nil {
			leaders = append(leaders, federated)
		}
	}
	return leaders
}

func (s *Snapshot) Workloads(namespace string) []corev1alpha1.GenericFederatedObject {
	var workloads []corev1alpha1.GenericFederatedObject
	for ref, federated := range s.Objects {
		if ref.Namespace == namespace && resource.IsWorkload(federated) {
			workloads = append(workloads, federated)
		}
	}
	return workloads
}

func (s *Snapshot) Attached(ref resource.Ref) []resource.Ref { return s.attached[ref] }

func (s *Snapshot) Observe(member string, ref resource.Ref) Observation {
	if s.Observed == nil {
		return Observation{}
	}
	return s.Observed(member, ref)
}

func (s *Snapshot) Claims(member, namespace string) Claims {
	if s.Claimed == nil {
		return Claims{}
	}
	return s.Claimed(member, namespace)
}

func (s *Snapshot) AnyRollout() bool {
	for _, policy := range s.PropagationPolicies {
		if policy.Rollout != nil {
			return true
		}
	}
	return false
}

func (s *Snapshot) Joined(stored corev1alpha1.GenericFederatedObject) bool {
	return cmp.Or[Units](s.Units, Foreseen{}).Joined(stored)
}

func (s *Snapshot) HeldBy(member string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64) {
	return cmp.Or[Units](s.Units, Foreseen{}).HeldBy(member, stored)
}

func (*Snapshot) Pods(_, _ string) ([]*corev1.Pod, bool) { return nil, false }
