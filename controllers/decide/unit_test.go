package decide_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	usesSettings  = "volumes: [{name: v, configMap: {name: settings}}]"
	boundToPlain  = corev1alpha1.PropagationPolicyNameLabel + ": plain"
	boundToSecond = corev1alpha1.PropagationPolicyNameLabel + ": second"
	boundToWide   = corev1alpha1.ClusterPropagationPolicyNameLabel + ": wide"
)

// unitHub has the policies "main", "second" and the cluster-wide "wide", which have a rollout, and "plain", which has none.
func unitHub(t *testing.T) *hub {
	h := newHub(t)
	h.policy("plain", corev1alpha1.SchedulingModeDuplicate)
	h.policy("second", corev1alpha1.SchedulingModeDuplicate).Rollout = &corev1alpha1.RolloutStrategy{}
	h.policy("main", corev1alpha1.SchedulingModeDuplicate).Rollout = &corev1alpha1.RolloutStrategy{}
	h.PropagationPolicies[types.NamespacedName{Name: "wide"}] = h.PropagationPolicy("shop", "main").DeepCopy()
	return h
}

// unit describes an object's membership as "namespace/name", with "hook" and "joining" after it.
func (h *hub) unit(ref resource.Ref) string {
	membership := h.spec(ref).Rollout
	if membership == nil {
		return ""
	}
	text := resource.UnitRef(membership.Namespace, membership.Policy).Key()
	if membership.Hook {
		text += " hook"
	}
	if membership.Joining {
		text += " joining"
	}
	return text
}

func settingsWith(labels, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {%s}, annotations: {%s}}, data: {mode: old}}`, labels, annotations)
}

func jobWith(metadata string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, labels: {` + bound + `}, ` + metadata + `}, spec: {template: {spec: {` + usesSettings + `}}}}`
}

func roleWith(labels, annotations string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader, labels: {%s}, annotations: {%s}}}`, labels, annotations)
}

func TestWhichUnitAnObjectIsIn(t *testing.T) {
	web, settings := deployment(bound, usesSettings), settingsWith("", "")
	const ofRelease = resource.HelmReleaseNamespaceAnnotation + ": shop"
	// The last of the sources is the one asked about.
	for name, tt := range map[string]struct {
		byDefault string
		sources   []string
		want      string
	}{
		"its own label":                         {sources: []string{web}, want: "shop/main"},
		"a cluster-wide policy":                 {sources: []string{deployment(boundToWide, "")}, want: "shop/cluster.wide"},
		"its namespace's default":               {byDefault: "main", sources: []string{settings}, want: "shop/main"},
		"a policy without a rollout":            {byDefault: "main", sources: []string{deployment(boundToPlain, "")}},
		"a follower":                            {sources: []string{web, settings}, want: "shop/main"},
		"a follower with a plain policy":        {sources: []string{web, settingsWith(boundToPlain, "")}, want: "shop/main"},
		"its own label before a leader":         {sources: []string{web, settingsWith(boundToSecond, "")}, want: "shop/second"},
		"a leader before the default":           {byDefault: "second", sources: []string{web, settings}, want: "shop/main"},
		"the first of its leaders' units":       {sources: []string{deployment(boundToSecond, usesSettings), jobWith(""), settings}, want: "shop/main"},
		"immediate":                             {sources: []string{web, settingsWith("", "flotilla.sh/rollout: immediate")}},
		"a dry run":                             {sources: []string{settingsWith(bound, `kubeadmiral.io/dry-run: "true"`)}},
		"a namespace":                           {sources: []string{`{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {` + boundToWide + `}, annotations: {` + ofRelease + `}}}`}},
		"a Job":                                 {sources: []string{jobWith("")}, want: "shop/main"},
		"a CronJob's run":                       {sources: []string{jobWith("ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, controller: true}]")}},
		"a Helm hook":                           {sources: []string{jobWith(`annotations: {helm.sh/hook: "pre-upgrade, pre-delete"}`)}, want: "shop/main hook"},
		"an Argo CD hook of another kind":       {sources: []string{settingsWith(bound, "argocd.argoproj.io/hook: PreSync")}, want: "shop/main hook"},
		"a delete and test hook":                {sources: []string{jobWith(`annotations: {helm.sh/hook: "test,post-delete"}`)}},
		"what only a Job uses":                  {sources: []string{jobWith(""), settings}, want: "shop/main hook"},
		"what a Deployment uses too":            {sources: []string{jobWith(""), deployment(boundToPlain, usesSettings), settings}, want: "shop/main"},
		"cluster-scoped, of a bound release":    {byDefault: "main", sources: []string{roleWith("", ofRelease)}, want: "shop/main"},
		"cluster-scoped, labelled in a release": {sources: []string{roleWith(boundToWide, ofRelease)}, want: "shop/cluster.wide"},
		"cluster-scoped and alone":              {sources: []string{roleWith(boundToWide, "")}},
		"cluster-scoped, of a lost namespace":   {sources: []string{roleWith(boundToWide, resource.HelmReleaseNamespaceAnnotation+": gone")}},
		"cluster-scoped, with a leader": {byDefault: "main", want: "shop/main", sources: []string{
			`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}`,
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: ServiceAccount, name: app, namespace: shop}]}`,
			roleWith("", ""),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := unitHub(t)
			if tt.byDefault != "" {
				h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = tt.byDefault
			}
			var ref resource.Ref
			for _, source := range tt.sources {
				ref = h.add(source)
			}
			require.NotEmpty(t, h.settle().placed(ref))
			assert.Equal(t, tt.want, h.unit(ref))
			assert.NotContains(t, string(h.spec(ref).Template.Raw), corev1alpha1.RolloutAnnotation)
		})
	}
}

