package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// longestMemberLag is how long MembersLag waits before it takes the watch for broken.
const longestMemberLag = 10 * time.Second

// memberListing is what the API server last listed of the members. One list serves every write before it.
type memberListing struct {
	mu sync.Mutex
	// version is the list's resource version, and lastChange the latest of any member in it.
	version, lastChange string
}

// MembersLag reports whether members, an earlier answer of Members, lack a change that came before a source's resource
// version, which may be empty, or before the latest policy, namespace, Placement or Location. If so, topic Members tells of it.
//
// Each kind has a watch of its own, so the catalog may see an object ahead of the join, taint or label that the user
// wrote first. A decision made then would stand, since running replicas do not move, and a Secret cannot be unsent.
func (c *Catalog) MembersLag(ctx context.Context, members []*corev1alpha1.FederatedCluster, version string) (bool, error) {
	for _, s := range []*store{c.propagation.namespaced, c.propagation.cluster, c.overrides.namespaced, c.overrides.cluster, c.namespaces, c.placements, c.locations} {
		version = newerOf(version, s.Version())
	}
	// A watch brings changes in order, so members have every change up to their latest.
	if slices.ContainsFunc(members, func(m *corev1alpha1.FederatedCluster) bool { return !isOlder(m.ResourceVersion, version) }) {
		return false, nil
	}

	ctx, cancel := context.WithTimeout(ctx, longestMemberLag)
	defer cancel()
	lastChange, err := c.lastMemberChange(ctx, version)
	if err == nil {
		err = c.clusters.WaitFor(ctx, &metav1.ObjectMeta{ResourceVersion: lastChange})
	}
	if err != nil {
		return false, fmt.Errorf("the hub cannot read the latest state of its members: %w", err)
	}
	changed := func(m *corev1alpha1.FederatedCluster) bool {
		now := c.Member(m.Name)
		return now == nil || !sameButForCapacity(m, now)
	}
	return len(members) != len(c.clusters.List()) || slices.ContainsFunc(members, changed), nil
}

// lastMemberChange returns the latest resource version that any member had at a revision of the hub's store, or later.
func (c *Catalog) lastMemberChange(ctx context.Context, version string) (string, error) {
	c.listing.mu.Lock()
	defer c.listing.mu.Unlock()
	if isOlder(c.listing.version, version) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("FederatedClusterList"))
		if err := c.client.List(ctx, &list); err != nil {
			return "", err
		}
		c.listing.version = list.ResourceVersion
		for _, member := range list.Items {
			c.listing.lastChange = newerOf(c.listing.lastChange, member.ResourceVersion)
		}
	}
	return c.listing.lastChange, nil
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
