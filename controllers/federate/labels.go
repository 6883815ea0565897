package federate

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

// listedMembers is the members' metadata as the API server last listed it. One list serves every source written before it.
type listedMembers struct {
	mu      sync.Mutex
	version string
	byName  map[string]metav1.ObjectMeta
}

// missedRelabel reports whether a decision would send out a new version of its source, going by labels that a member
// has lost. Each kind has a watch of its own, so the catalog may see the edit of a Secret before the label that was
// changed ahead of it. The member's event is then still to come, and has the source decided again.
func (c *Controller) missedRelabel(ctx context.Context, w *world, result decide.Result) (bool, error) {
	if !result.ByLabels || result.Object == nil || (w.stored != nil && bytes.Equal(w.stored.GetSpec().Template.Raw, result.Object.GetSpec().Template.Raw)) {
		return false, nil
	}
	listed, err := c.membersSince(ctx, w.source.GetResourceVersion())
	if err != nil {
		return false, err
	}
	for _, seen := range w.members {
		if now, ok := listed[seen.Name]; ok && isOlder(seen.ResourceVersion, now.ResourceVersion) && !maps.Equal(seen.Labels, now.Labels) {
			return true, nil
		}
	}
	return false, nil
}

// membersSince returns the members as they were at a revision of the hub's one store, or later.
func (c *Controller) membersSince(ctx context.Context, version string) (map[string]metav1.ObjectMeta, error) {
	c.listed.mu.Lock()
	defer c.listed.mu.Unlock()
	if !isOlder(c.listed.version, version) {
		return c.listed.byName, nil
	}
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("FederatedClusterList"))
	if err := c.Hub.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("the hub cannot check its members' labels: %w", err)
	}
	c.listed.version, c.listed.byName = list.ResourceVersion, make(map[string]metav1.ObjectMeta, len(list.Items))
	for _, member := range list.Items {
		c.listed.byName[member.Name] = metav1.ObjectMeta{ResourceVersion: member.ResourceVersion, Labels: member.Labels}
	}
	return c.listed.byName, nil
}

// isOlder is also true if there is no version to compare.
func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err != nil || order < 0
}
