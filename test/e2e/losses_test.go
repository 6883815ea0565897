package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// dryRunWarnings returns the hub's warnings about a request that it does not carry out.
func (a app) dryRunWarnings(t require.TestingT, request func(client.Client) error) string {
	var said strings.Builder
	config := a.fleet.Hub.RESTConfig()
	config.WarningHandler = rest.NewWarningWriter(&said, rest.WarningWriterOptions{})
	hub, err := client.New(config, client.Options{Scheme: embed.Scheme(), Mapper: a.client.RESTMapper(), DryRun: new(true)})
	require.NoError(t, err)
	require.NoError(t, request(hub))
	return said.String()
}

// planText returns what "flotilla plan" prints for changes.
func (a app) planText(documents ...string) string {
	a.t.Helper()
	result, _ := a.flotilla("plan", "-f", "-").Input(a.manifest(documents...)).Run(a.t.Context())
	require.Equal(a.t, 1, result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	return result.Stdout
}

func TestAPolicyEditSaysWhatItRemoves(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Divide", 4, 1, 1), `{apiVersion: v1, kind: Secret, metadata: {name: key}}`, appDeployment("web", 6, "volumes: [{name: v, secret: {secretName: key}}]"))
	for n := 1; n <= 3; n++ {
		awaitObject[corev1.Secret](a.in(n), "key")
	}
	awaitObject(a.spot, "web", isRolledOut)
	assert.Empty(t, a.apply(appPolicy("Divide", 3, 2, 1)), "other weights remove no copy")

	const removal = "removes 4 copies: 2 from member-2, 2 from member-3."
	assert.Contains(t, a.planText(appPolicy("Divide", 4)), "\nThis "+removal+"\n")
	policy := awaitObject[corev1alpha1.PropagationPolicy](a.spot, "main")
	shorter := policy.DeepCopy()
	shorter.Spec.Placements = shorter.Spec.Placements[:1]
	assert.Contains(t, a.dryRunWarnings(t, func(hub client.Client) error { return hub.Patch(t.Context(), shorter, client.MergeFrom(policy)) }), removal)

	unbound := a.planText(strings.Replace(appDeployment("web", 6, ""), "BOUND", corev1alpha1.PropagationPolicyNameLabel+`: ""`, 1))
	assert.Contains(t, unbound, "No copy would change")
	assert.Contains(t, unbound, "flotilla withdraw deployment/web")

	assert.Equal(t, "This change to PropagationPolicy main "+removal, a.apply(appPolicy("Divide", 4)))
	for n := 2; n <= 3; n++ {
		awaitAbsent[appsv1.Deployment](a.in(n), "web")
		awaitAbsent[corev1.Secret](a.in(n), "key")
	}
}

func TestPlanSaysThatAKindIsNotEnabled(t *testing.T) {
	a := sharedApp(t)
	assert.Contains(t, a.planText(appPolicy("Duplicate", 1),
		`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: sketches.plan.example.com}, spec: {group: plan.example.com,
			scope: Namespaced, names: {kind: Sketch, plural: sketches}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`,
		`{apiVersion: plan.example.com/v1, kind: Sketch, metadata: {name: one, labels: {BOUND}}}`,
	), "flotilla enable sketch.plan.example.com")
}

func TestTheHubWarnsOfDataThatGoesOrStays(t *testing.T) {
	a := sharedApp(t)
	const storage = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	a.apply(appPolicy("Duplicate", 1, 1), `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, labels: {BOUND}}, spec: {replicas: 1, selector: {matchLabels: {app: db}},
		volumeClaimTemplates: [{metadata: {name: data}, `+storage+`}], template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: "db:1"}]}}}}`)
	warns := func(want string, request func(client.Client) error) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, "Warning: "+want+"\n", a.dryRunWarnings(c, request)) })
	}
	deleting := func(object client.Object, options ...client.DeleteOption) func(client.Client) error {
		return func(hub client.Client) error { return hub.Delete(t.Context(), object, options...) }
	}
	warns(fmt.Sprintf("Deleting namespace %s deletes the data of its volume claims in 2 members: member-1, member-2.", a.namespace),
		deleting(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.namespace}}))

	const left = "leaves its data behind in member-2 (volume claim data-db-0)"
	assert.Contains(t, a.planText(appPolicy("Duplicate", 1, 0, 1)), left)
	assert.Contains(t, a.apply(appPolicy("Duplicate", 1, 0, 1)), left)

	a.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files, labels: {BOUND}}, ` + storage + `}`)
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "files"}}
	want := fmt.Sprintf("Deleting persistentvolumeclaim %s/files deletes its data in 2 members: member-1, member-3.", a.namespace)
	warns(want, deleting(claim))
	warns(want, func(hub client.Client) error {
		return hub.DeleteAllOf(t.Context(), &corev1.PersistentVolumeClaim{}, client.InNamespace(a.namespace))
	})
	assert.Empty(t, a.dryRunWarnings(t, deleting(claim, client.PropagationPolicy(metav1.DeletePropagationOrphan))))

	t.Log("the claims of a workload that has been deleted still go with the namespace")
	awaitObject(a.in(3), "data-db-0", func(c *assert.CollectT, claim *corev1.PersistentVolumeClaim) {
		assert.Equal(c, corev1.ClaimBound, claim.Status.Phase)
	})
	removeObject[corev1.PersistentVolumeClaim](a.spot, "files")
	removeObject[appsv1.StatefulSet](a.spot, "db")
	warns(fmt.Sprintf("Deleting namespace %s deletes the data of its volume claims in 3 members: member-1, member-2, member-3.", a.namespace),
		deleting(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.namespace}}))
}
