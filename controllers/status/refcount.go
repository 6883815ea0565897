package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// countBatch lets a whole application's objects share one write to their policy.
const countBatch = 2 * time.Second

// countBound records how many objects a policy binds.
func (c *Controller) countBound(ctx context.Context, ref resource.Ref, _ queue.Priority) (time.Duration, error) {
	policy := c.Catalog.Policy(ref)
	if policy == nil {
		return 0, nil
	}
	bound := c.Catalog.BoundTo(ref)
	byResource := map[schema.GroupResource]int64{}
	for _, source := range catalog.Refs(bound) {
		if config := c.Catalog.Type(source.GroupKind); config != nil {
			byResource[config.GVR().GroupResource()]++
		}
	}

	status := corev1alpha1.GenericRefCountedStatus{RefCount: int64(len(bound))}
	for _, resource := range slices.SortedFunc(maps.Keys(byResource), func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }) {
		status.TypedRefCount = append(status.TypedRefCount, corev1alpha1.TypedRefCount{Group: resource.Group, Resource: resource.Resource, Count: byResource[resource]})
	}
	if equality.Semantic.DeepEqual(counts(policy), &status) {
		return 0, nil
	}
	next := policy.DeepCopyObject().(client.Object)
	*counts(next) = status
	err := c.Catalog.AfterWrite(ctx, next, c.Hub.Status().Update(ctx, next), func() { c.policies.Add(queue.Backlog, ref) })
	return 0, client.IgnoreNotFound(err)
}

func counts(policy client.Object) *corev1alpha1.GenericRefCountedStatus {
	if overrides, ok := policy.(corev1alpha1.GenericOverridePolicy); ok {
		return &overrides.GetStatus().GenericRefCountedStatus
	}
	return &policy.(corev1alpha1.GenericPropagationPolicy).GetStatus().GenericRefCountedStatus
}
