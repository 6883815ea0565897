package deliver

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var gone = outcome{Result: Result{Gone: true}}

// cause is why a copy is removed, which settles what may go with it.
type cause int

const (
	// moved is a move or a withdrawal. It takes no data, no running Job and nothing that a pod uses.
	moved cause = iota
	// unjoined is "unjoin --delete-copies". It takes no data, and leaves behind what it could only wait for.
	unjoined
	// sourceDeleted is the user's own order, and does in the member what the same deletion would do there.
	sourceDeleted
	// remade is a deletion that the member has missed, of an object that has been made again since. It takes no data.
	remade
)

func (s *session) causeOf(t task, withdrawal corev1alpha1.Withdrawal, cluster *corev1alpha1.FederatedCluster) cause {
	switch {
	case t.order != nil && t.order.late && s.remadeAs(t) != "":
		return remade
	case withdrawal.SourceDeleted:
		return sourceDeleted
	case cluster.DeletionTimestamp != nil:
		return unjoined
	}
	return moved
}

// remove carries out a withdrawal or a Removal. It asks the member and not the cache, which may not have seen the copy arrive.
func (s *session) remove(ctx context.Context, t task, cluster *corev1alpha1.FederatedCluster) outcome {
	if last, ok := s.result(t.ref); ok && last.Gone && last.UID == t.Federated.GetUID() && last.view == t.view.Key() && s.cached(t.ref) == nil {
		return gone
	}
	withdrawal := resource.WithdrawalFrom(t.Federated.GetSpec(), t.Member)
	why := s.causeOf(t, withdrawal, cluster)
	if why == moved && withdrawal.Provisional {
		if health.LacksReadyNodes(cluster) {
			return resultOf(corev1alpha1.WaitingForRemoval, "The member has no ready node. Its copy stays for the failback.")
		}
		return resultOf(corev1alpha1.WaitingForRemoval, "The member has returned, and the hub is deciding whether it keeps its copy.")
	}
	if instead := s.awaitTurnToRemove(ctx, t); instead != nil {
		return *instead
	}
	if t.ref.GroupKind == resource.NamespaceKind && why == sourceDeleted && t.order != nil && s.remadeAs(t) == "" && !t.order.swept {
		if err := s.removeRestored(ctx, t.ref.Name); err != nil {
			return deletionFailed(fmt.Errorf("remove what a rollback had brought back: %w", err))
		}
		t.order.swept = true
	}
	live, err := s.getInAnyVersion(ctx, &t, cluster)
	switch {
	case apierrors.IsNotFound(err):
		return gone
	case err != nil:
		return failed(corev1alpha1.RetrievalFailed, corev1alpha1.DeletionTimedOut, err)
	case !t.Owns(live), t.order != nil && s.ofLaterSource(t, live):
		return gone
	case t.order != nil && s.ofAnotherOrder(t, live):
		return yielding("The copy there is that of another deleted object of this name, whose removal comes first.")
	case live.GetLabels()[corev1alpha1.ManagedLabel] != "true":
		s.noteKept(t.ref) // It has been released already.
		return gone
	case decide.Orphans(t.Federated, t.Member, live), decide.SparesData(t.Federated, t.Member):
		return s.release(ctx, t, live)
	case why == remade && live.GetDeletionTimestamp() == nil:
		if instead, err := s.passOn(ctx, t, live); err != nil {
			return deletionFailed(err)
		} else if instead != nil {
			return *instead
		}
	case why == sourceDeleted && t.order != nil && t.order.late && (resource.IsStorage(t.ref.GroupKind) || makesLastingClaims(live)):
		if instead := s.awaitUnlistedSource(ctx, t); instead != nil {
			return *instead
		}
	}

	if instead := s.awaitRevision(t, why); instead != nil {
		return *instead
	}
	switch {
	case t.ref.GroupKind == resource.NamespaceKind:
		return s.removeNamespace(ctx, t, live, why)
	case t.IsDefaultAccount():
		return s.withdrawSettings(ctx, t, live, why)
	case live.GetDeletionTimestamp() == nil:
		if instead, err := s.prepareDeletion(ctx, t, live, why); err != nil {
			return deletionFailed(err)
		} else if instead != nil {
			return *instead
		}
	}

	if retained(live) {
		if live, err = removeRetainFinalizer(ctx, t.client, live); err != nil {
			return deletionFailed(err)
		}
	} else if live.GetDeletionTimestamp() != nil {
		message := "It is being deleted."
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			message = fmt.Sprintf("Its deletion waits for finalizer %s.", strings.Join(finalizers, ", "))
		}
		return waiting(corev1alpha1.WaitingForRemoval, message, unwatchedPoll)
	}
	if err := deleteCopy(ctx, t, live); err != nil {
		return deletionFailed(err)
	}
	// The watch usually reports it gone sooner.
	return outcome{after: time.Second}
}

// prepareDeletion makes sure that deleting a copy destroys only what the cause allows. It returns nil if the copy may be deleted now.
func (s *session) prepareDeletion(ctx context.Context, t task, live *unstructured.Unstructured, why cause) (instead *outcome, err error) {
	if t.ref.GroupKind == resource.CRDKind {
		if instead, err = s.spareCustomResources(ctx, t, live, why); instead != nil || err != nil {
			return instead, err
		}
	}
	switch {
	case why == sourceDeleted:
		return nil, s.exposeClaims(ctx, live)
	case why == remade && makesLastingClaims(live):
		return nil, s.keepClaims(ctx, t, live)
	case why == remade:
		return nil, nil
	}
	if instead, err = s.awaitUsers(ctx, t, live, why); instead != nil || err != nil {
		return instead, err
	}
	if why == moved {
		if instead, err = s.awaitJobs(ctx, t, live); instead != nil || err != nil {
			return instead, err
		}
	}
	return nil, s.keepClaims(ctx, t, live)
}

