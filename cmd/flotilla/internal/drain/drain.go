// Package drain decides what a drained member still runs, and whether waiting will change that.
package drain

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// State says whether an object will leave.
type State string

// An object stays because it was told to, and is stuck because it has nowhere to go.
const (
	Moving State = "Moving"
	Stays  State = "Stays"
	Stuck  State = "Stuck"
)

// Item is one object that the member still has.
type Item struct {
	// Object is namespace/kind/name.
	Object  string `json:"object"`
	State   State  `json:"state"`
	Message string `json:"message"`
}

// Report is how a drain ended.
type Report struct {
	Member    string `json:"member"`
	Remaining []Item `json:"remaining,omitempty"`
}

// Federated lists the federated objects of a namespace, or with "", all of both scopes.
func Federated(ctx context.Context, hub client.Reader, namespace string) ([]corev1alpha1.GenericFederatedObject, error) {
	var namespaced corev1alpha1.FederatedObjectList
	var clusterWide corev1alpha1.ClusterFederatedObjectList
	err := hub.List(ctx, &namespaced, client.InNamespace(namespace))
	if err == nil && namespace == "" {
		err = hub.List(ctx, &clusterWide)
	}
	var all []corev1alpha1.GenericFederatedObject
	for i := range namespaced.Items {
		all = append(all, &namespaced.Items[i])
	}
	for i := range clusterWide.Items {
		all = append(all, &clusterWide.Items[i])
	}
	return all, err
}

// inspection is one look at the hub.
type inspection struct {
	hub        client.Reader
	member     *corev1alpha1.FederatedCluster
	members    []*corev1alpha1.FederatedCluster
	types      corev1alpha1.FederatedTypeConfigList
	placements schedulingv1alpha1.PlacementList
}

// Remaining lists what policies and Placements still have in a member.
func Remaining(ctx context.Context, hub client.Reader, member string) ([]Item, error) {
	in := inspection{hub: hub}
	var members corev1alpha1.FederatedClusterList
	for _, list := range []client.ObjectList{&members, &in.types, &in.placements} {
		if err := hub.List(ctx, list); err != nil {
			return nil, err
		}
	}
	for i := range members.Items {
		if in.members = append(in.members, &members.Items[i]); members.Items[i].Name == member {
			in.member = &members.Items[i]
		}
	}
	all, err := Federated(ctx, hub, "")
	if err != nil || in.member == nil {
		return nil, err
	}

	var items []Item
	for _, federated := range all {
		ref := resource.SourceRef(federated)
		if ref.GroupKind == resource.NamespaceKind || !resource.IsInvolved(federated.GetSpec(), member) {
			continue
		}
		state, message, err := in.judge(ctx, federated)
		if err != nil {
			return nil, fmt.Errorf("inspect %s: %w", ref, err)
		}
		if state != "" {
			items = append(items, Item{path.Join(ref.Namespace, strings.ToLower(ref.Kind), ref.Name), state, message})
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Object, b.Object) })
	return items, nil
}

// judge returns no state for what only accompanies other objects.
func (in *inspection) judge(ctx context.Context, federated corev1alpha1.GenericFederatedObject) (State, string, error) {
	spec, name := federated.GetSpec(), in.member.Name
	byPolicy, byPlacement := resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(name), resource.PlacedBy(spec, corev1alpha1.PlacementController).Has(name)
	switch {
	case !resource.IsPlaced(spec, name) && in.member.IsReady():
		return Moving, "being removed", nil
	case !resource.IsPlaced(spec, name):
		return Stays, "will be removed when the member is back", nil
	case resource.PlacedBy(spec, resource.HandoverController).Has(name):
		return Moving, "waiting for its replacements to be ready", nil
	case !byPolicy && !byPlacement:
		return "", "", nil
	}

	source, err := spec.TemplateObject()
	if err != nil {
		return "", "", err
	}
	if resource.RunsOnce(source) {
		if err := in.hub.Get(ctx, client.ObjectKeyFromObject(source), source); err != nil || resource.Finished(source) {
			return Stays, "stays: it has finished", client.IgnoreNotFound(err)
		}
	}
	if i := slices.IndexFunc(spec.Problems, decide.KeepsLastPlacement); i >= 0 {
		return Stuck, "cannot move: " + spec.Problems[i].Message, nil
	}
	if byPolicy {
		return in.judgePolicy(ctx, federated, source)
	}
	for _, placement := range in.placements.Items {
		scheduled := placement.Condition(schedulingv1alpha1.PlacementScheduled)
		if placement.Status.SelectedCluster == name && scheduled != nil && scheduled.Status == corev1.ConditionFalse {
			return Stuck, fmt.Sprintf("cannot move: Placement %s: %s", placement.Name, scheduled.Message), nil
		}
	}
	return Moving, "waiting for its namespace to run elsewhere", nil
}

// judgePolicy asks the scheduler itself, so that tolerations and stickiness are read as the hub reads them.
func (in *inspection) judgePolicy(ctx context.Context, federated corev1alpha1.GenericFederatedObject, source *unstructured.Unstructured) (State, string, error) {
	const undecided = "waiting for a decision"
	spec := federated.GetSpec()
	kind := slices.IndexFunc(in.types.Items, func(c corev1alpha1.FederatedTypeConfig) bool { return c.GVK() == source.GroupVersionKind() })
	if spec.Binding == nil || spec.Binding.Policy == nil || kind < 0 {
		return Stays, "stays: no policy decides for it", nil
	}
	named := spec.Binding.Policy
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	if named.Namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	if err := in.hub.Get(ctx, client.ObjectKey{Namespace: named.Namespace, Name: named.Name}, policy); err != nil {
		return Moving, undecided, client.IgnoreNotFound(err)
	}

	source.SetAnnotations(federated.GetAnnotations())
	outcome, err := schedule.Decide(ctx, schedule.Input{
		Source: source, Type: &in.types.Items[kind], PolicyKind: named.Kind, PolicyName: named.Name, Policy: policy.GetSpec(),
		Members: in.members, Previous: spec.Decision, Now: time.Now(),
	})
	if err != nil || outcome.Decision == nil || slices.ContainsFunc(outcome.Problems, decide.KeepsLastPlacement) {
		return Moving, undecided, err
	}
	for _, member := range outcome.Decision.Members {
		if member.Cluster == in.member.Name && member.Chosen {
			return Stays, "stays: its policy tolerates the drain, or does not let it move", nil
		}
	}
	return Moving, undecided, nil
}
