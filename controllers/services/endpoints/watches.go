package endpoints

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// originals leaves out the copies that this hub, Karmada, KubeAdmiral or another
// implementation of the standard has made. Collecting those would start a loop.
const originals = discoveryv1.LabelManagedBy + " notin (endpointslice-dispatch-controller.karmada.io,endpointslice-controller.karmada.io)," +
	"!multicluster.kubernetes.io/source-cluster,!kubeadmiral.io/source-cluster"

// maxSelector keeps a request's URL within what proxies accept. Past it, the whole namespace is watched.
const maxSelector = 4000

// memberWatches are the watches on one member. The collector's lock guards them.
type memberWatches struct {
	namespaces map[string]*namespaceWatch
	pods       PodDialer
	// start runs a watch in the present session; nil between sessions.
	start func(*namespaceWatch)
}

// namespaceWatch is one watch for all the wanted Services of a namespace.
type namespaceWatch struct {
	namespace string
	cache     *watch.Cache[*discoveryv1.EndpointSlice]
	// selected are the Services in the present selector, and listed those whose slices the cache holds.
	selected, listed sets.Set[string]
	// restart has it begin again with a new selector; nil while it does not run.
	restart context.CancelFunc
}

// runSession keeps a member's watches running for as long as it can be reached.
func (c *Collector) runSession(ctx context.Context, m *member.Member) {
	var running sync.WaitGroup
	client := NewClient(m.Kube)

	c.mu.Lock()
	watches := c.watches[m.Incarnation]
	if watches == nil {
		watches = &memberWatches{namespaces: map[string]*namespaceWatch{}}
		c.watches[m.Incarnation] = watches
	}
	watches.pods = m
	watches.start = func(w *namespaceWatch) {
		w.restart = func() {}
		running.Go(func() { c.runWatch(ctx, client, watches, w) })
	}
	for namespace := range c.subscribers {
		c.updateWatch(watches, namespace)
	}
	c.mu.Unlock()

	<-ctx.Done()
	c.mu.Lock()
	watches.start = nil
	c.forgetDeparted()
	c.mu.Unlock()
	running.Wait()
}

// forgetDeparted drops the slices of members that have left or been replaced. It needs the lock held.
func (c *Collector) forgetDeparted() {
	maps.DeleteFunc(c.watches, func(incarnation types.UID, watches *memberWatches) bool {
		return watches.start == nil && !slices.ContainsFunc(c.members, func(m MemberState) bool { return m.Incarnation == incarnation })
	})
}

// updateWatches needs the lock held.
func (c *Collector) updateWatches(namespace string) {
	for _, watches := range c.watches {
		c.updateWatch(watches, namespace)
	}
}

// updateWatch starts, restarts or drops one watch to match the subscribers. It needs the lock held.
func (c *Collector) updateWatch(watches *memberWatches, namespace string) {
	w, wanted := watches.namespaces[namespace], sets.KeySet(c.subscribers[namespace])
	if w == nil {
		w = c.newWatch(watches, namespace)
		watches.namespaces[namespace] = w
	}
	switch state := w.cache.State(); {
	case w.restart == nil && len(wanted) == 0:
		delete(watches.namespaces, namespace)
	case w.restart == nil && watches.start != nil:
		watches.start(w)
	case w.restart == nil || wanted.Equal(w.selected):
	case state.Synced, len(wanted) == 0 && state.Err != nil:
		// A list under way is left to finish, or a burst of new Services would starve the old.
		w.restart()
	}
}

func (c *Collector) newWatch(watches *memberWatches, namespace string) *namespaceWatch {
	w := &namespaceWatch{namespace: namespace}
	w.cache = watch.New(watch.Options[*discoveryv1.EndpointSlice]{
		Index: serviceNameOf,
		Changed: func(before, after *discoveryv1.EndpointSlice, _ bool) {
			c.notify(namespace, slices.Concat(serviceNameOf(before), serviceNameOf(after))...)
		},
		StateChanged: func() {
			c.mu.Lock()
			if w.cache.State().Synced {
				w.listed = w.selected
			}
			c.updateWatch(watches, namespace)
			c.mu.Unlock()
			c.notify(namespace)
		},
	})
	return w
}

// runWatch returns when the session ends or nothing in the namespace is wanted.
func (c *Collector) runWatch(ctx context.Context, client *Client, watches *memberWatches, w *namespaceWatch) {
	for {
		c.mu.Lock()
		wanted := sets.KeySet(c.subscribers[w.namespace])
		if ctx.Err() != nil || len(wanted) == 0 {
			w.restart = nil
			if len(wanted) == 0 {
				delete(watches.namespaces, w.namespace)
			}
			c.mu.Unlock()
			return
		}
		watching, restart := context.WithCancel(ctx)
		w.selected, w.listed, w.restart = wanted, w.listed.Intersection(wanted), restart
		c.mu.Unlock()

		source := client.Source(w.namespace, selector(wanted))
		source.Transform = func(object runtime.Object) (*discoveryv1.EndpointSlice, error) {
			slice, err := asV1(object)
			if err != nil {
				return nil, err
			}
			return withValidAddresses(slice), nil
		}
		w.cache.Run(watching, source)
		restart()
	}
}

// Unanswered reports whether a request got no reply at all. That is one problem of the member, and not one for each of its Services.
func Unanswered(err error) bool {
	_, found := errors.AsType[*url.Error](err)
	return found
}

func (w *namespaceWatch) fill(entry *MemberSlices, service string) {
	entry.Listed, entry.Err = w.listed.Has(service), w.cache.State().Err
	if Unanswered(entry.Err) {
		entry.Err = nil
	}
	if !entry.Listed {
		return
	}
	for _, slice := range w.cache.ByIndex(service) {
		entry.InvalidAddresses = entry.InvalidAddresses || slice.Annotations[invalidAddressesAnnotation] != ""
		if slice.AddressType == discoveryv1.AddressTypeIPv4 || slice.AddressType == discoveryv1.AddressTypeIPv6 {
			entry.Slices = append(entry.Slices, slice)
		}
	}
	slices.SortFunc(entry.Slices, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
}

func selector(services sets.Set[string]) string {
	// No slice can carry a name that is not a label's value, and one such would spoil the selector for the rest.
	names := strings.Join(slices.DeleteFunc(sets.List(services), func(name string) bool { return len(validation.IsValidLabelValue(name)) > 0 }), ",")
	if len(names) > maxSelector {
		return discoveryv1.LabelServiceName + "," + originals
	}
	return fmt.Sprintf("%s in (%s),%s", discoveryv1.LabelServiceName, names, originals)
}

// serviceNameOf returns a slice's Service as an index key, or nothing for nil.
func serviceNameOf(slice *discoveryv1.EndpointSlice) []string {
	if slice == nil {
		return nil
	}
	return []string{slice.Labels[discoveryv1.LabelServiceName]}
}
