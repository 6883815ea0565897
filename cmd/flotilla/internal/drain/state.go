package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const awaitingDecision = "waiting for a decision"

// inspection is one look at a drained member.
type inspection struct {
	hub    client.Reader
	world  *snapshot.World
	member *corev1alpha1.FederatedCluster
}

// stateOf says whether an object will leave the member. It returns no state for one that is not there, or only follows others.
func (in inspection) stateOf(ctx context.Context, federated corev1alpha1.GenericFederatedObject) (State, string, error) {
	spec := federated.GetSpec()
	placedBy := func(controller string) bool { return resource.PlacedBy(spec, controller).Has(in.member.Name) }
	switch {
	case !resource.IsPlaced(spec, in.member.Name):
		state, message := in.departure(federated)
		return state, message, nil
	case placedBy(resource.HandoverController):
		return Moving, "waiting for its replacements to be ready", nil
	case placedBy(corev1alpha1.SchedulerController) || placedBy(corev1alpha1.PlacementController):
		return in.stateOfBound(ctx, federated)
	case placedBy(resource.RetainController) && resource.SourceRef(federated).GroupKind != resource.CRDKind:
		return Harmless, "is kept, since no move deletes data", nil
	case placedBy(corev1alpha1.FollowerController) && spec.LostBinding != nil:
		state, message := blockage(spec)
		return state, message, nil
	}
	for _, entry := range spec.Placements {
		if placedBy(entry.Controller) && !decide.IsBuiltinController(entry.Controller) {
			return Stays, fmt.Sprintf("stays: Controller %s places it. Remove the member from that entry of its federated object.", entry.Controller), nil
		}
	}
	return "", "", nil
}

// departure is the state of an object that is no longer placed in the member.
func (in inspection) departure(federated corev1alpha1.GenericFederatedObject) (State, string) {
	spec, name := federated.GetSpec(), in.member.Name
	switch claims := resource.ClaimsIn(spec, name); {
	case !resource.IsInvolved(spec, name) && len(claims.Claims) > 0:
		return Harmless, fmt.Sprintf("has left its data in %s", decide.RecordedClaims(claims))
	case !resource.IsInvolved(spec, name):
		return "", ""
	}
	if delivery := health.Delivery(federated, name); delivery.Status == corev1alpha1.WaitingForRemoval || delivery.Status == corev1alpha1.WaitingForTurn {
		return in.removing(delivery.Message)
	}
	return in.removing("")
}

// removing is the state of a copy that has the order to go. awaited may say what it waits for.
func (in inspection) removing(awaited string) (State, string) {
	switch {
	case in.member.IsPaused():
		return Stays, fmt.Sprintf("stays: The member is paused. To let the hub remove it, run \"flotilla resume %s\".", in.member.Name)
	case !in.member.IsReady():
		return Harmless, "will be removed when the member is back"
	case awaited != "":
		return Moving, "being removed: " + awaited
	}
	return Moving, "being removed"
}

// deleted has an item for each deleted object whose copy the member has yet to remove.
func (in inspection) deleted() map[resource.Ref]Item {
	items := map[resource.Ref]Item{}
	for _, removal := range in.world.Removals {
		ref := resource.RemovedRef(removal)
		if _, ordered := resource.OrderFor(removal, in.member); !ordered || ref.GroupKind == resource.NamespaceKind {
			continue
		}
		stored, _ := resource.StatusOf(removal.Status.Members, in.member.Name)
		state, message := in.removing(stored.Message)
		items[ref] = Item{Object: ref.Path(), State: state, Message: message}
	}
	return items
}

// blockage returns the state of an object with a problem that keeps it where it is, or none.
func blockage(spec *corev1alpha1.GenericFederatedObjectSpec) (State, string) {
	switch i := slices.IndexFunc(spec.Problems, decide.KeepsLastPlacement); {
	case i < 0:
		return "", ""
	case spec.Problems[i].Reason == decide.ReasonUnbound:
		return Stays, "stays: " + spec.Problems[i].Message
	default:
		return Stuck, "cannot move: " + spec.Problems[i].Message
	}
}

