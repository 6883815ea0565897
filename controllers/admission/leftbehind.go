package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mostNamespacesChecked bounds the work for one Placement, since each namespace costs a list of every kind that is not enabled.
const mostNamespacesChecked = 10

// leftBehindWarnings say that a new object does not go where the rest of its namespace does.
// An update gets none, since a controller may renew a Lease every few seconds.
func (h *hubState) leftBehindWarnings(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, object metav1.Object) []string {
	kind := a.GetKind().GroupKind()
	if a.GetOperation() != admission.Create || a.GetNamespace() == "" || kind == resource.NamespaceKind || !isStored(kind) {
		return nil
	}
	source := metadataOnly(a.GetKind(), a.GetNamespace(), object)
	// Only a Secret is left behind for more than its metadata.
	if kind == resource.SecretKind {
		var err error
		if source, err = toUnstructured(a, o, a.GetObject()); err != nil {
			return nil // validateSource reports that.
		}
	}
	if text := h.leftBehind(ctx, &preview{hubState: h, ctx: ctx, source: source}, source); text != "" {
		return []string{text}
	}
	return nil
}

// leftBehind is decide.LeftBehind for a source of the world, unless that follows another object to members.
func (h *hubState) leftBehind(ctx context.Context, world decide.World, source *unstructured.Unstructured) string {
	ref, text := resource.RefOf(source), decide.LeftBehind(world, source)
	if text == "" || h.Type(ref.GroupKind) == nil {
		return text
	}
	if result, err := decide.Federate(ctx, world, h.currentSettings(), ref); err == nil && result.Object != nil {
		return ""
	}
	return text
}

// selectionWarnings are the contentsWarnings of the first few namespaces that a Placement is about to bind.
func (h *hubState) selectionWarnings(ctx context.Context, next *schedulingv1alpha1.Placement) (warnings []string) {
	placements := h.Placements()
	namespaces := slices.DeleteFunc(slices.Clone(h.Namespaces()), func(namespace *corev1.Namespace) bool {
		bound := namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel] != "" || selected(namespace.Labels, placements...)
		return bound || namespace.DeletionTimestamp != nil || resource.ReservedNamespace(namespace.Name) || !selected(namespace.Labels, next)
	})
	slices.SortFunc(namespaces, func(a, b *corev1.Namespace) int { return cmp.Compare(a.Name, b.Name) })
	ctx, cancel := context.WithTimeout(ctx, contentsTime)
	defer cancel()
	for _, namespace := range namespaces[:min(len(namespaces), mostNamespacesChecked)] {
		warnings = append(warnings, h.contentsWarnings(ctx, namespace, namespace.Labels, next)...)
	}
	return warnings
}

// contentsWarnings name what a namespace already holds that its new binding does not take along.
func (h *hubState) contentsWarnings(ctx context.Context, stored *corev1.Namespace, newLabels map[string]string, placements ...*schedulingv1alpha1.Placement) []string {
	next := stored.DeepCopy()
	next.Labels = newLabels
	if selected(newLabels, placements...) {
		// The Placement is about to mark it so.
		next.Annotations = labels.Merge(next.Annotations, labels.Set{schedulingv1alpha1.PlacementAnnotationKey: ""})
	}
	ctx, cancel := context.WithTimeout(ctx, contentsTime)
	defer cancel()
	// The cache has the kinds that are enabled.
	contents, err := h.live.Contents(ctx, stored.Name, func(kind schema.GroupKind) bool { return resource.HubGroup(kind.Group) || h.Type(kind) != nil })
	contents = append(contents, h.SourcesIn(stored.Name)...)

	var warnings []string
	world := newTrial(ctx, h, change{namespace: next})
	for _, source := range contents {
		world.source = source
		if ref := resource.RefOf(source); h.Type(ref.GroupKind) == nil && decide.Bind(world, source).Namespace != "" {
			warnings = append(warnings, fmt.Sprintf("%s %s: %s", ref.Kind, ref.Name, NotEnabled(ref.GroupKind)))
		} else if text := h.leftBehind(ctx, world, source); text != "" {
			warnings = append(warnings, text)
		}
	}
	slices.Sort(warnings)
	if more := len(warnings) - mostWarningsOfAKind; more > 0 {
		warnings = append(warnings[:mostWarningsOfAKind], fmt.Sprintf(`The same goes for %s; "flotilla explain" says why of each.`, message.Count(more, "more object", "more objects")))
	}
	if err != nil {
		warnings = append(warnings, fmt.Sprintf("Not all of namespace %s could be checked for what stays on the hub: %v.", stored.Name, err))
	}
	return warnings
}
