package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// operator is the field manager of a member's controller.
const operator = "some-operator"

// fieldCase is a source, a change to its copy, and what the copy then holds.
type fieldCase struct {
	// source needs no labels. In it and in want, # stands for the number of the hub's edit. What is between << and >> is sent only at first.
	source string
	// patch is a strategic merge patch, or a JSON patch if it is a list. manager is the operator unless set.
	patch, manager string
	// fields is a JSONPath template, and want what it prints.
	fields, want string
}

var onlyAtFirst = regexp.MustCompile(`<<(.*?)>>`)

func (tt fieldCase) object(a app, round int) *unstructured.Unstructured {
	a.t.Helper()
	text := onlyAtFirst.ReplaceAllString(tt.source, "")
	if round == 1 {
		text = onlyAtFirst.ReplaceAllString(tt.source, "$1")
	}
	object := &unstructured.Unstructured{}
	require.NoError(a.t, yaml.Unmarshal([]byte(a.manifest(strings.ReplaceAll(text, "#", fmt.Sprint(round)))), &object.Object))
	object.SetLabels(map[string]string{corev1alpha1.ClusterPropagationPolicyNameLabel: "main", "round": fmt.Sprint(round)})
	if namespaced, err := a.client.IsObjectNamespaced(object); assert.NoError(a.t, err) && namespaced {
		object.SetNamespace(a.namespace)
	}
	return object
}

// send applies a round's source, and waits for its copy.
func (tt fieldCase) send(a app, member spot, round int) {
	a.t.Helper()
	require.NoError(a.t, a.client.Apply(a.t.Context(), client.ApplyConfigurationFromUnstructured(tt.object(a, round)), client.FieldOwner("test")))
	member.awaitFields(tt.object(a, round), "{.metadata.labels.round}", fmt.Sprint(round))
}

func (tt fieldCase) change(a app, member spot) {
	a.t.Helper()
	if tt.patch != "" {
		member.patchAs(cmp.Or(tt.manager, operator), tt.object(a, 1), tt.patch)
	}
}

func (tt fieldCase) check(a app, member spot, round int) {
	a.t.Helper()
	member.awaitFields(tt.object(a, round), tt.fields, strings.ReplaceAll(tt.want, "#", fmt.Sprint(round)))
}

// patchAs changes an object under a field manager.
func (s spot) patchAs(manager string, object client.Object, patch string) {
	s.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(patch, "\t", " ")))
	require.NoError(s.t, err)
	kind := types.StrategicMergePatchType
	if strings.HasPrefix(patch, "[") {
		kind = types.JSONPatchType
	}
	require.NoError(s.t, s.client.Patch(s.t.Context(), object, client.RawPatch(kind, body), client.FieldOwner(manager)))
}

// awaitFields waits until a JSONPath template prints these words, in any order, for the namesake of an object.
func (s spot) awaitFields(like *unstructured.Unstructured, template, want string) {
	s.t.Helper()
	path := jsonpath.New("fields").AllowMissingKeys(true)
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		live := like.DeepCopy()
		require.NoError(c, s.client.Get(s.t.Context(), client.ObjectKeyFromObject(like), live))
		var printed strings.Builder
		require.NoError(c, path.Parse(template))
		require.NoError(c, path.Execute(&printed, live.Object))
		assert.ElementsMatch(c, strings.Fields(want), strings.Fields(printed.String()))
	}, "%s %s: %s", like.GetKind(), like.GetName(), template)
}

// undoneEvents returns the messages of the events that tell of undone changes to an object's copies.
func (a app) undoneEvents(t require.TestingT, name string) (text string) {
	var events corev1.EventList
	require.NoError(t, a.client.List(a.t.Context(), &events, client.MatchingFields{"involvedObject.name": name, "reason": "ChangeUndone"}))
	for _, event := range events.Items {
		text += event.Message + "\n"
	}
	return text
}

// gatedApp is a fleet with one member, which has no controllers, and cluster policy "main".
func gatedApp(t *testing.T) (app, *gate) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g := joinGated(t, f, "member-1")
	a := newApp(t, f)
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Duplicate}}`)
	awaitObject[corev1.Namespace](g.in(a).clusterWide(), a.namespace)
	return a, g
}

// podFields and appFields begin the JSONPath of a Deployment's pod, and of its container "app".
const (
	podFields = "{.spec.template.spec"
	appFields = podFields + `.containers[?(@.name=="app")]`
)

func fieldDeployment(name, metadata, container, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, %s}, spec: {replicas: 1, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: "app:#", %[3]s}], %s}}}}`, name, metadata, container, pod)
}

