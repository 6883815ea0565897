package revision

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// recipe is all that one member's version of an object is made from.
type recipe struct {
	config *corev1alpha1.FederatedTypeConfig
	member *corev1alpha1.FederatedCluster
	// template and rules are the revision's. Unless it is nil, recorded takes the place of the rules.
	template apiextensionsv1.JSON
	rules    []override.Policy
	recorded *corev1alpha1.ClusterReferenceWithPatches
	// present gives the replicas. It is nil for a deleted object, which has replicas instead, or else its template's.
	present  *corev1alpha1.GenericFederatedObjectSpec
	replicas *int64
}

// rendered is one member's version of an object.
type rendered struct {
	template apiextensionsv1.JSON
	// patches are those of the override policies. failure says why there are none.
	patches []corev1alpha1.OverridePatch
	failure string
	// used is what the patched version refers to, if there are patches.
	used []resource.Ref
	// current says that the present object gives the member the same.
	current bool
	// digest covers the template and the patches.
	digest string
}

// render puts the present replicas in a revision's version. Whatever is unchanged keeps its present bytes, and so its hash.
func (r recipe) render() (out rendered) {
	defer func() { out.digest = resource.Digest(out.template, out.patches, out.failure) }()
	object, err := corev1alpha1.DecodeTemplate(r.template)
	if err != nil {
		return rendered{template: r.template} // Delivery reports a template that cannot be read.
	}
	out.template, out.current = r.scaled(object)

	var patches []corev1alpha1.OverridePatch
	if r.recorded != nil {
		patches = r.recorded.Patches
	} else if result, err := override.Patches(object, r.rules, r.member); err != nil {
		out.failure = fmt.Sprintf("Overrides for %s failed, so its copy is not written: %v.", r.member.Name, err)
	} else {
		patches = result.Patches
	}
	out.patches, _ = r.split(patches)
	if patched := object.DeepCopy(); len(out.patches) > 0 && override.Apply(patched, out.patches) == nil {
		out.used = slices.Concat(resource.UsedByPods(patched), resource.UsedByPodTemplates(patched, r.config), resource.NamedSecrets(patched))
	}
	if r.present == nil {
		return out
	}

	presentPatches := policyPatches(r.present, r.member.Name)
	content, scaling := r.split(presentPatches)
	failsNow := slices.ContainsFunc(r.present.Problems, func(p corev1alpha1.Problem) bool { return failsOverrides(p, r.member.Name) })
	if len(content)+len(out.patches) == 0 || resource.Digest(content) == resource.Digest(out.patches) {
		out.patches, out.current = presentPatches, out.current && failsNow == (out.failure != "")
		return out
	}
	out.patches, out.current = append(out.patches, scaling...), false
	return out
}

// scaled sets an object's replicas and encodes it. It reports whether that is the present template, generation aside.
func (r recipe) scaled(object *unstructured.Unstructured) (_ apiextensionsv1.JSON, current bool) {
	if r.present != nil && bytes.Equal(r.present.Template.Raw, r.template.Raw) {
		return r.template, true
	}
	var present *unstructured.Unstructured
	if r.present != nil {
		present, _ = r.present.TemplateObject() // Without it, the revision's replicas stay.
	}
	path, rescaled := contentReplicaFields(r.config), false
	if path != nil {
		before := resource.ValueAt(object.Object, path...)
		replicas := before
		if present != nil {
			replicas = resource.ValueAt(present.Object, path...)
		} else if r.replicas != nil {
			replicas = *r.replicas
		}
		if rescaled = !equality.Semantic.DeepEqual(replicas, before); replicas == nil {
			unstructured.RemoveNestedField(object.Object, path...)
		} else {
			_ = unstructured.SetNestedField(object.Object, replicas, path...) // A version without that path keeps what it has.
		}
	}
	if present != nil {
		if present.SetGeneration(object.GetGeneration()); equality.Semantic.DeepEqual(present.Object, object.Object) {
			return r.present.Template, true
		}
	}
	if !rescaled {
		return r.template, false
	}
	encoded, _ := decide.EncodeTemplate(object, r.template) // It was decoded from JSON.
	return encoded, false
}

// split separates the patches that only scale from the others.
func (r recipe) split(patches []corev1alpha1.OverridePatch) (content, scaling []corev1alpha1.OverridePatch) {
	replicas := contentReplicaPointer(r.config)
	for _, patch := range patches {
		if replicas != "" && patch.Path == replicas {
			scaling = append(scaling, patch)
		} else {
			content = append(content, patch)
		}
	}
	return content, scaling
}

// policyPatches returns what the override policies do to one member's copy.
func policyPatches(spec *corev1alpha1.GenericFederatedObjectSpec, member string) []corev1alpha1.OverridePatch {
	for _, group := range spec.Overrides {
		if group.Controller == corev1alpha1.OverridePolicyController {
			return cmp.Or(patchesOf(group.Override, member), &corev1alpha1.ClusterReferenceWithPatches{}).Patches
		}
	}
	return nil
}

func patchesOf(all []corev1alpha1.ClusterReferenceWithPatches, member string) *corev1alpha1.ClusterReferenceWithPatches {
	if i := slices.IndexFunc(all, func(entry corev1alpha1.ClusterReferenceWithPatches) bool { return entry.Cluster == member }); i >= 0 {
		return &all[i]
	}
	return nil
}

func failsOverrides(problem corev1alpha1.Problem, member string) bool {
	return problem.Reason == decide.ReasonOverrideFailed && problem.Cluster == member
}