// heldUnits are revisions that a test has filled. A member without an entry in held has the present version.
type heldUnits struct {
	decide.Foreseen
	joined bool
	held   map[string]map[resource.Ref]corev1alpha1.GenericFederatedObject
}

func (u *heldUnits) Joined(corev1alpha1.GenericFederatedObject) bool { return u.joined }

func (u *heldUnits) HeldBy(member string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64) {
	if objects, behind := u.held[member]; behind {
		return objects[resource.SourceRef(stored)], 1
	}
	return stored, 2
}

// stopAtCanary edits web and settings, and leaves every member but lima with what it had.
func (h *hub) stopAtCanary(web, settings resource.Ref) *heldUnits {
	old := map[resource.Ref]corev1alpha1.GenericFederatedObject{web: h.Objects[web], settings: h.Objects[settings]}
	units := &heldUnits{held: map[string]map[resource.Ref]corev1alpha1.GenericFederatedObject{"oslo": old, "pune": old}}
	h.Units = units
	h.set(web, "new", "spec", "template", "spec", "hostname")
	h.set(settings, "new", "data", "mode")
	h.settle()
	return units
}

func (h *hub) copyText(ref resource.Ref, member string) string {
	text, err := json.Marshal(h.copyIn(ref, member, nil).Object)
	require.NoError(h.t, err)
	return string(text)
}

func TestAMistakeTakesNothingOutOfItsUnit(t *testing.T) {
	for name, mistake := range map[string]func(h *hub, web resource.Ref){
		"the policy is deleted": func(h *hub, _ resource.Ref) {
			delete(h.PropagationPolicies, types.NamespacedName{Namespace: "shop", Name: "main"})
		},
		"the label names no policy": func(h *hub, web resource.Ref) {
			h.set(web, "mian", "metadata", "labels", corev1alpha1.PropagationPolicyNameLabel)
		},
		"the label is lost": func(h *hub, web resource.Ref) { h.Sources[web].SetLabels(nil) },
		"the label is lost under a plain default": func(h *hub, web resource.Ref) {
			h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "plain"
			h.Sources[web].SetLabels(nil)
		},
		"an annotation cannot be read": func(h *hub, web resource.Ref) {
			h.set(web, "imediate", "metadata", "annotations", corev1alpha1.RolloutAnnotation)
		},
		"an override policy is missing": func(h *hub, web resource.Ref) {
			h.set(web, "none", "metadata", "labels", corev1alpha1.OverridePolicyNameLabel)
		},
		"the workload's kind is disabled": func(h *hub, web resource.Ref) {
			delete(h.Types, web.GroupKind)
			delete(h.Objects, web)
		},
		"the workload drops its reference": func(h *hub, web resource.Ref) { h.set(web, []any{}, "spec", "template", "spec", "volumes") },
	} {
		t.Run(name, func(t *testing.T) {
			h := unitHub(t)
			web, settings := h.add(deployment(bound, usesSettings)), h.add(settingsWith("", ""))
			h.settle().stopAtCanary(web, settings)
			mistake(h, web)
			h.settle()
			assert.Equal(t, "shop/main", h.unit(settings))
			if h.Objects[web] != nil {
				assert.Equal(t, "shop/main", h.unit(web))
			}
		})
	}
}

