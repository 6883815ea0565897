package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// contentsTime bounds how long a request waits for the contents of a namespace.
	contentsTime = 15 * time.Second
	listsAtOnce  = 8
)

// Live reads from the API server, past any cache.
type Live interface {
	Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error
	// Contents returns the objects in a namespace, except for the kinds to skip. With an error it returns those that it has read.
	Contents(ctx context.Context, namespace string, skip func(schema.GroupKind) bool) ([]*unstructured.Unstructured, error)
}

// APIServer is the hub's API server as a Live.
type APIServer struct {
	client.Reader
	Discovery discovery.DiscoveryInterfaces
}

// Contents implements Live. It leaves out Events and Leases, which nobody expects to travel.
func (s APIServer) Contents(ctx context.Context, namespace string, skip func(schema.GroupKind) bool) ([]*unstructured.Unstructured, error) {
	kinds, _, err := inventory.ContentKinds(ctx, s.Discovery)
	if err != nil {
		return nil, fmt.Errorf("list the hub's kinds: %w", err)
	}
	// No controller makes Endpoints on the hub, so any there were written by hand.
	kinds = append(kinds, corev1alpha1.APIResource{Version: "v1", Kind: resource.EndpointsKind.Kind})
	kinds = slices.DeleteFunc(kinds, func(kind corev1alpha1.APIResource) bool { return skip(kind.GVK().GroupKind()) })

	lists := make([]unstructured.UnstructuredList, len(kinds))
	var reads errgroup.Group
	reads.SetLimit(listsAtOnce)
	for i, kind := range kinds {
		reads.Go(func() error {
			lists[i].SetGroupVersionKind(kind.GVK().GroupVersion().WithKind(kind.Kind + "List"))
			if err := s.List(ctx, &lists[i], client.InNamespace(namespace)); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("list %s: %w", kind.Kind, cmp.Or(ctx.Err(), err))
			}
			return nil
		})
	}
	err = reads.Wait()
	var contents []*unstructured.Unstructured
	for _, list := range lists {
		for i := range list.Items {
			contents = append(contents, &list.Items[i])
		}
	}
	return contents, err
}
