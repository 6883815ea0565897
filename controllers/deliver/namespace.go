package deliver

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	contentsPoll = 250 * time.Millisecond
	listsAtOnce  = 8
)

// removeNamespace deletes a namespace only if that destroys nothing of anyone else's.
func (s *session) removeNamespace(ctx context.Context, t task, live *unstructured.Unstructured) outcome {
	if live.GetDeletionTimestamp() != nil {
		return gone
	}
	// The contents go first: some of them may be orphaned, and must then outlive the namespace's source.
	for _, federated := range s.Catalog.FederatedIn(t.ref.Name) {
		if s.involved(federated) && !s.State(t.Member, resource.SourceRef(federated), federated).Gone {
			return waiting(corev1alpha1.WaitingForRemoval, "Its contents are being removed first.", contentsPoll)
		}
	}

	unmanaged, err := s.findUnmanaged(ctx, t.ref.Name)
	if err != nil {
		return failed(corev1alpha1.DeletionFailed, corev1alpha1.DeletionTimedOut, err)
	}
	if unmanaged != "" {
		released := release(ctx, t, live)
		if released.Gone {
			source := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.ref.Name, UID: resource.SourceUID(t.Federated)}}
			s.Events.Eventf(source, s.Catalog.Member(t.Member), corev1.EventTypeWarning, "NamespaceReleased", "Release",
				"Namespace %s stays in %s because it holds %s, which the hub does not manage. Delete it there when you no longer need it.",
				t.ref.Name, t.Member, unmanaged)
		}
		return released
	}
	if err := deleteCopy(ctx, t, live); err != nil {
		return failed(corev1alpha1.DeletionFailed, corev1alpha1.DeletionTimedOut, err)
	}
	return gone
}

// findUnmanaged names an object in the namespace that nothing else accounts for, or returns "".
func (s *session) findUnmanaged(ctx context.Context, namespace string) (string, error) {
	// In turn, a distant member's hundred kinds would outlast the operation.
	kinds := s.contentKinds()
	found := make([]string, len(kinds))
	var lists errgroup.Group
	lists.SetLimit(listsAtOnce)
	for i, kind := range kinds {
		lists.Go(func() (err error) {
			found[i], err = s.findUnmanagedOfKind(ctx, kind, namespace)
			return err
		})
	}
	err := lists.Wait()
	if unmanaged := cmp.Or(found...); unmanaged != "" {
		return unmanaged, nil
	}
	return "", err
}

func (s *session) findUnmanagedOfKind(ctx context.Context, served corev1alpha1.APIResource, namespace string) (string, error) {
	kind := served.GVK().GroupKind()
	list, err := s.member.Metadata.Resource(served.GVR()).Namespace(namespace).List(ctx, metav1.ListOptions{})
	// Some of a member's kinds are only ever posted, and an aggregated API may be down for good.
	unreadable := apierrors.IsMethodNotSupported(err) || apierrors.IsForbidden(err) || apierrors.IsServiceUnavailable(err)
	if apierrors.IsNotFound(err) || unreadable && s.Catalog.Type(kind) == nil {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("check for %s that the hub does not manage: %w", served.GVR().GroupResource(), err)
	}
	for i := range list.Items {
		item := &list.Items[i]
		if ref := (resource.Ref{GroupKind: kind, Namespace: namespace, Name: item.Name}); resource.IsUnmanaged(ref, item) {
			return strings.ToLower(ref.Kind) + "/" + ref.Name, nil
		}
	}
	return "", nil
}

// contentKinds includes those that only the member knows: an operator's resource there can own a whole application.
func (s *session) contentKinds() (kinds []corev1alpha1.APIResource) {
	var resources []corev1alpha1.APIResource
	for _, config := range s.Catalog.Types() {
		resources = append(resources, config.Spec.SourceType)
	}
	if cluster := s.Catalog.Member(s.member.Name); cluster != nil {
		resources = append(resources, cluster.Status.APIResourceTypes...)
	}
	seen := sets.New[schema.GroupKind]()
	for _, r := range resources {
		kind := r.GVK().GroupKind()
		if r.Scope == apiextensionsv1.NamespaceScoped && !seen.Has(kind) && !resource.ByProduct(kind) {
			seen.Insert(kind)
			kinds = append(kinds, r)
		}
	}
	return kinds
}
