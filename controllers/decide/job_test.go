package decide_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAStartedJobStaysWhereItStarted(t *testing.T) {
	start := func(h *hub, job resource.Ref) { h.set(job, "2001-01-01T00:00:00Z", "status", "startTime") }
	observe := func(seen decide.Observation) func(*hub, resource.Ref) {
		return func(h *hub, _ resource.Ref) {
			h.Observed = func(string, resource.Ref) decide.Observation { return seen }
		}
	}
	move := func(h *hub) { h.policy("main", "Duplicate", "oslo") }
	tests := map[string]struct {
		run    func(*hub, resource.Ref)
		change func(*hub)
		placed string
	}{
		"a policy edit":            {start, move, "lima"},
		"before the hub has heard": {observe(decide.Observation{Reachable: true, Tried: true, Copy: object(t, "{kind: Job}")}), move, "lima"},
		"while it is on its way":   {observe(decide.Observation{Reachable: true}), move, "lima"},
		"a drain": {start, func(h *hub) {
			h.policy("main", "Duplicate").MaxClusters = new(int64(1))
			h.Clusters[0].Spec.Taints = []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoExecute}}
		}, "lima"},
		"its member leaves":               {start, func(h *hub) { h.Clusters = h.Clusters[1:]; move(h) }, ""},
		"but a policy may add a member":   {start, func(h *hub) { h.policy("main", "Duplicate", "lima", "oslo") }, "lima oslo"},
		"one that was refused moves":      {observe(decide.Observation{Reachable: true, Tried: true}), move, "oslo"},
		"one that never arrived moves":    {observe(decide.Observation{}), move, "oslo"},
		"one that is suspended moves too": {observe(decide.Observation{Reachable: true, Tried: true, Copy: object(t, "{kind: Job, spec: {suspend: true}}")}), move, "oslo"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			job := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, labels: {` + bound + `}}}`)
			tt.run(h.settle(), job)
			tt.change(h)
			assert.Equal(t, tt.placed, h.settle().placed(job))
			assert.Equal(t, tt.placed == "lima", resource.IsPinned(h.spec(job), "lima"))
			assert.Equal(t, tt.placed == "", slices.Contains(h.problems(job), decide.ReasonJobMemberLeft))
		})
	}
}

func TestWhatAStartedJobUsesStaysUntilItHasFinished(t *testing.T) {
	for name, send := range map[string]func(h *hub, members ...string){
		"by Placement": (*hub).mark,
		"by policy": func(h *hub, members ...string) {
			h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "main"
			h.policy("main", "Duplicate", members[len(members)-1])
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.settings.HandoverTimeout = decide.NoHandoverTimeout
			send(h, "lima")
			job := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {imagePullSecrets: [{name: pull}]}}}, status: {startTime: "2001-01-01T00:00:00Z"}}`)
			secret, service := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`), h.add(`{apiVersion: v1, kind: Service, metadata: {name: db}}`)
			send(h.settle(), "lima", "oslo")
			send(h.settle(), "oslo")
			h.settle().settings.Now = h.settings.Now.Add(time.Hour)
			assert.Equal(t, []string{"lima", "lima oslo", "lima oslo"}, []string{h.settle().placed(job), h.placed(secret), h.placed(service)})

			h.set(job, []any{map[string]any{"type": "Complete", "status": "True"}}, "status", "conditions")
			assert.Equal(t, []string{"lima", "oslo", "oslo"}, []string{h.settle().placed(job), h.placed(secret), h.placed(service)})
		})
	}
}

func TestAStartedJobOutlastsTheCronJobThatItFollowed(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	cronJob := h.add(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly, labels: {` + bound + `}}}`)
	job := h.add(`{apiVersion: batch/v1, kind: Job, status: {startTime: "2001-01-01T00:00:00Z"},
metadata: {name: now, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: u, controller: true}]}}`)
	h.settle().withdraw(cronJob)
	assert.Equal(t, "lima", h.settle().placed(job))

	h.set(job, []any{map[string]any{"type": "Complete", "status": "True"}}, "status", "conditions")
	assert.Empty(t, h.settle().placed(job))
}
