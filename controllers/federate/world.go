package federate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// world is one decision's view of the hub and the members. It notes what is
// read, and holds still the parts that the decision's write depends on.
type world struct {
	c       *Controller
	ref     resource.Ref
	config  *corev1alpha1.FederatedTypeConfig
	source  *unstructured.Unstructured
	stored  corev1alpha1.GenericFederatedObject
	members []*corev1alpha1.FederatedCluster
}

func (c *Controller) newWorld(ref resource.Ref, config *corev1alpha1.FederatedTypeConfig) *world {
	c.readers.forget(ref)
	return &world{c: c, ref: ref, config: config, source: c.Catalog.Source(ref), stored: c.Catalog.Federated(ref)}
}

func (w *world) finish(result decide.Result) {
	if w.source == nil && w.stored == nil {
		w.c.readers.forget(w.ref)
	}
	// Free capacity never moves anything, but may be what an unplaced object waits for.
	if result.Object != nil && slices.ContainsFunc(result.Object.GetSpec().Problems, decide.WaitsForRoom) {
		w.read(catalog.Capacity, resource.Ref{})
	}
}

func (w *world) read(topic catalog.Topic, ref resource.Ref) *catalog.Catalog {
	w.c.readers.add(w.ref, fact{topic, ref})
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
	return w.setting(resource.NamespaceKind, "", name).Namespace(name)
}

func (w *world) Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig {
	if kind == w.ref.GroupKind {
		return w.config
	}
	return w.read(catalog.Type, resource.Ref{GroupKind: kind}).Type(kind)
}

func (w *world) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	return w.setting(catalog.PropagationPolicyKind, namespace, name).PropagationPolicy(namespace, name)
}

func (w *world) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	return w.setting(catalog.OverridePolicyKind, namespace, name).OverridePolicy(namespace, name)
}

func (w *world) Profile(name string) *corev1alpha1.SchedulingProfile {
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

func (w *world) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	if ref == w.ref {
		return w.stored
	}
	return w.read(catalog.Federated, ref).Federated(ref)
}

// Needing notes nothing: a leader's change queues its needs directly.
func (w *world) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	return w.c.Catalog.Needing(ref)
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
	seen := w.c.Deliverer.Sight(member, ref, federated)
	return decide.Observation{Reachable: seen.Reachable, Current: seen.Current(), Gone: seen.Gone, Copy: seen.Copy.Decode()}
}

func (w *world) Pods(member, namespace string) ([]*corev1.Pod, bool) {
	w.read(topicPods, resource.Ref{Namespace: namespace})
	session, reachable := w.c.Fleet.Get(member)
	if !reachable || !session.PodsSynced() {
		return nil, false
	}
	return session.Pods(namespace), true
}
