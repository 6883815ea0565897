package deliver

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ConditionUnknownCopies is true on a member that holds copies that no stored object accounts for.
const ConditionUnknownCopies = "UnknownCopies"

const (
	// A copy seen just as it goes is no stray, so each must be found twice.
	strayConfirmation = 2 * time.Second
	strayRecheck      = 30 * time.Second
	straysNamed       = 10
)

// reportStrays tells of copies that the hub has no record of, as after a restore. It never touches them.
func (s *session) reportStrays(ctx context.Context) {
	var suspects sets.Set[string]
	for {
		pause := strayRecheck
		found, err := s.findStrays(ctx)
		switch {
		case err != nil:
		case len(found) == 0:
			s.clearStrays()
			return
		case suspects == nil:
			suspects, pause = found, strayConfirmation
		default:
			s.tellStrays(sets.List(found.Intersection(suspects)))
			suspects = found
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) findStrays(ctx context.Context) (sets.Set[string], error) {
	client, err := metadata.NewForConfigAndClient(s.member.Config, s.member.HTTPClient)
	if err != nil {
		return nil, err
	}
	strays := sets.New[string]()
	for _, config := range s.Catalog.Types() {
		list, err := client.Resource(config.GVR()).List(ctx, metav1.ListOptions{LabelSelector: corev1alpha1.ManagedLabel + "=true"})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			ref := resource.Ref{GroupKind: config.GVK().GroupKind(), Namespace: item.Namespace, Name: item.Name}
			ours := item.Annotations[corev1alpha1.HubIDAnnotation] == s.HubID && len(item.OwnerReferences) == 0
			if ours && item.DeletionTimestamp == nil && !s.involved(s.Catalog.Federated(ref)) {
				strays.Insert(ref.Kind + " " + ref.Key())
			}
		}
	}
	return strays, nil
}

func (s *session) tellStrays(strays []string) {
	if len(strays) == 0 {
		return
	}
	named := message.List(strays, ", ", straysNamed)
	s.Fleet.Report(s.member.Name, metav1.Condition{
		Type: ConditionUnknownCopies, Status: metav1.ConditionTrue, Reason: "NotOnHub",
		Message: fmt.Sprintf("The hub has no record of these copies and leaves them running: %s. Apply their manifests to the hub again, or delete them in the member.", named),
	})
}

func (s *session) clearStrays() {
	if cluster := s.Catalog.Member(s.member.Name); cluster != nil && cluster.Condition(ConditionUnknownCopies) != nil {
		s.Fleet.Report(s.member.Name, metav1.Condition{
			Type: ConditionUnknownCopies, Status: metav1.ConditionFalse, Reason: "AllKnown", Message: "The hub has a record of every copy.",
		})
	}
}
