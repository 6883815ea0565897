package admission

import (
	"context"
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// trial is the hub with one version of a policy, and the decisions that have been made under it so far.
// Unlike a decide.Snapshot it copies nothing, so its cost is that of the objects which are decided.
type trial struct {
	*preview
	settings  decide.Settings
	namespace string
	name      string
	// policy is nil for one that does not exist.
	policy *corev1alpha1.PropagationPolicySpec
	// decided has nil for a federated object that would go.
	decided map[resource.Ref]corev1alpha1.GenericFederatedObject
}

func newTrial(ctx context.Context, hub *hubState, namespace, name string, policy *corev1alpha1.PropagationPolicySpec) *trial {
	settings := hub.settings
	settings.Now = time.Now()
	return &trial{&preview{hubState: hub, ctx: ctx}, settings, namespace, name, policy, map[resource.Ref]corev1alpha1.GenericFederatedObject{}}
}

// decide makes the hub's next decision about a source, and keeps it. It reports false if that cannot be known here.
func (t *trial) decide(ref resource.Ref) (known bool) {
	if t.Type(ref.GroupKind) == nil {
		return true
	}
	result, err := decide.Federate(t.ctx, t, t.settings, ref)
	if err != nil || result.SkippedWebhook != "" {
		return false
	}
	t.decided[ref] = result.Object
	return true
}

// PropagationPolicy and OverridePolicy keep to the cache: a request for each of many objects would use up the time.
func (t *trial) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	if namespace == t.namespace && name == t.name {
		return t.policy
	}
	return t.Cache.PropagationPolicy(namespace, name)
}

func (t *trial) OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec {
	return t.Cache.OverridePolicy(namespace, name)
}

func (t *trial) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	if federated, found := t.decided[ref]; found {
		return federated
	}
	return t.Cache.Federated(ref)
}

func (t *trial) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	return slices.DeleteFunc(t.current(t.Cache.Needing(ref)), func(leader corev1alpha1.GenericFederatedObject) bool {
		return !slices.ContainsFunc(leader.GetSpec().Needs, func(need corev1alpha1.Need) bool { return resource.NeedRef(need) == ref })
	})
}

func (t *trial) Workloads(namespace string) []corev1alpha1.GenericFederatedObject {
	return t.current(t.Cache.Workloads(namespace))
}

// current replaces stored federated objects by what has been decided for them.
func (t *trial) current(stored []corev1alpha1.GenericFederatedObject) (objects []corev1alpha1.GenericFederatedObject) {
	for _, federated := range stored {
		if decided, found := t.decided[resource.SourceRef(federated)]; found {
			federated = decided
		}
		if federated != nil {
			objects = append(objects, federated)
		}
	}
	return objects
}
