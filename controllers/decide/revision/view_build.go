package revision

import (
	"cmp"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file makes the federated objects that views hold in place of the stored ones.

// config stands in for a type config that has gone, without which nothing is delivered.
func (v *viewer) config(ref resource.Ref) *corev1alpha1.FederatedTypeConfig {
	if config := v.hub.Type(ref.GroupKind); config != nil {
		return config
	}
	return &corev1alpha1.FederatedTypeConfig{}
}

// inRevision is the view of an object that the member holds in a revision's version. present is nil if the hub has no such object.
func (v *viewer) inRevision(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry listed, s standing) View {
	view := s.view()
	view.Kept = !v.places(present)
	last := entryIn(ref, s.revisions...)
	content, stored := v.render(ref, present, entry, last)
	if !stored {
		view.Held = !view.Kept
		return view
	}
	view.versioned, view.hash, view.Outdated = true, content.digest, !content.current
	if present == nil {
		view.Federated = v.holding(v.rebuilt(ref, entry, last, s), content, entry.Needs)
	} else if view.Federated = present; view.Outdated || view.Kept {
		needs := present.GetSpec().Needs
		if view.Outdated {
			needs = entry.Needs
		}
		view.Federated = v.holding(editable(present), content, needs)
		// A hook is made again for each run, and its Removals never wait.
		if view.Remade = view.Outdated && !entry.onlyHook() && entry.UID != resource.SourceUID(present); view.Remade {
			view.Federated.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] = string(entry.UID)
		}
	}
	return v.withAutoscaler(view, ref, s)
}

// render returns the member's version of a listed object, and false if its template is not stored. last is the object's latest entry.
func (v *viewer) render(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry, last listed) (rendered, bool) {
	template := v.hub.RevisionTemplate(entry.revision.Namespace, entry.Template)
	if template == nil {
		return rendered{}, false
	}
	r := recipe{config: v.config(ref), member: v.member, template: template.Spec.Template, recorded: patchesOf(entry.Patches, v.member.Name)}
	from := []metav1.Object{r.config, entry.revision, last.revision}
	if present != nil {
		r.present, from[2] = present.GetSpec(), present
	} else {
		r.replicas = last.Replicas
		for _, placed := range last.Placement {
			if placed.Cluster == v.member.Name {
				r.replicas = cmp.Or(placed.Replicas, r.replicas)
			}
		}
	}
	return remember(v.slot(UnitOf(entry.revision), ref, "content"), v.inputs(from...), func() rendered {
		r.rules = RulesOf(entry.revision, *entry.RevisionObject)
		return r.render()
	}), true
}

// asItIs is the view of an object that is in no revision of the member's, and that only a revision of s keeps there.
// Its federated object has no patches for a member that it does not place.
func (v *viewer) asItIs(ref resource.Ref, present corev1alpha1.GenericFederatedObject, s standing) View {
	spec, view := present.GetSpec(), s.view()
	r := recipe{config: v.config(ref), member: v.member, template: spec.Template}
	var absent []corev1alpha1.PolicyReference
	if spec.Binding != nil {
		r.rules, absent = override.Bound(v.hub.OverridePolicy, ref.GroupKind, present.GetLabels(), spec.Binding.OverridePolicies)
	}
	if view.Kept = true; len(absent) == 0 {
		content := r.render()
		view.Federated, view.hash = v.holding(editable(present), content, spec.Needs), content.digest
	}
	return view
}

// holding places an editable federated object in the member, with this content.
func (v *viewer) holding(federated corev1alpha1.GenericFederatedObject, content rendered, needs []corev1alpha1.Need) corev1alpha1.GenericFederatedObject {
	spec, member := federated.GetSpec(), v.member.Name
	spec.Template, spec.Frozen = content.template, nil
	spec.Overrides = slices.DeleteFunc(slices.Clone(spec.Overrides), func(group corev1alpha1.OverrideWithController) bool {
		return group.Controller == corev1alpha1.OverridePolicyController
	})
	if len(content.patches) > 0 {
		spec.Overrides = append(spec.Overrides, corev1alpha1.OverrideWithController{
			Controller: corev1alpha1.OverridePolicyController, Override: []corev1alpha1.ClusterReferenceWithPatches{{Cluster: member, Patches: content.patches}},
		})
	}
	spec.Problems = slices.DeleteFunc(slices.Clone(spec.Problems), func(p corev1alpha1.Problem) bool { return failsOverrides(p, member) })
	if content.failure != "" {
		spec.Problems = append(spec.Problems, corev1alpha1.Problem{Reason: decide.ReasonOverrideFailed, Message: content.failure, Cluster: member})
	}

	// The member may have come to match an override rule since the revision was made.
	spec.Needs = slices.Clone(needs)
	for i, need := range spec.Needs {
		if len(need.Clusters) > 0 && slices.Contains(content.used, resource.NeedRef(need)) {
			spec.Needs[i].Clusters = []string{member}
		}
	}
	if !resource.IsPlaced(spec, member) {
		controller := corev1alpha1.FollowerController
		if isBound(spec.Binding) && len(spec.Placements) == 0 {
			controller = corev1alpha1.SchedulerController
		}
		spec.Placements = append(slices.Clip(spec.Placements), corev1alpha1.PlacementWithController{Controller: controller, Placement: []corev1alpha1.ClusterReference{{Cluster: member}}})
		spec.Withdrawn = slices.DeleteFunc(slices.Clone(spec.Withdrawn), func(w corev1alpha1.Withdrawal) bool { return w.Cluster == member })
	}
	return federated
}

