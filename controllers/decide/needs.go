package decide

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// needs lists what must go wherever this object goes, and arrive first.
func (f *federation) needs(template *unstructured.Unstructured, overrides []corev1alpha1.OverrideWithController, edited, frozen sets.Set[string], boundByNamespace bool) []corev1alpha1.Need {
	if len(frozen) > 0 && len(edited) == 0 {
		return f.previous.Needs
	}
	// Each need maps to the members that have it; nil stands for all.
	needs, listed := map[resource.Ref][]string{}, f.listedFollowers()
	for _, ref := range slices.Concat(f.used(template), listed, f.definitions(boundByNamespace)) {
		needs[ref] = nil
	}
	neededIn := func(member string, ref resource.Ref) {
		if members, known := needs[ref]; !known || (members != nil && !slices.Contains(members, member)) {
			needs[ref] = append(members, member)
		}
	}
	// What only an override refers to, such as one site's pull secret, goes to that site alone.
	for _, group := range overrides {
		if !f.mayUseOthers() || group.Controller == corev1alpha1.SchedulerController {
			continue
		}
		for _, member := range group.Override {
			patched := template.DeepCopy()
			if frozen.Has(member.Cluster) || override.Apply(patched, member.Patches) != nil {
				continue // Delivery reports a patch that fails.
			}
			for _, ref := range f.used(patched) {
				neededIn(member.Cluster, ref)
			}
		}
	}
	// A copy that is frozen, or whose overrides failed, is not updated, so it still needs what it needed before.
	outdated := frozen.Clone()
	for _, problem := range f.problems {
		if problem.Reason == ReasonOverrideFailed && resource.IsPlaced(f.previous, problem.Cluster) {
			outdated.Insert(problem.Cluster)
		}
	}
	unresolved, replaced := f.unresolvedReplacements(needs, listed)
	for _, need := range f.previous.Needs {
		ref := resource.NeedRef(need)
		for member := range NeededAmong(need, outdated) {
			neededIn(member, ref)
		}
		if replaced.Has(ref) {
			needs[ref] = slices.Clone(need.Clusters)
		}
	}

	var list []corev1alpha1.Need
	for _, ref := range slices.SortedFunc(maps.Keys(needs), compareRefs) {
		slices.Sort(needs[ref])
		list = append(list, corev1alpha1.Need{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, Clusters: needs[ref], Unresolved: unresolved.Has(ref)})
	}
	return list
}

// used returns what one version of the source cannot work without.
func (f *federation) used(version *unstructured.Unstructured) []resource.Ref {
	return slices.Concat(resource.UsedByPods(version), resource.UsedByPodTemplates(version, f.config), resource.NamedSecrets(version), f.defaultAccount(version), f.usedByRole(version))
}

// mayUseOthers is false for a kind of which used never returns anything.
func (f *federation) mayUseOthers() bool {
	kind := f.ref.GroupKind
	return f.hasPods() || resource.NamesSecrets(kind) || kind == resource.RoleKind || kind == resource.ClusterRoleKind
}

func (f *federation) hasPods() bool { return resource.HasPods(f.ref.GroupKind, f.config) }

// defaultAccount returns the hub's default ServiceAccount, if a workload's pods may run under it in a namespace that is
// placed as a whole. A pod gets its account's pull Secrets only when it is created, so the settings must be there first.
func (f *federation) defaultAccount(workload *unstructured.Unstructured) []resource.Ref {
	if !f.hasPods() || f.ref.Namespace == "" {
		return nil
	}
	account := resource.DefaultAccount(f.ref.Namespace)
	neededBefore := resource.HasNeed(f.previous.Needs, account)
	// A namespace's lost binding is no order to take the settings from a workload that has its own.
	travels := placedAsWhole(f.world.Namespace(f.ref.Namespace)) || (neededBefore && !f.withdrawOrdered(""))
	if !travels || !f.world.HasSource(account) {
		return nil
	}
	// Only its operator knows which account a custom workload's pods get.
	if pod, _ := podspec.Of(workload); pod != nil && cmp.Or(pod.ServiceAccountName, account.Name) != account.Name {
		return nil
	}
	return []resource.Ref{account}
}

