package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// hasNotices checks the problems of all copies, each as "member Reason: message", against a regular expression.
func hasNotices(pattern string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		var notices []string
		for _, entry := range federated.Status.Clusters {
			for _, p := range entry.Problems {
				notices = append(notices, fmt.Sprintf("%s %s: %s", entry.Cluster, p.Reason, p.Message))
			}
		}
		assert.Equal(c, federated.Generation, federated.Status.SyncedGeneration)
		assert.Regexp(c, "^"+pattern+"$", strings.Join(notices, "\n"))
	}
}

// applyAsKeeper applies one document in a member, under a field manager of the member's own.
func (a app) applyAsKeeper(n int, document string) {
	a.t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(a.t, yaml.Unmarshal([]byte(a.manifest(document)), object))
	require.NoError(a.t, a.in(n).client.Apply(a.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("keeper"), client.ForceOwnership))
}

func TestWhatAnOlderCRDPrunesIsAProblemUntilThatIsUpgraded(t *testing.T) {
	a := sharedApp(t)
	crd := func(fields string) string {
		return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: lamps.NS.example.com}, spec: {group: NS.example.com, scope: Namespaced,
			names: {plural: lamps, kind: Lamp}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object,
			properties: {spec: {type: object, properties: {watts: {type: integer}, ` + fields + `}}}}}}]}}`
	}
	const newer = `colour: {type: string}, dims: {type: boolean}, socket: {type: string, default: E27}`
	lamp := func(watts int) string {
		return fmt.Sprintf(`{apiVersion: NS.example.com/v1, kind: Lamp, metadata: {name: desk, labels: {BOUND}}, spec: {watts: %d, colour: red, dims: false}}`, watts)
	}
	a.applyAsKeeper(1, crd(""))
	a.applyAsKeeper(2, crd(newer))
	a.applyClusterWide(crd(newer), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: lamps.NS.example.com}, spec: {
		sourceType: {group: NS.example.com, version: v1, kind: Lamp, pluralName: lamps, scope: Namespaced}, controllers: [[kubeadmiral.io/global-scheduler]]}}`)
	a.apply(appPolicy("Duplicate", 1, 1), lamp(40))
	federated := "desk-lamps." + a.namespace + ".example.com"
	drops := hasNotices(`member-1 FieldDropped: The member drops spec.colour, spec.dims, so [^\n]* Upgrade its CRD lamps[^\n]*`)
	awaitObject(a.spot, federated, hasEntries("member-1=OK member-2=OK"), drops)
	a.awaitWarning("desk", "FieldDropped", "spec.colour")

	t.Log("it outlasts an edit")
	awaitSpec := func(want map[string]any) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			live := &unstructured.Unstructured{Object: map[string]any{"apiVersion": a.namespace + ".example.com/v1", "kind": "Lamp"}}
			require.NoError(c, a.in(1).client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: "desk"}, live))
			assert.Equal(c, want, live.Object["spec"])
		})
	}
	a.apply(lamp(60))
	awaitSpec(map[string]any{"watts": int64(60)})
	awaitObject(a.spot, federated, drops)

	t.Log("the fields are sent again once the member knows them")
	a.applyAsKeeper(1, crd(newer))
	awaitSpec(map[string]any{"watts": int64(60), "colour": "red", "dims": false, "socket": "E27"})
	awaitObject(a.spot, federated, hasNotices(""))
	a.awaitWarning("desk")
}

func TestAMembersWarningIsAProblemForAsLongAsItsCause(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1), appConfigMap("first", "a"))
	awaitObject[corev1.ConfigMap](a.in(1), "first")
	a.applyAsKeeper(1, `{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {pod-security.kubernetes.io/warn: baseline}}}`)
	a.apply(appDeployment("web", 1, "hostPID: true"), `{apiVersion: v1, kind: Pod, metadata: {name: one, labels: {BOUND}}, spec: {hostPID: true, containers: [{name: a, image: a}]}}`)
	violates := hasNotices(`member-1 MemberWarning: The member warns: would violate PodSecurity "baseline:latest": host namespaces \(hostPID=true\)\.`)
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=OK"), violates)
	awaitObject(a.spot, "one-pods", violates)
	awaitObject(a.spot, "web", isRolledOut)

	t.Log("an edit that the member does not warn of again leaves it")
	editObject(a.spot, "one", func(pod *corev1.Pod) { pod.Labels["tier"] = "front" })
	awaitObject(a.spot, "one-pods", violates, func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.Contains(c, string(f.Spec.Template.Raw), "front")
	})

	t.Log("it ends with an edit on the hub, or with one in the member")
	a.apply(appDeployment("web", 1, ""))
	awaitObject(a.spot, "web-deployments.apps", hasNotices(""))
	a.applyAsKeeper(1, `{apiVersion: v1, kind: Namespace, metadata: {name: NS}}`)
	awaitObject(a.spot, "one-pods", hasNotices(""))
}

