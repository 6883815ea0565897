// Package override decides how one member's copy differs from the template.
//
// It turns override policies into JSON patches, one member at a time, so that a
// rule that fails for one member holds up no other. It does no I/O.
package override

import (
	"cmp"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// Policy is an OverridePolicy or a ClusterOverridePolicy.
type Policy struct {
	Kind, Name string
	Spec       *corev1alpha1.OverridePolicySpec
}

// Result is what the policies do to one member's copy.
type Result struct {
	Patches []corev1alpha1.OverridePatch
	// Applied has an entry for each patch.
	Applied []Applied
	// Notes describe the overriders that found nothing to act on.
	Notes []string
}

// Applied says which rule made a patch. It holds no values, which may be secret.
type Applied struct {
	PolicyKind, PolicyName string
	// Rule is the index in overrideRules.
	Rule int
	// Overrider is the field of the rule, such as "image" or "jsonpatch".
	Overrider string
	Path      string
}

// The operators of the typed overriders. An empty one means overwrite.
const (
	addIfAbsent = corev1alpha1.OperatorAddIfAbsent
	appendItems = corev1alpha1.OperatorAppend
	deleteItems = corev1alpha1.OperatorDelete
)

// Patches runs the policies' rules for a member, in order, each on the results
// of those before it. The template is not changed.
func Patches(template *unstructured.Unstructured, policies []Policy, member *corev1alpha1.FederatedCluster) (Result, error) {
	e := &editor{object: template}
	for _, policy := range policies {
		for i, rule := range policy.Spec.OverrideRules {
			if rule.Overriders == nil || !targets(rule.TargetClusters, member) {
				continue
			}
			if e.object == template {
				e.object = template.DeepCopy()
			}
			e.at = Applied{PolicyKind: policy.Kind, PolicyName: policy.Name, Rule: i}
			if err := e.run(rule.Overriders); err != nil {
				return Result{}, fmt.Errorf("%s: %w", e.where(), err)
			}
		}
	}
	return e.Result, nil
}

func targets(t *corev1alpha1.TargetClusters, member *corev1alpha1.FederatedCluster) bool {
	return t == nil || ((len(t.Clusters) == 0 || slices.Contains(t.Clusters, member.Name)) &&
		match.Selector(t.ClusterSelector, member) == "" && match.Terms(t.ClusterAffinity, member) == "")
}

// editor changes a private copy of the template and records each change as a patch.
type editor struct {
	Result
	object *unstructured.Unstructured
	// at and entry locate the overrider being run.
	at    Applied
	entry int
}

func (e *editor) run(o *corev1alpha1.Overriders) error {
	for _, step := range []struct {
		name    string
		entries int
		run     func(i int) error
	}{
		{"image", len(o.Image), func(i int) error { return e.image(o.Image[i]) }},
		{"command", len(o.Command), func(i int) error { return e.entrypoint("command", o.Command[i]) }},
		{"args", len(o.Args), func(i int) error { return e.entrypoint("args", o.Args[i]) }},
		{"envs", len(o.Envs), func(i int) error { return e.envs(o.Envs[i]) }},
		{"annotations", len(o.Annotations), func(i int) error { return e.metadata("annotations", o.Annotations[i]) }},
		{"labels", len(o.Labels), func(i int) error { return e.metadata("labels", o.Labels[i]) }},
		{"jsonpatch", len(o.JsonPatch), func(i int) error { return e.jsonPatch(o.JsonPatch[i]) }},
	} {
		e.at.Overrider = step.name
		for e.entry = range step.entries {
			if err := step.run(e.entry); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *editor) jsonPatch(o corev1alpha1.JsonPatchOverrider) error {
	return e.patch(corev1alpha1.OverridePatch{Op: cmp.Or(o.Operator, opReplace), Path: o.Path, Value: o.Value})
}

func (e *editor) set(path string, value any) error {
	raw, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return e.patch(corev1alpha1.OverridePatch{Op: opReplace, Path: path, Value: apiextensionsv1.JSON{Raw: raw}})
}

func (e *editor) patch(p corev1alpha1.OverridePatch) error {
	// Finalizers are the copy's own, so the template cannot tell what such a patch will do.
	if !within(p.Path, finalizersPath) {
		if err := Apply(e.object, []corev1alpha1.OverridePatch{p}); err != nil {
			return err
		}
	}
	e.at.Path = p.Path
	e.Patches, e.Applied = append(e.Patches, p), append(e.Applied, e.at)
	return nil
}

func (e *editor) note(format string, args ...any) {
	e.Notes = append(e.Notes, e.where()+": "+fmt.Sprintf(format, args...))
}

func (e *editor) where() string {
	return fmt.Sprintf("%s %s, overrideRules[%d].overriders.%s[%d]", e.at.PolicyKind, e.at.PolicyName, e.at.Rule, e.at.Overrider, e.entry)
}
