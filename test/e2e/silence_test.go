package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// problemLog collects the hub's log lines that hold a text.
func problemLog(text string) (logr.Logger, *atomic.Int32) {
	lines := &atomic.Int32{}
	return funcr.New(func(_, line string) {
		if strings.Contains(line, text) {
			lines.Add(1)
		}
	}, funcr.Options{}), lines
}

func TestAMemberThatRefusesAWatchIsAProblemAndItsCopyIsRepaired(t *testing.T) {
	t.Parallel()
	log, lines := problemLog("CachedRetrievalFailed")
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience, Logger: log})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, ""))
	a.awaitRecords("web-deployments.apps", "member-1=OK")

	g.fail(func(r *http.Request) bool { return r.URL.Path == "/apis/apps/v1/deployments" })
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=CachedRetrievalFailed"))
	a.awaitWarning("web", "cannot watch this kind")
	a.awaitView("status", `web.*\n?.*cannot watch this kind`)
	deleteObject[appsv1.Deployment](g.in(a), "web")

	g.fail(nil)
	awaitObject[appsv1.Deployment](g.in(a), "web")
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK"))
	a.awaitWarning("web")
	assert.EqualValues(t, 1, lines.Load())
}

func TestATypeConfigFollowsItsCRDToANewVersion(t *testing.T) {
	a := sharedApp(t)
	const group, name = "plumbing.example", "valves.plumbing.example"
	define := func(oldServed bool) {
		const schema = `schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
		a.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s},
			spec: {group: %s, scope: Namespaced, names: {kind: Valve, plural: valves},
			versions: [{name: v1alpha1, served: %[3]t, storage: %[3]t, %[5]s}, {name: v1, served: true, storage: %[4]t, %[5]s}]}}`, name, group, oldServed, !oldServed, schema))
	}
	valve := func(name string, flow int) string {
		return fmt.Sprintf(`{apiVersion: %s/v1, kind: Valve, metadata: {name: %s}, spec: {flow: %d}}`, group, name, flow)
	}
	awaitFlow := func(name string, flow int64) *unstructured.Unstructured {
		return a.in(1).awaitAny(group+"/v1", "Valve", name, func(c *assert.CollectT, v *unstructured.Unstructured) {
			assert.Equal(c, flow, resource.CountAt(v, "spec.flow"))
		})
	}
	define(true)
	a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {flotilla.sh/propagation-policy: main}}}`)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: `+name+`}, spec: {
		sourceType: {group: `+group+`, version: v1alpha1, kind: Valve, pluralName: valves, scope: Namespaced}, controllers: [[`+corev1alpha1.SchedulerController+`]]}}`,
		valve("old", 1), valve("spare", 1))
	before, spare := awaitFlow("old", 1), awaitFlow("spare", 1)

	define(false)
	awaitObject(a.clusterWide(), name, func(c *assert.CollectT, config *corev1alpha1.FederatedTypeConfig) {
		assert.Equal(c, "v1", config.Spec.SourceType.Version)
	})
	a.apply(valve("old", 2), valve("new", 2))
	assert.Equal(t, before.GetUID(), awaitFlow("old", 2).GetUID(), "the copy was never removed")
	awaitFlow("new", 2)
	require.NoError(t, a.client.Delete(t.Context(), spare))
	fleet.Eventually(t, func(c *assert.CollectT) {
		for _, s := range []spot{a.spot, a.in(1)} {
			assert.True(c, apierrors.IsNotFound(s.client.Get(t.Context(), client.ObjectKeyFromObject(spare), spare.DeepCopy())))
		}
	})
	awaitObject(a.spot, "old-"+name, hasEntries("member-1=OK"))
}