const injection = `[
	{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "INJECTED", "value": "yes"}},
	{"op": "add", "path": "/spec/template/spec/containers/0", "value": {"name": "proxy", "image": "proxy:1"}},
	{"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "spot", "operator": "Exists"}},
	{"op": "add", "path": "/spec/template/spec/nodeSelector/pool", "value": "mesh"},
	{"op": "add", "path": "/spec/template/spec/priorityClassName", "value": "meshed"}]`

// startInjector makes a member inject into one Deployment when it is created, and never again. It returns the webhook's certificate.
func startInjector(a app, member spot, deployment *unstructured.Unstructured) (caBundle string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if assert.NoError(a.t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			if review.Request.Name == deployment.GetName() {
				review.Response.Patch, review.Response.PatchType = []byte(injection), new(admissionv1.PatchTypeJSONPatch)
			}
			assert.NoError(a.t, json.NewEncoder(w).Encode(review))
		}
	}))
	a.t.Cleanup(server.Close)
	caBundle = base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	config := &unstructured.Unstructured{}
	require.NoError(a.t, yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: injector},
		webhooks: [{name: inject.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %q},
		rules: [{operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments]}]}]}`, server.URL, caBundle), &config.Object))
	require.NoError(a.t, member.client.Create(a.t.Context(), config))
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		trial := deployment.DeepCopy()
		require.NoError(c, member.client.Create(a.t.Context(), trial, client.DryRunAll))
		assert.Contains(c, fmt.Sprint(trial.Object), "INJECTED")
	})
	return caBundle
}

func TestWhatAMemberAddsStaysThroughEditsAndARestart(t *testing.T) {
	a, g := gatedApp(t)
	member := g.in(a)
	const (
		webhook = `admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore, timeoutSeconds: #`
		service = `service: {namespace: NS, name: hook}`
	)
	injected := fieldCase{
		source: fieldDeployment("injected", "", `env: [{name: KEPT, value: a}<<, {name: DROPPED, value: b}>>]`,
			`nodeSelector: {zone: z#<<, disk: ssd>>}, tolerations: [{key: t#, operator: Exists}]`),
		fields: podFields + ".containers[*].image} " + appFields + ".env[*].name} " + podFields + ".tolerations[*].key} " + podFields + ".nodeSelector.*} " + podFields + ".priorityClassName}",
		want:   "proxy:1 app:# KEPT INJECTED t# spot z# mesh meshed",
	}
	certificate := startInjector(a, member, injected.object(a, 1))

	tests := map[string]fieldCase{
		"what a webhook injected at creation": injected,
		"a key in an empty Secret": {
			source: `{apiVersion: v1, kind: Secret, metadata: {name: blank}}`,
			patch:  `{data: {signing.key: b3du}}`, fields: "{.data.*}", want: "b3du",
		},
		"a key beside the hub's": {
			source: `{apiVersion: v1, kind: Secret, metadata: {name: partial}, data: {mine: bWl#<<, dropped: b2xk>>}}`,
			patch:  `{data: {theirs: b3du}}`, fields: "{.data.*}", want: "bWl# b3du",
		},
		"a data key, a label and an annotation that a person adds": {
			source: `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: v#}}`, manager: "kubectl-edit",
			patch:  `{metadata: {labels: {own: label}, annotations: {own: note}}, data: {own: key}}`,
			fields: "{.data.*} {.metadata.labels.own} {.metadata.annotations.own}", want: "v# key label note",
		},
		"a token of an account that lists none": {
			source: `{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare}}`,
			patch:  `{secrets: [{name: token}]}`, fields: "{.secrets[*].name}", want: "token",
		},
		"a token and a pull Secret beside the hub's": {
			source: `{apiVersion: v1, kind: ServiceAccount, metadata: {name: listed}, secrets: [{name: admin#}], imagePullSecrets: [{name: pull#}]}`,
			patch:  `[{op: add, path: /secrets/-, value: {name: token}}, {op: add, path: /imagePullSecrets/-, value: {name: registry}}]`,
			fields: "{.secrets[*].name} {.imagePullSecrets[*].name}", want: "admin# token pull# registry",
		},
		"a selector that a cloud adds to webhooks": {
			source: `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [
				{name: a.example.com, ` + webhook + `, clientConfig: {` + service + `}},
				{name: b.example.com, ` + webhook + `, clientConfig: {` + service + `}, namespaceSelector: {matchExpressions: [{key: hub#, operator: Exists}]}}]}`,
			patch: `[{op: add, path: /webhooks/0/namespaceSelector, value: {matchExpressions: [{key: cloud-a, operator: DoesNotExist}]}},
				{op: add, path: /webhooks/1/namespaceSelector/matchExpressions/-, value: {key: cloud-b, operator: DoesNotExist}}]`,
			fields: "{.webhooks[*].timeoutSeconds} {.webhooks[*].namespaceSelector.matchExpressions[*].key}", want: "# # cloud-a hub# cloud-b",
		},
		"a webhook's certificate in place of a placeholder or of nothing": {
			source: `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}, webhooks: [
				{name: a.example.com, ` + webhook + `, clientConfig: {caBundle: Cg==, ` + service + `}}, {name: b.example.com, ` + webhook + `, clientConfig: {` + service + `}}]}`,
			patch:  fmt.Sprintf(`{webhooks: [{name: a.example.com, clientConfig: {caBundle: %[1]s}}, {name: b.example.com, clientConfig: {caBundle: %[1]s}}]}`, certificate),
			fields: "{.webhooks[*].clientConfig.caBundle}", want: certificate + " " + certificate,
		},
		"a CRD's certificate in place of a placeholder": {
			source: `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: cogs.example.com}, spec: {group: example.com, scope: Namespaced,
				names: {kind: Cog, plural: cogs}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, description: d#}}}],
				conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: Cg==, ` + service + `}}}}}`,
			patch:  `[{op: add, path: /spec/conversion/webhook/clientConfig/caBundle, value: ` + certificate + `}]`,
			fields: "{.spec.conversion.webhook.clientConfig.caBundle} {.spec.versions[0].schema.openAPIV3Schema.description}", want: certificate + " d#",
		},
		"a controller's list entries and map keys": {
			source: fieldDeployment("tuned", "", `env: [{name: KEPT, value: a}], resources: {requests: {cpu: #}}`, "<<hostname: dropped>>"),
			patch:  `{spec: {template: {spec: {containers: [{name: app, env: [{name: ADDED, value: b}], resources: {requests: {memory: 1Gi}}}]}}}}`,
			fields: appFields + ".env[*].name} " + appFields + ".resources.requests.*} " + podFields + ".hostname}", want: "KEPT ADDED # 1Gi",
		},
		"the rules of an aggregated role": {
			source: `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gathered}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: p#}}]}}`,
			patch:  `{rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`, fields: "{.rules[*].resources[*]}", want: "pods",
		},
		"retained fields, whoever writes them": {
			source: fieldDeployment("retained", `annotations: {example.com/owner: hub,
				flotilla.sh/retain-fields: "spec.replicas, spec.template.spec.containers.app.image, spec.template.spec.hostname, metadata.annotations.example.com/owner"}`, "workingDir: /#", ""),
			patch: `{metadata: {annotations: {example.com/owner: site}}, spec: {replicas: 7, template: {spec: {hostname: own, containers: [{name: app, image: "app:site"}]}}}}`, manager: "kubectl-edit",
			fields: "{.spec.replicas} " + appFields + ".image} " + appFields + ".workingDir} " + podFields + `.hostname} {.metadata.annotations.example\.com/owner} {.metadata.annotations.flotilla\.sh/retain-fields}`,
			want:   "7 app:site /# own site",
		},
		"nothing, where the hub stops sending a field of a PriorityClass": {
			source: `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10<<, description: dropped>>}`,
			fields: "{.value} {.description}", want: "10",
		},
	}
	for _, tt := range tests {
		tt.send(a, member, 1)
		tt.change(a, member)
	}
	edit := func(round int) {
		for name, tt := range tests {
			t.Run(fmt.Sprintf("edit %d/%s", round-1, name), func(t *testing.T) {
				a := a.during(t)
				tt.send(a, g.in(a), round)
				tt.check(a, g.in(a), round)
				assert.Empty(t, a.undoneEvents(t, tt.object(a, round).GetName()))
			})
		}
	}
	edit(2)

	a.awaitAllPropagated()
	writes := g.writes.Load()
	// The hub comes back to copies that are not as it left them, and has only their records to go by.
	require.NoError(t, a.fleet.Hub.Close())
	for _, tt := range tests {
		member.patchAs(operator, tt.object(a, 2), `[{op: add, path: /metadata/annotations/seen, value: "true"}]`)
	}
	a.fleet.Restart(t)
	edit(3)
	a.awaitAllPropagated()
	assert.EqualValues(t, len(tests), g.writes.Load()-writes, "an edit costs one write, and a restart none")
}

