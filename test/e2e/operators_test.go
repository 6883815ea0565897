package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const (
	openSpec = `{type: object, x-kubernetes-preserve-unknown-fields: true}`
	// pensSpec has a pod template in each entry of a list.
	pensSpec = `{type: object, properties: {pens: {type: array, items: {type: object, properties: {template: {type: object, properties: {spec: {type: object,
		properties: {containers: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {image: {type: string}}}}}}}}}}}}}`
)

// farmCRD defines a kind in a group of the test's own, <namespace>.example. spec is the schema of its spec.
func farmCRD(kind, spec string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.NS.example}, spec: {group: NS.example, scope: Namespaced,
		names: {kind: %[2]s, plural: %[1]ss}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: %[3]s}}}}]}}`,
		strings.ToLower(kind), kind, spec)
}

func (a app) farm(plural string) string { return plural + "." + a.namespace + ".example" }

// installIn creates an object in member-n as that member's own installer would, once its kind is served.
func (a app) installIn(n int, document string) *unstructured.Unstructured {
	a.t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(a.t, yaml.Unmarshal([]byte(a.manifest(document)), object))
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		assert.NoError(c, a.in(n).client.Create(a.t.Context(), object, client.FieldOwner("installer")))
	})
	return object
}

func TestAnOperatorFromPlainYAMLArrivesWithItsCRDs(t *testing.T) {
	a := sharedApp(t)
	hub, first, second := a.clusterWide(), a.in(1).clusterWide(), a.in(2).clusterWide()
	a.installIn(2, farmCRD("Herd", pensSpec))
	a.apply(farmCRD("Herd", openSpec), farmCRD("Barn", openSpec), farmCRD("Pond", openSpec), appPolicy("Duplicate", 1, 1),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-herds}, rules: [{apiGroups: [NS.example], resources: [herds, herds/status], verbs: ["*"]}]}`)
	a.awaitView("explain crd/"+a.farm("herds"), "^It is in no member: .*nothing takes it along", "clusterrole.*/"+a.namespace+"-herds")

	editObject(hub, a.namespace, func(n *corev1.Namespace) { n.Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "main" })
	a.apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: barns}, rules: [{apiGroups: [NS.example], resources: [barns], verbs: [get]}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-all}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]}`)
	for _, role := range []string{"NS-herds", "NS-all"} {
		a.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: ` + role + `},
			roleRef: {kind: ClusterRole, name: ` + role + `}, subjects: [{kind: ServiceAccount, namespace: NS, name: operator}]}`)
	}
	a.apply(appDeployment("operator", 1, "serviceAccountName: operator"))
	awaitObject[appsv1.Deployment](a.in(1), "operator")
	awaitObject[apiextensionsv1.CustomResourceDefinition](first, a.farm("herds"))
	awaitObject[apiextensionsv1.CustomResourceDefinition](first, a.farm("barns"))
	awaitObject[apiextensionsv1.CustomResourceDefinition](second, a.farm("barns"))
	awaitObject[rbacv1.ClusterRole](first, a.namespace+"-all")
	a.awaitView("explain crd/"+a.farm("ponds"), "^It is in no member")

	t.Log("a member's own CRD stays its own, and is no problem")
	awaitObject(hub, a.farm("herds")+"-customresourcedefinitions.apiextensions.k8s.io", func(c *assert.CollectT, f *corev1alpha1.ClusterFederatedObject) {
		assert.NoError(c, health.Delivered(f, "member-1", "member-2"))
	})
	a.awaitView("explain crd/"+a.farm("herds"), "^It is up to date in 1 of 2 members", "member-2 .*member's own.* differ")
	theirs := awaitObject[apiextensionsv1.CustomResourceDefinition](second, a.farm("herds"))
	assert.Empty(t, theirs.Labels)
	assert.EqualValues(t, 1, theirs.Generation)

	t.Log("an aggregated role brings a part that comes later, and that a CRD of its group which comes later still")
	a.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-sum}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: NS}}]}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: sum}, roleRef: {kind: ClusterRole, name: NS-sum}, subjects: [{kind: ServiceAccount, name: operator}]}`)
	awaitObject[rbacv1.ClusterRole](first, a.namespace+"-sum")
	a.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-part, labels: {part: NS}}, rules: [{apiGroups: [NS.example], resources: ["*"], verbs: [get]}]}`)
	awaitObject(first, a.namespace+"-sum", func(c *assert.CollectT, role *rbacv1.ClusterRole) { assert.Len(c, role.Rules, 1) })
	awaitObject[apiextensionsv1.CustomResourceDefinition](first, a.farm("ponds"))
	a.apply(farmCRD("Well", openSpec))
	awaitObject[apiextensionsv1.CustomResourceDefinition](first, a.farm("wells"))

	t.Log("deleting the roles deletes no CRD, and no resource")
	barn := a.installIn(1, `{apiVersion: NS.example/v1, kind: Barn, metadata: {namespace: NS, name: red}}`)
	deleteObject[rbacv1.Role](a.spot, "barns")
	deleteObject[rbacv1.ClusterRole](hub, a.namespace+"-part")
	awaitAbsent[rbacv1.Role](a.in(1), "barns")
	awaitAbsent[rbacv1.ClusterRole](first, a.namespace+"-part")
	a.awaitView("explain crd/"+a.farm("barns"), "^It is up to date in 2 of 2", "member-1 +kept, because deleting a CRD deletes its resources")
	assert.NoError(t, first.client.Get(t.Context(), client.ObjectKeyFromObject(barn), barn))
}

