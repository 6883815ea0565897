package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const siteOverrides = ", " + corev1alpha1.OverridePolicyNameLabel + ": site"

func subdomainRule(value string) string {
	return `overrideRules: [{targetClusters: {clusters: [oslo]}, overriders: {jsonpatch: [{operator: add, path: /spec/template/spec/subdomain, value: ` + value + `}]}}]`
}

func TestAnObjectKeepsItsVersionUntilARevisionHasStoredIt(t *testing.T) {
	h, units := newHub(t), &heldUnits{}
	h.Units = units
	policy := h.policy("main", corev1alpha1.SchedulingModeDuplicate, "lima", "oslo")
	h.overrides("site", subdomainRule("old"))
	web, job := h.add(deployment(bound+siteOverrides, "")), h.add(jobWith(""))
	before := h.settle().copyText(web, "oslo")

	policy.Rollout = &corev1alpha1.RolloutStrategy{}
	assert.Equal(t, "shop/main joining", h.settle().unit(web))
	assert.Empty(t, h.unit(job), "a Job that has been sent has no turn to wait for")
	assert.Empty(t, decide.JoiningPatches(h, h.Objects[web]))

	h.set(web, "new", "spec", "template", "spec", "hostname")
	h.overrides("site", subdomainRule("new"))
	policy.Placements = nil
	added := h.add(settingsWith(bound, ""))
	assert.Equal(t, before, h.settle().copyText(web, "oslo"))
	assert.Equal(t, "lima oslo pune", h.placed(web), "its members do not wait")
	assert.Equal(t, "shop/main", h.unit(added), "a new object has no version to keep")
	if kept := decide.JoiningPatches(h, h.Objects[web]); assert.Len(t, kept, 1) {
		assert.Equal(t, "oslo", kept[0].Cluster)
		assert.JSONEq(t, `"old"`, string(kept[0].Patches[0].Value.Raw))
	}

	units.joined = true
	assert.Equal(t, "shop/main", h.settle().unit(web))
	assert.Contains(t, h.copyText(web, "oslo"), `"hostname":"new","subdomain":"new"`)
}

func TestAnObjectBringsToAnotherUnitTheVersionThatHasPassed(t *testing.T) {
	h := unitHub(t)
	web, settings := h.add(deployment(bound, usesSettings)), h.add(settingsWith("", ""))
	units := h.settle().stopAtCanary(web, settings)

	h.set(web, "second", "metadata", "labels", corev1alpha1.PropagationPolicyNameLabel)
	h.settle()
	for _, ref := range []resource.Ref{web, settings} {
		assert.Equal(t, "shop/second joining", h.unit(ref))
		assert.NotContains(t, h.copyText(ref, "oslo"), `"new"`)
	}

	units.joined = true
	assert.Contains(t, h.settle().copyText(web, "oslo"), `"new"`)
}

func TestACopyIsFrozenAtTheVersionThatItsMemberHolds(t *testing.T) {
	h := unitHub(t)
	h.overrides("site", subdomainRule("old"))
	web, settings := h.add(deployment(bound+siteOverrides, usesSettings+", imagePullSecrets: [{name: former}]")), h.add(settingsWith("", ""))
	h.settle().stopAtCanary(web, settings)
	h.overrides("site", subdomainRule("new"))
	h.set(web, []any{}, "spec", "template", "spec", "imagePullSecrets")
	added := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: added, labels: {` + bound + `}}}`)
	h.settle()

	policy := types.NamespacedName{Namespace: "shop", Name: "main"}
	deleted := h.PropagationPolicies[policy]
	delete(h.PropagationPolicies, policy)
	h.settle()
	for _, ref := range []resource.Ref{web, settings} {
		require.Len(t, resource.Frozen(h.spec(ref)), 3)
		assert.Contains(t, h.copyText(ref, "lima"), `"new"`)
		assert.NotContains(t, h.copyText(ref, "oslo"), `"new"`)
	}
	assert.Contains(t, h.copyText(web, "oslo"), `"subdomain":"old"`)
	assert.Contains(t, h.spec(web).Needs, corev1alpha1.Need{Kind: "Secret", Namespace: "shop", Name: "former", Clusters: []string{"oslo", "pune"}})

	_, err := h.delivery(added, "oslo").Copy(nil)
	require.Error(t, err, "a member gets nothing that its revision lacked")
	assert.Equal(t, []string{decide.ReasonPolicyNotFound}, h.problems(added))

	h.PropagationPolicies[policy] = deleted
	assert.Empty(t, h.settle().spec(web).Frozen)
	assert.Equal(t, "shop/main", h.unit(web))
}