// NeededAmong returns those of some members that have a need.
func NeededAmong(need corev1alpha1.Need, members sets.Set[string]) sets.Set[string] {
	if len(need.Clusters) == 0 {
		return members
	}
	return members.Intersection(sets.New(need.Clusters...))
}

// unresolvedReplacements finds the references that name nothing on the hub and have replaced ones that did,
// as a typo does. What they replaced stays. An entry of the followers annotation may have replaced one of any kind.
func (f *federation) unresolvedReplacements(needs map[resource.Ref][]string, listed []resource.Ref) (unresolved, replaced sets.Set[resource.Ref]) {
	unresolved, replaced = sets.New[resource.Ref](), sets.New[resource.Ref]()
	settled, dropped := sets.New[resource.Ref](), []resource.Ref{}
	for _, need := range f.previous.Needs {
		ref := resource.NeedRef(need)
		if _, stillNeeded := needs[ref]; !stillNeeded && f.world.HasSource(ref) {
			dropped = append(dropped, ref)
		} else if !need.Unresolved {
			settled.Insert(ref)
		}
	}
	if len(dropped) == 0 {
		return nil, nil
	}
	for _, ref := range slices.SortedFunc(maps.Keys(needs), compareRefs) {
		if settled.Has(ref) || f.world.HasSource(ref) {
			continue
		}
		isListed := slices.Contains(listed, ref)
		kept := slices.DeleteFunc(slices.Clone(dropped), func(old resource.Ref) bool { return !isListed && old.GroupKind != ref.GroupKind })
		if len(kept) == 0 {
			continue
		}
		unresolved.Insert(ref)
		replaced.Insert(kept...)
		// Pods may use an object that only the members have, but a listed follower must be on the hub.
		if isListed {
			f.problem(ReasonFollowerNotFound, "Annotation %s names %s %q, which is not on the hub, so %s %s still follows. Correct the entry, or create the object.",
				corev1alpha1.FollowersAnnotation, ref.Kind, ref.Name, kept[0].Kind, kept[0].Name)
		}
	}
	return unresolved, replaced
}

func (f *federation) listedFollowers() []resource.Ref {
	text, set := f.source.GetAnnotations()[corev1alpha1.FollowersAnnotation]
	if !set {
		return nil
	}
	listed, _ := annotation.ParseFollowers(text) // A source with a value that cannot be read is held back before this.
	var refs []resource.Ref
	for _, ref := range listed {
		ref.Namespace = f.ref.Namespace
		config := f.world.Type(ref.GroupKind)
		canFollow := slices.Contains(annotation.FollowerKinds, ref.GroupKind) || (config != nil && resource.IsAutoscaler(config))
		if ref.Namespace == "" || !canFollow {
			f.problem(ReasonUnsupported, "Annotation %s names %s %q, which cannot follow. Give it a policy label of its own.",
				corev1alpha1.FollowersAnnotation, ref.GroupKind, ref.Name)
			refs = append(refs, f.previousNeeds()...)
			continue
		}
		refs = append(refs, ref)
	}
	return refs
}

// previousNeeds stand in for an entry that cannot follow, since a typing mistake must not take any away.
func (f *federation) previousNeeds() (refs []resource.Ref) {
	for _, need := range f.previous.Needs {
		if len(need.Clusters) == 0 {
			refs = append(refs, resource.NeedRef(need))
		}
	}
	return refs
}

// definitions are the role of a binding and the CRD of a custom resource, which follow only an object that is bound by its namespace.
func (f *federation) definitions(boundByNamespace bool) []resource.Ref {
	if !boundByNamespace {
		return nil
	}
	if f.ref.GroupKind == resource.RoleBindingKind || f.ref.GroupKind == resource.ClusterRoleBindingKind {
		return []resource.Ref{resource.BoundRole(f.source)}
	}
	if f.hasPropagatedCRD() {
		return []resource.Ref{resource.CRDRef(f.config)}
	}
	return nil
}

// hasPropagatedCRD reports whether the source is a custom resource whose CRD can follow it from the hub.
func (f *federation) hasPropagatedCRD() bool {
	crd := resource.CRDRef(f.config)
	return f.world.HasSource(crd) && !resource.Builtin(crd, &metav1.ObjectMeta{})
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
