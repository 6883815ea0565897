package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// preview is the hub as it will be once a request's object is stored. A policy or profile that the
// cache lacks is read from the API server, since it is often applied just before the objects that name it.
type preview struct {
	*hubState
	decide.Foreseen
	ctx    context.Context
	source *unstructured.Unstructured
}

func (p *preview) Source(ref resource.Ref) *unstructured.Unstructured {
	if p.source != nil && ref == resource.RefOf(p.source) {
		return p.source
	}
	return p.Cache.Source(ref)
}

func (p *preview) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	if p.source != nil && ref == resource.RefOf(p.source) {
		return p.federatedOf(ref, p.source)
	}
	return p.Cache.Federated(ref)
}

// federatedOf leaves out the federated object of an earlier source of the same name, which is about to go.
func (h *hubState) federatedOf(ref resource.Ref, source metav1.Object) corev1alpha1.GenericFederatedObject {
	if stored := h.Federated(ref); stored != nil && !decide.Replaces(source, stored) {
		return stored
	}
	return nil
}

func (p *preview) found(namespace, name string, object client.Object) bool {
	return p.live.Get(p.ctx, client.ObjectKey{Namespace: namespace, Name: name}, object) == nil
}

func (p *preview) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	if cached := p.Cache.PropagationPolicy(namespace, name); cached != nil || !p.found(namespace, name, policy) {
		return cached
	}
	return policy.GetSpec()
}

func (p *preview) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	var policy corev1alpha1.GenericOverridePolicy = &corev1alpha1.OverridePolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterOverridePolicy{}
	}
	if cached := p.Cache.OverridePolicy(namespace, name); cached != nil || !p.found(namespace, name, policy) {
		return cached
	}
	return policy.GetSpec()
}

func (p *preview) Profile(name string) *corev1alpha1.SchedulingProfile {
	profile := &corev1alpha1.SchedulingProfile{}
	if cached := p.Cache.Profile(name); cached != nil || !p.found("", name, profile) {
		return cached
	}
	return profile
}

func (*preview) Observe(string, resource.Ref) decide.Observation {
	return decide.Observation{}
}

func (*preview) Claims(_, _ string) decide.Claims {
	return decide.Claims{}
}

func (*preview) Pods(_, _ string) ([]*corev1.Pod, bool) {
	return nil, false
}
