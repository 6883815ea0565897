package owed

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// maxKeptBytes keeps an OwedJob within etcd's default limit of 1.5 MiB.
const maxKeptBytes = 1280 << 10

// gathered is what a Job needs in some members.
type gathered struct {
	// objects are in the order of writing.
	objects []fleetv1alpha1.KeptObject
	// undecided says that something is on the hub and on its way to those members, but has not been placed there yet.
	undecided bool
}

// gatherer walks from a Job to its followers, and from its ServiceAccount to that one's bindings and their roles.
type gatherer struct {
	gathered
	hub     decide.HubState
	members sets.Set[string]
	visited sets.Set[resource.Ref]
}

func gatherNeeds(hub decide.HubState, job corev1alpha1.GenericFederatedObject, members sets.Set[string]) gathered {
	g := &gatherer{hub: hub, members: members, visited: sets.New(resource.SourceRef(job))}
	g.addNeedsOf(job)
	return g.gathered
}

func (g *gatherer) addNeedsOf(leader corev1alpha1.GenericFederatedObject) {
	spec := leader.GetSpec()
	placed := g.members.Intersection(resource.Placed(spec))
	for _, need := range spec.Needs {
		ref, members := resource.NeedRef(need), decide.NeededAmong(need, placed)
		// A CRD outlives any Job, and an older version of it would harm other namespaces.
		if len(members) == 0 || ref.GroupKind == resource.CRDKind {
			continue
		}
		if source := g.hub.Source(ref); source != nil && decide.Follows(source, leader) && !g.isPlaced(source, members) {
			g.undecided = true
		}
		g.add(ref)
	}
	// What does not follow may be sent by a binding of its own.
	if template, err := spec.TemplateObject(); err == nil {
		for _, ref := range references(template) {
			g.add(ref)
		}
	}
}

// add keeps an object that goes to any of the members, after what it needs itself.
func (g *gatherer) add(ref resource.Ref) {
	if g.visited.Has(ref) {
		return
	}
	g.visited.Insert(ref)
	federated := g.hub.Federated(ref)
	if federated != nil && resource.Placed(federated.GetSpec()).HasAny(g.members.UnsortedList()...) && !resource.DryRun(federated) {
		g.addNeedsOf(federated)
		g.objects = append(g.objects, keep(federated, g.members))
	} else if source := g.hub.Source(ref); federated == nil && source != nil && !resource.KeptOnHub(source) && decide.Bind(g.hub, source).Via != "" {
		g.undecided = true
	}
	if ref.GroupKind == resource.ServiceAccountKind {
		for _, binding := range slices.SortedFunc(slices.Values(g.hub.Attached(ref)), func(a, b resource.Ref) int { return cmp.Compare(a.String(), b.String()) }) {
			g.add(binding)
		}
	}
}

func (g *gatherer) isPlaced(source *unstructured.Unstructured, members sets.Set[string]) bool {
	federated := g.hub.Federated(resource.RefOf(source))
	return federated != nil && resource.SourceUID(federated) == source.GetUID() && resource.Placed(federated.GetSpec()).IsSuperset(members)
}

// references returns what a Job's pods use, the Secrets of a ServiceAccount, or the role of a binding.
func references(object *unstructured.Unstructured) []resource.Ref {
	switch ref := resource.RefOf(object); ref.GroupKind {
	case resource.RoleBindingKind, resource.ClusterRoleBindingKind:
		return []resource.Ref{resource.BoundRole(object)}
	case resource.JobKind:
		used := resource.UsedByPods(object)
		if pod, _ := podspec.Of(object); pod != nil {
			used = append(used, resource.Ref{GroupKind: resource.ServiceAccountKind, Namespace: ref.Namespace, Name: cmp.Or(pod.ServiceAccountName, "default")})
		}
		return used
	}
	return resource.NamedSecrets(object)
}

// keep returns a federated object with only what delivery to some members reads.
func keep(federated corev1alpha1.GenericFederatedObject, members sets.Set[string]) fleetv1alpha1.KeptObject {
	ref, whole := resource.SourceRef(federated), federated.GetSpec().DeepCopy()
	spec := &corev1alpha1.GenericFederatedObjectSpec{Template: whole.Template, Binding: whole.Binding, Needs: whole.Needs, Changed: whole.Changed, Rollout: whole.Rollout}
	for _, entry := range whole.Placements {
		entry.Placement = slices.DeleteFunc(entry.Placement, func(m corev1alpha1.ClusterReference) bool { return !members.Has(m.Cluster) })
		if len(entry.Placement) > 0 {
			spec.Placements = append(spec.Placements, entry)
		}
	}
	for _, entry := range whole.Overrides {
		entry.Override = slices.DeleteFunc(entry.Override, func(m corev1alpha1.ClusterReferenceWithPatches) bool { return !members.Has(m.Cluster) })
		if len(entry.Override) > 0 {
			spec.Overrides = append(spec.Overrides, entry)
		}
	}
	for _, entry := range whole.Frozen {
		if entry.Clusters = slices.DeleteFunc(entry.Clusters, func(name string) bool { return !members.Has(name) }); len(entry.Clusters) > 0 {
			spec.Frozen = append(spec.Frozen, entry)
		}
	}
	// A member whose overrides failed must not get a copy without them.
	for _, problem := range whole.Problems {
		if problem.Reason == decide.ReasonOverrideFailed && members.Has(problem.Cluster) {
			spec.Problems = append(spec.Problems, problem)
		}
	}
	annotations := maps.Clone(federated.GetAnnotations())
	delete(annotations, corev1alpha1.SchedulingAnnotation)
	return fleetv1alpha1.KeptObject{
		Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: resource.SourceUID(federated), Annotations: annotations, Spec: spec,
	}
}

// withVanished adds to needs what was kept before and has left the hub since: the other members' pods have started with it.
func withVanished(needs, before []fleetv1alpha1.KeptObject) []fleetv1alpha1.KeptObject {
	needs = slices.Clone(needs)
	for i, old := range before {
		if !slices.ContainsFunc(needs, func(need fleetv1alpha1.KeptObject) bool { return resource.KeptRef(need) == resource.KeptRef(old) }) {
			needs = slices.Insert(needs, min(i, len(needs)), old)
		}
	}
	return needs
}

// withinRoom drops the content of the largest needs until all fit beside the Job.
func withinRoom(job fleetv1alpha1.KeptObject, needs []fleetv1alpha1.KeptObject) []fleetv1alpha1.KeptObject {
	sizes, total := make([]int, len(needs)), sizeOf(job)
	for i, need := range needs {
		sizes[i] = sizeOf(need)
		total += sizes[i]
	}
	for range needs {
		if total <= maxKeptBytes {
			break
		}
		largest := slices.Index(sizes, slices.Max(sizes))
		needs[largest].Spec = nil
		total, sizes[largest] = total-sizes[largest]+sizeOf(needs[largest]), 0
	}
	return needs
}

func sizeOf(kept fleetv1alpha1.KeptObject) int {
	text, _ := json.Marshal(kept) // Its parts were decoded from JSON.
	return len(text)
}