func TestMoreCopiesThanFitOneReplyAreListedWithoutStreamingAfterARestart(t *testing.T) {
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	g.fail(func(r *http.Request) bool { return r.URL.Query().Has("sendInitialEvents") })
	a.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "one"))
	a.awaitRecords("settings-configmaps", "member-1=OK")

	// The hub's list takes in whatever has the label, so these need no sources.
	require.NoError(t, f.Hub.Close())
	megabyte := map[string]string{"value": strings.Repeat("x", 1_000_000)}
	for i := range 140 {
		require.NoError(t, g.client.Create(t.Context(), &corev1.ConfigMap{Data: megabyte, ObjectMeta: metav1.ObjectMeta{
			Namespace: a.namespace, Name: fmt.Sprint("large-", i), Labels: map[string]string{corev1alpha1.ManagedLabel: "true"},
		}}))
	}
	f.Restart(t)
	a.apply(appConfigMap("settings", "two"), appConfigMap("later", "two"))
	for _, name := range []string{"settings", "later"} {
		awaitObject(g.in(a), name, holdsValue("two"))
	}
	// Only a watch sees this.
	a.awaitRecords("later-configmaps", "member-1=OK")
	deleteObject[corev1.ConfigMap](g.in(a), "later")
	awaitObject(g.in(a), "later", holdsValue("two"))
}

func TestAnAdmissionPolicyThatRefusesTheHubsOwnUpdateIsTheObjectsProblem(t *testing.T) {
	t.Parallel()
	log, lines := problemLog("FederateFailed")
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 1, Logger: log}))
	a.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "one"))
	a.awaitRecords("settings-configmaps", "member-1=OK")
	a.apply(denialPolicy("frozen", `apiGroups: [core.kubeadmiral.io], apiVersions: ["*"], operations: [UPDATE], resources: [federatedobjects]`, "false", "the shop is frozen"))
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, a.client.Update(t.Context(), awaitObject[corev1alpha1.FederatedObject](a.spot, "settings-configmaps"), client.DryRunAll), "frozen")
	})

	deleteObject[corev1.ConfigMap](a.spot, "settings")
	a.awaitWarning("settings", "FederateFailed: Its deletion cannot finish", "the shop is frozen")
	a.awaitView("status", `settings.*\n?.*the shop is frozen`)

	deleteObject[admissionv1.ValidatingAdmissionPolicyBinding](a.clusterWide(), "frozen")
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "settings-configmaps")
	a.awaitWarning("settings")
	assert.EqualValues(t, 1, lines.Load())
}