// during is the same app in a subtest.
func (a app) during(t *testing.T) app {
	a.t = t
	return a
}

// awaitAllPropagated waits until the hub has recorded the delivery of all that it holds.
func (a app) awaitAllPropagated() {
	a.t.Helper()
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		var namespaced corev1alpha1.FederatedObjectList
		var clusterWide corev1alpha1.ClusterFederatedObjectList
		require.NoError(c, a.client.List(a.t.Context(), &namespaced))
		require.NoError(c, a.client.List(a.t.Context(), &clusterWide))
		for _, federated := range namespaced.Items {
			assert.NoError(c, health.Delivered(&federated), federated.Name)
		}
		for _, federated := range clusterWide.Items {
			if len(federated.Spec.Clusters()) > 0 {
				assert.NoError(c, health.Delivered(&federated), federated.Name)
			}
		}
	})
	a.awaitIdle()
}

func TestAChangeToWhatTheHubOwnsIsUndoneWithAnEvent(t *testing.T) {
	a, g := gatedApp(t)
	const (
		rbac  = "apiVersion: rbac.authorization.k8s.io/v1"
		rules = `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`
		grant = `[{op: add, path: /rules/-, value: {apiGroups: [""], resources: [secrets], verbs: [get]}}]`
		bound = `roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}`
	)
	// Each case has the words of its event.
	tests := map[string]struct {
		fieldCase
		event []string
	}{
		"a controller changes a field": {fieldCase{
			source: fieldDeployment("changed", "", "", ""), patch: `{spec: {template: {spec: {containers: [{name: app, image: other}]}}}}`,
			fields: appFields + ".image}", want: "app:1",
		}, []string{"in member-1", operator, "retain-fields=spec.template.spec.containers.app.image."}},
		"a controller removes a list entry": {fieldCase{
			source: fieldDeployment("shortened", "", "env: [{name: A}, {name: B}]", ""), patch: `[{op: remove, path: /spec/template/spec/containers/0/env/0}]`,
			fields: appFields + ".env[*].name}", want: "A B",
		}, []string{"spec.template.spec.containers.app.env"}},
		"a kind whose generation never changes": {fieldCase{
			source: `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10, description: hub}`,
			patch:  `{description: other}`, fields: "{.description}", want: "hub",
		}, []string{"description"}},
		"a Secret's value": {fieldCase{
			source: `{apiVersion: v1, kind: Secret, metadata: {name: login}, data: {password: aHViLXZhbHVl}}`, manager: "kubectl-edit",
			patch: `{data: {password: b3duLXZhbHVl}}`, fields: "{.data.password}", want: "aHViLXZhbHVl",
		}, []string{`Undid a change to data.password in member-1 by field manager "kubectl-edit". Make the change on the hub, or ` +
			"leave that to the member by annotating the object on the hub with flotilla.sh/retain-fields=data.password.\n"}},
		"kubectl edit adds a field": {fieldCase{
			source: fieldDeployment("edited", "", "", ""), manager: "kubectl-edit",
			patch: `{spec: {template: {spec: {hostname: own}}}}`, fields: podFields + ".hostname}",
		}, []string{"spec.template.spec.hostname", "kubectl-edit"}},
		"kubectl patch adds to a list of nameless entries": {fieldCase{
			source: fieldDeployment("patched", "", "", "tolerations: [{key: hub, operator: Exists}]"), manager: "kubectl-patch",
			patch:  `[{op: add, path: /spec/template/spec/tolerations/-, value: {key: own, operator: Exists}}]`,
			fields: podFields + ".tolerations[*].key}", want: "hub",
		}, []string{"spec.template.spec.tolerations", "kubectl-patch"}},
		"kubectl set adds a variable": {fieldCase{
			source: fieldDeployment("set", "", "env: [{name: A}]", ""), manager: "kubectl-set",
			patch: `{spec: {template: {spec: {containers: [{name: app, env: [{name: DEBUG, value: "1"}]}]}}}}`, fields: appFields + ".env[*].name}", want: "A",
		}, []string{"spec.template.spec.containers.app.env.DEBUG", "kubectl-set"}},
		"kubectl apply adds a container": {fieldCase{
			source: fieldDeployment("applied", "", "", ""), manager: "kubectl-client-side-apply",
			patch: `{spec: {template: {spec: {containers: [{name: debug, image: shell}]}}}}`, fields: podFields + ".containers[*].name}", want: "app",
		}, []string{"spec.template.spec.containers.debug", "kubectl-client-side-apply"}},
		"a controller opens a NetworkPolicy": {fieldCase{
			source: `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress]}}`,
			patch:  `{spec: {ingress: [{}]}}`, fields: "{.spec.ingress}",
		}, []string{"spec.ingress", operator}},
		"a controller adds to a Role": {fieldCase{
			source: `{` + rbac + `, kind: Role, metadata: {name: reader}, ` + rules + `}`, patch: grant, fields: "{.rules[*].resources[*]}", want: "pods",
		}, []string{"rules", operator}},
		"a controller makes a ClusterRole aggregated": {fieldCase{
			source: `{` + rbac + `, kind: ClusterRole, metadata: {name: plain}, ` + rules + `}`,
			patch:  `{aggregationRule: {clusterRoleSelectors: [{matchLabels: {any: role}}]}}`, fields: "{.aggregationRule}",
		}, []string{"aggregationRule", operator}},
		"a controller adds to a RoleBinding": {fieldCase{
			source: `{` + rbac + `, kind: RoleBinding, metadata: {name: readers}, subjects: [{kind: User, name: ann}], ` + bound + `}`,
			patch:  `[{op: add, path: /subjects/-, value: {kind: User, name: bob}}]`, fields: "{.subjects[*].name}", want: "ann",
		}, []string{"subjects", operator}},
		"a controller fills an empty ClusterRoleBinding": {fieldCase{
			source: `{` + rbac + `, kind: ClusterRoleBinding, metadata: {name: nobody}, ` + bound + `}`,
			patch:  `{subjects: [{kind: User, name: bob}]}`, fields: "{.subjects[*].name}",
		}, []string{"subjects", operator}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := a.during(t)
			tt.send(a, g.in(a), 1)
			tt.change(a, g.in(a))
			tt.check(a, g.in(a), 1)
			fleet.Eventually(t, func(c *assert.CollectT) {
				told := a.undoneEvents(c, tt.object(a, 1).GetName())
				assert.Equal(c, 1, strings.Count(told, "\n"), told)
				for _, words := range tt.event {
					assert.Contains(c, told, words)
				}
			})
		})
	}
}

