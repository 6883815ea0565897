package decide_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/decide"
)

// moving returns a hub on which web's replicas in lima have just been given to pune.
func moving(t *testing.T) (h *hub, web, settings decide.Ref) {
	h = newHub(t)
	h.settings.HandoverTimeout = 5 * time.Minute
	h.policy("main", "Divide", "lima", "oslo")
	web = h.add(deployment(bound, "volumes: [{name: v, configMap: {name: settings}}]"))
	settings = h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	h.settle().policy("main", "Divide", "oslo", "pune")
	require.Equal(t, map[string]int64{"lima": 3, "oslo": 3, "pune": 3}, h.settle().replicas(web))
	return h, web, settings
}

func (h *hub) reportReady(ready map[string]int64) {
	h.Observed = func(member string, ref decide.Ref) decide.Observation {
		live := h.copyIn(ref, member, nil)
		require.NoError(h.t, unstructured.SetNestedField(live.Object, ready[member], "status", "readyReplicas"))
		return decide.Observation{Reachable: true, Current: true, Copy: live}
	}
}

func TestOldReplicasStayUntilTheNewOnesAreReady(t *testing.T) {
	h, web, settings := moving(t)
	h.reportReady(map[string]int64{"lima": 3, "oslo": 3, "pune": 2})
	assert.Equal(t, "lima oslo pune", h.settle().placed(web))
	assert.Equal(t, "lima oslo pune", h.placed(settings), "followers stay meanwhile")

	h.reportReady(map[string]int64{"lima": 3, "oslo": 3, "pune": 3})
	assert.Equal(t, map[string]int64{"oslo": 3, "pune": 3}, h.settle().replicas(web))
	assert.Equal(t, "oslo pune", h.placed(settings))
}

func TestAHandoverTimesOutFromWhenItBegan(t *testing.T) {
	h, web, _ := moving(t)
	h.settings.Now = h.settings.Now.Add(5*time.Minute - time.Second)
	h.settings.HubStarted = h.settings.Now
	assert.Equal(t, "lima oslo pune", h.settle().placed(web))

	h.settings.Now = h.settings.Now.Add(time.Second)
	assert.Equal(t, "oslo pune", h.settle().placed(web))
}

func TestHeldReplicasDoNotFeedTheNextDecision(t *testing.T) {
	h, web, _ := moving(t)
	h.set(web, int64(8), "spec", "replicas")
	assert.Equal(t, map[string]int64{"lima": 3, "oslo": 4, "pune": 4}, h.settle().replicas(web))
}

func TestScalingDownHoldsNothing(t *testing.T) {
	h := newHub(t)
	h.settings.HandoverTimeout = time.Minute
	h.policy("main", "Divide", "lima", "oslo")
	web := h.add(deployment(bound, ""))
	h.settle().set(web, int64(2), "spec", "replicas")
	assert.Equal(t, map[string]int64{"lima": 1, "oslo": 1}, h.settle().replicas(web))
}
