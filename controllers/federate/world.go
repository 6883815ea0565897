package federate

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// world is one decision's view of the hub and the members. It notes what is
// read, and holds still the parts that the decision's write depends on.
type world struct {
	c      *Controller
	ref    resource.Ref
	config *corev1alpha1.FederatedTypeConfig
	source *unstructured.Unstructured
	// listed says that the sources of the kind are known, so that a nil source does not exist.
	listed bool
	stored corev1alpha1.GenericFederatedObject
	// tombstone stands in for stored while that is nil.
	tombstone corev1alpha1.GenericFederatedObject
	members   []*corev1alpha1.FederatedCluster
	// profile is the scheduling profile that the decision read.
	profile string
	// switches has the first answer about each propagation policy and namespace that the decision read.
	switches map[resource.Ref]catalog.Switch
}

func (c *Controller) newWorld(ref resource.Ref) *world {
	c.readers.Forget(ref)
	source, config, listed := c.Catalog.Lookup(ref)
	w := &world{c: c, ref: ref, config: config, listed: listed, source: source.Decode(), switches: map[resource.Ref]catalog.Switch{}}
	// The federated object may have been deleted before the hub started, or before its source was listed.
	c.tombstones.observe(source, c.Catalog.Federated(ref))
	w.stored, w.tombstone = c.tombstones.get(c.Catalog, ref)
	if w.tombstone != nil && w.stored != nil && w.stored.GetUID() != w.tombstone.GetUID() {
		c.dropTombstone(w)
	}
	return w
}

// finish notes what the result, and not a read, makes the source depend on.
func (w *world) finish(result decide.Result) {
	if w.source == nil && w.stored == nil {
		w.c.readers.Forget(w.ref)
	}
	// Free capacity never moves anything, but may be what an unplaced object waits for.
	if result.Object != nil && slices.ContainsFunc(result.Object.GetSpec().Problems, decide.WaitsForRoom) {
		// A change since the members were read has found no reader to queue.
		if now := w.read(catalog.Capacity, resource.Ref{}).Members(); w.members != nil && !slices.Equal(now, w.members) {
			w.c.queue.Add(queue.Backlog, w.ref)
		}
	}
}

// membersLag reports whether a result would send out an edit, or make a new decision, on an outdated view of the members.
// The change that it missed has the source decided again.
func (w *world) membersLag(ctx context.Context, result decide.Result) (bool, error) {
	if w.members == nil || w.source == nil || result.Object == nil || result.Deleted {
		return false, nil
	}
	if w.stored != nil {
		was, is := w.stored.GetSpec(), result.Object.GetSpec()
		if sameContent(was, is) && equality.Semantic.DeepEqual(was.Decision, is.Decision) {
			return false, nil
		}
	}
	return w.c.Catalog.MembersLag(ctx, w.members, w.source.GetResourceVersion())
}

func sameContent(a, b *corev1alpha1.GenericFederatedObjectSpec) bool {
	return bytes.Equal(a.Template.Raw, b.Template.Raw) && equality.Semantic.DeepEqual(a.Overrides, b.Overrides)
}

func (w *world) read(topic catalog.Topic, ref resource.Ref) *catalog.Catalog {
	w.c.readers.Add(w.ref, topic, ref)
	return w.c.Catalog
}

func (w *world) setting(kind schema.GroupKind, namespace, name string) *catalog.Catalog {
	return w.read(catalog.Setting, resource.Ref{GroupKind: kind, Namespace: namespace, Name: name})
}

func (w *world) Members() []*corev1alpha1.FederatedCluster {
	if w.members == nil {
		w.members = w.read(catalog.Members, resource.Ref{}).Members()
	}
	return w.members
}

func (w *world) Namespace(name string) *corev1.Namespace {
	namespace := w.setting(resource.NamespaceKind, "", name).Namespace(name)
	w.noteSwitch(resource.Ref{GroupKind: resource.NamespaceKind, Name: name}, catalog.SwitchOfNamespace(namespace))
	return namespace
}

