// Package lookup tells a user which rollout an object is in.
//
// The hub answers, because a user with "view" may not read the federated objects that say so, and
// because only the hub knows when it has acted on the edits that were made just before the question.
// After an answer that is not Lagging, the FleetRollout's status covers those edits.
package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	serverproxy "github.com/flotilla-sh/flotilla/server/proxy"
)

// Path is where the hub answers.
const Path = "/flotilla/v1/rollout"

const (
	// Patience is the longest that an answer waits for the hub's controllers.
	Patience     = 15 * time.Second
	pollInterval = 20 * time.Millisecond
)

// Question asks about one object.
type Question struct {
	// Namespace is the one whose rollouts are meant. The object is in it, unless it is cluster-scoped.
	Namespace string
	Object    resource.Ref
	// AtOnce asks for what the hub knows now, without the wait for earlier edits.
	AtOnce bool
}

// Query is the question as a URL has it.
func (q Question) Query() url.Values {
	values := url.Values{"namespace": {q.Namespace}, "kind": {q.Object.GroupKind.String()}, "name": {q.Object.Name}}
	if q.Object.Namespace == "" {
		values.Set("scope", "Cluster")
	}
	if q.AtOnce {
		values.Set("atOnce", "true")
	}
	return values
}

func parseQuestion(values url.Values) (Question, error) {
	q := Question{
		Namespace: values.Get("namespace"), AtOnce: values.Get("atOnce") == "true",
		Object: resource.Ref{GroupKind: schema.ParseGroupKind(values.Get("kind")), Name: values.Get("name")},
	}
	if q.Namespace == "" || q.Object.Kind == "" || q.Object.Name == "" {
		return q, apierrors.NewBadRequest("namespace, kind and name are required")
	}
	if values.Get("scope") != "Cluster" {
		q.Object.Namespace = q.Namespace
	}
	return q, nil
}

// Answer names a FleetRollout, which may be about to be made, or says why there is none.
type Answer struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// WhyNot completes "... is in no rollout: ". It takes the object to exist.
	WhyNot string `json:"whyNot,omitempty"`
	// Lagging says that the hub may have yet to act on an earlier edit.
	Lagging bool `json:"lagging,omitempty"`
}

// Hub is what answers are made from.
type Hub struct {
	Catalog    *catalog.Catalog
	Authorizer authorizer.Authorizer
	// Federating reports whether changes in a namespace have yet to reach their federated objects.
	Federating func(namespace string) bool
	// Refresh returns once a unit's status covers what the catalog holds.
	Refresh func(context.Context, resource.Ref) error
}

// Handler serves Path, once it is connected.
type Handler struct {
	hub atomic.Pointer[Hub]
}

// Connect is called once the catalog is complete.
func (h *Handler) Connect(hub Hub) { h.hub.Store(&hub) }

// Intercept serves Path, and passes other requests on.
func (h *Handler) Intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != Path || r.Method != http.MethodGet {
			next.ServeHTTP(w, r)
		} else if answer, err := h.answer(r); err != nil {
			serverproxy.WriteError(w, err)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer) // It fails only if the caller has gone.
		}
	})
}

func (h *Handler) answer(r *http.Request) (Answer, error) {
	hub := h.hub.Load()
	if hub == nil {
		return Answer{}, apierrors.NewServiceUnavailable("this hub is starting")
	}
	q, err := parseQuestion(r.URL.Query())
	if err != nil {
		return Answer{}, err
	}
	if err := hub.authorize(r.Context(), q); err != nil {
		return Answer{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), Patience)
	defer cancel()
	lagging := q.AtOnce || hub.catchUp(ctx, q.Namespace) != nil
	answer := find(hub.Catalog, q)
	if !q.AtOnce && answer.Name != "" {
		err = hub.Refresh(ctx, resource.Ref{GroupKind: resource.RolloutKind, Namespace: answer.Namespace, Name: answer.Name})
	}
	answer.Lagging = lagging || err != nil
	return answer, nil
}

// authorize asks for the right to read the namespace's rollouts, and the source too: an answer tells that it exists.
func (h *Hub) authorize(ctx context.Context, q Question) error {
	caller, ok := request.UserFrom(ctx)
	if !ok {
		return apierrors.NewUnauthorized("Unauthorized")
	}
	mayGet := func(what schema.GroupResource, namespace, name string) error {
		decision, _, err := h.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: caller, Verb: "get", ResourceRequest: true, APIGroup: what.Group, Resource: what.Resource, Namespace: namespace, Name: name,
		})
		if decision == authorizer.DecisionAllow {
			return nil
		}
		where := "in namespace " + namespace
		if namespace == "" {
			where = "at the cluster scope"
		}
		return apierrors.NewForbidden(what, name, errors.Join(fmt.Errorf("user %q cannot get them %s", caller.GetName(), where), err))
	}
	if err := mayGet(schema.GroupResource{Group: resource.RolloutKind.Group, Resource: "fleetrollouts"}, q.Namespace, ""); err != nil {
		return err
	}
	if config := h.Catalog.Type(q.Object.GroupKind); config != nil {
		return mayGet(config.GVR().GroupResource(), q.Object.Namespace, q.Object.Name)
	}
	return nil
}

// catchUp follows an edit's way: into the catalog, into a federated object, and into the catalog again.
func (h *Hub) catchUp(ctx context.Context, namespace string) error {
	idle := func(context.Context) (bool, error) { return !h.Federating(namespace) && !h.Federating(""), nil }
	// One kind that cannot be listed is no reason not to wait for the others' edits.
	unlisted := h.Catalog.CatchUpWithUsers(ctx, namespace)
	// A follower is decided only once the catalog has its leader's decision, so that step is taken twice.
	for range 2 {
		// A cache shows a change just before it queues the work, so the first look comes after an interval.
		if err := wait.PollUntilContextCancel(ctx, pollInterval, false, idle); err != nil {
			return err
		}
		if err := h.Catalog.CatchUpWithDecisions(ctx, namespace); err != nil {
			return err
		}
	}
	return unlisted
}
