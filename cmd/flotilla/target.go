package main

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/suggest"
)

// findKind resolves a kind as kubectl would: singular, plural or short, with or without its group.
func findKind(config *rest.Config, typed string) (*meta.RESTMapping, error) {
	direct, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	served := memory.NewMemCacheClient(direct)
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)

	kind, err := mapper.KindFor(schema.ParseGroupResource(strings.ToLower(typed)).WithVersion(""))
	if meta.IsNoMatchError(err) {
		var known []string
		lists, _ := served.ServerPreferredResources() // Whatever it has will do for a suggestion.
		for _, list := range lists {
			for _, resource := range list.APIResources {
				known = append(known, strings.ToLower(resource.Kind))
			}
		}
		return nil, fmt.Errorf("there is no kind %q.%s", typed, suggest.Hint(typed, known))
	} else if err != nil {
		return nil, fmt.Errorf("look up kind %q: %w", typed, err)
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// findMember gets a member, or suggests the name that was meant.
func findMember(ctx context.Context, hub client.Reader, name string) (*corev1alpha1.FederatedCluster, error) {
	var member corev1alpha1.FederatedCluster
	err := hub.Get(ctx, client.ObjectKey{Name: name}, &member)
	if !apierrors.IsNotFound(err) {
		return &member, err
	}
	var members corev1alpha1.FederatedClusterList
	if err := hub.List(ctx, &members); err != nil {
		return nil, err
	}
	var names []string
	for _, other := range members.Items {
		names = append(names, other.Name)
	}
	return nil, fmt.Errorf("there is no member %q.%s\nSee \"flotilla status\".", name, suggest.Hint(name, names))
}
