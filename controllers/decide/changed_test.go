package decide_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAWorkloadHasChangedOnlyIfWhatItRunsHas(t *testing.T) {
	override := func(path, value string) func(*hub, resource.Ref) {
		return func(h *hub, _ resource.Ref) {
			h.overrides("site", `{overrideRules: [{overriders: {jsonpatch: [{operator: add, path: `+path+`, value: `+value+`}]}}]}`)
		}
	}
	first, now := &corev1alpha1.Moment{Time: metav1.Unix(1e9, 0).Rfc3339Copy(), Revision: 5}, metav1.Unix(1e9+60, 0).Rfc3339Copy()
	tests := map[string]struct {
		change func(*hub, resource.Ref)
		want   *corev1alpha1.Moment
	}{
		"its pods":              {func(h *hub, web resource.Ref) { h.set(web, "app", "spec", "template", "spec", "hostname") }, &corev1alpha1.Moment{Time: now, Revision: 9}},
		"an override of them":   {override("/spec/template/spec/hostname", "app"), &corev1alpha1.Moment{Time: now}},
		"its replicas":          {func(h *hub, web resource.Ref) { h.set(web, int64(9), "spec", "replicas") }, first},
		"an override of those":  {override("/spec/replicas", "9"), first},
		"its annotations":       {func(h *hub, web resource.Ref) { h.set(web, "x", "metadata", "annotations", "note") }, first},
		"its members":           {func(h *hub, _ resource.Ref) { h.policy("main", "Duplicate", "lima", "oslo") }, first},
		"an upgrade of the hub": {func(h *hub, web resource.Ref) { h.spec(web).Changed = nil }, nil},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			h.overrides("site", `{}`)
			web := h.add(deployment(bound+", "+corev1alpha1.OverridePolicyNameLabel+": site", ""))
			h.Sources[web].SetResourceVersion("5")
			require.Equal(t, first, h.settle().spec(web).Changed)

			h.settings.Now = now.Time
			h.Sources[web].SetResourceVersion("9")
			tt.change(h, web)
			assert.Equal(t, tt.want, h.settle().spec(web).Changed)
		})
	}
}

func TestAJobKeepsTheMomentOfItsMaking(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	job := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, resourceVersion: "5", creationTimestamp: "2001-01-01T00:00:00Z", labels: {` + bound + `}}}`)
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {` + bound + `}}}`)
	h.settle().set(job, true, "spec", "suspend")
	h.Sources[job].SetResourceVersion("9")

	made := h.settle().spec(job).Changed
	assert.Equal(t, time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC), made.Time.UTC())
	assert.EqualValues(t, 5, made.Revision)
	assert.Nil(t, h.spec(settings).Changed)
}