func TestAFollowerWithAPlainPolicyLeavesItsUnitOnceEveryMemberHasItsVersion(t *testing.T) {
	h := unitHub(t)
	web, settings := h.add(deployment(bound, usesSettings)), h.add(settingsWith(boundToPlain, ""))
	units := h.settle().stopAtCanary(web, settings)
	h.set(web, []any{}, "spec", "template", "spec", "volumes")
	assert.Equal(t, "shop/main", h.settle().unit(settings))

	units.held = nil
	assert.Empty(t, h.settle().unit(settings))
}

func TestAnOrderTakesObjectsOutOfTheirUnit(t *testing.T) {
	for name, order := range map[string]func(h *hub, web resource.Ref){
		"rollout is switched off": func(h *hub, _ resource.Ref) { h.PropagationPolicy("shop", "main").Rollout = nil },
		"it is switched off for one that is held back": func(h *hub, web resource.Ref) {
			h.set(web, "imediate", "metadata", "annotations", corev1alpha1.RolloutAnnotation)
			h.settle().PropagationPolicy("shop", "main").Rollout = nil
		},
		"the label names a plain policy": func(h *hub, web resource.Ref) {
			h.set(web, "plain", "metadata", "labels", corev1alpha1.PropagationPolicyNameLabel)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := unitHub(t)
			web, settings := h.add(deployment(bound, usesSettings)), h.add(settingsWith("", ""))
			h.settle().stopAtCanary(web, settings)
			order(h, web)
			assert.Empty(t, h.settle().unit(web))
			assert.Empty(t, h.unit(settings))
		})
	}
}

func TestAClusterScopedObjectLeavesTheUnitOfANamespaceThatIsDeleted(t *testing.T) {
	h := unitHub(t)
	role := h.add(roleWith(boundToWide, resource.HelmReleaseNamespaceAnnotation+": shop"))
	require.NotEmpty(t, h.settle().unit(role))
	h.Namespaces["shop"] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", DeletionTimestamp: new(metav1.Now())}}
	assert.Empty(t, h.settle().unit(role))
}

func TestAFollowerThatIsDecidedBeforeItsLeadersJoinsTheirUnit(t *testing.T) {
	for name, switchOn := range map[string]func(h *hub, web resource.Ref){
		"in the policy": func(h *hub, _ resource.Ref) {
			h.PropagationPolicy("shop", "plain").Rollout = &corev1alpha1.RolloutStrategy{}
		},
		"by a label": func(h *hub, web resource.Ref) {
			h.set(web, "main", "metadata", "labels", corev1alpha1.PropagationPolicyNameLabel)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := unitHub(t)
			web := h.add(deployment(boundToPlain, "serviceAccountName: app"))
			h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}, imagePullSecrets: [{name: registry}]}`)
			secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: registry}}`)
			require.NotEmpty(t, h.settle().placed(secret))

			switchOn(h, web)
			h.set(secret, "bmV3", "data", "token")
			result, err := decide.Federate(t.Context(), h, h.settings, secret)
			require.NoError(t, err)
			require.NotNil(t, result.Object.GetSpec().Rollout)
			assert.Equal(t, h.spec(secret).Template, result.Object.GetSpec().Template)
		})
	}
}

func TestARolloutIsNoReasonToScheduleAgain(t *testing.T) {
	h := newHub(t)
	policy, web := h.policy("main", corev1alpha1.SchedulingModeDivide), h.add(deployment(bound, ""))
	before := h.settle().spec(web).Decision
	for _, strategy := range []*corev1alpha1.RolloutStrategy{{}, {OnFailure: corev1alpha1.OnFailureRollback}, nil} {
		policy.Rollout = strategy
		assert.Equal(t, before, h.settle().spec(web).Decision)
	}
}
