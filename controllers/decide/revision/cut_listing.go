package revision

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// unlistedAnnotations of a federated object tell of its last decision, and steer no delivery.
var unlistedAnnotations = []string{
	corev1alpha1.SourceUIDAnnotation, corev1alpha1.SchedulingAnnotation, corev1alpha1.PendingControllersAnnotation,
	corev1alpha1.AutoMigrationInfoAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.RebalanceAnnotation,
}

// Memory is what is kept of a unit between surveys.
type Memory struct {
	// Salt is the random word for a unit that has no revision yet.
	Salt string
	// contents spares decoding a template again while its federated object stays as it is.
	contents map[types.UID]contentAt
}

type contentAt struct {
	content
	generation   int64
	replicasPath string
}

func (m *Memory) contentOf(federated corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig) content {
	known, found := m.contents[federated.GetUID()]
	if path := contentReplicaPointer(config); !found || known.generation != federated.GetGeneration() || known.replicasPath != path {
		known = contentAt{contentOf(federated.GetSpec().Template, config), federated.GetGeneration(), path}
		if m.contents != nil {
			m.contents[federated.GetUID()] = known
		}
	}
	return known.content
}

func (m *Memory) keepOnly(marked []corev1alpha1.GenericFederatedObject) {
	kept := make(map[types.UID]contentAt, len(marked))
	for _, federated := range marked {
		if known, found := m.contents[federated.GetUID()]; found {
			kept[federated.GetUID()] = known
		}
	}
	m.contents = kept
}

// listing is one version of an object, with the override policies that its entry names, in their order.
type listing struct {
	entry    fleetv1alpha1.RevisionObject
	policies []fleetv1alpha1.RevisionOverridePolicy
	// federated and content are set for the present version.
	federated corev1alpha1.GenericFederatedObject
	content   content
}

// listingOf returns the present version of a marked object. It reports false while its content cannot be known.
func listingOf(hub decide.HubState, salt string, federated corev1alpha1.GenericFederatedObject, memory *Memory) (listing, bool) {
	ref, spec := resource.SourceRef(federated), federated.GetSpec()
	config := hub.Type(ref.GroupKind)
	unit, _ := resource.UnitOf(federated)
	var named []corev1alpha1.PolicyReference
	if spec.Binding != nil {
		named = spec.Binding.OverridePolicies
	}
	// Each policy is read once, so that the stored rules are those of the digest.
	read := &fleetv1alpha1.FleetRevision{}
	for _, policy := range named {
		rules := hub.OverridePolicy(policy.Namespace, policy.Name)
		if rules == nil {
			return listing{}, false
		}
		read.Spec.OverridePolicies = append(read.Spec.OverridePolicies, fleetv1alpha1.RevisionOverridePolicy{Policy: policy, Spec: *rules})
	}
	if config == nil {
		return listing{}, false
	}

	l := listing{federated: federated, content: memory.contentOf(federated, config), policies: read.Spec.OverridePolicies}
	l.entry = fleetv1alpha1.RevisionObject{
		Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: resource.SourceUID(federated),
		Template: resource.ObjectName(unit.Name, resource.Digest(salt, l.content.digest)), Hook: spec.Rollout.Hook,
		Labels: federated.GetLabels(), Annotations: maps.Clone(federated.GetAnnotations()),
		Binding: spec.Binding, Needs: spec.Needs, Replicas: l.content.replicas,
	}
	maps.DeleteFunc(l.entry.Annotations, func(key, _ string) bool { return slices.Contains(unlistedAnnotations, key) })
	l.entry.Digest = contentDigest(salt, l.content.digest, config, RulesOf(read, l.entry))
	if spec.Rollout.Joining {
		if l.entry.Patches = decide.JoiningPatches(hub, federated); len(l.entry.Patches) > 0 {
			l.entry.Digest = resource.Digest(l.entry.Digest, l.entry.Patches)
		}
	}
	return l, true
}

