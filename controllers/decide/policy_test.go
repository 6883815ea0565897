package decide_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// filterWebhook passes every member, or fails with err.
type filterWebhook struct {
	schedule.Webhook
	calls atomic.Int64
	err   error
}

func (w *filterWebhook) Filter(context.Context, *schedule.Unit, *corev1alpha1.FederatedCluster) (bool, error) {
	w.calls.Add(1)
	return true, w.err
}

// withWebhook returns a hub on which web runs in lima, by a policy whose profile calls the webhook "judge".
func withWebhook(t *testing.T) (h *hub, web resource.Ref, judge *filterWebhook) {
	h, judge = newHub(t), &filterWebhook{}
	h.Webhooks = map[string]schedule.Webhook{"judge": judge}
	h.Profiles = map[string]*corev1alpha1.SchedulingProfile{"judged": {Spec: corev1alpha1.SchedulingProfileSpec{
		Plugins: &corev1alpha1.Plugins{Filter: corev1alpha1.PluginSet{Enabled: []corev1alpha1.Plugin{{Name: "judge"}}}},
	}}}
	h.policy("main", "Divide", "lima").SchedulingProfile = "judged"
	web = h.add(deployment(bound, ""))
	require.Equal(t, "lima", h.settle().placed(web))
	judge.calls.Store(0)
	return h, web, judge
}

func TestASkippedWebhookIsNamedOnlyWhenItWouldBeCalled(t *testing.T) {
	h, web, judge := withWebhook(t)
	h.settings.SkipWebhooks = true
	result, err := decide.Federate(t.Context(), h, h.settings, web)
	require.NoError(t, err)
	assert.Empty(t, result.SkippedWebhook, "the stored decision stands")

	h.policy("main", "Divide", "oslo").SchedulingProfile = "judged"
	result, err = decide.Federate(t.Context(), h, h.settings, web)
	require.NoError(t, err)
	assert.Equal(t, "judge", result.SkippedWebhook)
	assert.NoError(t, result.Retry)
	assert.True(t, decide.Same(h.Objects[web], result.Object), "nothing moves, and there is no problem")
	assert.Zero(t, judge.calls.Load())

	h.settings.SkipWebhooks = false
	assert.Equal(t, "oslo", h.settle().placed(web))
}

func TestAFailuresMessageChangesOnlyOnceTheStatusHasShownItForAWhile(t *testing.T) {
	h, web, judge := withWebhook(t)
	h.set(web, int64(7), "spec", "replicas")
	messageAfter := func(failure string) string {
		judge.err = errors.New(failure)
		result, err := decide.Federate(t.Context(), h, h.settings, web)
		require.NoError(t, err)
		h.Objects[web] = result.Object
		require.Equal(t, []string{decide.ReasonSchedulingFailed}, h.problems(web))
		return h.spec(web).Problems[0].Message
	}
	assert.Contains(t, messageAfter("request 1"), "request 1")

	h.Objects[web].SetGeneration(2)
	h.Objects[web].GetStatus().Conditions = []corev1alpha1.GenericFederatedObjectCondition{{Type: corev1alpha1.ScheduledConditionType}}
	assert.Contains(t, messageAfter("request 2"), "request 1", "the status is of an earlier generation")

	status := h.Objects[web].GetStatus()
	status.SyncedGeneration, status.Conditions[0].LastUpdateTime = 2, metav1.NewTime(h.settings.Now)
	assert.Contains(t, messageAfter("request 3"), "request 1", "the status has only just shown it")

	h.settings.Now = h.settings.Now.Add(time.Minute)
	assert.Contains(t, messageAfter("request 4"), "request 4")
}

// decodeRecorder lists the sources that a decision decodes.
type decodeRecorder struct {
	*hub
	decoded []resource.Ref
}

func (r *decodeRecorder) Source(ref resource.Ref) *unstructured.Unstructured {
	r.decoded = append(r.decoded, ref)
	return r.hub.Source(ref)
}

func TestACustomResourceNeedsItsCRDWithoutDecodingIt(t *testing.T) {
	h := newHub(t)
	config := &corev1alpha1.FederatedTypeConfig{Spec: corev1alpha1.FederatedTypeConfigSpec{
		SourceType: corev1alpha1.APIResource{Group: "example.com", Version: "v1", Kind: "Widget", PluralName: "widgets", Scope: "Namespaced"},
	}}
	h.Types[config.GVK().GroupKind()] = config
	h.policy("main", "Duplicate", "lima")
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "main"
	crd := h.add(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s}}`, resource.CRDRef(config).Name))
	widget := h.add(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: red}}`)

	world := &decodeRecorder{hub: h}
	result, err := decide.Federate(t.Context(), world, h.settings, widget)
	require.NoError(t, err)
	require.Len(t, result.Object.GetSpec().Needs, 1)
	assert.Equal(t, crd, resource.NeedRef(result.Object.GetSpec().Needs[0]))
	assert.Equal(t, []resource.Ref{widget}, world.decoded)
}
