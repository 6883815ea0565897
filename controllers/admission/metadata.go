package admission

import (
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/apps"
	"k8s.io/kubernetes/pkg/apis/batch"
	internalcore "k8s.io/kubernetes/pkg/apis/core"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// metadataOf returns the labels and annotations of a request's object, or none for the old object of a create.
func metadataOf(object runtime.Object) annotation.Metadata {
	if accessor, ok := object.(metav1.Object); ok {
		return annotation.Of(accessor)
	}
	return annotation.Metadata{}
}

// checkMetadata refuses a new value of ours that cannot be read. One that is stored
// already gets a warning, as a mistyped key does: a finalizer or a replica count must stay editable.
func checkMetadata(a admission.Attributes) (warnings []string, err error) {
	var errs field.ErrorList
	check := func(kind schema.GroupKind, path *field.Path, now, before annotation.Metadata) {
		for _, bad := range annotation.Unreadable(kind, now) {
			at := path.Child("annotations")
			if bad.Key.Label {
				at = path.Child("labels")
			}
			if stored, set := before.Lookup(bad.Key); set && stored == bad.Value {
				warnings = append(warnings, bad.String())
			} else {
				errs = append(errs, field.Invalid(at.Key(bad.Key.Name), bad.Value, bad.Advice()))
			}
		}
	}
	kind, now := a.GetKind().GroupKind(), metadataOf(a.GetObject())
	// The federated object of a source repeats the source's keys, mistakes and all.
	if federated, ok := a.GetObject().(*unstructured.Unstructured); ok && kind.Group == corev1alpha1.GroupName && strings.HasSuffix(kind.Kind, "FederatedObject") && resource.Generated(federated) {
		return nil, nil
	}
	check(kind, field.NewPath("metadata"), now, metadataOf(a.GetOldObject()))
	for _, typo := range annotation.Typos(kind, now) {
		warnings = append(warnings, typo.String())
	}
	if path, pod := podTemplate(a.GetObject()); path != nil {
		_, before := podTemplate(a.GetOldObject())
		check(resource.PodKind, path.Child("metadata"), pod, before)
		warnings = append(warnings, annotation.InPodTemplate(pod, now)...)
	}
	// A StatefulSet's claim templates cannot change, and a claim that is made from one may be annotated movable.
	if set, ok := a.GetObject().(*apps.StatefulSet); ok && a.GetOperation() == admission.Create {
		for i := range set.Spec.VolumeClaimTemplates {
			check(resource.PVCKind, field.NewPath("spec", "volumeClaimTemplates").Index(i).Child("metadata"), annotation.Of(&set.Spec.VolumeClaimTemplates[i]), annotation.Metadata{})
			for _, typo := range annotation.Typos(resource.PVCKind, annotation.Of(&set.Spec.VolumeClaimTemplates[i])) {
				warnings = append(warnings, "In a claim template: "+typo.String())
			}
		}
	}
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(kind, a.GetName(), errs)
	}
	return warnings, nil
}

// retainedPathWarnings warns of the slips in a new value of retain-fields.
func retainedPathWarnings(a admission.Attributes, o admission.ObjectInterfaces) []string {
	const key = corev1alpha1.RetainFieldsAnnotation
	value := metadataOf(a.GetObject()).Annotations[key]
	if value == "" || value == metadataOf(a.GetOldObject()).Annotations[key] || a.GetKind().Group == corev1alpha1.GroupName {
		return nil
	}
	source, err := toUnstructured(a, o, a.GetObject())
	if err != nil {
		return nil // A warning is no reason to refuse a write.
	}
	return annotation.MistypedPaths(source.Object, value)
}

// podTemplate finds the metadata of a workload's pods. It reads the API server's internal types, which spares each write a conversion.
func podTemplate(object runtime.Object) (*field.Path, annotation.Metadata) {
	var template *internalcore.PodTemplateSpec
	switch workload := object.(type) {
	case *apps.Deployment:
		template = &workload.Spec.Template
	case *apps.StatefulSet:
		template = &workload.Spec.Template
	case *apps.DaemonSet:
		template = &workload.Spec.Template
	case *apps.ReplicaSet:
		template = &workload.Spec.Template
	case *batch.Job:
		template = &workload.Spec.Template
	case *internalcore.ReplicationController:
		template = workload.Spec.Template
	case *batch.CronJob:
		return field.NewPath("spec", "jobTemplate", "spec", "template"), annotation.Of(&workload.Spec.JobTemplate.Spec.Template)
	}
	if template == nil {
		return nil, annotation.Metadata{}
	}
	return field.NewPath("spec", "template"), annotation.Of(template)
}

// maintainAnnotations keeps the annotations whose meaning depends on the object's past true to it.
func maintainAnnotations(a admission.Attributes, object metav1.Object) {
	kind, now, before := a.GetKind().GroupKind(), annotation.Of(object), metadataOf(a.GetOldObject())
	annotations := map[string]string{}
	maps.Copy(annotations, now.Annotations)

	// A withdrawal is an order for one occasion, and must not lie in wait for the next lost label.
	if order, set := before.Annotations[corev1alpha1.WithdrawAnnotation]; set && order == annotations[corev1alpha1.WithdrawAnnotation] && bindsAgain(kind, before, now) {
		delete(annotations, corev1alpha1.WithdrawAnnotation)
	}
	// An object that stays on the hub has no federated object, from which a decision could tell that this key was lost to a typo.
	if kept, set := before.Annotations[corev1alpha1.NoFederatedResourceAnnotation]; set {
		for _, typo := range annotation.Replaced(kind, before, now) {
			if _, stoodBeside := before.Lookup(typo.Written); typo.Meant.Name == corev1alpha1.NoFederatedResourceAnnotation && !stoodBeside {
				annotations[typo.Meant.Name] = kept
			}
		}
	}
	if !byHub(a) {
		delete(annotations, corev1alpha1.AwaitsRebalanceAnnotation)
		if keys := stillAwaiting(before.Annotations, annotations); len(keys) > 0 {
			annotations[corev1alpha1.AwaitsRebalanceAnnotation] = strings.Join(keys, ",")
		}
	}
	if !maps.Equal(annotations, now.Annotations) {
		object.SetAnnotations(annotations)
	}
}

// stillAwaiting returns the annotations that keep an earlier release's meaning. A rebalance ends that, and so does a new value.
func stillAwaiting(before, now map[string]string) []string {
	if request := now[corev1alpha1.RebalanceAnnotation]; request != "" && request != before[corev1alpha1.RebalanceAnnotation] {
		return nil
	}
	return slices.DeleteFunc(corev1alpha1.AwaitingRebalance(before), func(key string) bool { return now[key] != before[key] })
}