// stateOfBound is stateOf for an object that a policy or a Placement has in the member.
func (in inspection) stateOfBound(ctx context.Context, federated corev1alpha1.GenericFederatedObject) (State, string, error) {
	// The template stands in for the source once it has the labels and annotations that instruct the hub.
	spec := federated.GetSpec()
	source, err := spec.TemplateObject()
	if err != nil {
		return "", "", err
	}
	source.SetLabels(labels.Merge(source.GetLabels(), federated.GetLabels()))
	source.SetAnnotations(labels.Merge(source.GetAnnotations(), federated.GetAnnotations()))
	if resource.RunsOnce(source) {
		if err := in.hub.Get(ctx, client.ObjectKeyFromObject(source), source); err != nil || resource.Finished(source) {
			return Harmless, "stays: it has finished", client.IgnoreNotFound(err)
		}
	}

	if pinIn(spec, in.member.Name).Reason == corev1alpha1.PinnedByJob {
		return Stays, "stays: It has started, and finishes there. Drain again when it has finished, or delete it.", nil
	}
	if state, message := blockage(spec); state != "" {
		return state, message, nil
	}
	if !resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(in.member.Name) {
		state, message := in.stateByPlacement(spec)
		return state, message, nil
	}
	if spec.Binding == nil || spec.Binding.Policy == nil || in.world.Type(source.GroupVersionKind().GroupKind()) == nil {
		return Stays, "stays: No policy decides for it. Remove the member from its federated object, or enable its kind.", nil
	}
	// The hub may not have seen the drain yet, so its stored decision proves nothing.
	next, err := in.world.Decide(source)
	if err != nil {
		return "", "", err
	}
	state, message := in.stateByPolicy(source, spec, next)
	return state, message, nil
}

// stateByPlacement is stateOfBound for an object that goes with its namespace.
func (in inspection) stateByPlacement(spec *corev1alpha1.GenericFederatedObjectSpec) (State, string) {
	namespace := cmp.Or(spec.Binding, &corev1alpha1.Binding{}).Namespace
	if item, pinned := in.pinnedNamespace(spec); pinned {
		return Stays, item.Message
	}
	for _, placement := range in.world.Placements {
		// A namespace that stays for its claims says so by its objects' pins.
		scheduled := placement.Condition(schedulingv1alpha1.PlacementScheduled)
		stuck := scheduled != nil && scheduled.Status == corev1.ConditionFalse && scheduled.Reason != schedulingv1alpha1.BoundClaimReason
		if stuck && placement.Status.SelectedCluster == in.member.Name && in.maySend(placement.Name, namespace) {
			return Stuck, fmt.Sprintf("cannot move: Placement %s: %s", placement.Name, scheduled.Message)
		}
	}
	return Moving, "waiting for its namespace to run elsewhere"
}

// pinnedNamespace returns the item for an object's namespace, if that is a Placement's and stays with its data.
func (in inspection) pinnedNamespace(spec *corev1alpha1.GenericFederatedObjectSpec) (Item, bool) {
	byPlacement := spec.Binding != nil && spec.Binding.Via == corev1alpha1.BoundByPlacement
	if !byPlacement || !resource.IsPinnedByClaim(spec, in.member.Name) || resource.LeavesData(in.member) {
		return Item{}, false
	}
	return Item{Object: "namespace/" + spec.Binding.Namespace, State: Stays, Message: "stays: " + pinIn(spec, in.member.Name).Message}, true
}

// maySend reports whether a Placement has sent a namespace to the member. Any may have, if the namespace cannot be read.
func (in inspection) maySend(placement, name string) bool {
	namespace := in.world.Namespace(name)
	return namespace == nil || slices.Contains(record.Of(namespace)[in.member.Name].Placements, placement)
}

