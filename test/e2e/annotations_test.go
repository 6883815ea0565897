package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func annotatedSecret(name, labels, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s, labels: {%s}, annotations: {%s}}}`, name, labels, annotations)
}

// storeAnnotation writes past admission's checks, which leaves a value as an earlier release would have stored it.
func storeAnnotation(s spot, object client.Object, key, value string) {
	s.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
	require.NoError(s.t, s.client.Patch(s.t.Context(), object, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(resource.FieldManager)))
}

func decidedWith(members int, reasons ...string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		var found []string
		for _, problem := range f.Spec.Problems {
			found = append(found, problem.Reason)
		}
		assert.Equal(c, reasons, found)
		assert.Len(c, resource.Placed(&f.Spec), members)
	}
}

func TestAnAnnotationThatCannotBeReadIsRefused(t *testing.T) {
	a := sharedApp(t)
	const ours = "apiVersion: core.kubeadmiral.io/v1alpha1"
	for manifest, want := range map[string]string{
		annotatedSecret("a", "BOUND", "kubeadmiral.io/placements: member-1"):                                                        `[{"cluster":"oslo"`,
		annotatedSecret("b", "", `kubeadmiral.io/clusterSelector: "{}"`):                                                            "every member",
		annotatedSecret("c", "kubeadmiral.io/hpa-mode: central", ""):                                                                "metadata.labels[kubeadmiral.io/hpa-mode]",
		`{apiVersion: v1, kind: Namespace, metadata: {name: NS, annotations: {flotilla.sh/withdraw: ja}}}`:                          "true or false",
		`{` + ours + `, kind: FederatedCluster, metadata: {name: member-1, annotations: {kubeadmiral.io/cascading-delete: never}}}`: "true or false",
		`{` + ours + `, kind: FederatedObject, metadata: {name: d-secrets, annotations: {kubeadmiral.io/orphan: "true"}},
			spec: {template: {apiVersion: v1, kind: Secret, metadata: {name: d}}}}`: "all or adopted",
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
			template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: "db:1"}]}},
			volumeClaimTemplates: [{metadata: {name: data, annotations: {flotilla.sh/movable: "yes"}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`: "spec.volumeClaimTemplates[0]",
		strings.Replace(appDeployment("web", 1, ""), "labels: {app: web}}, spec", "labels: {app: web}, annotations: {flotilla.sh/run-for: soon}}, spec", 1): "spec.template.metadata.annotations",
	} {
		_, err := a.fleet.TryApply(t, a.namespace, a.manifest(manifest))
		assert.True(t, apierrors.IsInvalid(err), "%v", err)
		assert.ErrorContains(t, err, want)
	}
	mistyped, hint := annotatedSecret("e", "kubeadmiral.io/propegation-policy-name: main", ""), "Did you mean kubeadmiral.io/propagation-policy-name?"
	planned, _ := a.flotilla("plan", "-f", "-").Input(a.manifest(mistyped)).Run(t.Context())
	assert.Contains(t, planned.Stderr, hint)
	assert.Contains(t, a.apply(mistyped), hint)
	assert.Contains(t, a.apply(strings.Replace(appDeployment("web", 0, ""), "labels: {app: web}}, spec", "labels: {app: web}, annotations: {kubeadmiral.io/orphan: all}}, spec", 1)),
		"no effect in the pod template")
}

func TestAStoredMistakeStallsAnObjectAndKeepsItsCopies(t *testing.T) {
	a := sharedApp(t)
	const narrowed = `kubeadmiral.io/placements: '[{"cluster":"member-1"}]'`
	a.apply(appPolicy("Duplicate", 1, 1), annotatedSecret("value", "BOUND", narrowed), annotatedSecret("key", "BOUND", narrowed))
	for _, name := range []string{"value", "key"} {
		awaitObject[corev1.Secret](a.in(1), name)
	}
	storeAnnotation(a.spot, awaitObject[corev1.Secret](a.spot, "value"), corev1alpha1.PlacementsAnnotation, "member-1")
	assert.Contains(t, a.apply(annotatedSecret("key", "BOUND", strings.Replace(narrowed, "placements", "placement", 1))), "copies stay as they are")

	for _, name := range []string{"value", "key"} {
		editObject(a.spot, name, func(s *corev1.Secret) { s.StringData = map[string]string{"new": "data"} })
		awaitObject(a.spot, name+"-secrets", decidedWith(1, decide.ReasonInvalidAnnotation))
		a.awaitWarning(name, decide.ReasonInvalidAnnotation)
		removeObject[corev1.Secret](a.spot, name)
		kept := awaitObject[corev1.Secret](a.in(1), name)
		assert.Empty(t, kept.Data)
		assert.NotContains(t, kept.Labels, corev1alpha1.ManagedLabel)
		awaitAbsent[corev1.Secret](a.in(2), name)
	}
}

