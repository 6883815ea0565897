package inventory

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// API is what a member serves.
type API struct {
	Version string
	Kinds   []corev1alpha1.APIResource
	// Undiscovered are the group versions that fail to answer, and of which no kind is known. They are sorted.
	Undiscovered []string
}

// apiExtensions are the resources whose changes change a member's API. CRDs come first.
var apiExtensions = []schema.GroupVersionResource{
	{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
}

// watchGrace is how long watches may fail while discovery answers, as they do when a member stops or starts.
const watchGrace = 2 * time.Minute

// firstAnswerTries is how often a new member is asked for a whole answer before a partial one is taken.
// A workload that is divided meanwhile would leave the member out, and not come back to it unasked.
const firstAnswerTries = 5

type partial = *metav1.PartialObjectMetadata

// runDiscovery asks what the member serves whenever an API extension changes, and at intervals.
func (i *Inventory) runDiscovery(ctx context.Context, running *sync.WaitGroup) {
	changed := make(chan struct{}, 1)
	notify := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	var extensions []*watch.Cache[partial]
	for _, resource := range apiExtensions {
		cache := watch.New(watch.Options[partial]{Changed: func(_, _ partial, _ bool) { notify() }, StateChanged: notify})
		running.Go(func() { cache.Run(ctx, watch.From(i.options.Metadata.Resource(resource), nameOnly)) })
		extensions = append(extensions, cache)
	}
	i.crds.Store(extensions[0])

	cache := discoveryCache{kinds: i.options.KnownKinds}
	var rechecks []time.Duration
	var failingSince time.Time
	for logged := false; ; {
		delay, err := i.discover(ctx, &cache), watchError(extensions)
		switch {
		case err == nil || i.discoveryErr.Load() != nil: // The member's status shows a failing discovery.
			failingSince, logged = time.Time{}, false
		case failingSince.IsZero():
			failingSince = time.Now()
		case time.Since(failingSince) > watchGrace && !logged:
			i.options.Log.Error(err, "Cannot watch the member's CRDs or APIServices; polling its API instead")
			logged = true
		}
		if err != nil {
			delay = min(delay, 10*time.Second)
		}
		if len(rechecks) > 0 {
			delay, rechecks = min(delay, rechecks[0]), rechecks[1:]
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		case <-changed:
			// Discovery lags behind the objects that define it, and charts bring their CRDs in bursts.
			rechecks = []time.Duration{time.Second, 5 * time.Second}
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// APIRevision changes with the member's version, and with its CRD of that name. It is empty while either is not known.
func (i *Inventory) APIRevision(crd string) string {
	api, crds := i.API(), i.crds.Load()
	if api == nil || crds == nil || crds.State().Listing() {
		return ""
	}
	revision := api.Version + "/"
	if found := crds.Get(types.NamespacedName{Name: crd}); found != nil {
		revision += found.ResourceVersion
	}
	return revision
}

func nameOnly(o partial) partial {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion}}
}

// watchError overlooks a resource that the member lacks, which cannot change its API.
func watchError(caches []*watch.Cache[partial]) error {
	for _, cache := range caches {
		if err := cache.State().Err; err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// discover asks the member once, and returns when to ask again.
func (i *Inventory) discover(ctx context.Context, cache *discoveryCache) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var lists []*metav1.APIResourceList
	failed, client := &discovery.ErrGroupDiscoveryFailed{}, i.options.Kube.Discovery()
	version, err := client.ServerVersionWithContext(ctx)
	if err == nil {
		_, lists, err = client.ServerGroupsAndResourcesWithContext(ctx)
	}
	if len(lists) == 0 || (err != nil && !errors.As(err, &failed)) {
		i.discoveryErr.Store(new(cmp.Or(err, errors.New("it lists no resources"))))
		return 2 * time.Second
	}
	i.discoveryErr.Store(nil)

	*cache = cache.update(lists, failed.Groups)
	now := &API{Version: version.GitVersion, Kinds: cache.kinds, Undiscovered: cache.undiscovered}
	if isNew := len(i.options.KnownKinds) == 0; isNew && len(now.Undiscovered) > 0 && cache.answers < firstAnswerTries && i.API() == nil {
		return 500 * time.Millisecond
	}
	if before := i.api.Swap(now); !reflect.DeepEqual(before, now) {
		i.options.Changed()
	}
	switch {
	case len(cache.missedOnce) > 0:
		return time.Second
	case len(cache.undiscovered) > 0:
		return 10 * time.Second
	case len(failed.Groups) > 0:
		return 30 * time.Second
	}
	return 5 * time.Minute
}

// KindOf returns an entry of a member's discovery as the hub records it.
func KindOf(api schema.GroupVersion, served metav1.APIResource) corev1alpha1.APIResource {
	kind := corev1alpha1.APIResource{Group: api.Group, Version: api.Version, Kind: served.Kind, PluralName: served.Name, Scope: "Cluster"}
	if served.Namespaced {
		kind.Scope = "Namespaced"
	}
	return kind
}

// A discoveryCache is what a member is believed to serve. Losing a kind takes
// workloads off the member, so a kind goes only after two answers without it.
type discoveryCache struct {
	kinds []corev1alpha1.APIResource
	// missedOnce were absent from the last answer only, as they can be while an API server starts.
	missedOnce map[corev1alpha1.APIResource]bool
	// undiscovered is as in API.
	undiscovered []string
	answers      int
}

// update takes in one answer. It keeps what was known of the group versions that failed to answer.
func (c discoveryCache) update(lists []*metav1.APIResourceList, failed map[schema.GroupVersion]error) discoveryCache {
	served := map[corev1alpha1.APIResource]bool{}
	for _, list := range lists {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		for _, resource := range list.APIResources {
			if err != nil || strings.Contains(resource.Name, "/") || resource.Kind == "" {
				continue
			}
			served[KindOf(gv, resource)] = true
		}
	}

	missedOnce := map[corev1alpha1.APIResource]bool{}
	for _, kind := range c.kinds {
		if _, unanswered := failed[schema.GroupVersion{Group: kind.Group, Version: kind.Version}]; unanswered {
			served[kind] = true
		} else if !served[kind] && !c.missedOnce[kind] {
			served[kind], missedOnce[kind] = true, true
		}
	}
	var undiscovered []string
	for api := range failed {
		if !slices.ContainsFunc(c.kinds, func(kind corev1alpha1.APIResource) bool { return kind.GVK().GroupVersion() == api }) {
			undiscovered = append(undiscovered, api.String())
		}
	}
	slices.Sort(undiscovered)
	return discoveryCache{missedOnce: missedOnce, undiscovered: undiscovered, answers: c.answers + 1, kinds: slices.SortedFunc(maps.Keys(served), func(a, b corev1alpha1.APIResource) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version),
			cmp.Compare(a.PluralName, b.PluralName), cmp.Compare(a.Scope, b.Scope))
	})}
}