func TestAMembersWarningQuotesNoSecret(t *testing.T) {
	a := sharedApp(t)
	a.applyAsKeeper(1, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: NS}, spec: {
		matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [secrets]}], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}},
		validations: [{expression: "false", messageExpression: "'weak password ' + string(object.data.password)"}]}}`)
	a.applyAsKeeper(1, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: NS}, spec: {policyName: NS, validationActions: [Warn]}}`)
	a.apply(appPolicy("Duplicate", 1))
	// The policy takes a moment to come into force, and each edit asks it again.
	edits := 0
	fleet.Eventually(t, func(c *assert.CollectT) {
		federated := &corev1alpha1.FederatedObject{}
		if a.client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: "login-secrets"}, federated) != nil ||
			(federated.Status.SyncedGeneration == federated.Generation && len(health.Delivery(federated, "member-1").Problems) == 0) {
			edits++
			a.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login, labels: {BOUND, edit: "%d"}}, stringData: {password: open-sesame}}`, edits))
		}
		hasNotices(`member-1 MemberWarning: .*weak password \*\*\*\.`)(c, federated)
	})
}

func TestWhatTheHubFillsInMakesNoCopyFail(t *testing.T) {
	a := sharedApp(t)
	const term = `{topologyKey: zone, matchLabelKeys: [rev], labelSelector: {matchLabels: {app: web}}`
	a.apply(appPolicy("Duplicate", 1),
		`{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {BOUND, app: web, rev: "1"}}, spec: {containers: [{name: a, image: "a:1"}],
			topologySpreadConstraints: [`+term+`, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}],
			affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: `+term+`}}]}}}}`,
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: inside}, spec: {overrideRules: [{overriders: {jsonpatch: [{path: /spec/type, value: ClusterIP}]}}]}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND, kubeadmiral.io/override-policy-name: inside}}, spec: {type: LoadBalancer, ports: [{port: 80}]}}`)
	source := awaitObject[corev1.Pod](a.spot, "web")
	editObject(a.spot, "web", func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "a:2" })
	awaitObject(a.in(1), "web", func(c *assert.CollectT, pod *corev1.Pod) {
		assert.Equal(c, "a:2", pod.Spec.Containers[0].Image)
		assert.Equal(c, source.Spec.Affinity, pod.Spec.Affinity)
		assert.Equal(c, source.Spec.TopologySpreadConstraints, pod.Spec.TopologySpreadConstraints)
	})
	awaitObject(a.spot, "web-pods", hasEntries("member-1=OK"), hasNotices(""))
	awaitObject(a.spot, "web-services", hasEntries("member-1=OK"), hasNotices(""))
}

func TestAnExpansionThatAMemberRefusesCanBeTakenBack(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1), `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {BOUND}},
		spec: {storageClassName: NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	for n, expands := range map[int]bool{1: false, 2: true} {
		require.NoError(t, a.in(n).client.Create(t.Context(), &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: a.namespace}, Provisioner: "example.com/none", AllowVolumeExpansion: &expands,
		}))
		require.NoError(t, a.in(n).client.Create(t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: a.namespace}, Spec: corev1.PersistentVolumeSpec{
			StorageClassName: a.namespace, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			ClaimRef:               &corev1.ObjectReference{Namespace: a.namespace, Name: "data"},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/a"}},
		}}))
	}
	claim := awaitObject(a.spot, "data", func(c *assert.CollectT, claim *corev1.PersistentVolumeClaim) {
		assert.Equal(c, corev1.ClaimBound, claim.Status.Phase)
	})
	resize := func(size string) error {
		return a.client.Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"resources": {"requests": {"storage": "`+size+`"}}}}`)))
	}
	require.ErrorContains(t, resize("500Mi"), "can not be less than status.capacity")
	require.NoError(t, resize("2Gi"))
	awaitObject(a.spot, "data-persistentvolumeclaims", hasEntries("member-1=UpdateFailed member-2=OK"))

	require.ErrorContains(t, resize("500Mi"), "can not be less than status.capacity")
	warnings := a.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {BOUND}},
		spec: {storageClassName: NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	assert.Contains(t, warnings, "stays at 2Gi in member-2")
	awaitObject(a.spot, "data-persistentvolumeclaims", hasEntries("member-1=OK member-2=OK"), hasNotices("member-2 ClaimNotShrunk: The claim stays at 2Gi, not 1Gi, .*"))
	for n, want := range map[int]string{1: "1Gi", 2: "2Gi"} {
		assert.Equal(t, want, awaitObject[corev1.PersistentVolumeClaim](a.in(n), "data").Spec.Resources.Requests.Storage().String())
	}
}
