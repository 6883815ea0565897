// Package drain reports what a drained member still runs, and whether waiting will change that.
package drain

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/snapshot"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// State says whether an object will leave.
type State string

// An object stays because it was told to, and is stuck because it cannot be moved.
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

// Remaining lists what policies and Placements still have in a member.
func Remaining(ctx context.Context, hub client.Reader, member string) ([]Item, error) {
	contents, err := snapshot.Load(ctx, hub, "", snapshot.PlacementKinds()...)
	if err != nil || contents.Member(member) == nil {
		return nil, err
	}
	world := contents.World(ctx, hub)
	var items []Item
	for ref, federated := range contents.Objects {
		if ref.GroupKind == resource.NamespaceKind || !resource.IsInvolved(federated.GetSpec(), member) {
			continue
		}
		state, message, err := stateIn(ctx, hub, world, federated, member)
		if err != nil {
			return nil, fmt.Errorf("inspect %s: %w", ref, err)
		}
		if propagation := health.Propagation(federated); propagation.State == health.Failing && state == Moving {
			state, message = Stuck, "cannot move: "+propagation.Message
		}
		entries := federated.GetStatus().Clusters
		if i := slices.IndexFunc(entries, health.DeliveryFailed); i >= 0 && state == Moving {
			message += fmt.Sprintf("; %s reports %s: %s", entries[i].Cluster, entries[i].Status, entries[i].Message)
		}
		if state != "" {
			items = append(items, Item{path.Join(ref.Namespace, strings.ToLower(ref.Kind), ref.Name), state, message})
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Object, b.Object) })
	return items, nil
}

// stateIn says whether an object will leave member. It returns no state for an object that only follows others.
func stateIn(ctx context.Context, hub client.Reader, world *snapshot.World, federated corev1alpha1.GenericFederatedObject, member string) (State, string, error) {
	spec := federated.GetSpec()
	byPolicy, byPlacement := resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(member), resource.PlacedBy(spec, corev1alpha1.PlacementController).Has(member)
	switch {
	case !resource.IsPlaced(spec, member) && world.Member(member).IsReady():
		return Moving, "being removed", nil
	case !resource.IsPlaced(spec, member):
		return Stays, "will be removed when the member is back", nil
	case resource.PlacedBy(spec, resource.HandoverController).Has(member):
		return Moving, "waiting for its replacements to be ready", nil
	case !byPolicy && !byPlacement:
		return "", "", nil
	}

	// The template stands in for the source once it has the labels and annotations that instruct the hub.
	source, err := spec.TemplateObject()
	if err != nil {
		return "", "", err
	}
	source.SetLabels(labels.Merge(source.GetLabels(), federated.GetLabels()))
	source.SetAnnotations(labels.Merge(source.GetAnnotations(), federated.GetAnnotations()))
	if resource.RunsOnce(source) {
		if err := hub.Get(ctx, client.ObjectKeyFromObject(source), source); err != nil || resource.Finished(source) {
			return Stays, "stays: it has finished", client.IgnoreNotFound(err)
		}
	}
	if i := slices.IndexFunc(spec.Problems, decide.KeepsLastPlacement); i >= 0 {
		return Stuck, "cannot move: " + spec.Problems[i].Message, nil
	}
	if !byPolicy {
		for _, placement := range world.Placements {
			scheduled := placement.Condition(schedulingv1alpha1.PlacementScheduled)
			if placement.Status.SelectedCluster == member && scheduled != nil && scheduled.Status == corev1.ConditionFalse {
				return Stuck, fmt.Sprintf("cannot move: Placement %s: %s", placement.Name, scheduled.Message), nil
			}
		}
		return Moving, "waiting for its namespace to run elsewhere", nil
	}
	if spec.Binding == nil || spec.Binding.Policy == nil || world.Type(source.GroupVersionKind().GroupKind()) == nil {
		return Stays, "stays: no policy decides for it", nil
	}

	// The hub may not have seen the drain yet, so its stored decision proves nothing.
	next, err := world.Decide(source)
	switch {
	case err != nil:
		return "", "", err
	case keeps(next, member):
		return Stays, "stays: its policy tolerates the drain, or does not let it move", nil
	case world.Err != nil:
		return Moving, fmt.Sprintf("waiting for a decision, which cannot be foreseen: %v", world.Err), nil
	}
	return Moving, "waiting for a decision", nil
}

// keeps reports whether scheduling ran to its end and chose member.
func keeps(result decide.Result, member string) bool {
	if result.Object == nil || result.SkippedWebhook != "" {
		return false
	}
	spec := result.Object.GetSpec()
	return resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(member) && !slices.ContainsFunc(spec.Problems, decide.KeepsLastPlacement)
}