func TestBooleansAreReadInAnyLetterCase(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1),
		annotatedSecret("kept", "BOUND", `kubeadmiral.io/no-federated-resource: "1"`),
		annotatedSecret("tried", "BOUND", `kubeadmiral.io/dry-run: "True"`),
		annotatedSecret("sent", "BOUND", `kubeadmiral.io/no-federated-resource: "False", kubeadmiral.io/no-scheduling: "false"`))
	awaitObject(a.spot, "tried-secrets", decidedWith(2))
	awaitObject[corev1.Secret](a.in(1), "sent")
	awaitAbsent[corev1.Secret](a.in(1), "kept")
	awaitAbsent[corev1.Secret](a.in(1), "tried")
}

func TestAWithdrawalIsAnOrderForOneOccasion(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), annotatedSecret("key", "BOUND", ""))
	awaitObject[corev1.Secret](a.in(1), "key")
	assert.Contains(t, a.apply(annotatedSecret("key", "", "")), "flotilla withdraw secret/key")
	editObject(a.spot, "key", func(s *corev1.Secret) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, corev1alpha1.WithdrawAnnotation, "True")
	})
	awaitAbsent[corev1.Secret](a.in(1), "key")

	a.apply(annotatedSecret("key", "BOUND", ""))
	copied := awaitObject[corev1.Secret](a.in(1), "key")
	a.apply(annotatedSecret("key", "", ""))
	awaitObject(a.spot, "key-secrets", decidedWith(1, decide.ReasonUnbound))
	assert.Equal(t, copied.UID, awaitObject[corev1.Secret](a.in(1), "key").UID)
}

func TestAfterAnUpgradeAChangedMeaningWaitsForARebalance(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	a := newApp(t, f)
	// Policy "main" is missing, so these have no copies, as under the earlier release.
	a.apply(annotatedSecret("key", "BOUND", `kubeadmiral.io/no-federated-resource: "false"`),
		strings.Replace(appDeployment("web", 1, ""), "{BOUND}", `{BOUND}, annotations: {kubeadmiral.io/no-scheduling: "false"}`, 1))
	deleteObject[corev1.ConfigMap](spot{t, f.Client, corev1alpha1.SystemNamespace}, federate.MarkedRecord)
	f.Restart(t)
	a.client = f.Client

	a.apply(appPolicy("Duplicate", 1))
	awaitObject(a.spot, "key-secrets", decidedWith(0, schedule.ProblemAwaitsRebalance))
	awaitObject(a.spot, "web-deployments.apps", decidedWith(0, schedule.ProblemNoScheduling, schedule.ProblemAwaitsRebalance))

	a.awaitView("status", `flotilla rebalance secret/key`, `flotilla rebalance deployment/web`)
	a.flotilla("rebalance", "secret/key").Must(t)
	a.flotilla("rebalance", "deployment/web").Must(t)
	awaitObject[corev1.Secret](a.in(1), "key")
	awaitObject[appsv1.Deployment](a.in(1), "web")

	f.Restart(t)
	a.client = f.Client
	assert.NotContains(t, awaitObject[corev1.Secret](a.spot, "key").Annotations, corev1alpha1.AwaitsRebalanceAnnotation, "it is marked only once")
}

func TestALeavingMemberLosesItsCopiesOnlyToACascadingDeleteThatIsTrue(t *testing.T) {
	t.Parallel()
	f, config := fleet.Start(t, embed.Options{}), fleet.Bare(t)
	a := newApp(t, f)
	site, err := client.New(config, client.Options{})
	require.NoError(t, err)
	there := spot{t, site, a.namespace}
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Duplicate}}`)

	for i, tt := range []struct {
		value string
		kept  bool
	}{{"false", true}, {"never", true}, {"TRUE", false}} {
		member, name := fmt.Sprint("site-", i), fmt.Sprint("key-", i)
		joinByHand(t, f, member, config)
		cluster := joinAwait(t, f, member, corev1alpha1.ClusterReadyReason, "")
		a.apply(annotatedSecret(name, "BOUND", ""))
		awaitObject[corev1.Secret](there, name)

		storeAnnotation(a.spot, cluster, corev1alpha1.CascadingDeleteAnnotation, tt.value)
		deleteObject[corev1alpha1.FederatedCluster](a.clusterWide(), member)
		awaitAbsent[corev1alpha1.FederatedCluster](a.clusterWide(), member)
		if tt.kept {
			awaitObject[corev1.Secret](there, name)
		} else {
			awaitAbsent[corev1.Secret](there, name)
		}
	}
}
