package decide

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// followerKinds are the kinds that a followers annotation may name.
var followerKinds = []schema.GroupKind{resource.ConfigMapKind, resource.SecretKind, resource.PVCKind, resource.ServiceAccountKind, resource.ServiceKind, resource.IngressKind, resource.AutoscalerKind}

// needs lists what must go wherever this object goes, and arrive first.
func (f *federation) needs(template *unstructured.Unstructured, overrides []corev1alpha1.OverrideWithController, boundByNamespace bool) []corev1alpha1.Need {
	// Each need maps to the members that have it; nil stands for all.
	needs := map[resource.Ref][]string{}
	for _, ref := range slices.Concat(usedByPods(template), f.listedFollowers(), f.definitions(boundByNamespace)) {
		needs[ref] = nil
	}
	neededIn := func(member string, ref resource.Ref) {
		if members, known := needs[ref]; !known || (members != nil && !slices.Contains(members, member)) {
			needs[ref] = append(members, member)
		}
	}
	// What only an override refers to, such as one site's pull secret, goes to that site alone.
	for _, group := range overrides {
		if _, hasPods := podspec.Path(f.ref.GroupKind); !hasPods || group.Controller == corev1alpha1.SchedulerController {
			continue
		}
		for _, member := range group.Override {
			patched := template.DeepCopy()
			if override.Apply(patched, member.Patches) != nil {
				continue // Delivery reports it.
			}
			for _, ref := range usedByPods(patched) {
				neededIn(member.Cluster, ref)
			}
		}
	}
	// A copy whose overrides failed is not updated, so it still needs what it needed before.
	for _, problem := range f.problems {
		if problem.Reason != ReasonOverrideFailed || !resource.IsPlaced(f.previous, problem.Cluster) {
			continue
		}
		for _, need := range f.previous.Needs {
			if len(need.Clusters) == 0 || slices.Contains(need.Clusters, problem.Cluster) {
				neededIn(problem.Cluster, resource.NeedRef(need))
			}
		}
	}

	var list []corev1alpha1.Need
	for _, ref := range slices.SortedFunc(maps.Keys(needs), compareRefs) {
		slices.Sort(needs[ref])
		list = append(list, corev1alpha1.Need{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, Clusters: needs[ref]})
	}
	return list
}

func (f *federation) listedFollowers() []resource.Ref {
	text := f.source.GetAnnotations()[corev1alpha1.FollowersAnnotation]
	if text == "" {
		return nil
	}
	var listed []struct{ Group, Kind, Name string }
	if err := json.Unmarshal([]byte(text), &listed); err != nil {
		f.problem(ReasonInvalidAnnotation, `Annotation %s must be a JSON list of {"group", "kind", "name"}: %v.`, corev1alpha1.FollowersAnnotation, err)
		// A typing mistake must not take the followers away.
		var kept []resource.Ref
		for _, need := range f.previous.Needs {
			kept = append(kept, resource.NeedRef(need))
		}
		return kept
	}

	var refs []resource.Ref
	for _, entry := range listed {
		ref := resource.Ref{GroupKind: schema.GroupKind{Group: entry.Group, Kind: entry.Kind}, Namespace: f.ref.Namespace, Name: entry.Name}
		config := f.world.Type(ref.GroupKind)
		canFollow := slices.Contains(followerKinds, ref.GroupKind) || (config != nil && resource.IsAutoscaler(config))
		if ref.Namespace == "" || !canFollow {
			f.problem(ReasonInvalidAnnotation, "Annotation %s names %s %q, which cannot follow. Give it a policy label of its own.",
				corev1alpha1.FollowersAnnotation, ref.GroupKind, ref.Name)
			continue
		}
		refs = append(refs, ref)
	}
	return refs
}

// definitions are the role of a binding and the CRD of a custom resource, which follow only an object that is bound by its namespace.
func (f *federation) definitions(boundByNamespace bool) []resource.Ref {
	if !boundByNamespace {
		return nil
	}
	if f.ref.GroupKind == resource.RoleBindingKind || f.ref.GroupKind == resource.ClusterRoleBindingKind {
		role := resource.Ref{GroupKind: resource.ClusterRoleKind, Name: resource.StringAt(f.source.Object, "roleRef", "name")}
		if resource.StringAt(f.source.Object, "roleRef", "kind") == resource.RoleKind.Kind {
			role.GroupKind, role.Namespace = resource.RoleKind, f.ref.Namespace
		}
		return []resource.Ref{role}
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

// usedByPods returns what a workload's pods cannot start without.
func usedByPods(workload *unstructured.Unstructured) []resource.Ref {
	spec, err := podspec.Of(workload)
	if spec == nil || err != nil {
		return nil
	}
	var used []resource.Ref
	add := func(kind schema.GroupKind, name string) {
		if name != "" {
			used = append(used, resource.Ref{GroupKind: kind, Namespace: workload.GetNamespace(), Name: name})
		}
	}
	if spec.ServiceAccountName != "default" {
		add(resource.ServiceAccountKind, spec.ServiceAccountName)
	}
	for _, secret := range spec.ImagePullSecrets {
		add(resource.SecretKind, secret.Name)
	}
	for _, config := range podspec.ConfigReferences(spec) {
		add(schema.GroupKind{Kind: config.Kind}, config.Name)
	}
	for _, v := range spec.Volumes {
		add(resource.PVCKind, orZero(v.PersistentVolumeClaim).ClaimName)
		add(resource.SecretKind, orZero(v.AzureFile).SecretName)
		for _, driver := range []*corev1.LocalObjectReference{
			orZero(v.CSI).NodePublishSecretRef, orZero(v.CephFS).SecretRef, orZero(v.Cinder).SecretRef, orZero(v.FlexVolume).SecretRef,
			orZero(v.ISCSI).SecretRef, orZero(v.RBD).SecretRef, orZero(v.ScaleIO).SecretRef, orZero(v.StorageOS).SecretRef,
		} {
			add(resource.SecretKind, orZero(driver).Name)
		}
	}
	return used
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
