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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (c *Controller) writeFederated(ctx context.Context, ref resource.Ref, stored corev1alpha1.GenericFederatedObject, status corev1alpha1.GenericFederatedObjectStatus) error {
	if equality.Semantic.DeepEqual(stored.GetStatus(), &status) {
		return c.written.confirm(ref, federatedPart, stored.GetResourceVersion())
	}
	// The API server would only decode the spec to throw it away.
	next := resource.NewFederated(stored.GetNamespace(), stored.GetName())
	next.SetResourceVersion(stored.GetResourceVersion())
	*next.GetStatus() = status
	return c.stored(ref, federatedPart, next, c.Hub.Status().Update(ctx, next))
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

// recorded reports whether an object still gets records. One on its way out does not.
func (s survey) recorded() bool {
	reason, _ := s.heldBack()
	return reason == "" && s.federated.GetDeletionTimestamp() == nil && (len(s.federated.GetSpec().Placements) > 0 || len(s.federated.GetSpec().Withdrawn) == 0)
}

func (s survey) versions(stored []corev1alpha1.ClusterObjectVersion) corev1alpha1.PropagatedVersionStatus {
	spec := s.federated.GetSpec()
	status := corev1alpha1.PropagatedVersionStatus{TemplateVersion: resource.Digest(spec.Template), OverrideVersion: resource.Digest(spec.Overrides)}
	for _, m := range s.members {
		name := m.cluster.Name
		if m.Hash != "" {
			status.ClusterVersions = append(status.ClusterVersions, corev1alpha1.ClusterObjectVersion{ClusterName: name, Version: m.Version, Hash: m.Hash})
		} else if i := slices.IndexFunc(stored, func(v corev1alpha1.ClusterObjectVersion) bool { return v.ClusterName == name }); i >= 0 && s.places(m) {
			status.ClusterVersions = append(status.ClusterVersions, stored[i])
		}
	}
	return status
}

func (c *Controller) writeVersion(ctx context.Context, ref resource.Ref, s survey) error {
	if !s.recorded() {
		return nil
	}
	meta, stored := recordMeta(s.federated), c.Catalog.Version(s.federated)
	var next corev1alpha1.GenericPropagatedVersion = &corev1alpha1.PropagatedVersion{ObjectMeta: meta}
	if meta.Namespace == "" {
		next = &corev1alpha1.ClusterPropagatedVersion{ObjectMeta: meta}
	}

	var status corev1alpha1.PropagatedVersionStatus
	var err error
	if stored == nil {
		if status = s.versions(nil); len(status.ClusterVersions) == 0 {
			return c.written.confirm(ref, versionPart, "")
		}
		err = c.Hub.Create(ctx, next)
	} else {
		status = s.versions(stored.GetStatus().ClusterVersions)
		next.SetResourceVersion(stored.GetResourceVersion())
		if !metav1.IsControlledBy(stored, s.federated) {
			err = c.Hub.Update(ctx, next)
		} else if equality.Semantic.DeepEqual(stored.GetStatus(), &status) {
			return c.written.confirm(ref, versionPart, stored.GetResourceVersion())
		}
	}
	if err != nil {
		return err
	}
	*next.GetStatus() = status
	return c.stored(ref, versionPart, next, c.Hub.Status().Update(ctx, next))
}

// collected keeps the last report of a member that has gone quiet, and marks it stale once that member is not Ready.
func (s survey) collected(stored []corev1alpha1.CollectedFieldsWithCluster) []corev1alpha1.CollectedFieldsWithCluster {
	var reports []corev1alpha1.CollectedFieldsWithCluster
	for _, m := range s.members {
		name := m.cluster.Name
		last := slices.IndexFunc(stored, func(r corev1alpha1.CollectedFieldsWithCluster) bool { return r.Cluster == name })
		switch {
		case m.Gone:
		case m.Copy != nil && m.cluster.IsReady():
			reports = append(reports, collect(name, m.Copy.Decode(), s.config.Spec.StatusCollection.Fields))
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
	if live.GroupVersionKind().GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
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
	report := corev1alpha1.CollectedFieldsWithCluster{Cluster: member}
	report.CollectedFields.Raw, _ = json.Marshal(fields) // It was decoded from JSON.
	if len(missing) > 0 {
		report.Error = fmt.Sprintf("The copy has no %s.", strings.Join(missing, ", "))
	}
	return report
}

func (c *Controller) writeCollected(ctx context.Context, ref resource.Ref, s survey) error {
	if !s.recorded() {
		return nil
	}
	stored := c.Catalog.Collected(s.federated)
	if !s.config.IsStatusCollectionEnabled() {
		if stored != nil && metav1.IsControlledBy(stored, s.federated) {
			c.written.note(ref, collectedPart, "")
			return c.Hub.Delete(ctx, stored)
		}
		return c.written.confirm(ref, collectedPart, "")
	}

	meta := recordMeta(s.federated)
	meta.Labels = maps.Clone(s.federated.GetLabels())
	var next corev1alpha1.GenericCollectedStatus = &corev1alpha1.CollectedStatus{ObjectMeta: meta}
	if meta.Namespace == "" {
		next = &corev1alpha1.ClusterCollectedStatus{ObjectMeta: meta}
	}
	var last []corev1alpha1.CollectedFieldsWithCluster
	if stored != nil {
		last = stored.GetStatus().Clusters
	}
	reports := s.collected(last)
	*next.GetStatus() = corev1alpha1.MemberReports{Clusters: append([]corev1alpha1.CollectedFieldsWithCluster{}, reports...), LastUpdateTime: s.now}

	switch {
	case stored == nil && len(reports) == 0:
		return c.written.confirm(ref, collectedPart, "")
	case stored == nil:
		return c.stored(ref, collectedPart, next, c.Hub.Create(ctx, next))
	case equality.Semantic.DeepEqual(last, reports) && maps.Equal(stored.GetLabels(), meta.Labels) && metav1.IsControlledBy(stored, s.federated):
		return c.written.confirm(ref, collectedPart, stored.GetResourceVersion())
	}
	next.SetResourceVersion(stored.GetResourceVersion())
	return c.stored(ref, collectedPart, next, c.Hub.Update(ctx, next))
}