func TestACustomWorkloadBringsWhatItsPodTemplatesUse(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 1}))
	hub, group := a.clusterWide(), a.namespace+".example"
	pod := func(configMap string) string {
		return `{spec: {containers: [{image: a, envFrom: [{configMapRef: {name: ` + configMap + `}}]}]}}`
	}
	a.apply(farmCRD("Herd", openSpec), farmCRD("Flock", pensSpec), appPolicy("Duplicate", 1),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: hay}}`, `{apiVersion: v1, kind: ConfigMap, metadata: {name: grain}}`)
	said := a.flotilla("enable", "--group", group).Must(t)
	assert.Regexp(t, `Flock is enabled.*\n  It takes along what its pods use, as given in spec.pens.\*.template.\n`, said)
	assert.Regexp(t, `Herd is enabled.*\n  Its schema allows anything in spec.template.`, said)

	t.Log("a resource whose CRD goes nowhere says so")
	a.apply(`{apiVersion: NS.example/v1, kind: Herd, metadata: {name: goats, labels: {BOUND}}, spec: {template: ` + pod("hay") + `}}`)
	a.awaitView("explain "+a.farm("herds")+"/goats", a.farm("herds")+" goes to no member, and is missing in member-1", "flotilla explain customresourcedefinition")
	a.installIn(1, farmCRD("Herd", openSpec))
	a.installIn(1, farmCRD("Flock", pensSpec))
	goats := a.in(1).awaitAny(group+"/v1", "Herd", "goats", func(*assert.CollectT, *unstructured.Unstructured) {})
	assert.Less(t, revisionOf(t, awaitObject[corev1.ConfigMap](a.in(1), "hay")), revisionOf(t, goats), "the ConfigMap comes first")

	t.Log("a path that names nothing is reported")
	setPaths := func(paths string) (string, error) {
		warnings, err := a.fleet.TryApply(t, a.namespace, a.manifest(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: flocks.NS.example}, spec: {
			sourceType: {group: NS.example, version: v1, kind: Flock, pluralName: flocks, scope: Namespaced}, pathDefinition: {podTemplates: [`+paths+`]}}}`))
		return strings.Join(warnings, "\n"), err
	}
	_, err := setPaths(`"spec.pens[*].template"`)
	require.ErrorContains(t, err, "must be a dotted path")
	warned, err := setPaths("spec.pens.template")
	require.NoError(t, err)
	assert.Contains(t, warned, `Did you mean "spec.pens.*.template"?`)
	hub.awaitWarning(a.farm("flocks"), "PodTemplateNotFound", "spec.pens.template")

	t.Log("enabling a kind again adds the templates that it lacks")
	editObject(hub, a.farm("flocks"), func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.PathDefinition.PodTemplates = nil })
	hub.awaitWarning(a.farm("flocks"))
	a.apply(`{apiVersion: NS.example/v1, kind: Flock, metadata: {name: hens, labels: {BOUND}}, spec: {pens: [{}, {template: ` + pod("grain") + `}]}}`)
	a.in(1).awaitAny(group+"/v1", "Flock", "hens", func(*assert.CollectT, *unstructured.Unstructured) {})
	awaitAbsent[corev1.ConfigMap](a.in(1), "grain")
	assert.Regexp(t, `Flock was enabled already.*\n  Added spec.pens.\*.template `, a.flotilla("enable", a.farm("flocks")).Must(t))
	awaitObject[corev1.ConfigMap](a.in(1), "grain")
}

func TestEnableTakesSeveralKindsOrNone(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 1}))
	hub, group := a.clusterWide(), a.namespace+".example"
	for _, kind := range []string{"Cart", "Plough"} {
		a.installIn(1, farmCRD(kind, "{type: object}"))
	}
	a.installIn(1, `{apiVersion: NS.example/v1, kind: Plough, metadata: {namespace: default, name: served}}`)

	refusal := a.flotilla("enable", "--from", "member-1", a.farm("carts"), a.farm("plougs"), group, "--group", group+"s").Fails(t)
	for _, want := range []string{"in member member-1", `Did you mean "plough`, "write --group " + group, fmt.Sprintf("Did you mean %q?", group), "Nothing was enabled."} {
		assert.Contains(t, refusal, want)
	}
	assert.Contains(t, a.flotilla("enable", "--group", group).Fails(t), "--from")
	assert.Contains(t, a.flotilla("enable").Fails(t), "--group")

	t.Log("a kind that the hub would refuse stops the others too")
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: ploughs.NS.example},
		spec: {sourceType: {group: NS.example, version: v1, kind: Plow, pluralName: plows, scope: Namespaced}}}`)
	assert.Regexp(t, "enable Plough: .*already exists\nNothing was enabled.", a.flotilla("enable", "--from", "member-1", "--group", group).Fails(t))
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](hub, a.farm("carts"))
	awaitAbsent[corev1alpha1.FederatedTypeConfig](hub, a.farm("carts"))
	deleteObject[corev1alpha1.FederatedTypeConfig](hub, a.farm("ploughs"))
	awaitAbsent[corev1alpha1.FederatedTypeConfig](hub, a.farm("ploughs"))

	said := a.flotilla("enable", "--from", "member-1", "--group", group, a.farm("carts")).Must(t)
	assert.Equal(t, 2, strings.Count(said, "Its CRD was imported from member-1"), said)
	a.awaitView("explain crd/"+a.farm("carts"), "^It goes to no member: .*disable-following")

	var list corev1alpha1.FederatedTypeConfigList
	require.NoError(t, json.Unmarshal([]byte(a.flotilla("enable", a.farm("carts"), a.farm("ploughs"), "-o", "json").Must(t)), &list))
	require.Len(t, list.Items, 2)
	for _, config := range list.Items {
		assert.Equal(t, awaitObject[corev1alpha1.FederatedTypeConfig](hub, config.Name).UID, config.UID)
	}
}
