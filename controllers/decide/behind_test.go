package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestWhichMembersAStatusSkips(t *testing.T) {
	const lima, oslo, pune = 0, 1, 2
	off := func(h *hub, member int) {
		h.Clusters[member].Condition(corev1alpha1.ClusterReady).Status = corev1.ConditionFalse
	}
	pause := func(h *hub, member int) { h.Clusters[member].Spec.Pause = &corev1alpha1.Pause{} }
	for name, tt := range map[string]struct {
		mode   corev1alpha1.SchedulingMode
		absent corev1alpha1.AbsentMembers
		change func(*hub)
		want   []string
	}{
		"none while all are current":       {"Duplicate", "", func(*hub) {}, nil},
		"one that is not ready":            {"Duplicate", "", func(h *hub) { off(h, lima) }, []string{"lima"}},
		"one that is paused":               {"Duplicate", "Skip", func(h *hub) { pause(h, oslo) }, []string{"oslo"}},
		"none where it is not placed":      {"Duplicate", "", func(h *hub) { off(h, pune) }, nil},
		"none if no placed one is current": {"Duplicate", "", func(h *hub) { off(h, lima); pause(h, oslo) }, nil},
		"none under Wait":                  {"Duplicate", "Wait", func(h *hub) { off(h, lima) }, nil},
		"none under Divide":                {"Divide", "Skip", func(h *hub) { off(h, lima) }, nil},
		"none once the policy has gone": {"Duplicate", "", func(h *hub) {
			off(h, lima)
			delete(h.PropagationPolicies, types.NamespacedName{Namespace: "shop", Name: "main"})
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", tt.mode, "lima", "oslo").AbsentMembers = tt.absent
			web := h.add(deployment(bound, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"))
			follower := h.add(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}`)
			tt.change(h.settle())
			for _, ref := range []resource.Ref{web, follower} {
				assert.ElementsMatch(t, tt.want, sets.List(health.Skipped(h.settle(), h.Federated(ref))), ref)
			}
		})
	}
}

func TestAMemberThatIsAwayGetsFollowersAndHoldsUpNoMove(t *testing.T) {
	h := newHub(t)
	h.settings.HandoverTimeout = decide.NoHandoverTimeout
	h.Clusters[2].Condition(corev1alpha1.ClusterReady).Status = corev1.ConditionFalse
	h.policy("main", "Duplicate", "lima")
	web := h.add(deployment(bound, "volumes: [{name: v, configMap: {name: settings}}]"))
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	h.settle().policy("main", "Duplicate", "oslo", "pune")
	assert.Equal(t, "lima oslo pune", h.settle().placed(web))

	h.reportReady(map[string]int64{"lima": 6, "oslo": 6})
	assert.Equal(t, "oslo pune", h.settle().placed(web))
	assert.Equal(t, "oslo pune", h.placed(settings))
}
