package admission

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const stagedSpec = "schedulingMode: Duplicate, rollout: {}"

func TestValidatingARollout(t *testing.T) {
	const canary = "{name: canary, clusterSelector: {ring: canary}}"
	for name, tt := range map[string]struct{ spec, warning, refusal string }{
		"the empty one":          {spec: "rollout: {}"},
		"every field":            {spec: "rollout: {stages: [" + canary + ", {name: rest, maxConcurrent: 25%, approval: true, soak: 1m}], deadline: 1m, maxFailures: 0}"},
		"the bounds":             {spec: "rollout: {stages: [{name: a, maxConcurrent: 100%}], maxFailures: 0%}"},
		"the last stage's name":  {spec: "rollout: {stages: [{name: rest, clusterSelector: {ring: canary}}]}"},
		"none at a time":         {spec: "rollout: {stages: [{name: a, maxConcurrent: 0}]}", refusal: "spec.rollout.stages[0].maxConcurrent: Invalid value: 0"},
		"no percent at a time":   {spec: "rollout: {stages: [{name: a, maxConcurrent: 0%}]}", refusal: "spec.rollout.stages[0].maxConcurrent"},
		"a negative number":      {spec: "rollout: {maxFailures: -1}", refusal: "spec.rollout.maxFailures"},
		"a negative percentage":  {spec: "rollout: {maxFailures: -1%}", refusal: "spec.rollout.maxFailures"},
		"more than all":          {spec: "rollout: {maxFailures: 101%}", refusal: "spec.rollout.maxFailures"},
		"a fraction":             {spec: "rollout: {maxFailures: 2.5%}", refusal: "spec.rollout.maxFailures"},
		"a number in quotes":     {spec: `rollout: {maxFailures: "2"}`, refusal: "without quotes"},
		"a word":                 {spec: "rollout: {stages: [" + canary + ", {name: b, maxConcurrent: all}]}", refusal: "spec.rollout.stages[1].maxConcurrent"},
		"a repeated name":        {spec: "rollout: {stages: [" + canary + ", {name: canary}]}", refusal: `spec.rollout.stages[1].name: Duplicate value: "canary"`},
		"a malformed label key":  {spec: `rollout: {stages: [{name: a, clusterSelector: {"a b": c}}]}`, refusal: "spec.rollout.stages[0].clusterSelector: Invalid"},
		"a malformed value":      {spec: `rollout: {stages: [{name: a, clusterSelector: {ring: "a,b"}}]}`, refusal: "spec.rollout.stages[0].clusterSelector[ring]"},
		"a later stage is empty": {spec: "rollout: {stages: [" + canary + ", {name: eu, clusterSelector: {zone: eu}}]}", warning: `spec.rollout.stages[1]: stage "eu" matches no member, so it is skipped. No member is labelled zone=eu.`},
		"a stage after all":      {spec: "rollout: {stages: [{name: all}, " + canary + "]}", warning: "so it is skipped. Earlier stages take lima."},
		"a misspelt canary": {
			spec:    "rollout: {stages: [{name: canary, clusterSelector: {ring: canery}}]}",
			warning: `spec.rollout.stages[0]: stage "canary" matches no member, so there is no canary, and a change starts in stage "rest". No member is labelled ring=canery. Did you mean "ring=canary"?`,
		},
		"a canary that is not listed": {spec: "placement: [{cluster: oslo}], rollout: {stages: [" + canary + "]}", warning: `there is no canary, and a change starts in stage "rest". The policy sends nothing to lima.`},
		"a canary that is not chosen": {spec: "clusterSelector: {tier: prod}, rollout: {stages: [" + canary + "]}", warning: "there is no canary. The policy sends nothing to lima."},
	} {
		for _, kind := range []string{"PropagationPolicy", "ClusterPropagationPolicy"} {
			t.Run(name+"/"+kind, validation{
				given:  func(h *testHub) { h.Clusters[0].Labels = map[string]string{"ring": "canary"} },
				object: core(kind, "schedulingMode: Duplicate, "+tt.spec), warning: tt.warning, refusal: tt.refusal,
			}.run)
		}
	}
}

