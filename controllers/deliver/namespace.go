package deliver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	contentsPoll = 250 * time.Millisecond
	listsAtOnce  = 8
	objectsNamed = 3
)

// removeNamespace deletes a namespace only if that destroys nothing of anyone else's.
func (s *session) removeNamespace(ctx context.Context, t task, live *unstructured.Unstructured, why cause) outcome {
	if live.GetDeletionTimestamp() != nil {
		return gone
	}
	if s.contentsRemain(t, s.hub.FederatedIn(t.ref.Name), s.Catalog.RemovalsIn(t.ref.Name), why) {
		return awaitingContents
	}
	held, err := s.heldInNamespace(ctx, live, why)
	if err != nil {
		return deletionFailed(fmt.Errorf("check for what the hub does not manage: %w", err))
	}
	if len(held) > 0 {
		return s.releaseHolder(ctx, t, live, "Namespace", held)
	}
	if err := deleteCopy(ctx, t, live); err != nil {
		return deletionFailed(err)
	}
	return gone
}

var awaitingContents = waiting(corev1alpha1.WaitingForRemoval, "Its contents are being removed first.", contentsPoll)

// contentsRemain reports whether a namespace or CRD has to wait for its contents, some of which may be orphaned or leave claims
// behind. In an unjoin it waits for every other kind of copy, since any of them may own something in it.
func (s *session) contentsRemain(t task, contents []corev1alpha1.GenericFederatedObject, removals []*fleetv1alpha1.Removal, why cause) bool {
	if why == unjoined {
		contents, removals = s.hub.AllFederated(), s.Catalog.AllRemovals()
	}
	// What a new namespace or CRD of the same name holds waits for this one to go.
	if t.order != nil && s.remadeAs(t) != "" {
		contents = slices.DeleteFunc(contents, func(federated corev1alpha1.GenericFederatedObject) bool { return !s.outlivesSource(federated) })
	}
	isHolder := func(ref resource.Ref) bool {
		return ref.GroupKind == resource.NamespaceKind || ref.GroupKind == resource.CRDKind
	}
	remains := func(federated corev1alpha1.GenericFederatedObject) bool {
		ref := resource.SourceRef(federated)
		isContent := !isHolder(ref) && s.Catalog.Type(ref.GroupKind) != nil
		// The source of a copy that is still placed is about to be deleted too. A hand-written federated object outlives its kind's CRD.
		deletedWithIt := why == sourceDeleted && (resource.Generated(federated) || t.ref.GroupKind == resource.NamespaceKind)
		goes := s.leaves(federated) || (deletedWithIt && s.involved(federated))
		return isContent && goes && !s.State(s.member.Name, ref, federated).Gone
	}
	return slices.ContainsFunc(contents, remains) ||
		slices.ContainsFunc(s.unfinished(removals), func(o order) bool { return !isHolder(resource.RemovedRef(o.Removal)) })
}

// releaseHolder leaves a namespace or CRD in the member, and says what it holds.
func (s *session) releaseHolder(ctx context.Context, t task, live *unstructured.Unstructured, kind string, held []string) outcome {
	released := s.release(ctx, t, live)
	if released.Gone {
		s.event(t, corev1.EventTypeWarning, kind+"Released", "Release", "%s %s stays in %s because it holds what the hub does not manage: %s. Delete it there when you no longer need it.",
			kind, t.ref.Name, t.Member, message.List(held, ", ", objectsNamed))
	}
	return released
}

// heldInNamespace names what deleting a namespace would destroy without an order, and the kinds of which that cannot be told.
func (s *session) heldInNamespace(ctx context.Context, namespace *unstructured.Unstructured, why cause) (held []string, err error) {
	kinds, unreadable, err := inventory.ContentKinds(ctx, s.member.Kube.Discovery())
	if err != nil {
		return nil, err
	}
	// In turn, a distant member's hundred kinds would outlast the operation.
	v, contents, failures := s.survey(namespace.GetName()), make([][]memberObject, len(kinds)), make([]error, len(kinds))
	var lists errgroup.Group
	lists.SetLimit(listsAtOnce)
	for i, kind := range kinds {
		lists.Go(func() error {
			contents[i], failures[i] = v.list(ctx, kind)
			return nil
		})
	}
	_ = lists.Wait() // Each list's error is in failures.
	for i, kind := range kinds {
		switch failure := failures[i]; {
		case failure == nil, apierrors.IsNotFound(failure), apierrors.IsMethodNotSupported(failure):
		case isLasting(failure) && s.Catalog.Type(kind.GVK().GroupKind()) == nil:
			unreadable = append(unreadable, kind.GVR().GroupResource().String())
		default:
			return nil, failure
		}
	}

	expendable := func(object memberObject) bool {
		if object.ref.Namespace == "" {
			return s.isCopy(object)
		}
		// A clone of a claim may have its annotations, and holds data of the member's own.
		leftByCopy := object.ref.GroupKind == resource.PVCKind && s.leftByCopy(object) && !resource.Inherited(object)
		restored := s.isCopy(object) && object.GetAnnotations()[restoredAnnotation] != ""
		return ((leftByCopy || restored) && why == sourceDeleted) || resource.Provided(object.ref, object, namespace)
	}
	if held, err = v.remaining(ctx, slices.Concat(contents...), expendable); err != nil {
		return nil, err
	}
	for _, name := range unreadable {
		held = append(held, "any "+name+" (the hub cannot list them)")
	}
	return held, nil
}

// isLasting reports whether a list may fail for good, as it does when an aggregated API or a conversion webhook is down.
func isLasting(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err)
}

// remaining names the objects that would not go with the expendable ones. Those without owners come first, since they own the rest.
func (v *survey) remaining(ctx context.Context, objects []memberObject, expendable func(memberObject) bool) ([]string, error) {
	var unowned, owned []string
	for _, object := range objects {
		switch goes, err := v.goesWith(ctx, object, expendable); {
		case err != nil && !isLasting(err):
			return nil, err
		case goes:
		case len(object.GetOwnerReferences()) == 0:
			unowned = append(unowned, describe(object.ref, v.namespace))
		default:
			owned = append(owned, describe(object.ref, v.namespace))
		}
	}
	slices.Sort(unowned)
	slices.Sort(owned)
	return append(unowned, owned...), nil
}
