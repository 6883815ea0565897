package join

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// checkUnknown fails if a name that is no member's is probably a typo: it is near
// a member's, and the hub has no event about a member that had this very name.
func checkUnknown(ctx context.Context, hub client.Reader, name string) error {
	hint, err := nearestMember(ctx, hub, name)
	if hint == "" {
		return err
	}

	var events corev1.EventList
	about := client.MatchingFields{"involvedObject.kind": "FederatedCluster", "involvedObject.name": name}
	if err := hub.List(ctx, &events, client.InNamespace(metav1.NamespaceDefault), about); err == nil && len(events.Items) > 0 {
		return nil
	}
	return fmt.Errorf("there is no member %q.%s\nIf it has left already, add --ignore-not-found.", name, hint)
}

// nearestMember returns a sentence that offers the member whose name may have been meant, or "".
func nearestMember(ctx context.Context, hub client.Reader, name string) (string, error) {
	var members corev1alpha1.FederatedClusterList
	if err := hub.List(ctx, &members); apierrors.IsForbidden(err) {
		return "", nil // The caller may not learn the names.
	} else if err != nil {
		return "", fmt.Errorf("list the members: %w", err)
	}
	var known []string
	for i := range members.Items {
		known = append(known, members.Items[i].Name)
	}
	return message.Hint(name, known), nil
}

// recordUnjoin lets the unjoin of member-1 be repeated beside member-2, for the hour that an event lasts.
func recordUnjoin(ctx context.Context, hub client.Writer, cluster *corev1alpha1.FederatedCluster) {
	now := metav1.Now()
	// A caller who may not write events can still unjoin.
	_ = hub.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "unjoin-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: corev1alpha1.SchemeGroupVersion.String(), Kind: "FederatedCluster", Name: cluster.Name, UID: cluster.UID,
		},
		Type: corev1.EventTypeNormal, Reason: "Unjoining", Message: "flotilla unjoin is removing the member.",
		Source: corev1.EventSource{Component: "flotilla"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