func TestWhatUsersMayWriteOfARollout(t *testing.T) {
	record := func(kind, rest string) string {
		return fmt.Sprintf(`{apiVersion: fleet.flotilla.sh/v1alpha1, kind: %s, metadata: {name: main, namespace: shop}, %s}`, kind, rest)
	}
	const onlyHub = "only the hub writes the record of a rollout"
	rollout, revision := record("FleetRollout", "spec: {}"), record("FleetRevision", "spec: {revision: 1}")
	settings := func(annotations string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop, labels: {BOUND}, annotations: {` + annotations + `}}}`
	}
	for name, tt := range map[string]validation{
		"a pause":               {object: record("FleetRollout", "spec: {paused: true}"), old: rollout},
		"a new rollout":         {object: rollout, refusal: onlyHub},
		"a new one by the hub":  {given: func(h *testHub) { h.user = user.APIServerUser }, object: rollout},
		"in the hub's name":     {given: asHub, object: rollout, refusal: onlyHub},
		"its status":            {given: func(h *testHub) { h.subresource = "status" }, object: record("FleetRollout", "spec: {}, status: {revision: 2}"), old: rollout, refusal: onlyHub},
		"an owner":              {object: withMetadata(rollout, "ownerReferences: [{name: gone}]"), old: rollout, refusal: onlyHub},
		"a finalizer":           {object: withMetadata(rollout, "finalizers: [example.com/keep]"), old: rollout, refusal: onlyHub},
		"a revision's label":    {object: withMetadata(revision, "labels: {a: b}"), old: revision},
		"a revision's spec":     {object: record("FleetRevision", "spec: {revision: 2}"), old: revision, refusal: onlyHub},
		"a template":            {object: record("RevisionTemplate", "spec: {}"), refusal: onlyHub},
		"a hand-written member": {object: core("FederatedObject", template+", rollout: {namespace: shop, policy: {kind: PropagationPolicy, name: main}}"), refusal: "spec.rollout"},
		"a type config": {
			object:  core("FederatedTypeConfig", "sourceType: {group: fleet.flotilla.sh, version: v1alpha1, kind: RevisionTemplate, pluralName: revisiontemplates, scope: Namespaced}"),
			refusal: "own kinds cannot be propagated",
		},
		"immediate":        {object: settings("flotilla.sh/rollout: immediate")},
		"a misspelt value": {object: settings("flotilla.sh/rollout: immediately"), refusal: "it must be immediate"},
		"a misspelt key":   {object: settings("flotilla.sh/rolout: immediate"), warning: "Did you mean flotilla.sh/rollout?"},
	} {
		t.Run(name, tt.run)
	}
}

// stagedHub has Deployment web and its ConfigMap in the unit of policy "main", whose rollout is in a phase.
func stagedHub(t *testing.T, phase fleetv1alpha1.RolloutPhase) *testHub {
	h := newHub()
	h.setPolicy(t, mainPolicy, stagedSpec)
	h.store(t, followerSettings)
	h.store(t, mounting("web", "BOUND"))
	h.rollouts = map[resource.Ref]*fleetv1alpha1.FleetRollout{
		{GroupKind: resource.RolloutKind, Namespace: "shop", Name: "main"}: {Status: fleetv1alpha1.FleetRolloutStatus{Phase: phase}},
	}
	return h
}

func TestWarningsOfRemovalsSayWhatWaitsForTheStages(t *testing.T) {
	const removes = "This change to PropagationPolicy main removes "
	h := stagedHub(t, fleetv1alpha1.RolloutComplete)
	assert.Equal(t, warnings{removes + "2 copies from oslo."}, h.writePolicy(t, "shop", onlyLima+", rollout: {}"))
	assert.Equal(t, warnings{removes + "2 copies: 1 from lima, 1 from oslo."},
		h.writePolicy(t, "shop", stagedSpec+", disableFollowerScheduling: true"))

	const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files, namespace: shop, labels: {BOUND}}}`
	h.store(t, claim)
	assert.Equal(t, warnings{"Deleting persistentvolumeclaim shop/files deletes its data in 2 members: lima, oslo. " +
		"Each keeps it until its turn in FleetRollout main, unless the rest of the application is deleted too."}, h.delete(t, claim))
}

func TestLeavingARolloutThatHasNotFinishedIsWarnedOf(t *testing.T) {
	relabel := func(h *testHub) warnings {
		h.setPolicy(t, types.NamespacedName{Namespace: "shop", Name: "other"}, "schedulingMode: Duplicate")
		next := withMetadata(mounting("web", corev1alpha1.PropagationPolicyNameLabel+": other"), "uid: uid")
		_, said, err := h.write(t, next, mounting("web", "BOUND"))
		assert.NoError(t, err)
		return said
	}
	failed, complete := stagedHub(t, fleetv1alpha1.RolloutFailed), stagedHub(t, fleetv1alpha1.RolloutComplete)
	assert.Equal(t, warnings{"FleetRollout shop/main is Failed. Without spec.rollout, its latest revision goes to every member at once."}, failed.writePolicy(t, "shop", "schedulingMode: Duplicate"))
	assert.Equal(t, warnings{"FleetRollout shop/main is Failed. This object leaves it, so its latest version goes to every member at once."}, relabel(failed))
	assert.Empty(t, complete.writePolicy(t, "shop", "schedulingMode: Duplicate"))
	assert.Empty(t, relabel(complete))
}

func TestAClusterScopedObjectWithoutAUnitIsWarnedOf(t *testing.T) {
	role := func(annotations string) string {
		return `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader, labels: {` +
			corev1alpha1.ClusterPropagationPolicyNameLabel + `: main}, annotations: {` + annotations + `}}}`
	}
	const skips = "Changes to ClusterRole reader skip the stages, since it is cluster-scoped"
	staged := func(h *testHub) { h.setPolicy(t, types.NamespacedName{Name: "main"}, stagedSpec) }
	t.Run("alone", validation{given: staged, object: role(""), warning: skips}.run)
	t.Run("accepted", validation{given: staged, object: role("flotilla.sh/rollout: immediate")}.run)
	t.Run("of a release", validation{given: staged, object: role(resource.HelmReleaseNamespaceAnnotation + ": shop")}.run)

	h := newHub()
	h.setPolicy(t, types.NamespacedName{Name: "main"}, "schedulingMode: Duplicate")
	h.store(t, role(""))
	if said := h.writePolicy(t, "", stagedSpec); assert.Len(t, said, 1) {
		assert.Contains(t, said[0], skips)
	}
}