// Joined reports whether a unit has revisions, and each of them lists a joining object as it stands.
func Joined(hub decide.HubState, stored []*fleetv1alpha1.FleetRevision, federated corev1alpha1.GenericFederatedObject) bool {
	if len(stored) == 0 || stored[len(stored)-1].Annotations[EndedAnnotation] != "" {
		return false
	}
	now, complete := listingOf(hub, stored[len(stored)-1].Spec.Salt, federated, &Memory{})
	return complete && !slices.ContainsFunc(stored, func(revision *fleetv1alpha1.FleetRevision) bool {
		return !slices.ContainsFunc(revision.Spec.Objects, func(entry fleetv1alpha1.RevisionObject) bool { return entry.Digest == now.entry.Digest })
	})
}

// place records where the present version is placed, given the members that any object of its unit is placed in.
func (l *listing) place(config *corev1alpha1.FederatedTypeConfig, members sets.Set[string]) {
	spec, pointer := l.federated.GetSpec(), contentReplicaPointer(config)
	replicas := map[string]*int64{}
	for _, group := range spec.Overrides {
		for _, member := range group.Override {
			// The scheduler's patch is applied first, so any other has the last word.
			if group.Controller == corev1alpha1.SchedulerController && replicas[member.Cluster] != nil {
				continue
			}
			for _, patch := range member.Patches {
				if count := new(int64); pointer != "" && patch.Path == pointer && json.Unmarshal(patch.Value.Raw, count) == nil {
					replicas[member.Cluster] = count
				}
			}
		}
	}
	placed := spec.Clusters()
	if l.entry.Unplaced = len(placed) == 0; len(placed) < len(members) || len(replicas) > 0 {
		for _, member := range placed {
			l.entry.Placement = append(l.entry.Placement, fleetv1alpha1.RevisionPlacement{Cluster: member, Replicas: replicas[member]})
		}
	}
}

// listingsOf returns what a revision lists. It may be nil.
func listingsOf(revision *fleetv1alpha1.FleetRevision) map[resource.Ref]listing {
	if revision == nil {
		return map[resource.Ref]listing{}
	}
	policies := map[corev1alpha1.PolicyReference]fleetv1alpha1.RevisionOverridePolicy{}
	for _, policy := range revision.Spec.OverridePolicies {
		policies[policy.Policy] = policy
	}
	listings := make(map[resource.Ref]listing, len(revision.Spec.Objects))
	for _, entry := range revision.Spec.Objects {
		l := listing{entry: entry}
		if entry.Binding != nil {
			for _, named := range entry.Binding.OverridePolicies {
				l.policies = append(l.policies, fleetv1alpha1.RevisionOverridePolicy{Policy: named, Spec: policies[named].Spec})
			}
		}
		listings[resource.RevisionRef(entry)] = l
	}
	return listings
}

// withListings returns a copy of a revision that lists these objects instead. Where two of them have
// different versions of one override policy, the second gets it under another name.
func withListings(revision *fleetv1alpha1.FleetRevision, listings map[resource.Ref]listing) *fleetv1alpha1.FleetRevision {
	next := *revision
	next.Spec.Objects, next.Spec.OverridePolicies = nil, nil
	for _, ref := range slices.SortedFunc(maps.Keys(listings), listingOrder) {
		entry := listings[ref].entry
		entry.Binding = entry.Binding.DeepCopy()
		for i, policy := range listings[ref].policies {
			sameName := func(other fleetv1alpha1.RevisionOverridePolicy) bool { return other.Policy == policy.Policy }
			if at := slices.IndexFunc(next.Spec.OverridePolicies, sameName); at >= 0 && !equality.Semantic.DeepEqual(next.Spec.OverridePolicies[at].Spec, policy.Spec) {
				policy.Policy.Name += "@" + resource.Digest(revision.Spec.Salt, policy.Spec)[:8]
				entry.Binding.OverridePolicies[i] = policy.Policy
			}
			if !slices.ContainsFunc(next.Spec.OverridePolicies, sameName) {
				next.Spec.OverridePolicies = append(next.Spec.OverridePolicies, policy)
			}
		}
		next.Spec.Objects = append(next.Spec.Objects, entry)
	}
	return next.DeepCopy()
}

func listingOrder(a, b resource.Ref) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Namespace, b.Namespace))
}
