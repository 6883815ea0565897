package deliver

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// restoredAnnotation is on a copy that a revision has brought back. No order names it, and the revision goes with its
// namespace on the hub, so the order to delete that namespace covers it.
const restoredAnnotation = "flotilla.sh/restored"

// markRestored annotates a new copy that only the member's revision calls for, unless it is to be orphaned.
func (s *session) markRestored(t task, wanted *unstructured.Unstructured) {
	if t.view.Kept && !s.involved(s.Catalog.Federated(t.ref)) && !decide.Orphans(t.Federated, t.Member, wanted) {
		wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{restoredAnnotation: "true"}))
	}
}

// removeRestored deletes the restored copies in a namespace that the hub has deleted, since the member's namespace may stay.
// It asks the member: after a restart nothing says which kinds they have.
func (s *session) removeRestored(ctx context.Context, namespace string) error {
	var kinds errgroup.Group
	kinds.SetLimit(listsAtOnce)
	for _, config := range s.Catalog.Types() {
		if config.IsNamespaced() {
			kinds.Go(func() error { return s.removeRestoredOf(ctx, config, namespace) })
		}
	}
	return kinds.Wait()
}

func (s *session) removeRestoredOf(ctx context.Context, config *corev1alpha1.FederatedTypeConfig, namespace string) error {
	list, err := s.member.Metadata.Resource(config.GVR()).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: managedSelector})
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || isLasting(err) {
		return nil // Any that stay are reported as unknown copies.
	} else if err != nil {
		return fmt.Errorf("list %s: %w", config.GVR().GroupResource(), err)
	}
	copies := s.member.Dynamic.Resource(config.GVR()).Namespace(namespace)
	for _, head := range list.Items {
		ref := resource.Ref{GroupKind: config.GVK().GroupKind(), Namespace: namespace, Name: head.Name}
		if head.Annotations[restoredAnnotation] == "" || head.DeletionTimestamp != nil || s.hasOwnOrder(ref) {
			continue
		}
		// It is read after the orders, one of which may just have released it.
		live, err := copies.Get(ctx, head.Name, metav1.GetOptions{})
		if err == nil && live.GetUID() == head.UID && s.isCopy(memberObjectOf(live)) {
			if err = s.exposeClaims(ctx, live); err == nil {
				err = deleteCopy(ctx, task{ref: ref, client: copies}, live)
			}
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete %s: %w", ref.KindName(), err)
		}
	}
	return nil
}

// hasOwnOrder reports whether a federated object or a Removal says what becomes of a copy. Either may spare it.
func (s *session) hasOwnOrder(ref resource.Ref) bool {
	return s.involved(s.Catalog.Federated(ref)) || len(s.unfinished(s.Catalog.Removals(ref))) > 0
}
