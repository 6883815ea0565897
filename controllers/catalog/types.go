package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

type watchedType struct {
	config  *corev1alpha1.FederatedTypeConfig
	sources *mirror.Watch
	listed  bool
}

func (c *Catalog) reviseSoon() {
	select {
	case c.revise <- struct{}{}:
	default:
	}
}

// reviseTypes starts and stops watches. They are settled when each has listed, or found that it cannot.
func (c *Catalog) reviseTypes(ctx context.Context, running *sync.WaitGroup) (settled bool, err error) {
	c.mu.Lock()
	before, changedCRDs := c.types, c.changedCRDs
	c.changedCRDs = sets.New[resource.Ref]()
	c.mu.Unlock()

	after := map[schema.GroupKind]*watchedType{}
	settled = true
	for kind, config := range resource.TypeConfigsInForce(all[*corev1alpha1.FederatedTypeConfig](c.configs.List())) {
		next := &watchedType{config: config}
		// A kind whose CRD has just arrived need not wait out the failed watch's backoff.
		if old := before[kind]; old != nil && sameSources(old.config, config) && (old.sources.Failure() == nil || !changedCRDs.Has(resource.CRDRef(config))) {
			next.sources = old.sources
		} else if next.sources, err = mirror.Start(ctx, running, mirror.Options{Client: c.dynamic, Type: config, Changed: c.sourceChanged, Settled: c.reviseSoon}); err != nil {
			return false, fmt.Errorf("watch %s: %w", config.Name, err)
		}
		next.listed = next.sources.Listed()
		settled = settled && (next.listed || next.sources.Failure() != nil)
		after[kind] = next
	}

	c.mu.Lock()
	c.types = after
	c.mu.Unlock()
	for kind := range sets.KeySet(before).Union(sets.KeySet(after)) {
		old, next := before[kind], after[kind]
		if old != nil && (next == nil || next.sources != old.sources) {
			old.sources.Stop()
		}
		if old == nil || next == nil || *old != *next {
			c.publish(Change{Topic: Type, Ref: resource.Ref{GroupKind: kind}})
		}
	}
	return settled, nil
}

func sameSources(a, b *corev1alpha1.FederatedTypeConfig) bool {
	const anchor = corev1alpha1.ScaleTargetRefPathAnnotation
	return a.Spec.SourceType == b.Spec.SourceType && a.Annotations[anchor] == b.Annotations[anchor]
}

func (c *Catalog) sourceChanged(before, after *mirror.Object, listed bool) {
	ref := cmp.Or(after, before).Ref
	var anchors []resource.Ref
	c.mu.Lock()
	if before != nil {
		for _, anchor := range anchorKeys(before) {
			anchors = append(anchors, anchor)
			if c.attached[anchor].Delete(ref).Len() == 0 {
				delete(c.attached, anchor)
			}
		}
	}
	if after != nil {
		for _, anchor := range anchorKeys(after) {
			anchors = append(anchors, anchor)
			if c.attached[anchor] == nil {
				c.attached[anchor] = sets.New[resource.Ref]()
			}
			c.attached[anchor].Insert(ref)
		}
	}
	if ref.GroupKind == resource.CRDKind && !listed {
		c.changedCRDs.Insert(ref)
		c.reviseSoon()
	}
	c.mu.Unlock()

	c.publish(Change{Topic: Source, Ref: ref, Listed: listed})
	for _, anchor := range anchors {
		c.publish(Change{Topic: Attached, Ref: anchor, Listed: listed})
	}
}

// anchorKeys files groundwork under its anchor's namespace as well.
func anchorKeys(source *mirror.Object) []resource.Ref {
	keys := slices.Clone(source.Anchors)
	for _, anchor := range source.Anchors {
		if resource.IsPrerequisite(anchor) {
			keys = append(keys, resource.Ref{Namespace: anchor.Namespace})
		}
	}
	return keys
}

func (c *Catalog) watched(kind schema.GroupKind) *watchedType {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.types[kind]
}

// Type returns the type config in force for a kind.
func (c *Catalog) Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig {
	if t := c.watched(kind); t != nil {
		return t.config
	}
	return nil
}

// Types returns every type config in force.
func (c *Catalog) Types() []*corev1alpha1.FederatedTypeConfig {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var configs []*corev1alpha1.FederatedTypeConfig
	for t := range maps.Values(c.types) {
		configs = append(configs, t.config)
	}
	return configs
}

// Listed reports whether a kind's sources are known.
func (c *Catalog) Listed(kind schema.GroupKind) bool {
	t := c.watched(kind)
	return t != nil && t.listed
}

// Listing reports whether a kind's sources have been neither listed nor found unlistable.
func (c *Catalog) Listing(kind schema.GroupKind) bool {
	t := c.watched(kind)
	return t != nil && !t.listed && t.sources.Failure() == nil
}

// Stored returns a source without decoding it.
func (c *Catalog) Stored(ref resource.Ref) *mirror.Object {
	if t := c.watched(ref.GroupKind); t != nil {
		return t.sources.Get(ref)
	}
	return nil
}

// AllStored returns the sources of a kind.
func (c *Catalog) AllStored(kind schema.GroupKind) []*mirror.Object {
	if t := c.watched(kind); t != nil {
		return t.sources.All()
	}
	return nil
}

// Source returns a source, which the caller may keep.
func (c *Catalog) Source(ref resource.Ref) *unstructured.Unstructured {
	return c.Stored(ref).Decode()
}

// HasSource reports whether a source exists.
func (c *Catalog) HasSource(ref resource.Ref) bool { return c.Stored(ref) != nil }

// Attached returns the sources anchored to an object.
func (c *Catalog) Attached(anchor resource.Ref) []resource.Ref {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.attached[anchor].UnsortedList()
}

// Groundwork returns the role bindings, webhooks and the like that are anchored in a namespace.
func (c *Catalog) Groundwork(namespace string) []resource.Ref {
	return c.Attached(resource.Ref{Namespace: namespace})
}
