package ingress

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// outdated returns a copy, with its new status, of each object that needs one.
func (p *plan) outdated(unopened map[uint16]error) []client.Object {
	var objects []client.Object
	for _, s := range p.statuses {
		if !equality.Semantic.DeepEqual(s.object.Status, s.status) {
			object := s.object.DeepCopy()
			s.status.DeepCopyInto(&object.Status)
			objects = append(objects, object)
		}
	}
	for _, e := range p.exposed {
		if status := e.status(p.front, unopened, p.now); !equality.Semantic.DeepEqual(e.object.Status, status) {
			object := e.object.DeepCopy()
			status.DeepCopyInto(&object.Status)
			objects = append(objects, object)
		}
	}
	return objects
}

func (c *Controller) writeStatuses(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case objects := <-c.writes:
			if !c.write(ctx, objects) && wait(ctx, nil, time.Now().Add(retryTime)) {
				c.wake()
			}
		}
	}
}

// write reports whether nothing needs trying again. It gives way to a newer
// plan, unless writes fail: one object that is refused must not starve the rest.
func (c *Controller) write(ctx context.Context, objects []client.Object) bool {
	ok := true
	for _, object := range objects {
		err := c.client.Status().Update(ctx, object)
		switch {
		case ctx.Err() != nil:
			return true
		case err == nil, apierrors.IsConflict(err), apierrors.IsNotFound(err): // the change that we missed brings a new plan
			if ok && len(c.writes) > 0 {
				return true
			}
		default:
			c.log.Error(err, "A status could not be written", "object", nameOf(object))
			ok = false
		}
	}
	return ok
}
