package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// commandWithRights runs flotilla as a user whose ClusterRole has these rules.
func (a app) commandWithRights(user, rules string) stock.Command {
	a.apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [%s]}`, user, rules),
		fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}`, user))
	return a.commandAs(user)
}

// commandAs runs flotilla as a user.
func (a app) commandAs(user string) stock.Command {
	config, err := clientcmd.LoadFromFile(a.fleet.Hub.Kubeconfig())
	require.NoError(a.t, err)
	for _, credentials := range config.AuthInfos {
		credentials.Impersonate = user
	}
	path := filepath.Join(a.t.TempDir(), "kubeconfig")
	require.NoError(a.t, clientcmd.WriteToFile(*config, path))
	return stock.Command{Program: fleet.Binary(a.t), Args: []string{"--kubeconfig", path}}
}

// drainRights are the least that flotilla drain needs.
const drainRights = `{apiGroups: [core.kubeadmiral.io], resources: [federatedclusters], verbs: [get, list, update]},
	{apiGroups: [core.kubeadmiral.io, scheduling.kcp.io], resources: [federatedtypeconfigs, federatedobjects, clusterfederatedobjects, placements], verbs: [list]},
	{apiGroups: [core.kubeadmiral.io], resources: [propagationpolicies], verbs: [get]}`

// secondTypeConfig covers Deployments, but knows nothing of their replicas.
func secondTypeConfig(name string) string {
	return `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: ` + name + `},
		spec: {sourceType: {group: apps, version: v1, kind: Deployment, pluralName: deployments, scope: Namespaced}}}`
}

func TestDrainWaitsOnlyForMovesThatTheHubWillMake(t *testing.T) {
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"selected": true}`) }))
	t.Cleanup(webhook.Close)
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: SchedulerPluginWebhookConfiguration, metadata: {name: remote},
		spec: {payloadVersions: [v1alpha1], urlPrefix: "` + webhook.URL + `", filterPath: filter, httpTimeout: 1m}}`)
	for name, disabled := range map[string]string{"moves": "", "stays": "{name: TaintToleration}"} {
		a.apply(fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: SchedulingProfile, metadata: {name: %s},
				spec: {plugins: {filter: {enabled: [{name: remote, type: Webhook}], disabled: [%s]}}}}`, name, disabled),
			fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: %s}, spec: {schedulingMode: Divide, schedulingProfile: %[1]s,
				placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}]}}`, name),
			strings.Replace(appDeployment(name, 2, ""), "BOUND", corev1alpha1.PropagationPolicyNameLabel+": "+name, 1))
		awaitObject(a.in(1), name, wantsReplicas(1), isRolledOut)
	}

	// This user may read neither the Deployments nor the webhook's configuration.
	output := drainLeavesWork(t, a.commandWithRights("drainer", drainRights+`, {apiGroups: [core.kubeadmiral.io], resources: [schedulingprofiles], verbs: [get]}`).
		With("drain", "member-1", "--timeout", fleet.Patience.String()))
	assert.Contains(t, output, "deployment/stays: stays")
	assert.NotContains(t, output, "deployment/moves: stays")
	awaitAbsent[appsv1.Deployment](a.in(1), "moves")
	awaitObject(a.in(1), "stays", wantsReplicas(1))
}

