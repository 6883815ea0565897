package endpoints

import (
	"context"
	"net/http"
	"sync/atomic"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// ErrNotServed says that a member has no EndpointSlice API.
var ErrNotServed = NotServed("it serves neither discovery.k8s.io/v1 nor v1beta1")

// NotServed returns a NotFound error, after which a cache lists again only seldom.
func NotServed(why string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonNotFound, Message: why}}
}

// Client reads and writes a member's slices as v1, whichever version the member serves.
//
// Each list tries v1 first. A member that drops a version ends
// its watches, so an upgrade is noticed. Writes need a list to have succeeded.
type Client struct {
	kube kubernetes.Interface
	beta atomic.Bool
}

// NewClient returns a client for one member.
func NewClient(kube kubernetes.Interface) *Client { return &Client{kube: kube} }

// Source gives the slices that match selector in one namespace, or in all if that is empty.
func (c *Client) Source(namespace, selector string) watch.Source[*discoveryv1.EndpointSlice] {
	v1, beta := c.kube.DiscoveryV1().EndpointSlices(namespace), c.kube.DiscoveryV1beta1().EndpointSlices(namespace)
	return watch.Source[*discoveryv1.EndpointSlice]{
		List: func(ctx context.Context, options metav1.ListOptions) (list runtime.Object, err error) {
			list, err = v1.List(ctx, options)
			lacksV1 := apierrors.IsNotFound(err)
			if lacksV1 {
				list, err = beta.List(ctx, options)
			}
			if apierrors.IsNotFound(err) {
				return nil, ErrNotServed
			}
			if err == nil {
				c.beta.Store(lacksV1)
			}
			return list, err
		},
		Watch: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			if c.beta.Load() {
				return beta.Watch(ctx, options)
			}
			return v1.Watch(ctx, options)
		},
		Transform: asV1, LabelSelector: selector,
	}
}

// request starts a request for the slices of a namespace, in the version that the member serves.
func (c *Client) request(verb, namespace string) *rest.Request {
	api := c.kube.DiscoveryV1().RESTClient()
	if c.beta.Load() {
		api = c.kube.DiscoveryV1beta1().RESTClient()
	}
	return api.Verb(verb).UseProtobufAsDefault().Namespace(namespace).Resource("endpointslices")
}

// Get reads one slice.
func (c *Client) Get(ctx context.Context, namespace, name string) (*discoveryv1.EndpointSlice, error) {
	return reply(c.request(http.MethodGet, namespace).Name(name).Do(ctx).Get())
}

// Write updates a slice that has a resource version, and creates one that has none.
func (c *Client) Write(ctx context.Context, slice *discoveryv1.EndpointSlice) (_ *discoveryv1.EndpointSlice, err error) {
	var body runtime.Object = slice
	if c.beta.Load() {
		if body, err = toBeta(slice); err != nil {
			return nil, err
		}
	}
	if slice.ResourceVersion == "" {
		return reply(c.request(http.MethodPost, slice.Namespace).Body(body).Do(ctx).Get())
	}
	return reply(c.request(http.MethodPut, slice.Namespace).Name(slice.Name).Body(body).Do(ctx).Get())
}

// Delete removes this very slice, and not a later one of its name.
func (c *Client) Delete(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	return c.request(http.MethodDelete, slice.Namespace).Name(slice.Name).Body(metav1.NewPreconditionDeleteOptions(string(slice.UID))).Do(ctx).Error()
}

func reply(slice runtime.Object, err error) (*discoveryv1.EndpointSlice, error) {
	if err != nil {
		return nil, err
	}
	return asV1(slice)
}
