package withdraw

import (
	"cmp"
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// State is what has become of a copy.
type State string

// A copy is Removing while its member works on it, and Deferred while it waits for that member, its turn or a handover.
const (
	Removed  State = "Removed"
	Removing State = "Removing"
	Deferred State = "Deferred"
	Stays    State = "Stays"
)

// Copy is one object in one member.
type Copy struct {
	// Object is namespace/kind/name.
	Object  string `json:"object"`
	Member  string `json:"member"`
	State   State  `json:"state"`
	Message string `json:"message"`
}

// Progress says what has become of the copies that some federated objects had before they were withdrawn.
func Progress(ctx context.Context, hub client.Reader, namespace string, before []corev1alpha1.GenericFederatedObject) ([]Copy, error) {
	contents, err := snapshot.Load(ctx, hub, namespace, snapshot.PlacementKinds()...)
	if err != nil {
		return nil, err
	}
	copies := []Copy{}
	for _, federated := range before {
		ref := resource.SourceRef(federated)
		for _, member := range federated.GetSpec().Clusters() {
			state, message := stateIn(contents, contents.Objects[ref], member)
			copies = append(copies, Copy{ref.Path(), member, state, message})
		}
	}
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Member, b.Member)) })
	return copies, nil
}

func stateIn(contents *snapshot.Contents, federated corev1alpha1.GenericFederatedObject, name string) (State, string) {
	if federated == nil || !resource.IsInvolved(federated.GetSpec(), name) {
		return Removed, "removed"
	}
	spec, member := federated.GetSpec(), contents.Member(name)
	switch {
	case resource.PlacedBy(spec, corev1alpha1.FollowerController).Has(name):
		// The leader's withdrawal takes a moment to reach its followers.
		if !slices.ContainsFunc(spec.Follows, func(l corev1alpha1.LeaderReference) bool {
			leader := contents.Objects[resource.LeaderRef(l)]
			return leader != nil && resource.IsPlaced(leader.GetSpec(), name)
		}) {
			return Removing, "being removed"
		}
		return Stays, "stays: an object that is still bound uses it"
	case resource.PlacedBy(spec, resource.RetainController).Has(name):
		return Stays, "stays: it may hold data, which goes only when you delete it on the hub"
	case resource.PlacedBy(spec, resource.HandoverController).Has(name):
		return Deferred, "will be removed when its replacement in another member is ready"
	case resource.IsPlaced(spec, name):
		return Stays, "stays: something else still places it"
	case member != nil && member.IsPaused():
		return Deferred, "will be removed when the member is resumed"
	case member == nil || !member.IsReady():
		return Deferred, "will be removed when the member is back"
	}
	entry := health.Delivery(federated, name)
	if entry.Cluster == "" && federated.GetStatus().SyncedGeneration == federated.GetGeneration() {
		return Removed, "removed"
	}
	if entry.Status == corev1alpha1.WaitingForTurn {
		return Deferred, "will be removed in the member's turn: " + entry.Message
	}
	return Removing, cmp.Or(entry.Message, "being removed")
}