func TestDrainFinishesForAUserWhoMayReadNoProfileOrNamespace(t *testing.T) {
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	const tolerant = "tolerations: [{operator: Exists}]"
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: SchedulingProfile, metadata: {name: usual}, spec: {}}`)
	for name, spec := range map[string]string{"moves": "schedulingProfile: usual", "profiled": "schedulingProfile: usual, " + tolerant, "defaulted": tolerant} {
		a.apply(fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: %s}, spec: {schedulingMode: Duplicate, %s}}`, name, spec))
		label := corev1alpha1.PropagationPolicyNameLabel + ": " + name
		if name == "defaulted" {
			a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {` + corev1alpha1.DefaultPropagationPolicyLabel + `: defaulted}}}`)
			label = "bound-by: namespace"
		}
		a.apply(strings.Replace(appDeployment(name, 1, ""), "BOUND", label, 1))
		awaitObject(a.in(1), name, wantsReplicas(1), isRolledOut)
	}

	output := drainLeavesWork(t, a.commandWithRights("drainer", drainRights).With("drain", "member-1", "--timeout", fleet.Patience.String()))
	assert.Contains(t, output, "deployment/profiled: stays")
	assert.Contains(t, output, "deployment/defaulted: stays")
	assert.NotContains(t, output, "deployment/moves: stays")
	awaitAbsent[appsv1.Deployment](a.in(1), "moves")
}

func TestCommandsAndWaitDeliveredUseTheTypeConfigInForce(t *testing.T) {
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	a.apply(explainPolicy(`schedulingMode: Divide, tolerations: [{operator: Exists}]`), appDeployment("web", 2, ""))
	web := awaitObject(a.spot, "web", isRolledOut)
	waitDelivered := func() {
		ctx, cancel := context.WithTimeout(t.Context(), fleet.Patience)
		defer cancel()
		require.NoError(t, a.fleet.Hub.WaitDelivered(ctx, web))
	}

	// Of two type configs made in the same second the first by name is in force, so wait for the next second.
	original := awaitObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), "deployments.apps")
	fleet.Eventually(t, func(c *assert.CollectT) {
		probe := &corev1.ConfigMap{}
		probe.Namespace, probe.GenerateName = a.namespace, "clock-"
		require.NoError(c, a.client.Create(t.Context(), probe))
		assert.True(c, probe.CreationTimestamp.After(original.CreationTimestamp.Time))
	})
	a.apply(secondTypeConfig("a"), secondTypeConfig("z"))
	waitDelivered()
	a.awaitView("status", `deployment/web +Healthy +2/2 +1/1 +1/1`)
	assert.Contains(t, a.viewCommand("enable", "deployment").Must(t), "by FederatedTypeConfig deployments.apps")
	assert.Contains(t, drainLeavesWork(t, a.viewCommand("drain", "member-1", "--timeout", fleet.Patience.String())), "deployment/web: stays")

	t.Log("a federated object keeps its name when another type config takes over")
	a.apply(explainPolicy(`schedulingMode: Duplicate, tolerations: [{operator: Exists}]`))
	deleteObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), "deployments.apps")
	awaitAbsent[corev1alpha1.FederatedTypeConfig](a.clusterWide(), "deployments.apps")
	waitDelivered()
}

// statusProblems returns the messages of the problems that "flotilla status -o json" has for the objects of a name.
func (a app) statusProblems(c require.TestingT, name string) (messages []string) {
	result, err := a.viewCommand("status", "-o", "json").Run(a.t.Context())
	require.NoError(c, err)
	var status struct {
		Problems []struct {
			Object  struct{ Name string }
			Message string
		}
	}
	require.NoError(c, json.Unmarshal([]byte(result.Stdout), &status))
	for _, problem := range status.Problems {
		if problem.Object.Name == name {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}

func TestStatusAndExplainShowTheEventsOfTheHubsOwnFailures(t *testing.T) {
	a := newApp(t, fleet.Start(t, embed.Options{}))
	watch := a.viewCommand("status", "--watch").Background(t)
	require.NoError(t, watch.AwaitOutput(t.Context(), "No problems"))
	event := func(name, namespace, labels, involved string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: %s, namespace: %s, labels: {%s}}, type: Warning, reason: %[1]s, message: "told by %[1]s", involvedObject: {%[4]s}}`,
			name, namespace, labels, involved)
	}
	const labelled, settings = resource.ProblemLabel + `: "true"`, "apiVersion: v1, kind: ConfigMap, name: settings, namespace: "
	a.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`,
		event("refusal", "NS", labelled, settings+"NS"), event("unlabelled", "NS", "", settings+"NS"), event("elsewhere", "default", labelled, settings+"default"),
		event("kind", "default", labelled, "apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, name: configmaps"))

	assert.Equal(t, []string{"told by refusal"}, a.statusProblems(t, "settings"))
	assert.Equal(t, []string{"told by kind"}, a.statusProblems(t, "configmaps"))
	a.awaitView("explain configmap/settings", "error +told by refusal\n +error +told by kind\n")
	require.NoError(t, watch.AwaitOutput(t.Context(), "told by refusal"))
	assert.NoError(t, watch.Stop())

	t.Log("a user who may not read events still gets the rest")
	reader := a.commandWithRights("reader", `{apiGroups: [core.kubeadmiral.io, scheduling.kcp.io, networking.karmada.io], resources: ["*"], verbs: [list]},
		{apiGroups: [""], resources: [namespaces], verbs: [list]}`)
	fleet.Eventually(t, func(c *assert.CollectT) {
		result, err := reader.With("status").Run(t.Context())
		require.NoError(c, err)
		assert.Contains(c, result.Stdout, "No problems")
	})

	t.Log("and sees changes, though watches are forbidden too")
	watch = reader.With("status", "--watch").Background(t)
	require.NoError(t, watch.AwaitOutput(t.Context(), "No problems"))
	a.apply(explainPolicy(`schedulingMode: Duplicate, placement: [{cluster: atlantis}]`))
	require.NoError(t, watch.AwaitOutput(t.Context(), "atlantis"))
	assert.NoError(t, watch.Stop())
}

func TestStatusAndExplainOfAKindThatCannotBeListed(t *testing.T) {
	a := newApp(t, fleet.Start(t, embed.Options{}))
	converter := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "out of order", http.StatusInternalServerError)
	}))
	t.Cleanup(converter.Close)
	// The line break keeps the manifest's NS placeholder out of the encoded certificate.
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: converter.Certificate().Raw}))
	// The object is stored as v1, and cannot be read as v2.
	a.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
		conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %q}}},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}, {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}]}}`,
		converter.URL, strings.ReplaceAll(authority, "NS", "N\nS")),
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}}`)
	a.viewCommand("enable", "widget").Must(t)

	a.awaitView("status", `error +\w+ widgets.example.com: .*conversion`)
	a.awaitView("explain widget/one", "^The hub cannot read it", "error .*conversion")
}
