package endpoints

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/services/observed"
)

// originals leaves out the copies that this hub, Karmada, KubeAdmiral or another
// implementation of the standard has made. Collecting those would start a loop.
const originals = discoveryv1.LabelManagedBy + " notin (endpointslice-dispatch-controller.karmada.io,endpointslice-controller.karmada.io)," +
	"!multicluster.kubernetes.io/source-cluster,!kubeadmiral.io/source-cluster"

// maxSelector keeps a request's URL within what proxies accept. Past it, the whole namespace is watched.
const maxSelector = 4000

// origin is one member. The collector's lock guards it and its feeds.
type origin struct {
	namespaces map[string]*feed
	// start runs a feed in the present session; nil between sessions.
	start func(*feed)
}

// feed is one watch for all the wanted Services of a namespace.
type feed struct {
	namespace string
	cache     *observed.Cache[*discoveryv1.EndpointSlice]
	// asked are the Services of the present watch, and covered those whose slices the cache holds.
	asked, covered sets.Set[string]
	// restart ends the present watch; nil while the feed does not run.
	restart context.CancelFunc
}

// collect is one session with a member.
func (c *Collector) collect(ctx context.Context, m *member.Member) {
	var running sync.WaitGroup
	client := NewClient(m.Kube)

	c.mu.Lock()
	from := c.origins[m.UID]
	if from == nil {
		from = &origin{namespaces: map[string]*feed{}}
		c.origins[m.UID] = from
	}
	from.start = func(f *feed) {
		f.restart = func() {}
		running.Go(func() { c.follow(ctx, client, from, f) })
	}
	for namespace := range c.watchers {
		c.tune(from, namespace)
	}
	c.mu.Unlock()

	<-ctx.Done()
	c.mu.Lock()
	from.start = nil
	c.forgetOrigins()
	c.mu.Unlock()
	running.Wait()
}

// forgetOrigins needs the lock held.
func (c *Collector) forgetOrigins() {
	for uid, from := range c.origins {
		if from.start == nil && !slices.ContainsFunc(c.members, func(m Member) bool { return m.UID == uid }) {
			delete(c.origins, uid)
		}
	}
}

// retune needs the lock held.
func (c *Collector) retune(namespace string) {
	for _, from := range c.origins {
		c.tune(from, namespace)
	}
}

// tune makes one feed match what is wanted. It needs the lock held.
func (c *Collector) tune(from *origin, namespace string) {
	f, wanted := from.namespaces[namespace], sets.KeySet(c.watchers[namespace])
	if f == nil {
		f = c.newFeed(from, namespace)
		from.namespaces[namespace] = f
	}
	switch {
	case f.restart == nil && len(wanted) == 0:
		delete(from.namespaces, namespace)
	case f.restart == nil && from.start != nil:
		from.start(f)
	case f.restart == nil || wanted.Equal(f.asked):
	case f.cache.State().Fresh, len(wanted) == 0 && f.cache.State().Err != nil:
		// A listing under way is left to finish, or a burst of new Services would starve the old.
		f.restart()
	}
}

func (c *Collector) newFeed(from *origin, namespace string) *feed {
	f := &feed{namespace: namespace}
	f.cache = observed.New(serviceOf, c.notify, func() {
		c.mu.Lock()
		if f.cache.State().Fresh {
			f.covered = f.asked
		}
		c.tune(from, namespace)
		c.mu.Unlock()
		c.notifyAll(namespace)
	})
	return f
}

// follow runs a feed until the session ends or nothing in its namespace is wanted.
func (c *Collector) follow(ctx context.Context, client *Client, from *origin, f *feed) {
	for {
		c.mu.Lock()
		asked := sets.KeySet(c.watchers[f.namespace])
		if ctx.Err() != nil || len(asked) == 0 {
			f.restart = nil
			if len(asked) == 0 {
				delete(from.namespaces, f.namespace)
			}
			c.mu.Unlock()
			return
		}
		watching, restart := context.WithCancel(ctx)
		f.asked, f.covered, f.restart = asked, f.covered.Intersection(asked), restart
		c.mu.Unlock()

		source := client.Source(f.namespace, selector(asked))
		source.Keep = keepChecked
		f.cache.Follow(watching, source)
		restart()
	}
}

func (f *feed) fill(source *Source, service types.NamespacedName) {
	source.Known, source.Err = f.covered.Has(service.Name), f.cache.State().Err
	if !source.Known {
		return
	}
	for _, slice := range f.cache.Of(service) {
		source.Refused = source.Refused || slice.Annotations[refusedMark] != ""
		if slice.AddressType == discoveryv1.AddressTypeIPv4 || slice.AddressType == discoveryv1.AddressTypeIPv6 {
			source.Slices = append(source.Slices, slice)
		}
	}
}

func selector(services sets.Set[string]) string {
	// No slice can carry a name that is not a label's value, and one such would spoil the selector for the rest.
	names := strings.Join(slices.DeleteFunc(sets.List(services), func(name string) bool { return len(validation.IsValidLabelValue(name)) > 0 }), ",")
	if len(names) > maxSelector {
		return discoveryv1.LabelServiceName + "," + originals
	}
	return fmt.Sprintf("%s in (%s),%s", discoveryv1.LabelServiceName, names, originals)
}

func serviceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func keepChecked(object any) (*discoveryv1.EndpointSlice, error) {
	slice, err := asV1(object)
	if err != nil {
		return nil, err
	}
	return checked(slice), nil
}
