package decide

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// HubReplicasAnnotation on an autoscaled copy is the replica count that the hub last had for it.
const HubReplicasAnnotation = "flotilla.sh/hub-replicas"

func (d Delivery) autoscaled() bool {
	return d.Federated.GetAnnotations()[autoscalerAnnotation] != ""
}

// LeavesReplicas reports whether each member sets the replica count of its copy.
func LeavesReplicas(federated corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig) bool {
	path := config.Spec.PathDefinition.ReplicasSpec
	return path != "" && slices.Contains(Delivery{Federated: federated, Type: config}.retainedPaths(), path)
}

// hubReplicas is the count in a copy that has yet to take the member's. Without one, a workload runs one replica.
func (d Delivery) hubReplicas(object *unstructured.Unstructured) int64 {
	if count, found := resource.ValueAt(object.Object, strings.Split(d.Type.Spec.PathDefinition.ReplicasSpec, ".")...).(int64); found {
		return count
	}
	return 1
}

// crossesZero reports whether the hub has scaled an autoscaled copy to or from zero since live was written. An autoscaler
// leaves both steps to people. Only the step counts, not the state, because other scalers do go to zero and back themselves.
func (d Delivery) crossesZero(wanted, live *unstructured.Unstructured) bool {
	now, was := wanted.GetAnnotations(), live.GetAnnotations()
	after, before := now[HubReplicasAnnotation], was[HubReplicasAnnotation]
	if before == "" && now[corev1alpha1.SourceGenerationAnnotation] != was[corev1alpha1.SourceGenerationAnnotation] {
		// The autoscaler came with the edit, and until then the copy had the hub's count.
		before = strconv.FormatInt(d.hubReplicas(live), 10)
	}
	return before != "" && after != "" && (before == "0") != (after == "0")
}

// StartAtScale is for a workload whose replicas each member sets, as an autoscaler does. It starts a new copy
// with as many as the copy that it replaces has. copyIn returns another member's copy, or nil.
func (d Delivery) StartAtScale(wanted *unstructured.Unstructured, copyIn func(member string) *unstructured.Unstructured) {
	if !LeavesReplicas(d.Federated, d.Type) {
		return
	}
	spec, path := d.Federated.GetSpec(), d.Type.Spec.PathDefinition.ReplicasSpec
	outgoing := resource.PlacedBy(spec, corev1alpha1.PlacementController)
	for _, held := range spec.Held {
		outgoing.Insert(held.Cluster)
	}
	for member := range outgoing.Delete(d.Member) {
		if other := copyIn(member); other != nil && resource.CountAt(other, path) > resource.CountAt(wanted, path) && !d.crossesZero(wanted, other) {
			keep(wanted.Object, other.Object, path)
		}
	}
}

// IgnoredScale is the warning for scaling a source of which LeavesReplicas is true. It is empty if the copies are scaled all the same.
func IgnoredScale(federated corev1alpha1.GenericFederatedObject, before, after int64) string {
	kind, name, autoscaled := strings.Cut(federated.GetAnnotations()[autoscalerAnnotation], "/")
	var shares string
	if orZero(federated.GetSpec().Decision).Mode == corev1alpha1.SchedulingModeDivide && after > 0 {
		shares = " Under Divide the count still decides which members have a copy, and one that is left without a share loses its pods."
	}
	switch {
	case before == after:
		return ""
	case !autoscaled:
		return fmt.Sprintf("Its replica count is left to each member, by annotation %s or %s, or by its type config's retainFields, so no copy is scaled to %d.%s",
			corev1alpha1.RetainReplicasAnnotation, corev1alpha1.RetainFieldsAnnotation, after, shares)
	case before == 0 || after == 0:
		return ""
	}
	return fmt.Sprintf("%s %s sets its replica count in each member, so no copy is scaled to %d. Only scaling to or from zero changes that count; change the autoscaler's bounds instead.%s",
		schema.ParseGroupKind(kind).Kind, name, after, shares)
}