// prepareUpdate makes sure that writing wanted over live destroys no data and repeats no run. It may change wanted.
func (s *session) prepareUpdate(ctx context.Context, t task, live, wanted *unstructured.Unstructured) error {
	if err := s.prepareShrink(ctx, t, live, wanted); err != nil {
		return err
	}
	if err := prepareResize(ctx, t, live, wanted); err != nil {
		return err
	}
	return s.prepareResume(ctx, t, live, wanted)
}

func deletionFailed(err error) outcome {
	return failed(corev1alpha1.DeletionFailed, corev1alpha1.DeletionTimedOut, err)
}

// leaves reports whether this member's copy of a federated object, which may be nil, has the order to go.
func (s *session) leaves(federated corev1alpha1.GenericFederatedObject) bool {
	cluster := s.Catalog.Member(s.member.Name)
	unjoining := cluster != nil && cluster.DeletionTimestamp != nil
	return s.involved(federated) && (unjoining || !resource.IsPlaced(federated.GetSpec(), s.member.Name))
}

// isCopy is false for a copy that has been orphaned, which is the member's own from then on.
func (s *session) isCopy(object memberObject) bool {
	return object.GetLabels()[corev1alpha1.ManagedLabel] == "true" && resource.ManagedBy(object, s.HubID) && !resource.Inherited(object)
}

// willBeDeleted reports whether an object is a copy that leaves, and is not to be left running.
func (s *session) willBeDeleted(object memberObject) bool {
	federated := s.hub.Federated(object.ref)
	withdrawn := s.leaves(federated) && !decide.Orphans(federated, s.member.Name, object)
	return s.isCopy(object) && (withdrawn || s.orderedToGo(object))
}

// event tells of a copy on its source, which may have gone.
func (s *session) event(t task, eventType, reason, action, format string, args ...any) {
	s.eventOn(sourceReference(t), t, eventType, reason, action, format, args...)
}

func sourceReference(t task) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: t.Type.GVK().GroupVersion().String(), Kind: t.ref.Kind, Namespace: t.ref.Namespace, Name: t.ref.Name, UID: resource.SourceUID(t.Federated),
	}
}

func (s *session) eventOn(source *corev1.ObjectReference, t task, eventType, reason, action, format string, args ...any) {
	if cluster := s.Catalog.Member(t.Member); cluster != nil {
		s.Events.Eventf(source, cluster, eventType, reason, action, format, args...)
	}
}

// getInAnyVersion gets a copy, and points the task's client at a version that the member serves. A member
// answers NotFound for a version that it lacks too, which would make a copy that is still there look gone.
func (s *session) getInAnyVersion(ctx context.Context, t *task, cluster *corev1alpha1.FederatedCluster) (*unstructured.Unstructured, error) {
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if !resource.IsUnserved(err, t.ref.Name) {
		return live, err
	}
	// The member's stored list of kinds lags behind its CRDs, so it serves only for a kind that has none.
	var versions []string
	crd, crdErr := s.member.Dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).Get(ctx, resource.CRDRef(t.Type).Name, metav1.GetOptions{})
	switch {
	case crdErr == nil:
		for _, version := range resource.ListAt(crd.Object, "spec", "versions") {
			versions = append(versions, resource.StringAt(version, "name"))
		}
	case apierrors.IsNotFound(crdErr), apierrors.IsForbidden(crdErr):
		for _, r := range cluster.Status.APIResourceTypes {
			if r.Group == t.ref.Group && r.Kind == t.ref.Kind {
				versions = append(versions, r.Version)
			}
		}
	default:
		return nil, crdErr
	}
	for _, version := range versions {
		t.client = s.member.Dynamic.Resource(t.Type.GVR().GroupResource().WithVersion(version)).Namespace(t.ref.Namespace)
		if live, err = t.client.Get(ctx, t.ref.Name, metav1.GetOptions{}); !resource.IsUnserved(err, t.ref.Name) {
			return live, err
		}
	}
	if crdErr == nil {
		return nil, fmt.Errorf("the member has CRD %s, but serves no version of it", crd.GetName())
	}
	return nil, err
}

func deleteCopy(ctx context.Context, t task, live metav1.Object) error {
	propagation := metav1.DeletePropagationBackground
	if t.order != nil && t.order.Spec.OrphanPods {
		propagation = metav1.DeletePropagationOrphan
	}
	return client.IgnoreNotFound(t.client.Delete(ctx, t.ref.Name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: &propagation,
	}))
}

// release leaves a copy running, no longer managed.
func (s *session) release(ctx context.Context, t task, live *unstructured.Unstructured) outcome {
	unstructured.RemoveNestedField(live.Object, "metadata", "labels", corev1alpha1.ManagedLabel)
	if _, err := removeRetainFinalizer(ctx, t.client, live); err != nil {
		return failed(corev1alpha1.LabelRemovalFailed, corev1alpha1.LabelRemovalTimedOut, err)
	}
	s.noteKept(t.ref)
	return gone
}

// removeRetainFinalizer writes a copy without the finalizer that keeps a Job or Pod until the hub has its result.
func removeRetainFinalizer(ctx context.Context, copies dynamic.ResourceInterface, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	controllerutil.RemoveFinalizer(live, corev1alpha1.RetainTerminatingObjectFinalizer)
	return copies.Update(ctx, live, metav1.UpdateOptions{FieldManager: resource.FieldManager})
}
