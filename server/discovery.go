package server

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	serverdiscovery "k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
)

// discoveryIndex knows which resources the plane serves. It hears of each custom
// resource as it enters discovery, so nothing has to poll for new kinds.
type discoveryIndex struct {
	aggregated.ResourceManager
	// resources and mapper are current at all times.
	resources discovery.CachedDiscoveryInterface
	mapper    *restmapper.DeferredDiscoveryRESTMapper
	// changed is signalled when the served resources change.
	changed chan struct{}
	// prefers reports whether a custom version goes before the others of its group, and so is what kubectl uses unasked.
	prefers func(schema.GroupVersion) bool

	mu      sync.Mutex
	builtIn map[string]bool
	custom  map[string]map[string]apidiscoveryv2.APIVersionDiscovery
	// preferred holds what prefers last said of each version.
	preferred map[schema.GroupVersion]bool
	// groups serves /apis to clients that do not use aggregated discovery. In kube-apiserver, the aggregation layer lists custom groups there.
	groups serverdiscovery.GroupManager
}

func newDiscoveryIndex(client discovery.DiscoveryInterface) *discoveryIndex {
	resources := memory.NewMemCacheClient(client)
	return &discoveryIndex{
		ResourceManager: aggregated.NewResourceManager("apis"),
		resources:       resources,
		mapper:          restmapper.NewDeferredDiscoveryRESTMapper(resources),
		changed:         make(chan struct{}, 1),
		builtIn:         map[string]bool{},
		prefers:         func(schema.GroupVersion) bool { return false },
		preferred:       map[schema.GroupVersion]bool{},
		custom:          map[string]map[string]apidiscoveryv2.APIVersionDiscovery{},
	}
}

// AddGroupVersion is called for built-in groups, while the plane is assembled.
func (c *discoveryIndex) AddGroupVersion(group string, value apidiscoveryv2.APIVersionDiscovery) {
	c.builtIn[group] = true
	c.ResourceManager.AddGroupVersion(group, value)
}

// WithSource gives the CRD discovery controller a manager that reports its changes here.
func (c *discoveryIndex) WithSource(source aggregated.Source) aggregated.ResourceManager {
	return customGroups{c.ResourceManager.WithSource(source), c}
}

// edit changes the versions of a custom group.
func (c *discoveryIndex) edit(group string, change func(map[string]apidiscoveryv2.APIVersionDiscovery)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	versions := map[string]apidiscoveryv2.APIVersionDiscovery{}
	maps.Copy(versions, c.custom[group])
	change(versions)
	if reflect.DeepEqual(versions, c.custom[group]) {
		return
	}

	c.custom[group] = versions
	if len(versions) == 0 {
		delete(c.custom, group)
	}
	c.publish(group)
}

// publish lists a custom group as it now is, and tells of the change. The caller holds mu.
func (c *discoveryIndex) publish(group string) {
	switch versions := c.custom[group]; {
	case c.builtIn[group]:
	case len(versions) == 0:
		c.groups.RemoveGroup(group)
	default:
		c.groups.AddGroup(apiGroup(group, slices.Collect(maps.Keys(versions)), c.preferred))
	}
	c.mapper.Reset()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func apiGroup(name string, versions []string, preferred map[schema.GroupVersion]bool) metav1.APIGroup {
	rank := func(v string) int {
		if preferred[schema.GroupVersion{Group: name, Version: v}] {
			return 0
		}
		return 1
	}
	slices.SortFunc(versions, func(a, b string) int { return cmp.Or(rank(a)-rank(b), version.CompareKubeAwareVersionStrings(b, a)) })
	group := metav1.APIGroup{Name: name}
	for _, v := range versions {
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: schema.GroupVersion{Group: name, Version: v}.String(), Version: v})
	}
	group.PreferredVersion = group.Versions[0]
	return group
}

type customGroups struct {
	aggregated.ResourceManager
	discoveryIndex *discoveryIndex
}

func (g customGroups) AddGroupVersion(group string, value apidiscoveryv2.APIVersionDiscovery) {
	g.ResourceManager.AddGroupVersion(group, value)
	g.discoveryIndex.edit(group, func(versions map[string]apidiscoveryv2.APIVersionDiscovery) { versions[value.Version] = value })
}

// SetGroupVersionPriority is called after AddGroupVersion, whenever a CRD with that version changes.
func (g customGroups) SetGroupVersionPriority(gv metav1.GroupVersion, groupPriority, versionPriority int) {
	c, key := g.discoveryIndex, schema.GroupVersion(gv)
	preferred := c.prefers(key)
	if preferred {
		versionPriority++
	}
	g.ResourceManager.SetGroupVersionPriority(gv, groupPriority, versionPriority)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.preferred[key] != preferred {
		c.preferred[key] = preferred
		c.publish(gv.Group)
	}
}

func (g customGroups) RemoveGroupVersion(gv metav1.GroupVersion) {
	g.ResourceManager.RemoveGroupVersion(gv)
	g.discoveryIndex.edit(gv.Group, func(versions map[string]apidiscoveryv2.APIVersionDiscovery) { delete(versions, gv.Version) })
}

func (g customGroups) RemoveGroup(group string) {
	g.ResourceManager.RemoveGroup(group)
	g.discoveryIndex.edit(group, func(versions map[string]apidiscoveryv2.APIVersionDiscovery) { clear(versions) })
}
