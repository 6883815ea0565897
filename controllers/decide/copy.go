package decide

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Delivery is one federated object on its way to one member.
type Delivery struct {
	Federated corev1alpha1.GenericFederatedObject
	Type      *corev1alpha1.FederatedTypeConfig
	Member    string
	// HubID goes on every copy, so that no other hub takes it for its own.
	HubID string
	// Try is 1 for a Job that the member starts late, and one more for each retry that a user has asked for.
	Try int32
	// Configuration is what the pods of a staged workload are to run with. It is nil for any other object.
	Configuration *Configuration
	// Generation, unless it is zero, is recorded on the copy in place of the template's.
	Generation int64
}

// TryAnnotation on the copy of an owed Job has Delivery.Try, which tells a new try from the one that failed.
const TryAnnotation = "flotilla.sh/try"

// Hash changes whenever this member's copy should, and not when only another member's should.
func (d Delivery) Hash() string {
	spec := d.Federated.GetSpec()
	template, _ := templateFor(spec, d.Member)
	parts := []any{template, patchesFor(spec, d.Type, d.Member), resource.SourceUID(d.Federated), d.retainedPaths()}
	if d.Configuration != nil {
		parts = append(parts, d.Configuration.wanted.String())
	}
	return resource.Digest(parts...)
}

// Version is the API version of this member's copy. It lags behind the type config's while the copy gets no edits.
func (d Delivery) Version() string {
	var head metav1.TypeMeta
	if template, _ := templateFor(d.Federated.GetSpec(), d.Member); json.Unmarshal(template.Raw, &head) != nil {
		return d.Type.Spec.SourceType.Version
	}
	return head.GroupVersionKind().Version
}

// Copy returns what the member should hold. live is what it holds now, with its managed fields, or nil.
func (d Delivery) Copy(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	wanted, _, err := d.Merge(live, Past{})
	return wanted, err
}

// Past is what a deliverer remembers of a copy.
type Past struct {
	// Accepted is the copy when it was last known to be in order, or nil.
	Accepted *unstructured.Unstructured
	// Unchanged says that Hash is what it was at the last write.
	Unchanged bool
	// Record says what was sent to a copy that was written without a record. It may be empty.
	Record string
	// Refused are the fields for which the member has just found the merged object invalid.
	Refused []string
}

// Merge is Copy with a knowledge of the past. It also returns the changes by others that a write would undo.
func (d Delivery) Merge(live *unstructured.Unstructured, past Past) (*unstructured.Unstructured, []merge.Revert, error) {
	if live != nil && d.UsesAsItIs(live) {
		return live.DeepCopy(), nil, nil
	}
	object, err := d.sent(live)
	if err != nil {
		return nil, nil, err
	} else if object == nil {
		return live.DeepCopy(), nil, nil
	}
	rules := d.rules(object)
	record := rules.Record(mergeable(object))
	var reverts []merge.Revert
	switch {
	case d.IsDefaultAccount():
		object, reverts = d.mergeAccount(object, live, rules, past)
	case live != nil:
		object, reverts = d.mergeWith(object, live, rules, past)
		d.stampPods(object, live, past)
	}
	// A copy whose annotations leave no room for the record goes by its managed fields.
	annotations := object.GetAnnotations()
	if annotations[corev1alpha1.SentFieldsAnnotation] = record; apivalidation.ValidateAnnotationsSize(annotations) != nil {
		delete(annotations, corev1alpha1.SentFieldsAnnotation)
	}
	object.SetAnnotations(annotations)
	return object, reverts, nil
}

// sent returns what the hub sends. It is nil for a frozen copy whose version the hub could not store.
func (d Delivery) sent(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	spec := d.Federated.GetSpec()
	for _, problem := range spec.Problems {
		if problem.Reason == ReasonOverrideFailed && problem.Cluster == d.Member {
			return nil, errors.New(problem.Message)
		}
	}
	if d.Type.IsNamespaced() != (d.Federated.GetNamespace() != "") {
		return nil, fmt.Errorf("%s is %s-scoped and cannot be the template of this kind of object", d.Type.Spec.SourceType.Kind, d.Type.Spec.SourceType.Scope)
	}
	template, recorded := templateFor(spec, d.Member)
	if !recorded && live == nil {
		return nil, errors.New("it gets no edits there and has no copy, and the hub has no stored version to make one from")
	} else if !recorded {
		return nil, nil
	}
	object, err := corev1alpha1.DecodeTemplate(template)
	if err != nil {
		return nil, fmt.Errorf("read the template: %w", err)
	}

	generation := cmp.Or(d.Generation, object.GetGeneration())
	object.SetGeneration(0)
	object.SetNamespace(d.Federated.GetNamespace())
	if live != nil {
		object.SetFinalizers(live.GetFinalizers())
	}
	patches := patchesFor(spec, d.Type, d.Member)
	if err := override.Apply(object, patches); err != nil {
		return nil, err
	}
	if len(patches) > 0 {
		dropOutdatedDefaults(object, template.Raw)
	}

	finalizers := sets.New(object.GetFinalizers()...)
	if live == nil && resource.RunsOnce(object) {
		finalizers.Insert(corev1alpha1.RetainTerminatingObjectFinalizer)
	}
	if live != nil && finalizers.Equal(sets.New(live.GetFinalizers()...)) {
		object.SetFinalizers(live.GetFinalizers())
	} else {
		object.SetFinalizers(slices.Sorted(maps.Keys(finalizers)))
	}

	if live != nil {
		holdBack(object, live)
	}
	d.addHubMetadata(object, generation)
	return object, nil
}

// Bookkeeping are the annotations in which the hub notes, on a copy, whose it is and what was sent.
var Bookkeeping = []string{
	corev1alpha1.HubIDAnnotation, corev1alpha1.SourceUIDAnnotation, corev1alpha1.SourceGenerationAnnotation,
	corev1alpha1.PropagatedLabelKeysAnnotation, corev1alpha1.PropagatedAnnotationKeysAnnotation,
	corev1alpha1.SentFieldsAnnotation, HubReplicasAnnotation, podResourcesAnnotation, replacedSettingsAnnotation, TryAnnotation,
	configRecordAnnotation,
}

// addHubMetadata marks a copy as the hub's, and records which labels and annotations the hub sent.
func (d Delivery) addHubMetadata(object *unstructured.Unstructured, generation int64) {
	labels, annotations := map[string]string{}, map[string]string{}
	maps.Copy(labels, object.GetLabels())
	maps.Copy(annotations, object.GetAnnotations())
	labels[corev1alpha1.ManagedLabel] = "true"
	if generation != 0 {
		annotations[corev1alpha1.SourceGenerationAnnotation] = strconv.FormatInt(generation, 10)
	}
	if d.autoscaled() {
		annotations[HubReplicasAnnotation] = strconv.FormatInt(d.hubReplicas(object), 10)
	}
	if d.Try > 0 {
		annotations[TryAnnotation] = strconv.Itoa(int(d.Try))
	}
	if d.Configuration != nil {
		annotations[configRecordAnnotation] = d.Configuration.wanted.String()
	}
	recordPodResources(object, annotations)
	annotations[corev1alpha1.PropagatedAnnotationKeysAnnotation] = strings.Join(slices.Sorted(maps.Keys(annotations)), ",")
	annotations[corev1alpha1.PropagatedLabelKeysAnnotation] = strings.Join(slices.Sorted(maps.Keys(labels)), ",")
	annotations[corev1alpha1.HubIDAnnotation] = d.HubID
	annotations[corev1alpha1.SourceUIDAnnotation] = string(resource.SourceUID(d.Federated))
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
}