func TestAWebhookThatHangsDelaysOnlyTheObjectsOnItsProfile(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, failoverOptions())
	app := schedulingNewApp(t, f, "member-1", "member-2")
	hanging, release := context.WithCancel(t.Context())
	var asked atomic.Int32
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		<-hanging.Done()
		_, _ = io.WriteString(w, `{"selected": true}`)
	}))
	t.Cleanup(webhook.Close)
	defer release()
	app.policy(t, "failover", "schedulingMode: Divide, failover: {}, placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}]")
	app.deploy(t, "web", "failover", 2, "0")
	app.awaitRunning(t, "web", schedulingSplit{"member-1": 1, "member-2": 1})

	// No call times out before the test would.
	slow := newApp(t, f)
	slow.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: SchedulerPluginWebhookConfiguration, metadata: {name: slow},
		spec: {payloadVersions: [v1alpha1], urlPrefix: "`+webhook.URL+`", filterPath: filter, httpTimeout: 1h}}`,
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: SchedulingProfile, metadata: {name: slow}, spec: {plugins: {filter: {enabled: [{name: slow, type: Webhook}]}}}}`,
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Duplicate, schedulingProfile: slow}}`)
	for i := range 100 {
		slow.apply(appConfigMap(fmt.Sprint("waiting-", i), "one"))
	}
	fleet.Eventually(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, asked.Load(), int32(8)) })

	app.deploy(t, "api", "failover", 2, "0")
	app.awaitRunning(t, "api", schedulingSplit{"member-1": 1, "member-2": 1})
	failoverStop(t, f, "member-2", true)
	app.only("member-1").awaitRunning(t, "web", schedulingSplit{"member-1": 2})

	release()
	awaitObject(slow.in(1), "waiting-99", holdsValue("one"))
}

func TestAFederatedObjectThatIsSlowToDeleteKeepsItsDecision(t *testing.T) {
	const name, hold = "web-deployments.apps", "example.com/hold"
	tests := map[string]func(app){
		"in the foreground": func(a app) {
			deleteObject[corev1alpha1.FederatedObject](a.spot, name, client.PropagationPolicy(metav1.DeletePropagationForeground))
		},
		"with another finalizer": func(a app) {
			editObject(a.spot, name, func(f *corev1alpha1.FederatedObject) { controllerutil.AddFinalizer(f, hold) })
			deleteObject[corev1alpha1.FederatedObject](a.spot, name)
			a.apply(appDeployment("web", 3, ""))
			awaitObject(a.in(2), "web", wantsReplicas(3))
			awaitObject(a.spot, "web", isRolledOut)
			editObject(a.spot, name, func(f *corev1alpha1.FederatedObject) { controllerutil.RemoveFinalizer(f, hold) })
		},
	}
	t.Parallel()
	for title, remove := range tests {
		t.Run(title, func(t *testing.T) {
			a := sharedApp(t)
			policy := func(member string) string {
				return `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main},
					spec: {schedulingMode: Duplicate, maxClusters: 1, reschedulePolicy: {disableRescheduling: true}, placement: [{cluster: ` + member + `}]}}`
			}
			a.apply(policy("member-2"), appDeployment("web", 1, ""))
			first, running := awaitObject(a.spot, name, hasEntries("member-2=OK")), awaitObject[appsv1.Deployment](a.in(2), "web")
			// A new decision would choose this member.
			a.apply(policy("member-1"))

			remove(a)
			awaitObject(a.spot, name, hasEntries("member-2=OK"), func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
				assert.NotEqual(c, first.UID, f.UID)
			})
			assert.Equal(t, running.UID, awaitObject[appsv1.Deployment](a.in(2), "web").UID)
			awaitAbsent[appsv1.Deployment](a.in(1), "web")
		})
	}
}

func TestAWithdrawalReachesACopyWhoseMemberServesOnlyAnotherVersion(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	inMember := &fleet.Fleet{Client: g.client}
	definition := func(served, other string) string {
		const schema = `schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
		return a.manifest(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: valves.plumbing.example},
			spec: {group: plumbing.example, scope: Namespaced, names: {kind: Valve, plural: valves},
			versions: [{name: %s, served: true, storage: true, %[3]s}, {name: %[2]s, served: false, storage: false, %[3]s}]}}`, served, other, schema))
	}
	f.Apply(t, "", definition("v1", "v2"))
	inMember.Apply(t, "", definition("v1", "v2"))
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: valves}, spec: {
		sourceType: {group: plumbing.example, version: v1, kind: Valve, pluralName: valves, scope: Namespaced}}}`,
		`{apiVersion: plumbing.example/v1, kind: Valve, metadata: {name: spare, labels: {BOUND}}}`)
	exists := func(*assert.CollectT, *unstructured.Unstructured) {}
	g.in(a).awaitAny("plumbing.example/v1", "Valve", "spare", exists)

	// The hub cannot learn of the new version from the member's discovery.
	g.refuse.Store(new(func(r *http.Request) bool { return r.URL.Path == "/apis" }))
	inMember.Apply(t, "", definition("v2", "v1"))
	running := g.in(a).awaitAny("plumbing.example/v2", "Valve", "spare", exists)
	require.NoError(t, a.client.Delete(t.Context(), a.awaitAny("plumbing.example/v1", "Valve", "spare", exists)))
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.True(c, apierrors.IsNotFound(g.client.Get(t.Context(), client.ObjectKeyFromObject(running), running.DeepCopy())))
	})
}