func TestARestartInOneMemberReplacesAllOfItsPods(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1, 1), appDeployment("web", 2, ""))
	awaitObject(a.spot, "web", isRolledOut)

	const restartedAt, now = "kubectl.kubernetes.io/restartedAt", "2030-01-01T00:00:00Z"
	restart := func(s spot, when string) {
		s.patchAs("kubectl-rollout", awaitObject[appsv1.Deployment](s, "web"), fmt.Sprintf(`{spec: {template: {metadata: {annotations: {%s: %q}}}}}`, restartedAt, when))
	}
	restart(member, now)
	a.apply(appDeployment("web", 3, ""))
	awaitObject(member, "web", wantsReplicas(3), isRolledOut)
	fleet.Eventually(t, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, member.client.List(t.Context(), &pods, client.InNamespace(a.namespace)))
		for _, pod := range pods.Items {
			assert.Equal(c, now, pod.Annotations[restartedAt])
		}
		assert.Len(c, pods.Items, 3)
	})
	assert.Empty(t, awaitObject(a.in(2), "web", wantsReplicas(3)).Spec.Template.Annotations)

	// A restart on the hub reaches that member too, and a later one in the member stays again.
	restartedOn := func(when string) func(*assert.CollectT, *appsv1.Deployment) {
		return func(c *assert.CollectT, d *appsv1.Deployment) {
			assert.Equal(c, when, d.Spec.Template.Annotations[restartedAt])
		}
	}
	restart(a.spot, "2030-01-02T00:00:00Z")
	awaitObject(member, "web", restartedOn("2030-01-02T00:00:00Z"))
	restart(member, "2030-01-03T00:00:00Z")
	a.apply(appDeployment("web", 1, ""))
	awaitObject(member, "web", wantsReplicas(1), restartedOn("2030-01-03T00:00:00Z"))
}
