package admission

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var errNotAsked = errors.New("it is not asked during admission")

// preview is the world as it will be once one request's object is stored.
type preview struct {
	*hub
	ctx    context.Context
	source *unstructured.Unstructured
}

func (p *preview) Source(ref resource.Ref) *unstructured.Unstructured {
	if p.source != nil && ref == resource.RefOf(p.source) {
		return p.source
	}
	return p.hub.Source(ref)
}

func (p *preview) found(namespace, name string, object client.Object) bool {
	return p.live.Get(p.ctx, client.ObjectKey{Namespace: namespace, Name: name}, object) == nil
}

func (p *preview) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	if cached := p.hub.PropagationPolicy(namespace, name); cached != nil || !p.found(namespace, name, policy) {
		return cached
	}
	return policy.GetSpec()
}

func (p *preview) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	var policy corev1alpha1.GenericOverridePolicy = &corev1alpha1.OverridePolicy{}
	if namespace == "" {
		policy = &corev1alpha1.ClusterOverridePolicy{}
	}
	if cached := p.hub.OverridePolicy(namespace, name); cached != nil || !p.found(namespace, name, policy) {
		return cached
	}
	return policy.GetSpec()
}

func (p *preview) Profile(name string) *corev1alpha1.SchedulingProfile {
	profile := &corev1alpha1.SchedulingProfile{}
	if cached := p.hub.Profile(name); cached != nil || !p.found("", name, profile) {
		return cached
	}
	return profile
}

func (p *preview) Webhook(name string) (schedule.Webhook, error) {
	if webhook, err := p.hub.Webhook(name); webhook == nil {
		return nil, err
	}
	return nil, errNotAsked
}

func (*preview) Observe(string, resource.Ref) decide.Observation {
	return decide.Observation{}
}

func (*preview) Pods(_, _ string) ([]*corev1.Pod, bool) {
	return nil, false
}
