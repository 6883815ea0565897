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
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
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
	c.changedCRDs = sets.New[decide.Ref]()
	c.mu.Unlock()

	after := map[schema.GroupKind]*watchedType{}
	settled = true
	for kind, config := range InForce(all[*corev1alpha1.FederatedTypeConfig](c.configs.List())) {
		next := &watchedType{config: config}
		// A kind whose CRD has just arrived need not wait out the failed watch's backoff.
		if old := before[kind]; old != nil && sameSources(old.config, config) && (old.sources.Failure() == nil || !changedCRDs.Has(decide.CRDRef(config))) {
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
			c.publish(Change{Topic: Type, Ref: decide.Ref{GroupKind: kind}})
		}
	}
	return settled, nil
}

func sameSources(a, b *corev1alpha1.FederatedTypeConfig) bool {
	const anchor = corev1alpha1.ScaleTargetRefPathAnnotation
	return a.Spec.SourceType == b.Spec.SourceType && a.Annotations[anchor] == b.Annotations[anchor]
}

// InForce picks one type config for each kind: the oldest.
func InForce(configs []*corev1alpha1.FederatedTypeConfig) map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig {
	byKind := map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{}
	for _, config := range configs {
		kind := config.GVK().GroupKind()
		if rival := byKind[kind]; rival == nil || cmp.Or(config.CreationTimestamp.Compare(rival.CreationTimestamp.Time), cmp.Compare(config.Name, rival.Name)) < 0 {
			byKind[kind] = config
		}
	}
	return byKind
}

func (c *Catalog) sourceChanged(before, after *mirror.Object, listed bool) {
	ref := cmp.Or(after, before).Ref
	var anchors []decide.Ref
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
				c.attached[anchor] = sets.New[decide.Ref]()
			}
			c.attached[anchor].Insert(ref)
		}
	}
	if ref.GroupKind == decide.CRDKind && !listed {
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
func anchorKeys(source *mirror.Object) []decide.Ref {
	keys := slices.Clone(source.Anchors)
	for _, anchor := range source.Anchors {
		if decide.Groundwork(anchor) {
			keys = append(keys, decide.Ref{Namespace: anchor.Namespace})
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
func (c *Catalog) Stored(ref decide.Ref) *mirror.Object {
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
func (c *Catalog) Source(ref decide.Ref) *unstructured.Unstructured {
	return c.Stored(ref).Decode()
}

// Attached returns the sources anchored to an object.
func (c *Catalog) Attached(anchor decide.Ref) []decide.Ref {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.attached[anchor].UnsortedList()
}

// Groundwork returns the role bindings, webhooks and the like that are anchored in a namespace.
func (c *Catalog) Groundwork(namespace string) []decide.Ref {
	return c.Attached(decide.Ref{Namespace: namespace})
}
