package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// LargestSource is the most JSON that a propagated object may come to. Its
// federated object must still fit in the API server's limit of 3 MiB.
const LargestSource = 2560 << 10

// These are requests that look like objects, and are never stored.
var transientGroups = []string{"authentication.k8s.io", "authorization.k8s.io"}

// bound judges by metadata alone, so that an object that nothing binds is not converted.
func (h *hub) bound(a admission.Attributes, object metav1.Object) bool {
	head := &unstructured.Unstructured{}
	head.SetGroupVersionKind(a.GetKind())
	head.SetNamespace(a.GetNamespace())
	head.SetName(object.GetName())
	head.SetLabels(object.GetLabels())
	head.SetAnnotations(object.GetAnnotations())
	head.SetOwnerReferences(object.GetOwnerReferences())
	return h.sends(head)
}

func (h *hub) sends(source *unstructured.Unstructured) bool {
	return decide.Bind(h, source).Via != "" || source.GroupVersionKind().GroupKind() == resource.NamespaceKind && !resource.KeptOnHub(source)
}

// external converts an object from the form that the API server works on.
func external(a admission.Attributes, o admission.ObjectInterfaces, object runtime.Object) (*unstructured.Unstructured, error) {
	if custom, ok := object.(*unstructured.Unstructured); ok {
		return custom, nil
	}
	versioned, err := o.GetObjectConvertor().ConvertToVersion(object, a.GetKind().GroupVersion())
	if err != nil {
		return nil, fmt.Errorf("convert to %s: %w", a.GetKind(), err)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(versioned)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", a.GetKind().Kind, err)
	}
	source := &unstructured.Unstructured{Object: fields}
	source.SetGroupVersionKind(a.GetKind())
	source.SetNamespace(a.GetNamespace())
	return source, nil
}

// holdSource adds the finalizer that keeps a source until its copies have gone.
func (h *hub) holdSource(a admission.Attributes, o admission.ObjectInterfaces, object client.Object) error {
	config := h.Type(a.GetKind().GroupKind())
	if config == nil || config.DeletionTimestamp != nil || slices.Contains(object.GetFinalizers(), corev1alpha1.FederateFinalizer) {
		return nil
	}
	// "kubectl replace" sends none of the finalizers that are there.
	if old, ok := a.GetOldObject().(metav1.Object); ok && slices.Contains(old.GetFinalizers(), corev1alpha1.FederateFinalizer) {
		controllerutil.AddFinalizer(object, corev1alpha1.FederateFinalizer)
		return nil
	}
	if !h.bound(a, object) {
		return nil
	}
	source, err := external(a, o, a.GetObject())
	if err == nil && h.sends(source) {
		controllerutil.AddFinalizer(object, corev1alpha1.FederateFinalizer)
	}
	return err
}

// checkSource makes the decision that the hub is about to make, and tells its problems at once.
func (h *hub) checkSource(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, object metav1.Object) ([]string, error) {
	kind := a.GetKind().GroupKind()
	config := h.Type(kind)
	if config == nil {
		if !slices.Contains(transientGroups, kind.Group) && !resource.HubGroup(kind.Group) && kind.Kind != "Binding" && h.bound(a, object) {
			return []string{notEnabled(kind)}, nil
		}
		return nil, nil
	}
	if kind != resource.NamespaceKind && !resource.IsAutoscaler(config) && !h.bound(a, object) {
		return nil, nil
	}
	source, err := external(a, o, a.GetObject())
	if err != nil {
		return nil, err
	}

	world := &preview{hub: h, ctx: ctx, source: source}
	if kind == resource.NamespaceKind {
		return messages(decide.DefaultPolicyProblems(world, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: source.GetName(), Labels: source.GetLabels()}})), nil
	}
	if decide.Centralized(source, config) {
		return []string{decide.CentralizedUnsupported}, nil
	}
	settings := h.settings
	settings.Now = time.Now()
	result, err := decide.Federate(ctx, world, settings, resource.RefOf(source))
	if err != nil || result.Object == nil {
		return nil, err
	}
	spec := result.Object.GetSpec()
	if size := len(spec.Template.Raw); size > LargestSource {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"%s comes to %d KiB as JSON, and the most that can be propagated is %d KiB; split it", resource.RefOf(source), size>>10, LargestSource>>10))
	}

	return append(messages(spec.Problems), dividedAutoscaler(world, source, config)...), nil
}

func messages(problems []corev1alpha1.Problem) []string {
	var texts []string
	for _, problem := range problems {
		// Webhooks are not called while a request waits.
		if !strings.Contains(problem.Message, errNotAsked.Error()) {
			texts = append(texts, problem.Message)
		}
	}
	return texts
}

func notEnabled(kind schema.GroupKind) string {
	return fmt.Sprintf("%s has no FederatedTypeConfig, so this object stays on the hub. Run \"flotilla enable %s\".", kind.Kind, strings.ToLower(kind.String()))
}

func dividedAutoscaler(world decide.Hub, source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) []string {
	if !resource.IsAutoscaler(config) {
		return nil
	}
	for _, anchor := range resource.ReferencedLeaders(source, config) {
		target := world.Source(anchor)
		if target == nil {
			continue
		}
		if named := decide.Bind(world, target).Policy; named != nil {
			if policy := world.PropagationPolicy(named.Namespace, named.Name); policy != nil && policy.SchedulingMode == corev1alpha1.SchedulingModeDivide {
				return []string{fmt.Sprintf("%s is divided among members, and this autoscaler's bounds apply to each of them, not to the total.", anchor.Name)}
			}
		}
	}
	return nil
}
