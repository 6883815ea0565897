package admission

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

func configMap(labels, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop, labels: {%s}}, data: {%s}}`, labels, data)
}

func TestValidatingSources(t *testing.T) {
	misspelt := configMap(corev1alpha1.PropagationPolicyNameLabel+": mian", "")
	overridden := configMap("BOUND, "+corev1alpha1.OverridePolicyNameLabel+": sites", "")
	huge := "a: " + strings.Repeat("x", corev1alpha1.MaxTemplateBytes)
	const autoscaler = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web, namespace: shop},
		spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`
	const token = `{apiVersion: v1, kind: Secret, metadata: {name: robot, namespace: shop, labels: {BOUND}}, type: kubernetes.io/service-account-token, data: {token: YQ==}}`
	const shrinking = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: shop, labels: {BOUND}},
		spec: {replicas: 1, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}}`
	deployed := func(mode corev1alpha1.SchedulingMode) func(*testHub) {
		return func(h *testHub) {
			h.PropagationPolicies[mainPolicy].SchedulingMode = mode
			h.store(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop, labels: {BOUND}}, spec: {replicas: 2}}`)
		}
	}
	uncached := func(name, spec string) func(*testHub) {
		return func(h *testHub) { h.uncached = map[string]string{name: "spec: {" + spec + "}"} }
	}

	for name, tt := range map[string]validation{
		"a sound source":                      {object: configMap("BOUND", "")},
		"a misspelt policy":                   {object: misspelt, warning: `Did you mean "main"?`},
		"a policy that the cache lacks":       {given: uncached("mian", "schedulingMode: Duplicate"), object: misspelt},
		"a missing override policy":           {object: overridden, warning: "sites does not exist"},
		"an override policy the cache lacks":  {given: uncached("sites", ""), object: overridden},
		"the hub's own write":                 {given: asHub, object: misspelt},
		"while the hub starts":                {given: starting, object: misspelt},
		"a kind that is not enabled":          {object: `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: shop, labels: {BOUND}}}`, warning: "flotilla enable widget.example.com"},
		"an unbound object of such a kind":    {object: `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: shop}}`},
		"a review is no object":               {object: `{apiVersion: authorization.k8s.io/v1, kind: LocalSubjectAccessReview, metadata: {namespace: shop, labels: {BOUND}}}`},
		"a namespace with a misspelt default": {object: `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {` + corev1alpha1.DefaultPropagationPolicyLabel + `: mian}}}`, warning: `Did you mean "main"?`},
		"an autoscaler of a divided workload": {given: deployed(corev1alpha1.SchedulingModeDivide), object: autoscaler, warning: "bounds apply to each of them"},
		"an autoscaler of a duplicated one":   {given: deployed(corev1alpha1.SchedulingModeDuplicate), object: autoscaler},
		"claims that go with a scale-down":    {object: shrinking, warning: "whenScaled: Delete has no effect"},
		"a token that members issue anew":     {object: token, warning: "not sent to members, which issue their own: data.token. To send this very token, put it in an Opaque Secret."},
		"a token that stays on the hub":       {object: strings.Replace(token, "BOUND", "", 1)},
		"a full ConfigMap that JSON escapes":  {object: configMap("BOUND", `a: "`+strings.Repeat("<", 1<<20)+`"`)},
		"too large to propagate":              {object: configMap("BOUND", huge), refusal: "the most that can be propagated is 2560 KiB"},
		"as large, but staying on the hub":    {object: configMap("", huge)},
		"too large while its policy is absent": {
			given: func(h *testHub) {
				h.store(t, configMap("BOUND", ""))
				clear(h.PropagationPolicies)
			},
			object: configMap("BOUND", huge), old: configMap("BOUND", ""), warning: "main does not exist", refusal: "the most that can be propagated",
		},
	} {
		t.Run(name, tt.run)
	}
}

// approver is a scheduler webhook that only filters, and passes every member.
type approver struct {
	schedule.Webhook
	calls atomic.Int64
}

func (a *approver) Filter(context.Context, *schedule.Unit, *corev1alpha1.FederatedCluster) (bool, error) {
	a.calls.Add(1)
	return true, nil
}

func TestASourceThatNeedsASchedulerWebhook(t *testing.T) {
	const labels = "BOUND, " + corev1alpha1.OverridePolicyNameLabel + ": sites"
	stored := configMap(labels, "other: a")
	// The stored source fails its override, and its policy has changed, so the next decision calls the webhook.
	setUp := func(t *testing.T) (*testHub, *approver) {
		h, webhook := newHub(), &approver{}
		var profile corev1alpha1.SchedulingProfile
		var overrides corev1alpha1.OverridePolicySpec
		require.NoError(t, yaml.Unmarshal([]byte("spec: {plugins: {filter: {enabled: [{name: approver}]}}}"), &profile))
		require.NoError(t, yaml.Unmarshal([]byte("overrideRules: [{overriders: {jsonpatch: [{operator: replace, path: /binaryData/key, value: Yg==}]}}]"), &overrides))
		h.Profiles, h.Webhooks = map[string]*corev1alpha1.SchedulingProfile{"checked": &profile}, map[string]schedule.Webhook{"approver": webhook}
		h.OverridePolicies = map[types.NamespacedName]*corev1alpha1.OverridePolicySpec{{Namespace: "shop", Name: "sites"}: &overrides}
		h.store(t, stored)
		h.PropagationPolicies[mainPolicy] = &corev1alpha1.PropagationPolicySpec{SchedulingMode: corev1alpha1.SchedulingModeDuplicate, SchedulingProfile: "checked", MaxClusters: new(int64(1))}
		return h, webhook
	}

	t.Run("is admitted without a call or a warning", func(t *testing.T) {
		h, webhook := setUp(t)
		clear(h.Objects)
		_, said, err := h.write(t, stored, "")
		require.NoError(t, err)
		assert.Empty(t, said)
		assert.Zero(t, webhook.calls.Load())
	})
	t.Run("is not warned of an override that its edit mends", func(t *testing.T) {
		h, _ := setUp(t)
		_, said, err := h.write(t, strings.Replace(stored, "data: {other: a}", "binaryData: {key: YQ==}", 1), stored)
		require.NoError(t, err)
		assert.Empty(t, said)
	})
	t.Run("cannot grow too large", func(t *testing.T) {
		h, _ := setUp(t)
		_, _, err := h.write(t, configMap(labels, "a: "+strings.Repeat("x", corev1alpha1.MaxTemplateBytes)), stored)
		assert.True(t, apierrors.IsRequestEntityTooLargeError(err), err)
	})
}