// takenBack is a view that withdraws the member's copy, as a move does, so that no data goes with it.
func (v *viewer) takenBack(federated corev1alpha1.GenericFederatedObject, s standing) View {
	view := s.view()
	view.Federated, view.TakenBack = editable(federated), true
	spec := view.Federated.GetSpec()
	spec.Placements, spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: v.member.Name}}
	return view
}

// rebuilt makes an editable federated object, placed nowhere, for a listed object that has none. last is its latest entry.
func (v *viewer) rebuilt(ref resource.Ref, entry, last listed, s standing) corev1alpha1.GenericFederatedObject {
	federated := v.standIn(ref, entry.UID)
	federated.SetLabels(last.Labels)
	for key, value := range last.Annotations {
		if key != corev1alpha1.SourceUIDAnnotation && key != corev1alpha1.PendingControllersAnnotation && key != corev1alpha1.DryRunAnnotation {
			federated.GetAnnotations()[key] = value
		}
	}
	spec := federated.GetSpec()
	spec.Binding, spec.Rollout = last.Binding, &corev1alpha1.RolloutMembership{Namespace: s.unit.Namespace, Policy: entry.revision.Spec.Policy}
	if template := v.hub.RevisionTemplate(entry.revision.Namespace, entry.Template); template != nil {
		spec.Template = template.Spec.Template
	}
	return federated
}

// undecided makes a federated object, placed nowhere, for a source that has none. It is nil for one that is about to get one.
func (v *viewer) undecided(ref resource.Ref, source *unstructured.Unstructured) corev1alpha1.GenericFederatedObject {
	binding := decide.Bind(v.hub, source)
	template, err := decide.EncodeTemplate(decide.Template(source), apiextensionsv1.JSON{})
	if err != nil || isBound(&binding) {
		return nil
	}
	federated := v.standIn(ref, source.GetUID())
	federated.SetLabels(source.GetLabels())
	for _, key := range []string{corev1alpha1.OrphanAnnotation, corev1alpha1.RetainFieldsAnnotation} {
		if value, set := source.GetAnnotations()[key]; set {
			federated.GetAnnotations()[key] = value
		}
	}
	*federated.GetSpec() = corev1alpha1.GenericFederatedObjectSpec{Template: template, Binding: &binding}
	return federated
}

// standIn is an empty federated object for a source. Its UID is that of no stored one, and it has no resource version.
func (v *viewer) standIn(ref resource.Ref, source types.UID) corev1alpha1.GenericFederatedObject {
	config := v.config(ref)
	federated := resource.NewFederated(ref.Namespace, resource.ObjectName(ref.Name, config.Name))
	federated.SetUID("revision-of-" + source)
	federated.SetAnnotations(map[string]string{corev1alpha1.SourceUIDAnnotation: string(source)})
	kind := ref.WithVersion(cmp.Or(config.Spec.SourceType.Version, "v1"))
	federated.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(&metav1.ObjectMeta{Name: ref.Name, UID: source}, kind)})
	return federated
}

// editable returns a federated object whose annotations and whose spec's own fields may be changed. It shares the rest.
func editable(federated corev1alpha1.GenericFederatedObject) (edited corev1alpha1.GenericFederatedObject) {
	switch federated := federated.(type) {
	case *corev1alpha1.FederatedObject:
		edited = new(*federated)
	case *corev1alpha1.ClusterFederatedObject:
		edited = new(*federated)
	}
	annotations := map[string]string{}
	maps.Copy(annotations, federated.GetAnnotations())
	edited.SetAnnotations(annotations)
	return edited
}
