package decide

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// derivedAnnotations are worked out again by every decision.
var derivedAnnotations = []string{
	corev1alpha1.EnableFollowerSchedulingAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.AutoMigrationInfoAnnotation,
	autoscalerAnnotation,
}

// Scheduling is the value of the annotation that tells a source's readers where it was placed.
type Scheduling struct {
	SourceGeneration    int64             `json:"sourceGeneration"`
	FederatedGeneration int64             `json:"fedGeneration"`
	Placement           map[string]*int64 `json:"placement,omitempty"`
}

// assemble puts the decided spec in a federated object. Of the source's labels
// it takes only the policy names, so that no GitOps tool believes it owns it.
func (f *federation) assemble(spec *corev1alpha1.GenericFederatedObjectSpec, leads bool) corev1alpha1.GenericFederatedObject {
	object := resource.NewFederated(f.ref.Namespace, resource.ObjectName(f.ref.Name, f.config.Name))
	object.SetFinalizers([]string{corev1alpha1.SyncFinalizer})
	if f.stored != nil {
		object = clone(f.stored)
	}
	*object.GetSpec() = *spec
	object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(f.source, f.source.GroupVersionKind())})

	labels := withMoved(object.GetLabels(), f.source.GetLabels(), movedLabels)
	if len(validation.IsQualifiedName(f.source.GetAPIVersion())) == 0 {
		labels[f.source.GetAPIVersion()] = f.source.GetKind()
	}
	object.SetLabels(labels)

	f.annotations[corev1alpha1.SourceUIDAnnotation] = string(f.source.GetUID())
	f.annotations[corev1alpha1.PendingControllersAnnotation] = f.pendingStages(spec)
	if leads {
		f.annotations[corev1alpha1.EnableFollowerSchedulingAnnotation] = "true"
	}
	// An unbound object's copies get no edits, so their replica counts stay theirs.
	wasRetained := spec.LostBinding != nil && f.stored != nil && corev1alpha1.AnnotationIsTrue(f.stored.GetAnnotations(), corev1alpha1.RetainReplicasAnnotation)
	autoscaler := f.autoscaler(leads)
	if autoscaler != "" {
		f.annotations[autoscalerAnnotation] = autoscaler
	}
	if autoscaler != "" || wasRetained {
		f.annotations[corev1alpha1.RetainReplicasAnnotation] = "true"
	}
	annotations := withMoved(object.GetAnnotations(), f.source.GetAnnotations(), movedAnnotations)
	for _, key := range derivedAnnotations {
		delete(annotations, key)
	}
	// The hub sets these annotations, or once did, only on a Namespace. On other kinds a third party did, so they stay.
	if f.ref.GroupKind == resource.NamespaceKind {
		delete(annotations, corev1alpha1.InternalOrphanAnnotation)
		delete(annotations, corev1alpha1.InternalConflictResolutionAnnotation)
		delete(annotations, corev1alpha1.InternalClustersToAdoptAnnotation)
	}
	maps.Copy(annotations, f.annotations)
	f.annotateScheduling(annotations, spec.Decision)
	object.SetAnnotations(annotations)
	return object
}

// withMoved makes onto agree with from in the given keys.
func withMoved(onto, from map[string]string, keys []string) map[string]string {
	if onto == nil {
		onto = map[string]string{}
	}
	for _, key := range keys {
		delete(onto, key)
		if value, ok := from[key]; ok {
			onto[key] = value
		}
	}
	return onto
}

// annotateScheduling rewrites the scheduling annotation only when the members or their replicas change.
func (f *federation) annotateScheduling(annotations map[string]string, decision *corev1alpha1.Decision) {
	if decision == nil {
		delete(annotations, corev1alpha1.SchedulingAnnotation)
		return
	}
	members := chosen(decision)
	if annotations[corev1alpha1.SchedulingAnnotation] != "" && equality.Semantic.DeepEqual(members, chosen(f.previous.Decision)) {
		return
	}
	note := Scheduling{SourceGeneration: f.source.GetGeneration(), FederatedGeneration: 1, Placement: members}
	if f.stored != nil {
		note.FederatedGeneration += f.stored.GetGeneration()
	}
	text, _ := json.Marshal(note) // Numbers and names always encode.
	annotations[corev1alpha1.SchedulingAnnotation] = string(text)
}

// forgottenShares returns where a source ran when its kind's former type config was deleted, and its federated
// object with it. A source that is newer than the type config has the annotation only from an exported manifest.
func (f *federation) forgottenShares() shares {
	var note Scheduling
	text := f.source.GetAnnotations()[corev1alpha1.SchedulingAnnotation]
	if f.stored != nil || text == "" || f.source.GetCreationTimestamp().After(f.config.CreationTimestamp.Time) || json.Unmarshal([]byte(text), &note) != nil {
		return nil
	}
	for _, share := range note.Placement {
		if share != nil && (*share < 0 || *share > math.MaxInt32) {
			return nil
		}
	}
	return note.Placement
}

// pendingStages lists the third-party stages that have yet to see this version. The built-in ones have just run.
func (f *federation) pendingStages(spec *corev1alpha1.GenericFederatedObjectSpec) string {
	configured := sets.New(slices.Concat(f.config.Spec.Controllers...)...)
	stages := f.config.Spec.Controllers
	if bytes.Equal(f.previous.Template.Raw, spec.Template.Raw) && equality.Semantic.DeepEqual(entries(f.previous, true), entries(spec, true)) {
		stages = resource.PendingStages(f.stored)
	}

	pending := [][]string{}
	for _, stage := range stages {
		others := slices.DeleteFunc(slices.Clone(stage), func(name string) bool { return builtinControllers.Has(name) || !configured.Has(name) })
		if len(others) > 0 {
			pending = append(pending, others)
		}
	}
	text, _ := json.Marshal(pending) // Names always encode.
	return string(text)
}

func (f *federation) dryRun() bool {
	return corev1alpha1.AnnotationMayBeTrue(f.source.GetAnnotations(), corev1alpha1.DryRunAnnotation) && (f.stored == nil || len(f.stored.GetStatus().Clusters) == 0)
}

func (f *federation) storedAnnotation(key string) string {
	if f.stored == nil {
		return ""
	}
	return f.stored.GetAnnotations()[key]
}

func clone(federated corev1alpha1.GenericFederatedObject) corev1alpha1.GenericFederatedObject {
	return federated.DeepCopyObject().(corev1alpha1.GenericFederatedObject)
}

// Same reports whether storing next in place of stored would change nothing.
func Same(stored, next corev1alpha1.GenericFederatedObject) bool {
	return maps.Equal(stored.GetLabels(), next.GetLabels()) && maps.Equal(stored.GetAnnotations(), next.GetAnnotations()) &&
		equality.Semantic.DeepEqual(stored.GetOwnerReferences(), next.GetOwnerReferences()) &&
		equality.Semantic.DeepEqual(stored.GetSpec(), next.GetSpec())
}
