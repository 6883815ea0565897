package status

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// noted are the annotations in which the hub reports on a source. All but the last are its federated object's.
var noted = []string{corev1alpha1.SchedulingAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, annotation.Behind}

// describes reports whether the federated object was made from a source's present spec.
func (a aggregator) describes(source *unstructured.Unstructured) bool {
	return resource.TemplateHead(a.federated).Generation == source.GetGeneration()
}

// rollupInput reports false while a member's stored report has yet to be confirmed, as after a restart.
func (a aggregator) rollupInput(source *unstructured.Unstructured) (rollup.Input, bool) {
	spec, latest := a.federated.GetSpec(), a.describes(source)
	in := rollup.Input{
		Source: source, Paths: a.config.Spec.PathDefinition, Now: a.now,
		Decided: latest, Hold: a.hold,
	}
	if reason, _ := a.notDelivered(); reason != "" {
		return in, false
	}
	if decision := spec.Decision; decision != nil {
		in.Divided = decision.Mode == corev1alpha1.SchedulingModeDivide
		in.Decided = in.Decided && decision.Unplaced == 0 && !slices.ContainsFunc(spec.Problems, decide.KeepsLastPlacement)
	}

	used, retained := resource.PlacedBy(spec, corev1alpha1.FollowerController), resource.PlacedBy(spec, resource.RetainController)
	for _, m := range a.members {
		name := m.cluster.Name
		if !a.places(m) || retained.Has(name) {
			continue
		}
		if entry, current := a.storedEntry(m); m.awaited() && current && health.InOrder(entry) && !a.holdsAnew(source) {
			return in, false
		}
		report := rollup.Report{Member: name, Used: used.Has(name)}
		if m.cluster.IsReady() {
			report.Copy, report.Current = m.Copy.Decode(), latest && m.Current() && !lags(m.View) && !resource.HasOlderVersion(spec, name)
		}
		if report.Copy != nil && (resource.Interrupted(report.Copy) || a.countsLostPods(m, report.Copy)) {
			report.Copy, report.Current = nil, false
		}
		if m.skipped {
			in.Skipped = append(in.Skipped, report)
		} else {
			in.Reports = append(in.Reports, report)
		}
	}
	return in, true
}

// countsLostPods reports whether a copy wants pods in a member without a ready node. Its counts may date from when they ran.
func (a aggregator) countsLostPods(m memberState, live *unstructured.Unstructured) bool {
	if !health.LacksReadyNodes(m.cluster) {
		return false
	}
	replicas := health.Checker{Kind: a.config.GVK().GroupKind(), Paths: a.config.Spec.PathDefinition}.Check(live.Object).Replicas
	return replicas != nil && replicas.Desired > 0
}

func (c *Controller) writeSource(ctx context.Context, a aggregator, source *unstructured.Unstructured, status corev1alpha1.GenericFederatedObjectStatus) error {
	if source == nil || source.GetDeletionTimestamp() != nil || a.config == nil {
		return nil
	}
	// A write would store a source that the hub cannot convert without the fields that its new version lacks.
	if crd := c.Catalog.Stored(resource.CRDRef(a.config)); crd != nil && crd.OnlyVersion != "" {
		if resource.TemplateHead(a.federated).GroupVersionKind().Version != crd.OnlyVersion {
			return nil
		}
	}
	in, known := a.rollupInput(source)
	in.GuardsPods = c.guardsPods(source)
	if known && a.config.IsStatusAggregationEnabled() {
		var err error
		if known, err = c.settleJob(ctx, in); err != nil {
			return err
		}
	}
	notes := labels.Merge(a.federated.GetAnnotations(), labels.Set{annotation.Behind: a.behindNote(status)})
	return c.updateSource(ctx, a.config, in, known, notes)
}

// clearSource takes the hub's status and annotations off a source that is no longer propagated.
func (c *Controller) clearSource(ctx context.Context, source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) error {
	if source == nil || source.GetDeletionTimestamp() != nil || config == nil || config.DeletionTimestamp != nil {
		return nil
	}
	// A bound source is about to get a federated object, and that decision reads where it ran.
	if decide.Bind(c.Catalog, source).Via != "" {
		return nil
	}
	return resource.IgnoreDeleted(c.updateSource(ctx, config, rollup.Input{Source: source, Paths: config.Spec.PathDefinition, Now: metav1.Now().Rfc3339Copy()}, true, nil))
}

func (c *Controller) updateSource(ctx context.Context, config *corev1alpha1.FederatedTypeConfig, in rollup.Input, known bool, notes map[string]string) error {
	if !config.IsStatusAggregationEnabled() {
		return nil
	}
	source := in.Source
	in.Custom = c.hasStatusSubresource(config)
	var status map[string]any
	if known {
		var err error
		if status, err = rollup.Status(in); err != nil {
			return err
		}
	}
	current, _ := source.Object["status"].(map[string]any)
	restate := status != nil && !equality.Semantic.DeepEqual(current, status)

	changes := map[string]*string{}
	annotations := labels.Merge(source.GetAnnotations(), nil)
	for _, key := range noted {
		if value := notes[key]; value != annotations[key] {
			changes[key] = nil
			delete(annotations, key)
			if value != "" {
				changes[key], annotations[key] = &value, value
			}
		}
	}

	ref := resource.RefOf(source)
	sources := c.Catalog.Dynamic().Resource(config.GVR()).Namespace(source.GetNamespace())
	// On a built-in workload the status write carries the annotations, which would otherwise raise its generation.
	// That of an APIService ignores them.
	carries := rollup.Covers(ref.GroupKind) && ref.GroupKind != resource.APIServiceKind
	if restate || carries && len(changes) > 0 {
		source := source.DeepCopy()
		if restate {
			source.Object["status"] = status
		}
		source.SetAnnotations(annotations)
		next, err := sources.UpdateStatus(ctx, source, metav1.UpdateOptions{FieldManager: resource.FieldManager})
		if apierrors.IsInvalid(err) && in.Custom && !in.Cautious {
			in.Cautious = true
			return c.updateSource(ctx, config, in, known, notes)
		}
		if err := c.written(ctx, ref, next, err); err != nil {
			return err
		}
	}
	if carries || len(changes) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": source.GetUID(), "annotations": changes}})
	if err != nil {
		return err
	}
	next, err := sources.Patch(ctx, source.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager})
	return c.written(ctx, ref, next, err)
}

// hasStatusSubresource reports whether a kind is a custom one whose status can
// be written without raising its generation, which would start another round.
func (c *Controller) hasStatusSubresource(config *corev1alpha1.FederatedTypeConfig) bool {
	crd := c.Catalog.Stored(resource.CRDRef(config))
	return crd != nil && slices.Contains(crd.StatusVersions, config.Spec.SourceType.Version)
}
