package catalog

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mostSwitchesKept bounds the answers that are kept. They only serve a burst of edits.
const mostSwitchesKept = 1024

// Switch identifies what steers objects in a policy or a namespace: the one's spec, and the other's default policy.
// The zero value is for one that has nothing, or does not exist.
type Switch struct {
	uid           types.UID
	generation    int64
	defaultPolicy string
}

// PolicyWithSwitch is PropagationPolicy, with the Switch of that very answer.
func (c *Catalog) PolicyWithSwitch(namespace, name string) (*corev1alpha1.PropagationPolicySpec, Switch) {
	if policy := get[corev1alpha1.GenericPropagationPolicy](c.propagation.in(namespace), namespace, name); policy != nil {
		return policy.GetSpec(), switchOfPolicy(policy)
	}
	return nil, Switch{}
}

func switchOfPolicy(policy client.Object) Switch {
	return Switch{uid: policy.GetUID(), generation: policy.GetGeneration()}
}

// SwitchOfNamespace takes a namespace that may be nil.
func SwitchOfNamespace(namespace *corev1.Namespace) Switch {
	if namespace == nil {
		return Switch{}
	}
	return Switch{defaultPolicy: namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel]}
}

// switchAnswers are what the API server last said of each setting.
type switchAnswers struct {
	mu    sync.Mutex
	byRef map[resource.Ref]switchAnswer
}

type switchAnswer struct {
	Switch
	// version is a resource version that the hub's store had reached before it answered.
	version string
}

// SwitchLags reports whether seen, an earlier answer about a propagation policy or a namespace, lacks a change that came
// before the catalog's version of a source, or before the latest override policy. If so, topic Setting tells of it.
//
// Each kind has a watch of its own, so the catalog may see an edit ahead of the placement or the rollout that the user set first.
func (c *Catalog) SwitchLags(ctx context.Context, setting resource.Ref, seen Switch, source client.Object) (bool, error) {
	needed := source.GetResourceVersion()
	for _, s := range []*store{c.overrides.namespaced, c.overrides.cluster, c.namespaces} {
		needed = newerOf(needed, s.Version())
	}
	c.switches.mu.Lock()
	answer, asked := c.switches.byRef[setting]
	c.switches.mu.Unlock()
	if asked && answer.Switch == seen && !isOlder(answer.version, needed) {
		return false, nil
	}

	// One answer serves every edit of the kind that the catalog has seen so far.
	answer.version = newerOf(needed, c.watched(source.GetObjectKind().GroupVersionKind().GroupKind()).sources.Version())
	var err error
	if answer.Switch, err = c.getSwitch(ctx, setting); err != nil {
		return false, fmt.Errorf("the hub cannot read the latest state of %s: %w", setting, err)
	}
	c.switches.mu.Lock()
	defer c.switches.mu.Unlock()
	if c.switches.byRef == nil || len(c.switches.byRef) >= mostSwitchesKept {
		c.switches.byRef = map[resource.Ref]switchAnswer{}
	}
	c.switches.byRef[setting] = answer
	return answer.Switch != seen, nil
}

// getSwitch asks the API server.
func (c *Catalog) getSwitch(ctx context.Context, setting resource.Ref) (Switch, error) {
	key := client.ObjectKey{Namespace: setting.Namespace, Name: setting.Name}
	if setting.GroupKind == resource.NamespaceKind {
		namespace := &corev1.Namespace{}
		err := c.client.Get(ctx, key, namespace)
		return SwitchOfNamespace(namespace), client.IgnoreNotFound(err)
	}
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	if setting.Namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	err := c.client.Get(ctx, key, policy)
	return switchOfPolicy(policy), client.IgnoreNotFound(err)
}
