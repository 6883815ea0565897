package snapshot

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Settings are those under which a command repeats the hub's decisions. Only the
// hub knows when a failover is due, so with these none is.
func Settings(now time.Time) decide.Settings {
	return decide.Settings{Now: now, HubStarted: now, FailoverAfter: time.Hour}
}

// World is a decide.World for questions about a few objects. If the contents lack an object
// that a decision looks up, World gets it from the hub and keeps the answer. It is not safe for concurrent use.
type World struct {
	*Contents
	// Err is the last failure to get something that may exist, since Decide last began.
	Err error

	ctx     context.Context
	hub     client.Reader
	fetched map[fetchKey]client.Object
	// source is what Decide was last asked about, and binding is the one stored for it.
	source  *unstructured.Unstructured
	binding corev1alpha1.Binding
}

type fetchKey struct {
	goType reflect.Type
	kind   string // set only for unstructured objects
	client.ObjectKey
}

// World completes the contents from hub, until ctx ends. It does not change them.
func (c *Contents) World(ctx context.Context, hub client.Reader) *World {
	return &World{Contents: c, ctx: ctx, hub: hub, fetched: map[fetchKey]client.Object{}}
}

// Decide makes the hub's next decision about a source, whose kind must have a type config. It calls
// no scheduler webhook, which perhaps only the hub can reach: Result.SkippedWebhook says if the hub will.
func (w *World) Decide(source *unstructured.Unstructured) (decide.Result, error) {
	w.source, w.binding, w.Err = source, corev1alpha1.Binding{}, nil
	if stored := w.Objects[resource.RefOf(source)]; stored != nil {
		w.binding = ptr.Deref(stored.GetSpec().Binding, w.binding)
	}
	settings := Settings(time.Now())
	settings.SkipWebhooks = true
	return decide.Federate(w.ctx, w, settings, resource.RefOf(source))
}

// fetch gets an object into empty. It returns nil if there is none, or if it cannot be read.
func fetch[T client.Object](w *World, namespace, name string, empty T) T {
	key := fetchKey{reflect.TypeOf(empty), empty.GetObjectKind().GroupVersionKind().Kind, client.ObjectKey{Namespace: namespace, Name: name}}
	if _, tried := w.fetched[key]; !tried {
		if err := w.hub.Get(w.ctx, key.ObjectKey, empty); err == nil {
			w.fetched[key] = empty
		} else if client.IgnoreNotFound(err) == nil {
			w.fetched[key] = nil
		} else {
			w.Err = err
		}
	}
	object, _ := w.fetched[key].(T)
	return object
}

// Namespace stands in for one that it cannot get with what the source's stored binding says of it.
func (w *World) Namespace(name string) *corev1.Namespace {
	if loaded := w.Namespaces[name]; loaded != nil {
		return loaded
	}
	namespace := fetch(w, "", name, &corev1.Namespace{})
	if namespace == nil && w.binding.Namespace == name && w.binding.Policy != nil {
		labels := map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: w.binding.Policy.Name}
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	}
	return namespace
}

func (w *World) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	if loaded := w.Contents.PropagationPolicy(namespace, name); loaded != nil {
		return loaded
	}
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	if policy = fetch(w, namespace, name, policy); policy == nil {
		return nil
	}
	return policy.GetSpec()
}

// AnyRollout cannot tell, since the contents may lack policies.
func (*World) AnyRollout() bool { return true }

// OverridePolicy returns an empty policy for one that it cannot get. Overrides have no say in where
// an object goes, but a missing policy would stop the decision. The hub reports that itself.
func (w *World) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	var policy corev1alpha1.GenericOverridePolicy = &corev1alpha1.OverridePolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterOverridePolicy{}
	}
	if policy = fetch(w, namespace, name, policy); policy == nil {
		return &corev1alpha1.OverridePolicySpec{}
	}
	return policy.GetSpec()
}

// Profile returns the default plugins for a profile that it cannot get. The hub reports a missing one itself.
func (w *World) Profile(name string) *corev1alpha1.SchedulingProfile {
	return cmp.Or(fetch(w, "", name, &corev1alpha1.SchedulingProfile{}), &corev1alpha1.SchedulingProfile{})
}

// Webhook assumes that every plugin that is not built in is a webhook. Decide calls none,
// so it need not read their configurations, which hold keys.
func (*World) Webhook(name string) (schedule.Webhook, error) {
	if slices.Contains(schedule.PluginNames(), name) {
		return nil, nil
	}
	return struct{ schedule.Webhook }{}, nil
}

func (w *World) Source(ref resource.Ref) *unstructured.Unstructured {
	if w.source != nil && resource.RefOf(w.source) == ref {
		return w.source
	}
	config, source := w.Type(ref.GroupKind), &unstructured.Unstructured{}
	if config == nil {
		return nil
	}
	source.SetGroupVersionKind(config.GVK())
	return fetch(w, ref.Namespace, ref.Name, source)
}

// HasSource asks the hub nothing, so it knows only of the sources that are propagated.
func (w *World) HasSource(ref resource.Ref) bool { return w.Objects[ref] != nil }
