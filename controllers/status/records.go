package status

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

func (c *Controller) writeFederated(ctx context.Context, stored corev1alpha1.GenericFederatedObject, status corev1alpha1.GenericFederatedObjectStatus) error {
	if equality.Semantic.DeepEqual(stored.GetStatus(), &status) {
		return nil
	}
	// The API server would only decode the spec to throw it away.
	next := resource.NewFederated(stored.GetNamespace(), stored.GetName())
	next.SetResourceVersion(stored.GetResourceVersion())
	*next.GetStatus() = status
	return c.written(ctx, resource.SourceRef(stored), next, c.Hub.Status().Update(ctx, next))
}

// recordMeta names a record after its federated object, which takes it along when it goes.
func recordMeta(federated corev1alpha1.GenericFederatedObject) metav1.ObjectMeta {
	kind := "FederatedObject"
	if federated.GetNamespace() == "" {
		kind = "ClusterFederatedObject"
	}
	return metav1.ObjectMeta{
		Namespace: federated.GetNamespace(), Name: federated.GetName(),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(federated, corev1alpha1.SchemeGroupVersion.WithKind(kind))},
	}
}

// recorded reports whether an object still gets a PropagatedVersion and a CollectedStatus.
// One whose last copies are being withdrawn does not, and a foreground deletion waits for both to go.
func (a aggregator) recorded() bool {
	reason, _ := a.notDelivered()
	spec := a.federated.GetSpec()
	leaving := len(spec.Placements) == 0 && (len(spec.Withdrawn) > 0 || a.federated.GetDeletionTimestamp() != nil)
	return reason == "" && !leaving && !slices.Contains(a.federated.GetFinalizers(), metav1.FinalizerDeleteDependents)
}

func (a aggregator) versions(stored []corev1alpha1.ClusterObjectVersion) corev1alpha1.PropagatedVersionStatus {
	spec := a.federated.GetSpec()
	status := corev1alpha1.PropagatedVersionStatus{TemplateVersion: resource.Digest(spec.Template), OverrideVersion: resource.Digest(spec.Overrides)}
	for _, m := range a.members {
		name := m.cluster.Name
		if m.Hash != "" {
			status.ClusterVersions = append(status.ClusterVersions, corev1alpha1.ClusterObjectVersion{ClusterName: name, Version: m.Version, Hash: m.Hash})
		} else if i := slices.IndexFunc(stored, func(v corev1alpha1.ClusterObjectVersion) bool { return v.ClusterName == name }); i >= 0 && a.places(m) && !health.JustReplaced(m.cluster) {
			status.ClusterVersions = append(status.ClusterVersions, stored[i])
		}
	}
	return status
}

func (c *Controller) writeVersion(ctx context.Context, a aggregator) error {
	if !a.recorded() {
		return nil
	}
	meta, stored := recordMeta(a.federated), a.storedVersion
	var next corev1alpha1.GenericPropagatedVersion = &corev1alpha1.PropagatedVersion{ObjectMeta: meta}
	if meta.Namespace == "" {
		next = &corev1alpha1.ClusterPropagatedVersion{ObjectMeta: meta}
	}

	var status corev1alpha1.PropagatedVersionStatus
	var err error
	if stored == nil {
		if status = a.versions(nil); len(status.ClusterVersions) == 0 {
			return nil
		}
		err = c.Hub.Create(ctx, next)
	} else {
		status = a.versions(stored.GetStatus().ClusterVersions)
		next.SetResourceVersion(stored.GetResourceVersion())
		if !metav1.IsControlledBy(stored, a.federated) {
			err = c.Hub.Update(ctx, next)
		} else if equality.Semantic.DeepEqual(stored.GetStatus(), &status) {
			return nil
		}
	}
	if err != nil {
		return err
	}
	*next.GetStatus() = status
	return c.written(ctx, resource.SourceRef(a.federated), next, c.Hub.Status().Update(ctx, next))
}

