package schedule

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// judge is a webhook with fixed opinions.
type judge struct {
	scores map[string]int64 // A member without a score is filtered out.
	picks  []string
	err    error
	calls  atomic.Int64
	during func(*Unit)
}

func (j *judge) Filter(ctx context.Context, unit *Unit, member *corev1alpha1.FederatedCluster) (bool, error) {
	score, err := j.Score(ctx, unit, member)
	return score != 0, err
}

func (j *judge) Score(_ context.Context, unit *Unit, member *corev1alpha1.FederatedCluster) (int64, error) {
	if j.calls.Add(1); j.during != nil {
		j.during(unit)
	}
	return j.scores[member.Name], j.err
}

func (j *judge) Select(context.Context, *Unit, []MemberScore) ([]string, error) {
	return j.picks, j.err
}

func judged(t *testing.T, policy, point string, j *judge) *world {
	w := newWorld(t, policy, 4, "a", "b", "c")
	w.profile(point + ": {enabled: [{name: judge}]}")
	w.Webhooks = map[string]Webhook{"judge": j}
	return w
}

func TestWebhooks(t *testing.T) {
	scenarios(t, map[string]func(*testing.T){
		"a filter is asked once for each decision, about members that passed": func(t *testing.T) {
			j := &judge{scores: map[string]int64{"a": 1, "c": 1}}
			w := judged(t, duplicate+followAll, "filter", j)
			w.taint("c", corev1.TaintEffectNoSchedule)
			w.expect(placed{"a": whole})
			assert.Equal(t, "WebhookRejected: rejected by webhook judge", w.why("b"))
			assert.EqualValues(t, 2, j.calls.Load())
			w.label("b", "any", "label")
			w.expect(placed{"a": whole})
			assert.EqualValues(t, 4, j.calls.Load())
		},
		"scores are normalised": func(t *testing.T) {
			w := judged(t, duplicate+"maxClusters: 1", "score", &judge{scores: map[string]int64{"a": 1, "b": 2}})
			w.resources("b", "cpu", "8", "6")
			w.expect(placed{"b": whole})
		},
		"a selection's order is the packing order": func(t *testing.T) {
			judged(t, binpack, "select", &judge{picks: []string{"c", "a", "c"}}).expect(placed{"c": 4})
		},
		"a selection must come from the offer": func(t *testing.T) {
			_, err := Decide(t.Context(), judged(t, duplicate, "select", &judge{picks: []string{"z"}}).Input)
			assert.ErrorContains(t, err, `chose "z", which was not offered`)
		},
		"an outage at any point is an error and changes nothing": func(t *testing.T) {
			for _, point := range []string{"filter", "score", "select"} {
				j := &judge{scores: map[string]int64{"a": 1}, picks: []string{"a"}}
				w := judged(t, duplicate, point, j)
				w.decide()
				j.err = errors.New("connection refused")
				w.expectNoWrite()
				w.scale(5)
				out, err := Decide(t.Context(), w.Input)
				require.EqualError(t, err, point+" webhook judge: connection refused")
				assert.Same(t, w.Previous, out.Decision)
			}
		},
		"a webhook that rejects everything is asked again": func(t *testing.T) {
			j := &judge{}
			w := judged(t, duplicate, "filter", j)
			assert.Equal(t, w.Now.Add(webhookRetry), w.expect(placed{}).RecheckAt)
			j.scores = map[string]int64{"b": 1}
			w.expect(placed{"b": whole})
		},
		"members are asked about at the same time": func(t *testing.T) {
			var all sync.WaitGroup
			all.Add(3)
			j := &judge{scores: map[string]int64{"a": 1}, during: func(*Unit) {
				all.Done()
				all.Wait()
			}}
			judged(t, duplicate, "filter", j).expect(placed{"a": whole})
		},
		"the unit has the real request and no priorities": func(t *testing.T) {
			var got []byte
			j := &judge{scores: map[string]int64{"a": 1}, during: func(u *Unit) { got, _ = json.Marshal(u) }}
			w := judged(t, divide+"placement: [{cluster: a, preferences: {weight: 2, minReplicas: 1, priority: 7}}]", "filter", j)
			w.requests("cpu", "250m")
			w.annotate("kubectl.kubernetes.io/last-applied-configuration", "{}")
			w.running(placed{"a": 3})
			w.decide()
			assert.JSONEq(t, `{
				"apiVersion": "apps/v1", "kind": "Deployment", "resource": "deployments", "namespace": "shop", "name": "web",
				"schedulingMode": "Divide", "desiredReplicas": 4, "currentClusters": ["a"], "currentReplicaDistribution": {"a": 3},
				"resourceRequest": {"cpu": "250m", "memory": "0", "ephemeral-storage": "0"},
				"placements": [{"cluster": "a", "preferences": {"weight": 2, "minReplicas": 1}}]}`, string(got))
		},
	})
}
