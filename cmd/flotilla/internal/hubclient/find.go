package hubclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ErrNoKind is FindKind's error for a name that means no kind.
var ErrNoKind = errors.New("there is no kind")

// FindKind resolves a kind as kubectl would: singular, plural or short, with or without its group.
func (c *Client) FindKind(typed string) (*meta.RESTMapping, error) {
	served := memory.NewMemCacheClient(c.Kube.Discovery())
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)

	kind, err := mapper.KindFor(schema.ParseGroupResource(strings.ToLower(typed)).WithVersion(""))
	if meta.IsNoMatchError(err) {
		var known []string
		lists, _ := served.ServerPreferredResources() // A partial answer is enough for a suggestion.
		for _, list := range lists {
			version, _ := schema.ParseGroupVersion(list.GroupVersion) // Discovery has parsed it already.
			for _, api := range list.APIResources {
				known = append(known, strings.ToLower(api.Kind))
				if strings.Contains(typed, ".") {
					known = append(known, version.WithResource(api.Name).GroupResource().String(), strings.ToLower(version.WithKind(api.Kind).GroupKind().String()))
				}
			}
		}
		return nil, fmt.Errorf("%w %q.%s", ErrNoKind, typed, message.Hint(typed, known))
	} else if err != nil {
		return nil, fmt.Errorf("look up kind %q: %w", typed, err)
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// FindMember gets a member, or suggests the name that was meant.
func (c *Client) FindMember(ctx context.Context, name string) (*corev1alpha1.FederatedCluster, error) {
	var found corev1alpha1.FederatedCluster
	if err := c.Get(ctx, client.ObjectKey{Name: name}, &found); name != "" && !apierrors.IsNotFound(err) {
		return &found, err
	}
	return nil, fmt.Errorf("there is no member %q.%s\nSee \"flotilla status\".", name, message.Hint(name, c.Names(ctx, corev1alpha1.Kind("FederatedCluster"), "")))
}

// FindRef resolves KIND/NAME, whether or not there is such an object. A cluster-scoped kind ignores namespace.
func (c *Client) FindRef(typed, namespace string) (resource.Ref, error) {
	kind, name, _ := strings.Cut(typed, "/")
	if kind == "" || name == "" {
		return resource.Ref{}, fmt.Errorf("%q is not KIND/NAME\nWrite it like deployment/web.", typed)
	}
	if kind == "member" {
		kind = "federatedcluster"
	}
	mapping, err := c.FindKind(kind)
	if err != nil {
		return resource.Ref{}, err
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		namespace = ""
	}
	return resource.Ref{GroupKind: mapping.GroupVersionKind.GroupKind(), Namespace: namespace, Name: name}, nil
}

// FindSource gets the object that KIND/NAME means, or suggests the name that was meant.
func (c *Client) FindSource(ctx context.Context, typed, namespace string) (*unstructured.Unstructured, error) {
	ref, err := c.FindRef(typed, namespace)
	if err != nil {
		return nil, err
	}
	source, err := c.Source(ctx, ref)
	if apierrors.IsNotFound(err) {
		return nil, c.NotFound(ctx, ref)
	}
	return source, err
}

// Source gets an object of any kind. With an error it returns an empty object, not nil.
func (c *Client) Source(ctx context.Context, ref resource.Ref) (*unstructured.Unstructured, error) {
	source := &unstructured.Unstructured{}
	mapping, err := c.RESTMapper().RESTMapping(ref.GroupKind)
	if err != nil {
		return source, err
	}
	// Discovery prefers one version for a whole group, which may not be the one that this kind can be written in.
	kind, crd := mapping.GroupVersionKind, &apiextensionsv1.CustomResourceDefinition{}
	if resource.MayHaveCRD(kind.GroupKind()) && c.Get(ctx, client.ObjectKey{Name: mapping.Resource.GroupResource().String()}, crd) == nil {
		kind.Version = cmp.Or(kinds.OnlyVersion(crd), kind.Version)
	}
	source.SetGroupVersionKind(kind)
	return source, c.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, source)
}

// NotFound is the error for an object that does not exist. It says where else to look.
func (c *Client) NotFound(ctx context.Context, ref resource.Ref) error {
	missing := fmt.Sprintf("%s %s is not on the hub", ref.Kind, ref.Key())
	for _, other := range c.list(ctx, ref.GroupKind, "") {
		if other.Name == ref.Name {
			return fmt.Errorf("%s\nThere is one in namespace %s: add -n %[2]s.", missing, other.Namespace)
		}
	}
	if hint := message.Hint(ref.Name, c.Names(ctx, ref.GroupKind, ref.Namespace)); hint != "" {
		return fmt.Errorf("%s\n%s", missing, strings.TrimSpace(hint))
	}
	list := "kubectl get " + strings.ToLower(ref.Kind)
	if ref.Namespace != "" {
		list += " -n " + ref.Namespace
	}
	return fmt.Errorf("%s\nList them with %q.", missing, list)
}

// Names lists the objects of a kind, for suggestions. It returns none if they cannot be listed.
func (c *Client) Names(ctx context.Context, kind schema.GroupKind, namespace string) (names []string) {
	for _, object := range c.list(ctx, kind, namespace) {
		names = append(names, object.Name)
	}
	return names
}

func (c *Client) list(ctx context.Context, kind schema.GroupKind, namespace string) []metav1.PartialObjectMetadata {
	var list metav1.PartialObjectMetadataList
	if mapping, err := c.RESTMapper().RESTMapping(kind); err == nil {
		list.SetGroupVersionKind(mapping.GroupVersionKind)
		_ = c.List(ctx, &list, client.InNamespace(namespace)) // A suggestion is optional.
	}
	return list.Items
}
