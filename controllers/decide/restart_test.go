package decide_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/seed"
)

const usesConfigs = `volumes: [{name: a, configMap: {name: a}}, {name: b, secret: {secretName: b}}], imagePullSecrets: [{name: pull}]`

// configs is a revision: the one value of each staged ConfigMap or Secret, by name. An empty value says that there is no such object.
type configs map[string]string

func (c configs) lookup(ref resource.Ref) (corev1alpha1.GenericFederatedObject, bool) {
	value, staged := c[ref.Name]
	if value == "" {
		return nil, staged
	}
	config := resource.NewFederated(ref.Namespace, ref.Name)
	config.GetSpec().Template.Raw = fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,"metadata":{"name":%q},"data":{"key":%q}}`, ref.Kind, ref.Name, value)
	return config, true
}

// staging is one write of a copy. Without a salt, its workload is not staged.
type staging struct {
	salt       string
	now, first configs
}

func (s staging) write(t require.TestingT, d decide.Delivery, live *unstructured.Unstructured) *unstructured.Unstructured {
	if s.salt != "" {
		d.Configuration = d.Configure(s.salt, s.now.lookup, s.first.lookup)
	}
	wanted, err := d.Copy(live)
	require.NoError(t, err)
	again, err := d.Copy(wanted)
	require.NoError(t, err)
	require.True(t, decide.SameCopy(again, wanted), "a second write would change the copy")
	return wanted
}

func templateOfPods(workload *unstructured.Unstructured) map[string]any {
	return resource.ObjectAt(workload.Object, "spec", "template")
}

func webWithConfigs(t *testing.T) decide.Delivery {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	web := h.add(deployment(bound, usesConfigs))
	return h.settle().delivery(web, "lima")
}

func TestWhichChangesOfConfigurationRestartPods(t *testing.T) {
	one, two := configs{"a": "1", "b": "1"}, configs{"a": "2", "b": "1"}
	for name, tt := range map[string]struct {
		writes   []staging
		restarts int
	}{
		"a ConfigMap's data":         {[]staging{{"s", one, one}, {"s", two, one}}, 1},
		"a Secret's data":            {[]staging{{"s", one, one}, {"s", configs{"a": "1", "b": "2"}, one}}, 1},
		"an optional one is added":   {[]staging{{"s", configs{"a": ""}, nil}, {"s", configs{"a": "1"}, nil}}, 1},
		"a pull secret":              {[]staging{{"s", configs{"pull": "1"}, nil}, {"s", configs{"pull": "2"}, nil}}, 0},
		"switching on":               {[]staging{{}, {"s", one, one}}, 0},
		"switching off and on again": {[]staging{{"s", one, one}, {"s", two, one}, {}, {"t", one, one}}, 1},
		"another salt":               {[]staging{{"s", one, one}, {"t", two, two}}, 0},
		"while it is immediate":      {[]staging{{"s", one, one}, {"s", configs{"b": "1"}, one}, {"s", two, one}}, 0},
		"a copy that is made late":   {[]staging{{"s", two, one}, {"s", two, one}}, 0},
		"a member that was off":      {[]staging{{}, {"s", two, one}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			d, restarts := webWithConfigs(t), 0
			var live *unstructured.Unstructured
			for _, write := range tt.writes {
				next := write.write(t, d, live)
				if live != nil && !assert.ObjectsAreEqual(templateOfPods(live), templateOfPods(next)) {
					restarts++
				}
				live = next
			}
			assert.Equal(t, tt.restarts, restarts)
		})
	}
}

func TestEqualConfigurationsHaveEqualPodTemplates(t *testing.T) {
	d := webWithConfigs(t)
	seed.Check(t, func(t *rapid.T) {
		value := rapid.SampledFrom([]string{"", "1", "2"})
		var live *unstructured.Unstructured
		templates, hashes := map[string]string{}, map[string]string{}
		for range rapid.IntRange(2, 8).Draw(t, "revisions") {
			revision := configs{"a": value.Draw(t, "a"), "b": value.Draw(t, "b")}
			live = staging{salt: "s", now: revision}.write(t, d, live)
			d.Configuration = d.Configure("s", revision.lookup, nil)
			template := resource.Digest(templateOfPods(live))
			for other, its := range templates {
				require.Equal(t, other == fmt.Sprint(revision), its == template)
				require.Equal(t, other == fmt.Sprint(revision), hashes[other] == d.Hash())
			}
			templates[fmt.Sprint(revision)], hashes[fmt.Sprint(revision)] = template, d.Hash()
		}
	})
}

func TestConfigurationIsWhatTheMemberGetsAfterItsOverrides(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	web := h.add(deployment(bound, usesConfigs))
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {kubeadmiral.io/override-policy-name: own}}, data: {key: "1"}}`)
	h.overrides("own", `{overrideRules: [{targetClusters: {clusters: [lima]}, overriders: {jsonpatch: [{operator: replace, path: /data/key, value: fixed}]}}]}`)
	hashes := func() map[string]string {
		found := map[string]string{}
		for _, member := range []string{"lima", "oslo"} {
			d := h.settle().delivery(web, member)
			d.Configuration = d.Configure("s", func(ref resource.Ref) (corev1alpha1.GenericFederatedObject, bool) { return h.Objects[ref], true }, nil)
			found[member] = d.Hash()
		}
		return found
	}
	before := hashes()
	h.set(settings, "yes", "metadata", "labels", "relabelled")
	assert.Equal(t, before, hashes())

	h.set(settings, "2", "data", "key")
	after := hashes()
	assert.Equal(t, before["lima"], after["lima"])
	assert.NotEqual(t, before["oslo"], after["oslo"])
}

func TestWhichKindsRestartForTheirConfiguration(t *testing.T) {
	for kind, restarts := range map[string]bool{"StatefulSet.apps": true, "DaemonSet.apps": true, "ReplicaSet.apps": false, "Job.batch": false} {
		d := webWithConfigs(t)
		d.Type = newHub(t).Types[schema.ParseGroupKind(kind)]
		assert.Equal(t, restarts, d.Configure("s", configs{"a": "1"}.lookup, nil) != nil, kind)
	}
}

func TestOnlyTheCustomPodTemplatesThatUseAChangeRestart(t *testing.T) {
	d := webWithConfigs(t)
	d.Type = d.Type.DeepCopy()
	d.Type.Spec.SourceType.Group, d.Type.Spec.SourceType.Kind = "example.com", "Cache"
	d.Type.Spec.PathDefinition = corev1alpha1.PathDefinition{PodTemplates: []string{"spec.pools.*.template"}}
	var err error
	d.Federated.GetSpec().Template.Raw, err = object(t, `{apiVersion: example.com/v1, kind: Cache, metadata: {name: web}, spec: {pools: [
		{name: front, template: {spec: {containers: [{name: c, envFrom: [{configMapRef: {name: a}}]}]}}},
		{name: back, template: {spec: {containers: [{name: c, envFrom: [{secretRef: {name: b}}]}]}}}]}}`).MarshalJSON()
	require.NoError(t, err)

	revision := configs{"a": "1", "b": "1"}
	before := staging{salt: "s", now: maps.Clone(revision)}.write(t, d, nil)
	revision["b"] = "2"
	after := staging{salt: "s", now: revision}.write(t, d, before)
	pools := func(cache *unstructured.Unstructured) []map[string]any {
		return resource.ListAt(cache.Object, "spec", "pools")
	}
	assert.Equal(t, pools(before)[0], pools(after)[0])
	assert.NotEmpty(t, resource.StringAt(pools(after)[1], "template", "metadata", "annotations", decide.ConfigStampAnnotation))
}
