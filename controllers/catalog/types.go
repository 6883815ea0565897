package catalog

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// watchedType is a type config in force, and the sources of its kind.
type watchedType struct {
	config  *corev1alpha1.FederatedTypeConfig
	sources *watch.Cache[*Object]
	stop    context.CancelFunc
}

// noSources stands in for the sources of a kind without a type config. It is never listed.
var noSources = watch.New(watch.Options[*Object]{})

// typeConfigChanged starts and stops watches, so that each type config in force has one.
func (c *Catalog) typeConfigChanged(old, current client.Object, initial bool) {
	c.mu.Lock()
	before, after := c.types, map[schema.GroupKind]watchedType{}
	for kind, config := range resource.TypeConfigsInForce(all[*corev1alpha1.FederatedTypeConfig](c.configs.List())) {
		t := before[kind]
		if t.config == nil || !sameSources(t.config, config) {
			t = c.watchSources(config)
		}
		t.config = config
		after[kind] = t
	}
	c.types = after
	c.mu.Unlock()

	for kind := range sets.KeySet(before).Union(sets.KeySet(after)) {
		was, is := before[kind], after[kind]
		if was.sources != nil && was.sources != is.sources {
			was.stop()
		}
		if was.config != is.config {
			c.publish(Change{Topic: Type, Ref: resource.Ref{GroupKind: kind}})
		}
	}
	c.publisher(Setting, TypeConfigKind)(old, current, initial)
	c.checkReady()
}

func sameSources(a, b *corev1alpha1.FederatedTypeConfig) bool {
	const scaleTarget = corev1alpha1.ScaleTargetRefPathAnnotation
	return a.Spec.SourceType == b.Spec.SourceType && a.Annotations[scaleTarget] == b.Annotations[scaleTarget]
}

func (c *Catalog) watchSources(config *corev1alpha1.FederatedTypeConfig) watchedType {
	kind := config.GVK().GroupKind()
	sources := watch.New(watch.Options[*Object]{Index: leaderIndex, Changed: c.sourceChanged, LogAs: kind.String(), StateChanged: func() {
		c.publish(Change{Topic: Type, Ref: resource.Ref{GroupKind: kind}})
		c.checkReady()
	}})
	ctx, stop := context.WithCancel(c.ctx)
	c.running.Go(func() {
		sources.Run(ctx, watch.From(c.dynamic.Resource(config.GVR()), func(source *unstructured.Unstructured) *Object { return Encode(source, config) }))
	})
	return watchedType{sources: sources, stop: stop}
}

func (c *Catalog) sourceChanged(before, after *Object, initial bool) {
	ref, priority := cmp.Or(after, before).Ref, queue.PriorityOf(initial)
	if ref.GroupKind == resource.CRDKind && !initial {
		// A kind whose CRD has just arrived need not wait out the failed watch's backoff.
		if config := c.TypeDefinedBy(ref); config != nil {
			c.watched(config.GVK().GroupKind()).sources.Retry()
		}
	}
	c.publish(Change{Topic: Source, Ref: ref, Priority: priority})
	if before != nil && after != nil && before.Generation == after.Generation {
		c.publish(Change{Topic: Status, Ref: ref})
	}
	for _, leader := range append(leaderKeys(before), leaderKeys(after)...) {
		c.publish(Change{Topic: Attached, Ref: leader, Priority: priority})
	}
}

// leaderKeys are the leaders that a source names. A prerequisite is filed under its leader's namespace as well.
func leaderKeys(source *Object) (keys []resource.Ref) {
	if source == nil {
		return nil
	}
	for _, leader := range source.Leaders {
		keys = append(keys, leader)
		if resource.IsPrerequisite(leader) {
			keys = append(keys, resource.Ref{Namespace: leader.Namespace})
		}
	}
	return keys
}

func leaderIndex(source *Object) (keys []string) {
	for _, leader := range leaderKeys(source) {
		keys = append(keys, leader.String())
	}
	return keys
}

// watchedTypes returns a map that is never changed.
func (c *Catalog) watchedTypes() map[schema.GroupKind]watchedType {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.types
}

func (c *Catalog) watched(kind schema.GroupKind) watchedType {
	t := c.watchedTypes()[kind]
	t.sources = cmp.Or(t.sources, noSources)
	return t
}

// Type returns the type config in force for a kind, or nil.
func (c *Catalog) Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig {
	return c.watched(kind).config
}

// TypeConfig finds a type config by name, whether it is in force or not.
func (c *Catalog) TypeConfig(name string) *corev1alpha1.FederatedTypeConfig {
	return get[*corev1alpha1.FederatedTypeConfig](c.configs, "", name)
}

// Types returns every type config in force.
func (c *Catalog) Types() (configs []*corev1alpha1.FederatedTypeConfig) {
	for _, t := range c.watchedTypes() {
		configs = append(configs, t.config)
	}
	return configs
}

// TypeDefinedBy returns the type config in force for a CRD's kind, or nil.
func (c *Catalog) TypeDefinedBy(crd resource.Ref) *corev1alpha1.FederatedTypeConfig {
	for _, t := range c.watchedTypes() {
		if resource.CRDRef(t.config) == crd {
			return t.config
		}
	}
	return nil
}

// SourceState says how far the sources of a kind can be believed.
func (c *Catalog) SourceState(kind schema.GroupKind) watch.State {
	return c.watched(kind).sources.State()
}

// Lookup returns a source with its type config, both of one moment. Unless listed is true, a nil source may yet exist.
func (c *Catalog) Lookup(ref resource.Ref) (source *Object, config *corev1alpha1.FederatedTypeConfig, listed bool) {
	t := c.watched(ref.GroupKind)
	listed = t.sources.State().Listed
	return t.sources.Get(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}), t.config, listed
}

// Stored returns a source without decoding it, or nil.
func (c *Catalog) Stored(ref resource.Ref) *Object {
	return c.watched(ref.GroupKind).sources.Get(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name})
}

// AllStored returns the sources of a kind.
func (c *Catalog) AllStored(kind schema.GroupKind) []*Object { return c.watched(kind).sources.List() }

// SourcesOfKind names the sources of a kind.
func (c *Catalog) SourcesOfKind(kind schema.GroupKind) (refs []resource.Ref) {
	for _, source := range c.AllStored(kind) {
		refs = append(refs, source.Ref)
	}
	return refs
}

// Source returns a source, which the caller may keep.
func (c *Catalog) Source(ref resource.Ref) *unstructured.Unstructured {
	return c.Stored(ref).Decode()
}

// SourcesIn returns the sources in a namespace. It has no index to go by, so it is for rare questions.
func (c *Catalog) SourcesIn(namespace string) (sources []*unstructured.Unstructured) {
	for _, t := range c.watchedTypes() {
		for _, source := range t.sources.List() {
			if source.Namespace == namespace {
				sources = append(sources, source.Decode())
			}
		}
	}
	return sources
}

// HasSource reports whether a source exists.
func (c *Catalog) HasSource(ref resource.Ref) bool { return c.Stored(ref) != nil }

// Attached returns the sources that name an object as their leader.
func (c *Catalog) Attached(leader resource.Ref) (refs []resource.Ref) {
	key := leader.String()
	for _, t := range c.watchedTypes() {
		for _, source := range t.sources.ByIndex(key) {
			refs = append(refs, source.Ref)
		}
	}
	return refs
}

// Prerequisites returns the role bindings, webhooks and the like whose leaders are in a namespace.
func (c *Catalog) Prerequisites(namespace string) []resource.Ref {
	return c.Attached(resource.Ref{Namespace: namespace})
}