func (w *world) Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig {
	if kind == w.ref.GroupKind {
		return w.config
	}
	return w.read(catalog.Type, resource.Ref{GroupKind: kind}).Type(kind)
}

func (w *world) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	policy, seen := w.setting(catalog.PropagationPolicyKind, namespace, name).PolicyWithSwitch(namespace, name)
	w.noteSwitch(resource.Ref{GroupKind: catalog.PropagationPolicyKind, Namespace: namespace, Name: name}, seen)
	return policy
}

func (w *world) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	return w.setting(catalog.OverridePolicyKind, namespace, name).OverridePolicy(namespace, name)
}

func (w *world) Profile(name string) *corev1alpha1.SchedulingProfile {
	w.profile = name
	return w.setting(catalog.ProfileKind, "", name).Profile(name)
}

func (w *world) Names(kind, namespace string) []string {
	return w.setting(schema.GroupKind{Kind: strings.TrimPrefix(kind, "Cluster")}, namespace, "").Names(kind, namespace)
}

func (w *world) Webhook(name string) (schedule.Webhook, error) {
	return w.setting(catalog.WebhookKind, "", name).Webhook(name)
}

func (w *world) MultiClusterService(namespace, name string) *networkingv1alpha1.MultiClusterService {
	return w.setting(catalog.MultiClusterServiceKind, namespace, name).MultiClusterService(namespace, name)
}

func (w *world) Source(ref resource.Ref) *unstructured.Unstructured {
	if ref == w.ref {
		return w.source
	}
	return w.read(catalog.Source, ref).Source(ref)
}

func (w *world) HasSource(ref resource.Ref) bool { return w.read(catalog.Source, ref).HasSource(ref) }

func (w *world) SourcesOfKind(kind schema.GroupKind) []resource.Ref {
	return w.read(catalog.Source, resource.Ref{GroupKind: kind}).SourcesOfKind(kind)
}

func (w *world) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	if ref == w.ref {
		return cmp.Or(w.stored, w.tombstone)
	}
	return cmp.Or(w.c.tombstones.get(w.read(catalog.Federated, ref), ref))
}

// Needing notes nothing: a leader's change queues its needs directly.
func (w *world) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	return w.c.tombstones.needing(w.c.Catalog, ref)
}

// Workloads notes nothing: a decision reads by name those that it waits for.
func (w *world) Workloads(namespace string) []corev1alpha1.GenericFederatedObject {
	return w.c.Catalog.Workloads(namespace)
}

func (w *world) Attached(ref resource.Ref) []resource.Ref {
	return w.read(catalog.Attached, ref).Attached(ref)
}

func (w *world) Observe(member string, ref resource.Ref) decide.Observation {
	w.read(topicCopies, ref)
	federated := w.Federated(ref)
	if federated == nil {
		return decide.Observation{}
	}
	seen := w.c.Copies.State(member, ref, federated)
	return decide.Observation{
		Reachable: seen.Reachable, Tried: seen.Tried, Delivered: seen.Status == corev1alpha1.ClusterPropagationOK,
		Current: seen.Current(), Gone: seen.Gone, AwaitsStage: seen.View.AwaitsStage(), Copy: seen.Copy.Decode(),
	}
}

func (w *world) Claims(member, namespace string) decide.Claims {
	w.read(topicClaims, resource.Ref{})
	w.read(topicClaims, resource.Ref{Namespace: namespace})
	return w.c.Fleet.Claims(member, namespace)
}

func (w *world) Pods(member, namespace string) ([]*corev1.Pod, bool) {
	w.read(topicPods, resource.Ref{Namespace: namespace})
	session, reachable := w.c.Fleet.Get(member)
	if !reachable {
		return nil, false
	}
	return session.Pods(namespace)
}
