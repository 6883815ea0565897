package inventory

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ContentKinds returns the kinds whose objects would be lost with a namespace. It asks the member afresh, since
// an operator's resource there, however new, can own a whole application. unreadable are the APIs that did not answer.
func ContentKinds(ctx context.Context, member discovery.DiscoveryInterfaces) (kinds []corev1alpha1.APIResource, unreadable []string, err error) {
	lists, err := member.ServerPreferredNamespacedResourcesWithContext(ctx)
	if partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		for api := range partial.Groups {
			if !resource.ByProduct(schema.GroupKind{Group: api.Group}) {
				unreadable = append(unreadable, "objects of "+api.String())
			}
		}
		slices.Sort(unreadable)
	} else if err != nil {
		return nil, nil, err
	}
	if len(lists) == 0 {
		return nil, nil, errors.New("the member lists no kinds")
	}
	for _, list := range lists {
		api, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, nil, err
		}
		for _, served := range list.APIResources {
			// Deleting a namespace deletes only what can be deleted.
			stored := slices.Contains(served.Verbs, "list") && slices.Contains(served.Verbs, "delete") && !strings.Contains(served.Name, "/")
			if kind := KindOf(api, served); stored && !resource.ByProduct(kind.GVK().GroupKind()) {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds, unreadable, nil
}
