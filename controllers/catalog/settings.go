package catalog

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Namespace finds a namespace of the hub.
func (c *Catalog) Namespace(name string) *corev1.Namespace {
	return get[*corev1.Namespace](c.namespaces, "", name)
}

// Namespaces returns every namespace of the hub, in no order.
func (c *Catalog) Namespaces() []*corev1.Namespace {
	return all[*corev1.Namespace](c.namespaces.List())
}

// Placements returns every Placement, in no order.
func (c *Catalog) Placements() []*schedulingv1alpha1.Placement {
	return all[*schedulingv1alpha1.Placement](c.placements.List())
}

// Locations returns every Location, in no order.
func (c *Catalog) Locations() []*schedulingv1alpha1.Location {
	return all[*schedulingv1alpha1.Location](c.locations.List())
}

// PropagationPolicy finds a policy, the cluster-wide one if namespace is empty.
func (c *Catalog) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	policy, _ := c.PolicyWithSwitch(namespace, name)
	return policy
}

func policyIndex(policy client.Object) []string {
	if policy.(corev1alpha1.GenericPropagationPolicy).GetSpec().Rollout == nil {
		return nil
	}
	return []string{"rollout"}
}

// AnyRollout reports whether any policy has a rollout.
func (c *Catalog) AnyRollout() bool {
	return len(c.propagation.namespaced.IndexKeys())+len(c.propagation.cluster.IndexKeys()) > 0
}

// OverridePolicy finds a policy, the cluster-wide one if namespace is empty.
func (c *Catalog) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	if policy := get[corev1alpha1.GenericOverridePolicy](c.overrides.in(namespace), namespace, name); policy != nil {
		return policy.GetSpec()
	}
	return nil
}

// Policy finds a policy of either kind, as a Setting names it.
func (c *Catalog) Policy(ref resource.Ref) client.Object {
	if ref.GroupKind == OverridePolicyKind {
		return get[client.Object](c.overrides.in(ref.Namespace), ref.Namespace, ref.Name)
	}
	return get[client.Object](c.propagation.in(ref.Namespace), ref.Namespace, ref.Name)
}

// Policies names every policy.
func (c *Catalog) Policies() (refs []resource.Ref) {
	for kind, stores := range map[schema.GroupKind]scopedStores{PropagationPolicyKind: c.propagation, OverridePolicyKind: c.overrides} {
		for _, policy := range stores.list() {
			refs = append(refs, resource.Ref{GroupKind: kind, Namespace: policy.GetNamespace(), Name: policy.GetName()})
		}
	}
	return refs
}

// Profile finds a scheduling profile.
func (c *Catalog) Profile(name string) *corev1alpha1.SchedulingProfile {
	return get[*corev1alpha1.SchedulingProfile](c.profiles, "", name)
}

// Webhook returns a client for a scheduler webhook, or nil if none has that name.
func (c *Catalog) Webhook(name string) (schedule.Webhook, error) {
	config := get[*corev1alpha1.SchedulerPluginWebhookConfiguration](c.webhookConfigs, "", name)
	if config == nil {
		return nil, nil
	}
	return c.webhooks.For(config)
}

// Names lists the policies, profiles, webhooks or type configs of a kind in a namespace.
func (c *Catalog) Names(kind, namespace string) []string {
	objects := map[string]*store{
		"PropagationPolicy": c.propagation.namespaced, "ClusterPropagationPolicy": c.propagation.cluster,
		"OverridePolicy": c.overrides.namespaced, "ClusterOverridePolicy": c.overrides.cluster,
		TypeConfigKind.Kind: c.configs, ProfileKind.Kind: c.profiles, WebhookKind.Kind: c.webhookConfigs,
	}[kind]
	var names []string
	for _, object := range objects.List() {
		if namespace == "" || object.GetNamespace() == namespace {
			names = append(names, object.GetName())
		}
	}
	return names
}
