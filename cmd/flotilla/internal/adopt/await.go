package adopt

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const pollInterval = 250 * time.Millisecond

// poll repeats check until it passes or the time is up, which is no error.
func poll(ctx context.Context, timeout time.Duration, check func() (bool, error)) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(context.Context) (bool, error) { return check() })
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}

// awaitDecisions loads the namespace once the hub has acted on all its objects. It also returns those that go to no member.
func awaitDecisions(ctx context.Context, hub *hubclient.Client, options Options) (contents *snapshot.Contents, stuck []Item, err error) {
	err = poll(ctx, options.Timeout, func() (bool, error) {
		if contents, err = load(ctx, hub, options.Namespace); err != nil {
			return false, err
		}
		var waiting bool
		stuck, waiting = undecided(contents, options.Member)
		return !waiting, nil
	})
	if err == nil && len(stuck) == 0 && len(contents.Objects) == 0 {
		err = fmt.Errorf("the hub sends nothing in namespace %s to any member\nApply the manifests to the hub and bind them to a policy, then adopt.", options.Namespace)
	}
	return contents, stuck, err
}

func load(ctx context.Context, hub *hubclient.Client, namespace string) (*snapshot.Contents, error) {
	var own, system corev1.Namespace
	if err := hub.Get(ctx, client.ObjectKey{Name: namespace}, &own); apierrors.IsNotFound(err) {
		return nil, hub.NotFound(ctx, resource.Ref{GroupKind: resource.NamespaceKind, Name: namespace})
	} else if err != nil {
		return nil, fmt.Errorf("read the namespace: %w", err)
	}
	if err := hub.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return nil, fmt.Errorf("read the hub's identity: %w", err)
	}
	contents, err := snapshot.Load(ctx, hub, namespace, &corev1alpha1.FederatedClusterList{}, &corev1alpha1.FederatedTypeConfigList{},
		&corev1alpha1.FederatedObjectList{}, &fleetv1alpha1.FleetRolloutList{})
	if err != nil {
		return nil, err
	}
	contents.Namespaces[own.Name], contents.Namespaces[system.Name] = &own, &system

	var kinds []client.ObjectList
	for _, config := range contents.Types {
		if config.IsNamespaced() {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(config.GVK().GroupVersion().WithKind(config.GVK().Kind + "List"))
			kinds = append(kinds, list)
		}
	}
	sources, err := snapshot.Load(ctx, hub, namespace, kinds...)
	if err != nil {
		return nil, err
	}
	contents.Sources = sources.Sources
	return contents, nil
}

// undecided returns the sources that should go to members and do not. waiting says that the hub is still at work on some source.
func undecided(contents *snapshot.Contents, member string) (stuck []Item, waiting bool) {
	for ref, source := range contents.Sources {
		federated := contents.Objects[ref]
		switch {
		case source.GetDeletionTimestamp() != nil, federated == nil && decide.Bind(contents, source).Via == "":
		case federated == nil:
			stuck, waiting = append(stuck, newItem("", ref, NotAdopted, `The hub has not decided where it goes. See "flotilla status".`)), true
		case !tried(federated, source, member):
			waiting = true
		case len(federated.GetSpec().Placements) == 0 && len(federated.GetSpec().Problems) > 0:
			stuck = append(stuck, newItem("", ref, NotAdopted, federated.GetSpec().Problems[0].Message))
		}
	}
	return stuck, waiting
}

// tried reports whether the hub has done what it can with this version of a source, in one member or, without a name, in all.
func tried(federated corev1alpha1.GenericFederatedObject, source *unstructured.Unstructured, member string) bool {
	if resource.DryRun(federated) || health.Propagation(federated).State != health.Complete {
		return true
	}
	spec, status := federated.GetSpec(), federated.GetStatus()
	// A problem may hold an edit back for good.
	current := len(spec.Problems) > 0 || resource.KeptOnHub(source) || resource.TemplateHead(federated).Generation == source.GetGeneration()
	return current && status.SyncedGeneration == federated.GetGeneration() && !slices.ContainsFunc(status.Clusters, func(entry corev1alpha1.PropagationStatus) bool {
		return entry.Status == corev1alpha1.PendingCreate && (member == "" || member == entry.Cluster)
	})
}

// earlierRevision returns the revision whose version the hub would write over an object, if that is not the latest. Only the latest can be checked for harm.
func earlierRevision(contents *snapshot.Contents, delivery decide.Delivery) int64 {
	unit, staged := resource.UnitOf(delivery.Federated)
	if !staged || !health.Delivery(delivery.Federated, delivery.Member).Status.Occupied() {
		return 0
	}
	rollout := contents.Rollout(unit)
	if entry, listed := resource.RolloutEntry(rollout, contents.Member(delivery.Member)); listed && (entry.Revision != rollout.Status.Revision || rollout.Status.Collecting) {
		return entry.Revision
	}
	return 0
}

// confirm waits until the hub has delivered the adopted items, and marks those that it has not.
func confirm(ctx context.Context, hub client.Reader, items []Item, options Options) error {
	pending := map[*Item]string{}
	for i := range items {
		if items[i].Result == Adopted {
			pending[&items[i]] = ""
		}
	}
	err := poll(ctx, options.Timeout, func() (bool, error) {
		contents, err := snapshot.Load(ctx, hub, options.Namespace, &corev1alpha1.FederatedObjectList{})
		if err != nil {
			return false, err
		}
		for item := range pending {
			if federated := contents.Objects[item.ref]; federated == nil {
				pending[item] = "its source has gone"
			} else if entry := health.Delivery(federated, item.Member); entry.Status == corev1alpha1.WaitingForTurn && federated.GetSpec().Rollout != nil {
				item.Message = strings.TrimSpace(item.Message + " The hub first writes it when the member's turn in the rollout comes.")
				delete(pending, item)
			} else if err := health.Delivered(federated, item.Member); err != nil {
				pending[item] = err.Error()
			} else {
				delete(pending, item)
			}
		}
		return len(pending) == 0, nil
	})
	for item, why := range pending {
		item.Result, item.Message = Unconfirmed, "It is the hub's now, but is not delivered yet: "+why
	}
	return err
}
