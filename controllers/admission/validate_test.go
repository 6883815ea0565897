package admission

import (
	"fmt"
	"strings"
	"testing"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// core is an object of the hub's core API group, named "one".
func core(kind, spec string) string {
	namespace := ""
	if kind == "PropagationPolicy" || kind == "OverridePolicy" || kind == "FederatedObject" {
		namespace = "shop"
	}
	return fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: %s, metadata: {name: one, namespace: %q}, spec: {%s}}`, kind, namespace, spec)
}

func withMetadata(manifest, fields string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {"+fields+", ", 1)
}

const (
	terminating = `deletionTimestamp: "2020-01-01T00:00:00Z"`
	template    = `template: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`
)

func TestValidatingCoreKinds(t *testing.T) {
	policy := func(spec string) string { return core("PropagationPolicy", "schedulingMode: Duplicate, "+spec) }
	const negative, badPatch = "maxClusters: -1", `overrideRules: [{overriders: {jsonpatch: [{operator: replace, path: spec, value: 1}]}}]`
	invalid, misspelt := policy(negative), policy("placement: [{cluster: olso}]")
	profile := core("SchedulingProfile", "plugins: {filter: {enabled: [{name: approver}]}}")
	uncached := func(name string) func(*testHub) {
		return func(h *testHub) { h.uncached = map[string]string{name: "{}"} }
	}
	const widgets = "sourceType: {group: example.com, version: v1, kind: Widget, pluralName: widgets, scope: Namespaced}"
	typeConfig := func(old, replacement string) string {
		return core("FederatedTypeConfig", strings.Replace(widgets, old, replacement, 1))
	}

	for name, tt := range map[string]validation{
		"a sound policy":                        {object: policy("placement: [{cluster: oslo}]")},
		"an invalid policy":                     {object: invalid, refusal: "spec.maxClusters"},
		"an invalid cluster-wide policy":        {object: core("ClusterPropagationPolicy", "schedulingMode: Duplicate, "+negative), refusal: "spec.maxClusters"},
		"an invalid policy while starting":      {given: starting, object: invalid, refusal: "spec.maxClusters"},
		"an invalid policy in the hub's name":   {given: asHub, object: invalid, refusal: "spec.maxClusters"},
		"a stored invalid policy is relabelled": {object: withMetadata(invalid, "labels: {a: b}"), old: invalid},
		"a terminating policy is edited":        {object: invalid, old: withMetadata(misspelt, terminating)},
		"a policy's status is written":          {given: func(h *testHub) { h.subresource = "status" }, object: invalid, old: misspelt},
		"a misspelt member":                     {object: misspelt, warning: `spec.placement[0]: there is no member "olso". Did you mean "oslo"?`},
		"no member is unknown while starting":   {given: starting, object: misspelt},
		"migration under Duplicate":             {object: policy("autoMigration: {when: {podUnschedulableFor: 1m}}"), warning: "spec.autoMigration"},
		"failover under Duplicate":              {object: policy("failover: {}"), warning: "spec.failover"},
		"failover with maxClusters":             {object: policy("failover: {}, maxClusters: 1")},
		"a missing profile":                     {object: policy("schedulingProfile: fit"), warning: `no SchedulingProfile "fit"`},
		"a profile that the cache lacks":        {given: uncached("fit"), object: policy("schedulingProfile: fit")},

		"an invalid override":              {object: core("OverridePolicy", badPatch), refusal: "spec.overrideRules[0]"},
		"an invalid cluster-wide override": {object: core("ClusterOverridePolicy", badPatch), refusal: "spec.overrideRules[0]"},
		"an override for no member":        {object: core("OverridePolicy", "overrideRules: [{targetClusters: {clusters: [lima, pune]}}]"), warning: `there is no member "pune"`},

		"an unknown plugin":              {object: profile, warning: `"approver" is neither a built-in plugin nor a webhook`},
		"a webhook that the cache lacks": {given: uncached("approver"), object: profile},
		"a webhook without a URL":        {object: core("SchedulerPluginWebhookConfiguration", "payloadVersions: [v1alpha1]"), refusal: "spec.urlPrefix"},

		"an agent's member written by hand":    {object: core("FederatedCluster", "connection: Agent"), warning: "An agent creates its own"},
		"an agent's member written by the hub": {given: asHub, object: core("FederatedCluster", "connection: Agent")},

		"a new kind":            {object: core("FederatedTypeConfig", widgets)},
		"a kind of the hub's":   {object: typeConfig("example.com", corev1alpha1.GroupName), refusal: "own kinds cannot be propagated"},
		"an unknown scope":      {object: typeConfig("Namespaced", "Global"), refusal: "spec.sourceType.scope"},
		"a kind with no plural": {object: typeConfig("pluralName: widgets, ", ""), refusal: "spec.sourceType.pluralName"},
		"a kind covered twice":  {object: typeConfig("group: example.com, version: v1, kind: Widget", "version: v1, kind: Secret"), warning: "FederatedTypeConfig secrets covers Secret already"},

		"a federated object by hand":       {object: core("FederatedObject", template)},
		"no template":                      {object: core("FederatedObject", ""), refusal: "spec.template"},
		"no template, cluster-wide":        {object: core("ClusterFederatedObject", ""), refusal: "spec.template"},
		"the hub's own is not checked":     {given: asHub, object: core("FederatedObject", "")},
		"a template in another namespace":  {object: core("FederatedObject", withMetadata(template, "namespace: other")), refusal: "spec.template.metadata.namespace"},
		"a policy label without a source":  {object: withMetadata(core("FederatedObject", template), "labels: {BOUND}"), warning: "policy labels and spec.follows have no effect"},
		"a template of a kind not enabled": {object: core("FederatedObject", strings.Replace(template, "ConfigMap", "Widget", 1)), warning: "flotilla enable widget"},
		"a second one for the same source": {
			given: func(h *testHub) {
				h.Objects[resource.Ref{GroupKind: resource.ConfigMapKind, Namespace: "shop", Name: "settings"}] = resource.NewFederated("shop", "first")
			},
			object: core("FederatedObject", template), refusal: "first stands for ConfigMap shop/settings already",
		},
	} {
		t.Run(name, tt.run)
	}
}
