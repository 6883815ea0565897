package lookup_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/request"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/rollout/lookup"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestAnAnswerWaitsForEachStepThatAnEditHasYetToTake(t *testing.T) {
	const rollout = `{apiVersion: fleet.flotilla.sh/v1alpha1, kind: FleetRollout, metadata: {name: main}, spec: {policy: {kind: PropagationPolicy, name: main}}}`
	type holds struct{ federating, refreshing atomic.Bool }
	for name, hold := range map[string]func(*memory.Hub, *holds) (release func()){
		"an edit that the catalog has yet to see": func(hub *memory.Hub, _ *holds) func() {
			release := hub.HoldBack("configmaps")
			memory.Edit(hub.Cluster, "settings", func(m *corev1.ConfigMap) { m.Data = map[string]string{"new": "value"} })
			return release
		},
		"a deletion": func(hub *memory.Hub, _ *holds) func() {
			release := hub.HoldBack("configmaps")
			memory.Delete[corev1.ConfigMap](hub.Cluster, "settings")
			return release
		},
		"an edit of the policy": func(hub *memory.Hub, _ *holds) func() {
			release := hub.HoldBack("propagationpolicies")
			memory.Edit(hub.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) { p.Spec.Rollout = nil })
			return release
		},
		"a decision": func(_ *memory.Hub, h *holds) func() {
			h.federating.Store(true)
			return func() { h.federating.Store(false) }
		},
		"the rollout's own pass": func(_ *memory.Hub, h *holds) func() {
			h.refreshing.Store(true)
			return func() { h.refreshing.Store(false) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := memory.NewHub(t, memory.Policy("schedulingMode: Duplicate, rollout: {}"), rollout, `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
				held, handler := &holds{}, &lookup.Handler{}
				handler.Connect(lookup.Hub{
					Catalog: hub.Catalog, Authorizer: authorizerfactory.NewAlwaysAllowAuthorizer(),
					Federating: func(string) bool { return held.federating.Load() },
					Refresh: func(ctx context.Context, _ resource.Ref) error {
						if held.refreshing.Load() {
							<-ctx.Done()
						}
						return ctx.Err()
					},
				})
				namespace := hub.Catalog.AllRollouts()[0].Namespace
				ask := func(atOnce bool) (answer lookup.Answer, took time.Duration) {
					question := lookup.Question{Namespace: namespace, Object: resource.Ref{GroupKind: resource.RolloutKind, Namespace: namespace, Name: "main"}, AtOnce: atOnce}
					ctx, reply, began := request.WithUser(t.Context(), &user.DefaultInfo{Name: "ada"}), httptest.NewRecorder(), time.Now()
					handler.Intercept(nil).ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, lookup.Path+"?"+question.Query().Encode(), nil))
					require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &answer))
					return answer, time.Since(began)
				}

				release := hold(hub, held)
				answer, took := ask(false)
				assert.Equal(t, lookup.Answer{Namespace: namespace, Name: "main", Lagging: true}, answer)
				assert.Equal(t, lookup.Patience, took)
				_, took = ask(true)
				assert.Zero(t, took, "a pause must not wait")

				release()
				answer, _ = ask(false)
				assert.Equal(t, lookup.Answer{Namespace: namespace, Name: "main"}, answer)
			})
		})
	}
}