// stateByPolicy compares the stored decision with the one that the hub should make next.
func (in inspection) stateByPolicy(source *unstructured.Unstructured, spec *corev1alpha1.GenericFederatedObjectSpec, next decide.Result) (State, string) {
	name := in.member.Name
	var foreseen corev1alpha1.Pin
	if next.Object != nil {
		foreseen = pinIn(next.Object.GetSpec(), name)
	}
	// Only the hub sees the member's claims as they are now, so a pin counts once it is stored.
	pinned := foreseen.Reason == corev1alpha1.PinnedByClaim && resource.IsPinnedByClaim(spec, name) && !resource.LeavesData(in.member)
	switch {
	case pinned && resource.ClaimsIn(spec, name).Cluster == "" && in.member.IsReady():
		return Moving, "waiting for the hub to list the member's volume claims"
	case pinned:
		return Stays, "stays: " + foreseen.Message
	case foreseen.Reason != "":
		return Moving, awaitingDecision
	case keeps(next, name):
		return in.keptByPolicy(source, *spec.Binding.Policy, next)
	case in.world.Err != nil:
		return Moving, fmt.Sprintf("%s, which cannot be foreseen: %v", awaitingDecision, in.world.Err)
	}
	return Moving, awaitingDecision
}

// keptByPolicy says which setting keeps an object that scheduling has left in the member.
func (in inspection) keptByPolicy(source *unstructured.Unstructured, named corev1alpha1.PolicyReference, next decide.Result) (State, string) {
	policy, annotations := in.world.PropagationPolicy(named.Namespace, named.Name), source.GetAnnotations()
	switch {
	case policy == nil:
		return Moving, awaitingDecision
	case corev1alpha1.AnnotationMayBeTrue(annotations, corev1alpha1.NoSchedulingAnnotation):
		return Stays, fmt.Sprintf("stays: Annotation %s keeps it from moving. Remove that.", corev1alpha1.NoSchedulingAnnotation)
	case corev1alpha1.AnnotationMayBeTrue(annotations, corev1alpha1.StickyClusterAnnotation):
		return Stays, fmt.Sprintf("stays: Annotation %s keeps it from moving. Remove that.", corev1alpha1.StickyClusterAnnotation)
	case policy.ReschedulePolicy != nil && policy.ReschedulePolicy.DisableRescheduling:
		return Stays, fmt.Sprintf("stays: %s %s lets nothing move. Unset its reschedulePolicy.disableRescheduling.", named.Kind, named.Name)
	case schedule.IgnoresDrain(schedule.Input{Source: source, Type: in.world.Type(source.GroupVersionKind().GroupKind()), Policy: policy}):
		return Stays, fmt.Sprintf("stays: It tolerates the drain. Remove the toleration from %s %s, or from annotation %s.", named.Kind, named.Name, corev1alpha1.TolerationsAnnotation)
	case !next.RecheckAt.IsZero() && in.member.IsReady():
		return Moving, "waiting for its toleration of the drain to run out"
	}
	return Stays, fmt.Sprintf("stays: %s %s ignores the drain. Check its tolerations, and that its profile has the TaintToleration filter.", named.Kind, named.Name)
}

// keeps reports whether scheduling ran to its end and chose member.
func keeps(result decide.Result, member string) bool {
	if result.Object == nil || result.SkippedWebhook != "" {
		return false
	}
	spec := result.Object.GetSpec()
	return resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(member) && !slices.ContainsFunc(spec.Problems, decide.KeepsLastPlacement)
}

// pinIn returns the zero value if the object has no pin in member.
func pinIn(spec *corev1alpha1.GenericFederatedObjectSpec, member string) corev1alpha1.Pin {
	for _, pin := range spec.Pinned {
		if pin.Cluster == member {
			return pin
		}
	}
	return corev1alpha1.Pin{}
}
