// Package rollout is "flotilla rollout". It finds the FleetRollout that a name means, follows it, and
// steers it through its spec. Reading takes the "view" role in the namespace, and steering takes "edit".
package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/rollout/lookup"
)

const (
	pollInterval = 100 * time.Millisecond
	// findTimeout bounds the wait for a hub that is starting, and for a FleetRollout that is about to be made.
	findTimeout = 4 * lookup.Patience
)

// A Finder is Find or one of its variants.
type Finder func(ctx context.Context, hub *hubclient.Client, ref resource.Ref, namespace string) (Found, error)

// Found is a FleetRollout as it was read.
type Found struct {
	*fleetv1alpha1.FleetRollout
	// Lagging says that its status may not cover the latest edits yet.
	Lagging bool
}

// Find returns the rollout of a policy, a FleetRollout or an object of a unit, once the hub has seen the edits made before the call.
func Find(ctx context.Context, hub *hubclient.Client, ref resource.Ref, namespace string) (Found, error) {
	return find(ctx, hub, lookup.Question{Namespace: cmp.Or(ref.Namespace, namespace), Object: ref})
}

// FindAtOnce is Find for what must not wait for those edits, unless the rollout is made of them.
func FindAtOnce(ctx context.Context, hub *hubclient.Client, ref resource.Ref, namespace string) (Found, error) {
	return find(ctx, hub, lookup.Question{Namespace: cmp.Or(ref.Namespace, namespace), Object: ref, AtOnce: true})
}

// FindToFollow is Find for a caller who acts on the rollout's end. It fails rather than return an end that may be the last revision's.
func FindToFollow(ctx context.Context, hub *hubclient.Client, ref resource.Ref, namespace string) (found Found, err error) {
	for range findTimeout / lookup.Patience {
		if found, err = Find(ctx, hub, ref, namespace); err != nil || !found.Lagging || !Ended(found.FleetRollout) {
			return found, err
		}
	}
	return found, fmt.Errorf("revision %d is %s, but the hub cannot tell whether a newer edit is on its way\nSee \"flotilla status\" for what holds it up, or try again.",
		found.Status.Revision, found.Status.Phase)
}

func find(ctx context.Context, hub *hubclient.Client, q lookup.Question) (found Found, err error) {
	pending := fmt.Errorf("the hub has not said which rollout %s is in", q.Object.KindName())
	err = wait.PollUntilContextTimeout(ctx, pollInterval, findTimeout, true, func(ctx context.Context) (bool, error) {
		answer, err := ask(ctx, hub, q)
		switch {
		case apierrors.IsServiceUnavailable(err):
			pending = err
			return false, nil
		case err != nil:
			return false, err
		case answer.Name == "" && q.AtOnce:
			q.AtOnce = false
			return false, nil
		case answer.Name == "":
			return false, noRollout(ctx, hub, q, answer.WhyNot)
		case answer.Namespace != q.Namespace:
			// The object goes along with another namespace, whose edits are the ones to wait for.
			q.Namespace, q.Object = answer.Namespace, resource.Ref{GroupKind: resource.RolloutKind, Namespace: answer.Namespace, Name: answer.Name}
			return false, nil
		}
		found = Found{&fleetv1alpha1.FleetRollout{}, answer.Lagging}
		err = hub.Get(ctx, client.ObjectKey{Namespace: answer.Namespace, Name: answer.Name}, found.FleetRollout)
		pending = fmt.Errorf("the hub has yet to make FleetRollout %s/%s", answer.Namespace, answer.Name)
		return err == nil, client.IgnoreNotFound(err)
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("after %s, %w\nSee \"flotilla status\" for what is wrong.", findTimeout, pending)
	}
	return found, err
}

func ask(ctx context.Context, hub *hubclient.Client, q lookup.Question) (answer lookup.Answer, err error) {
	request := hub.Kube.Discovery().RESTClient().Get().AbsPath(lookup.Path)
	for name, values := range q.Query() {
		request.Param(name, values[0])
	}
	result := request.Do(ctx)
	switch err := result.Error(); {
	case apierrors.IsNotFound(err):
		return answer, errors.New("this hub has no staged rollouts\nUpgrade it to the version of this command.")
	case apierrors.IsForbidden(err):
		return answer, fmt.Errorf("%w\nCheck -n. With the view role in a namespace you can name a rollout by its policy.", err)
	}
	body, _ := result.Raw() // Error has the server's own message, which this lacks.
	if err := result.Error(); err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(body, &answer)
}

// noRollout is the error for an object that is in no rollout, or does not exist.
func noRollout(ctx context.Context, hub *hubclient.Client, q lookup.Question, whyNot string) error {
	if _, err := hub.Source(ctx, q.Object); apierrors.IsNotFound(err) {
		return hub.NotFound(ctx, q.Object)
	}
	verb := "is in"
	if strings.HasSuffix(q.Object.Kind, "PropagationPolicy") {
		verb = "has"
	}
	// A namespace's user may not read a ClusterPropagationPolicy, so a typo in its name ends here too.
	why := fmt.Sprintf("%s %s no rollout: %s", q.Object.KindName(), verb, whyNot)
	var elsewhere, here []string
	if q.Object.Namespace == "" {
		for _, other := range List(ctx, hub, "") {
			if other.Policy.Source() == q.Object {
				elsewhere = append(elsewhere, other.Namespace)
			}
		}
	}
	if len(elsewhere) > 0 {
		return fmt.Errorf("%s\nIt has a rollout in %s: add -n %s.", why, message.List(elsewhere, ", ", 6), elsewhere[0])
	}
	for _, other := range List(ctx, hub, q.Namespace) {
		here = append(here, other.Policy.Argument())
	}
	if len(here) > 0 {
		return fmt.Errorf("%s\nThe rollouts in namespace %s are of %s.", why, q.Namespace, message.List(here, ", ", 6))
	}
	return fmt.Errorf("%s\nNamespace %s has no rollout. A policy with \"rollout: {}\" in its spec sends changes to one member at a time.", why, q.Namespace)
}

// List returns the rollouts of a namespace, or of all, for suggestions. It returns none if they cannot be listed.
func List(ctx context.Context, hub client.Reader, namespace string) (rollouts []overview.Rollout) {
	var list fleetv1alpha1.FleetRolloutList
	_ = hub.List(ctx, &list, client.InNamespace(namespace)) // A suggestion is optional.
	for i := range list.Items {
		rollouts = append(rollouts, overview.RolloutOf(&list.Items[i]))
	}
	return rollouts
}
