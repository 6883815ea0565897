package main

import (
	"context"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/controllers/message"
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
		return nil, fmt.Errorf("there is no kind %q.%s", typed, message.Hint(typed, known))
	} else if err != nil {
		return nil, fmt.Errorf("look up kind %q: %w", typed, err)
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// findMember gets a member, or suggests the name that was meant.
func findMember(ctx context.Context, hub client.Reader, name string) (*corev1alpha1.FederatedCluster, error) {
	var found corev1alpha1.FederatedCluster
	err := hub.Get(ctx, client.ObjectKey{Name: name}, &found)
	if !apierrors.IsNotFound(err) {
		return &found, err
	}
	var members corev1alpha1.FederatedClusterList
	if err := hub.List(ctx, &members); err != nil {
		return nil, err
	}
	var names []string
	for _, other := range members.Items {
		names = append(names, other.Name)
	}
	return nil, fmt.Errorf("there is no member %q.%s\nSee \"flotilla status\".", name, message.Hint(name, names))
}

// findSource gets the object that KIND/NAME means.
func findSource(flags *clientFlags, hub client.Client, typed string) (*unstructured.Unstructured, error) {
	kind, name, ok := strings.Cut(typed, "/")
	if !ok || name == "" {
		return nil, fmt.Errorf("%q is not KIND/NAME\nWrite it like deployment/web.", typed)
	}
	config, err := flags.restConfig()
	if err != nil {
		return nil, err
	}
	mapping, err := findKind(config, kind)
	if err != nil {
		return nil, err
	}
	key := client.ObjectKey{Name: name}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		if key.Namespace, err = flags.namespace(); err != nil {
			return nil, err
		}
	}
	source := &unstructured.Unstructured{}
	source.SetGroupVersionKind(mapping.GroupVersionKind)
	if err = hub.Get(flags.cmd.Context(), key, source); !apierrors.IsNotFound(err) {
		return source, err
	}

	others := &metav1.PartialObjectMetadataList{}
	others.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := hub.List(flags.cmd.Context(), others, client.InNamespace(key.Namespace)); err != nil {
		return nil, err
	}
	var names []string
	for _, other := range others.Items {
		names = append(names, other.Name)
	}
	return nil, fmt.Errorf("there is no %s %q.%s", mapping.GroupVersionKind.Kind, path.Join(key.Namespace, name), message.Hint(name, names))
}

// memberConfig reaches a member through the hub's proxy.
func memberConfig(hub *rest.Config, name string) *rest.Config {
	proxied := rest.CopyConfig(hub)
	proxied.Host = strings.TrimSuffix(hub.Host, "/") + proxy.Path(name)
	return proxied
}
