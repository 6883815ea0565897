package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// apiSources are the resources whose changes change a member's API.
var apiSources = []schema.GroupVersionResource{
	{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
}

// A catalog follows what a member's API serves.
type catalog struct {
	// latest is nil until discovery has answered.
	latest atomic.Pointer[served]
	err    atomic.Pointer[error]

	memory recollection
}

type served struct {
	version string
	kinds   []corev1alpha1.APIResource
}

func newCatalog(known []corev1alpha1.APIResource) *catalog {
	return &catalog{memory: recollection{kinds: known}}
}

func (c *catalog) follow(ctx context.Context, running *sync.WaitGroup, conn *connection, learned func()) {
	stale := newSignal()
	for _, source := range apiSources {
		objects := conn.metadata.Resource(source)
		nameOnly := func(o *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
			return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: o.Name, ResourceVersion: o.ResourceVersion}}
		}
		m := newFeed(source.Resource, "", objects.List, objects.Watch, nameOnly, func(_, _ *metav1.PartialObjectMetadata) { stale.raise() })
		running.Go(func() { m.informer.RunWithContext(ctx) })
	}

	// Discovery trails the objects behind it, so each change is followed by a few more looks.
	var looks []time.Duration
	for {
		pause := c.refresh(ctx, conn, learned)
		if len(looks) > 0 {
			pause, looks = min(pause, looks[0]), looks[1:]
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case <-stale:
			looks = []time.Duration{time.Second, 5 * time.Second}
			if !sleep(ctx, 100*time.Millisecond) { // Charts bring their CRDs in bursts.
				return
			}
		}
	}
}

// refresh returns how long the result can be trusted.
func (c *catalog) refresh(ctx context.Context, conn *connection, learned func()) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var lists []*metav1.APIResourceList
	partial := &discovery.ErrGroupDiscoveryFailed{}
	version, err := conn.kube.ServerVersionWithContext(ctx)
	if err == nil {
		_, lists, err = conn.kube.ServerGroupsAndResourcesWithContext(ctx)
	}
	if len(lists) == 0 || err != nil && !errors.As(err, &partial) {
		c.err.Store(new(fmt.Errorf("discover its API: %w", cmp.Or(err, errors.New("it lists no resources")))))
		return 2 * time.Second
	}
	c.err.Store(nil)

	c.memory = c.memory.update(lists, partial.Groups)
	now := &served{version: version.GitVersion, kinds: c.memory.kinds}
	if before := c.latest.Swap(now); before == nil || before.version != now.version || !slices.Equal(before.kinds, now.kinds) {
		learned()
	}
	switch {
	case len(c.memory.doubted) > 0:
		return time.Second
	case len(partial.Groups) > 0:
		return 30 * time.Second
	}
	return 5 * time.Minute
}

// A recollection is what a member is believed to serve. Losing a kind takes
// workloads off the member, so that needs more evidence than gaining one.
type recollection struct {
	kinds []corev1alpha1.APIResource
	// doubted were absent from the last answer only, as they can be while an API server starts.
	doubted map[corev1alpha1.APIResource]bool
}

// update keeps what was known of the group versions that failed to answer.
func (r recollection) update(lists []*metav1.APIResourceList, failed map[schema.GroupVersion]error) recollection {
	seen := map[corev1alpha1.APIResource]bool{}
	for _, list := range lists {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, resource := range list.APIResources {
			if strings.Contains(resource.Name, "/") || resource.Kind == "" {
				continue
			}
			kind := corev1alpha1.APIResource{Group: gv.Group, Version: gv.Version, Kind: resource.Kind, PluralName: resource.Name, Scope: "Cluster"}
			if resource.Namespaced {
				kind.Scope = "Namespaced"
			}
			seen[kind] = true
		}
	}

	next := recollection{doubted: map[corev1alpha1.APIResource]bool{}}
	for _, kind := range r.kinds {
		_, unanswered := failed[schema.GroupVersion{Group: kind.Group, Version: kind.Version}]
		switch {
		case seen[kind]:
		case unanswered:
			seen[kind] = true
		case !r.doubted[kind]:
			seen[kind], next.doubted[kind] = true, true
		}
	}
	for kind := range seen {
		next.kinds = append(next.kinds, kind)
	}
	slices.SortFunc(next.kinds, func(a, b corev1alpha1.APIResource) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version),
			cmp.Compare(a.PluralName, b.PluralName), cmp.Compare(a.Scope, b.Scope))
	})
	return next
}
