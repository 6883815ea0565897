package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// trial is the hub with one change, and the decisions that have been made under it so far.
// Unlike a decide.Snapshot it copies nothing, so its cost is that of the objects which are decided.
type trial struct {
	*preview
	change
	// decided has nil for a federated object that would go.
	decided map[resource.Ref]corev1alpha1.GenericFederatedObject
	// unstaged are the sources that a policy with a rollout binds, and that are in no unit for lack of a namespace.
	unstaged sets.Set[resource.Ref]
	// workloads holds the answers of Workloads, which each Service or ConfigMap of a namespace asks for.
	workloads map[string][]corev1alpha1.GenericFederatedObject
}

// change is one version of a policy or of a namespace. The zero value leaves the hub as it is.
type change struct {
	policyKey types.NamespacedName
	// policy is nil for one that does not exist.
	policy    *corev1alpha1.PropagationPolicySpec
	namespace *corev1.Namespace
}

func newTrial(ctx context.Context, hub *hubState, c change) *trial {
	return &trial{
		preview: &preview{hubState: hub, ctx: ctx}, change: c, decided: map[resource.Ref]corev1alpha1.GenericFederatedObject{},
		unstaged: sets.New[resource.Ref](), workloads: map[string][]corev1alpha1.GenericFederatedObject{},
	}
}

// decide makes the hub's next decision about a source, and keeps it. It reports false if that cannot be known here.
func (t *trial) decide(ref resource.Ref) (known bool) {
	if t.Type(ref.GroupKind) == nil {
		return true
	}
	// What counts is where everything ends up, so no move waits for its handover.
	settings := t.currentSettings()
	settings.HandoverTimeout = 0
	result, err := decide.Federate(t.ctx, t, settings, ref)
	if err != nil || result.SkippedWebhook != "" {
		return false
	}
	if previous := t.Federated(ref); previous != nil && resource.IsWorkload(previous) {
		delete(t.workloads, ref.Namespace)
	}
	if t.decided[ref] = result.Object; result.Unstaged == decide.UnstagedWithoutNamespace {
		t.unstaged.Insert(ref)
	}
	return true
}

func (t *trial) Namespace(name string) *corev1.Namespace {
	if t.namespace != nil && name == t.namespace.Name {
		return t.namespace
	}
	return t.Cache.Namespace(name)
}

// PropagationPolicy and OverridePolicy keep to the cache: a request for each of many objects would use up the time.
func (t *trial) PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec {
	if namespace == t.policyKey.Namespace && name == t.policyKey.Name {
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
		return !resource.HasNeed(leader.GetSpec().Needs, ref)
	})
}

func (t *trial) Workloads(namespace string) []corev1alpha1.GenericFederatedObject {
	if _, known := t.workloads[namespace]; !known {
		t.workloads[namespace] = t.current(t.Cache.Workloads(namespace))
	}
	return t.workloads[namespace]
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
