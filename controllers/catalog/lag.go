package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// memberListing is what the API server last listed of the members. One list serves every write before it.
type memberListing struct {
	mu      sync.Mutex
	version string
	// lastChanged is the member with the latest resource version; zero in an empty fleet.
	lastChanged metav1.ObjectMeta
}

// MembersLag reports whether members, an earlier answer of Members, lack a change that came before a source's
// resource version, which may be empty, or before the latest policy, namespace, Placement or Location.
//
// Each kind has a watch of its own, so the catalog may see an object ahead of the join, taint or label that the user
// wrote first. A decision made then would stand, since running replicas do not move, and a Secret cannot be unsent.
func (c *Catalog) MembersLag(ctx context.Context, members []*corev1alpha1.FederatedCluster, version string) (bool, error) {
	for _, s := range []*store{c.propagation.namespaced, c.propagation.cluster, c.namespaces, c.placements, c.locations} {
		version = newerOf(version, s.Version())
	}
	// A watch brings changes in order, so members have every change up to their latest.
	var seen string
	for _, member := range members {
		seen = newerOf(seen, member.ResourceVersion)
	}
	if !isOlder(seen, version) {
		return false, nil
	}

	c.listing.mu.Lock()
	defer c.listing.mu.Unlock()
	if isOlder(c.listing.version, version) {
		if err := c.listMembers(ctx); err != nil {
			return false, err
		}
	}
	last := c.listing.lastChanged
	lag := isOlder(seen, last.ResourceVersion)
	if lag && !slices.ContainsFunc(members, func(m *corev1alpha1.FederatedCluster) bool { return m.Name == last.Name }) {
		// That member may have left since the list, and then the watch has nothing more to bring.
		c.listing.version = ""
	}
	return lag, nil
}

func (c *Catalog) listMembers(ctx context.Context) error {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("FederatedClusterList"))
	if err := c.client.List(ctx, &list); err != nil {
		return fmt.Errorf("the hub cannot list its members: %w", err)
	}
	c.listing.version, c.listing.lastChanged = list.ResourceVersion, metav1.ObjectMeta{}
	for _, member := range list.Items {
		if isOlder(c.listing.lastChanged.ResourceVersion, member.ResourceVersion) {
			c.listing.lastChanged = metav1.ObjectMeta{Name: member.Name, ResourceVersion: member.ResourceVersion}
		}
	}
	return nil
}

// isOlder compares resource versions of any kinds, which the hub's one store allows. An empty one is the oldest.
func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return than != "" && (err != nil || order < 0)
}

func newerOf(a, b string) string {
	if isOlder(a, b) {
		return b
	}
	return a
}
