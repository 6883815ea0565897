package rollout

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// reading is what a workload's copy says of itself.
type reading struct {
	status health.Status
	// version is that of the pods which it makes now.
	version string
	// pods is how many it asks for. One stands for a number that it does not tell.
	pods int64
}

// runsPods reports whether the objects of a kind say what pods to run, or how many.
func runsPods(kind schema.GroupKind, config *corev1alpha1.FederatedTypeConfig) bool {
	return resource.HasPods(kind, config) || (config != nil && config.Spec.PathDefinition.ReplicasSpec != "")
}

// reportsHealth reports whether a member must do more with an object than hold it.
// A claim is not among these, since it may wait for its first pod, which then tells.
func reportsHealth(kind schema.GroupKind, config *corev1alpha1.FederatedTypeConfig) bool {
	return runsPods(kind, config) || resource.IsCustom(kind)
}

// read judges a copy, or one that has yet to be written.
func read(object *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) *reading {
	kind := config.GVK().GroupKind()
	checker := health.Checker{Kind: kind, Paths: config.Spec.PathDefinition}
	r := &reading{status: checker.Check(object.Object), version: checker.Version(object.Object)}
	uncounted := kind == resource.DaemonSetKind && resource.CountAt(object, "status.observedGeneration") < max(object.GetGeneration(), 1)
	switch {
	case !runsPods(kind, config) || resource.Suspended(object):
	case r.status.Replicas == nil || uncounted:
		r.pods = 1
	default:
		r.pods = r.status.Replicas.Desired
	}
	return r
}

// readings keeps the readings of one pass for the next, so that only a copy which has changed is decoded.
type readings struct {
	last, next map[*catalog.Object]*reading
}

func (r *readings) startPass() { r.last, r.next = r.next, map[*catalog.Object]*reading{} }

func (r *readings) of(live *catalog.Object, config *corev1alpha1.FederatedTypeConfig) *reading {
	found := r.last[live]
	if found == nil {
		found = read(live.Decode(), config)
	}
	r.next[live] = found
	return found
}
