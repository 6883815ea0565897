package deliver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var gone = outcome{Result: Result{Gone: true}}

// remove carries out a withdrawal. It asks the member and not the cache, which may not have seen the copy arrive.
func (s *session) remove(ctx context.Context, t task, cluster *corev1alpha1.FederatedCluster) outcome {
	if last, ok := s.result(t.ref); ok && last.Gone && last.UID == t.Federated.GetUID() && s.cached(t.ref) == nil {
		return gone
	}
	if cluster.DeletionTimestamp == nil && resource.WithdrawalFrom(t.Federated.GetSpec(), t.Member).Provisional {
		return resultOf(corev1alpha1.WaitingForRemoval, "The member has returned, and the hub is deciding whether it keeps its copy.")
	}
	live, err := s.getInAnyVersion(ctx, &t, cluster)
	switch {
	case apierrors.IsNotFound(err):
		return gone
	case err != nil:
		return failed(corev1alpha1.RetrievalFailed, corev1alpha1.DeletionTimedOut, err)
	case !t.Owns(live) || live.GetLabels()[corev1alpha1.ManagedLabel] != "true":
		return gone
	case decide.Orphans(t.Federated, t.Member, live):
		return release(ctx, t, live)
	case t.ref.GroupKind == resource.NamespaceKind:
		return s.removeNamespace(ctx, t, live)
	}

	if retained(live) {
		if live, err = removeRetainFinalizer(ctx, t.client, live); err != nil {
			return failed(corev1alpha1.DeletionFailed, corev1alpha1.DeletionTimedOut, err)
		}
	} else if live.GetDeletionTimestamp() != nil {
		message := "It is being deleted."
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			message = fmt.Sprintf("Its deletion waits for finalizer %s.", strings.Join(finalizers, ", "))
		}
		return waiting(corev1alpha1.WaitingForRemoval, message, unwatchedPoll)
	}
	if err := deleteCopy(ctx, t, live); err != nil {
		return failed(corev1alpha1.DeletionFailed, corev1alpha1.DeletionTimedOut, err)
	}
	// The watch usually reports it gone sooner.
	return outcome{after: time.Second}
}

// getInAnyVersion gets a copy, and points the task's client at a version that the member serves. A member
// answers NotFound for a version that it lacks too, which would make a copy that is still there look gone.
func (s *session) getInAnyVersion(ctx context.Context, t *task, cluster *corev1alpha1.FederatedCluster) (*unstructured.Unstructured, error) {
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if !isUnserved(err, t.ref.Name) {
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
		if live, err = t.client.Get(ctx, t.ref.Name, metav1.GetOptions{}); !isUnserved(err, t.ref.Name) {
			return live, err
		}
	}
	if crdErr == nil {
		return nil, fmt.Errorf("the member has CRD %s, but serves no version of it", crd.GetName())
	}
	return nil, err
}

// isUnserved tells a NotFound for a whole resource from one that names the object.
func isUnserved(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && (status.Status().Details == nil || status.Status().Details.Name != name || apierrors.IsUnexpectedServerError(err))
}

func deleteCopy(ctx context.Context, t task, live metav1.Object) error {
	return client.IgnoreNotFound(t.client.Delete(ctx, t.ref.Name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
	}))
}

// release leaves a copy running, no longer managed.
func release(ctx context.Context, t task, live *unstructured.Unstructured) outcome {
	unstructured.RemoveNestedField(live.Object, "metadata", "labels", corev1alpha1.ManagedLabel)
	if _, err := removeRetainFinalizer(ctx, t.client, live); err != nil {
		return failed(corev1alpha1.LabelRemovalFailed, corev1alpha1.LabelRemovalTimedOut, err)
	}
	return gone
}

// removeRetainFinalizer writes a copy without the finalizer that keeps a Job or Pod until the hub has its result.
func removeRetainFinalizer(ctx context.Context, copies dynamic.ResourceInterface, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	controllerutil.RemoveFinalizer(live, corev1alpha1.RetainTerminatingObjectFinalizer)
	return copies.Update(ctx, live, metav1.UpdateOptions{FieldManager: resource.FieldManager})
}