// collected keeps the last report of a member that has gone quiet, and marks it stale once that member is not Ready.
func (a aggregator) collected(stored []corev1alpha1.CollectedFieldsWithCluster) []corev1alpha1.CollectedFieldsWithCluster {
	var reports []corev1alpha1.CollectedFieldsWithCluster
	for _, m := range a.members {
		name := m.cluster.Name
		last := slices.IndexFunc(stored, func(r corev1alpha1.CollectedFieldsWithCluster) bool { return r.Cluster == name })
		switch {
		case m.Gone:
		case m.Copy != nil && m.cluster.IsReady():
			reports = append(reports, collect(name, m.Copy.Decode(), a.config.Spec.StatusCollection.Fields))
		case health.JustReplaced(m.cluster):
		case last >= 0 && (!m.Tried || m.Status == corev1alpha1.ClusterPropagationOK || !m.cluster.IsReady()):
			report := stored[last]
			report.Stale = !m.cluster.IsReady() || report.Stale && !m.Tried
			reports = append(reports, report)
		}
	}
	return reports
}

func collect(member string, live *unstructured.Unstructured, paths []string) corev1alpha1.CollectedFieldsWithCluster {
	// Viewers may read a CollectedStatus, so it never holds a Secret's data, whatever the type config asks for.
	if live.GroupVersionKind().GroupKind() == resource.SecretKind {
		delete(live.Object, "data")
		live.SetAnnotations(nil)
	}
	fields := map[string]any{}
	var missing []string
	for _, dotted := range sets.List(sets.New(paths...).Insert("metadata.creationTimestamp")) {
		path := strings.Split(dotted, ".")
		value, found, _ := unstructured.NestedFieldNoCopy(live.Object, path...)
		if !found || unstructured.SetNestedField(fields, value, path...) != nil {
			missing = append(missing, dotted)
		}
	}
	report := corev1alpha1.CollectedFieldsWithCluster{Cluster: member, Images: podspec.Images(live)}
	report.CollectedFields.Raw, _ = json.Marshal(fields) // It was decoded from JSON.
	if len(missing) > 0 {
		report.Error = fmt.Sprintf("The copy has no %s.", strings.Join(missing, ", "))
	}
	return report
}

func (c *Controller) writeCollected(ctx context.Context, a aggregator) error {
	if !a.recorded() {
		return nil
	}
	stored := a.storedReports
	if !a.config.IsStatusCollectionEnabled() {
		if stored != nil && metav1.IsControlledBy(stored, a.federated) {
			return c.Hub.Delete(ctx, stored)
		}
		return nil
	}

	meta := recordMeta(a.federated)
	meta.Labels = maps.Clone(a.federated.GetLabels())
	var next corev1alpha1.GenericCollectedStatus = &corev1alpha1.CollectedStatus{ObjectMeta: meta}
	if meta.Namespace == "" {
		next = &corev1alpha1.ClusterCollectedStatus{ObjectMeta: meta}
	}
	var last []corev1alpha1.CollectedFieldsWithCluster
	if stored != nil {
		last = stored.GetStatus().Clusters
	}
	reports := a.collected(last)
	*next.GetStatus() = corev1alpha1.MemberReports{Clusters: append([]corev1alpha1.CollectedFieldsWithCluster{}, reports...), LastUpdateTime: a.now}

	switch {
	case stored == nil && len(reports) == 0:
		return nil
	case stored == nil:
		return c.written(ctx, resource.SourceRef(a.federated), next, c.Hub.Create(ctx, next))
	case equality.Semantic.DeepEqual(last, reports) && maps.Equal(stored.GetLabels(), meta.Labels) && metav1.IsControlledBy(stored, a.federated):
		return nil
	}
	next.SetResourceVersion(stored.GetResourceVersion())
	return c.written(ctx, resource.SourceRef(a.federated), next, c.Hub.Update(ctx, next))
}
