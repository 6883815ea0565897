package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// createDirectly makes objects in a cluster as its own users would. BOUND stands for KubeAdmiral's label on its copies.
func (s spot) createDirectly(manifests ...string) {
	s.t.Helper()
	for _, manifest := range manifests {
		object := &unstructured.Unstructured{}
		text := strings.NewReplacer("BOUND", corev1alpha1.ManagedLabel+`: "true"`, "\t", "  ").Replace(manifest)
		require.NoError(s.t, yaml.Unmarshal([]byte(text), object))
		object.SetNamespace(s.namespace)
		require.NoError(s.t, s.client.Create(s.t.Context(), object))
	}
}

func TestInheritedMarksAreNoOwnership(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1), appConfigMap("parent", "ours"))
	parent := awaitObject[corev1.ConfigMap](member, "parent")
	children := map[string]map[string]string{"labelled": nil, "annotated": parent.Annotations}
	for name, annotations := range children {
		child := &corev1.ConfigMap{Data: map[string]string{"value": "theirs"}, ObjectMeta: metav1.ObjectMeta{
			Namespace: a.namespace, Name: name, Labels: parent.Labels, Annotations: annotations,
		}}
		require.NoError(t, member.client.Create(t.Context(), child))
		a.apply(appConfigMap(name, "ours"))
		awaitObject(a.spot, name+"-configmaps", hasEntries("member-1=AlreadyExists"))
		a.awaitWarning(name, "flotilla adopt -n "+a.namespace+" --member member-1")

		removeObject[corev1.ConfigMap](a.spot, name)
		assert.Equal(t, child.ResourceVersion, awaitObject[corev1.ConfigMap](member, name).ResourceVersion)
	}
}

func TestAMembersOwnNamespaceIsUsedAndNeverWritten(t *testing.T) {
	t.Parallel()
	const enforce = "pod-security.kubernetes.io/enforce"
	f := fleet.Shared(t)
	a := app{spot{t, f.Client, "t-own-" + rand.String(5)}, f}
	theirs := map[int]*corev1.Namespace{
		1: {ObjectMeta: metav1.ObjectMeta{Name: a.namespace, Labels: map[string]string{enforce: "restricted"}}},
		2: {ObjectMeta: metav1.ObjectMeta{Name: a.namespace}},
	}
	for n, namespace := range theirs {
		require.NoError(t, a.in(n).client.Create(t.Context(), namespace))
	}
	a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {`+enforce+`: privileged}, annotations: {team: shop}}}`,
		appPolicy("Duplicate", 1, 1, 1), appConfigMap("settings", "ours"))
	awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=OK member-2=OK member-3=OK"))
	awaitObject(a.clusterWide(), a.namespace+"-namespaces", func(c *assert.CollectT, federated *corev1alpha1.ClusterFederatedObject) {
		assert.NoError(c, health.Delivered(federated))
		assert.Contains(c, health.Delivery(federated, "member-1").Message, "does not get "+enforce+"=privileged")
	})
	assert.Regexp(t, `member-1 .*does not get `+enforce, a.flotilla("explain", "namespace/"+a.namespace).Must(t))
	made := awaitObject[corev1.Namespace](a.in(3).clusterWide(), a.namespace)
	assert.Equal(t, "privileged", made.Labels[enforce])

	t.Log("one that an earlier release adopted keeps what it has, and its owner's edits")
	editObject(a.in(3).clusterWide(), a.namespace, func(n *corev1.Namespace) {
		n.Annotations[corev1alpha1.AdoptedAnnotation], n.Labels[enforce] = "true", "baseline"
	})
	a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {tier: front}}}`)
	awaitObject(a.clusterWide(), a.namespace+"-namespaces", func(c *assert.CollectT, federated *corev1alpha1.ClusterFederatedObject) {
		assert.Contains(c, health.Delivery(federated, "member-3").Message, "does not get tier=front")
	})

	t.Log("the report follows its owner's edits")
	editObject(a.in(2).clusterWide(), a.namespace, func(n *corev1.Namespace) { n.Labels["tier"] = "front" })
	theirs[2] = awaitObject[corev1.Namespace](a.in(2).clusterWide(), a.namespace)
	awaitObject(a.clusterWide(), a.namespace+"-namespaces", func(c *assert.CollectT, federated *corev1alpha1.ClusterFederatedObject) {
		assert.NotContains(c, health.Delivery(federated, "member-2").Message, "tier=front")
	})

	removeObject[corev1.Namespace](a.clusterWide(), a.namespace)
	for n, namespace := range theirs {
		awaitAbsent[corev1.ConfigMap](a.in(n), "settings")
		assert.Equal(t, namespace.ResourceVersion, awaitObject[corev1.Namespace](a.in(n).clusterWide(), a.namespace).ResourceVersion)
	}
	adopted := awaitObject[corev1.Namespace](a.in(3).clusterWide(), a.namespace)
	assert.Nil(t, adopted.DeletionTimestamp)
	assert.Equal(t, "baseline", adopted.Labels[enforce])
	assert.Equal(t, "shop", adopted.Annotations["team"])
}

func TestJoiningAndUnjoiningLeaveAMembersOwnCRDsAndResources(t *testing.T) {
	t.Parallel()
	site, f := newJoinSite(t), fleet.Start(t, embed.Options{})
	oslo, err := client.New(site.config, client.Options{Scheme: f.Client.Scheme()})
	require.NoError(t, err)
	cluster := spot{t, oslo, ""}
	define := func(kind, plural, group string) *apiextensionsv1.CustomResourceDefinition {
		cluster.createDirectly(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]s.%[3]s}, spec: {group: %[3]s,
			scope: Namespaced, names: {kind: %[1]s, plural: %[2]s}, versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, kind, plural, group))
		return awaitObject[apiextensionsv1.CustomResourceDefinition](cluster, plural+"."+group)
	}
	exports := define("ServiceExport", "serviceexports", "multicluster.x-k8s.io")
	define("Backup", "backups", "example.com")

	joinByHand(t, f, "oslo", site.config)
	awaitObject[apiextensionsv1.CustomResourceDefinition](cluster, "serviceimports.multicluster.x-k8s.io")
	awaitObject(spot{t, f.Client, ""}, "oslo", servicesReady("True"))
	assert.Equal(t, exports.Spec, awaitObject[apiextensionsv1.CustomResourceDefinition](cluster, exports.Name).Spec)

	t.Log("the hub's namespace there stays for a kind that only the member has")
	removalCreate(spot{t, oslo, corev1alpha1.SystemNamespace}, `{apiVersion: example.com/v1alpha1, kind: Backup, metadata: {name: nightly}}`)
	assert.Contains(t, joinCLI(t, f, "unjoin", "oslo").Must(t), "holds backups/nightly")
	assert.Nil(t, awaitObject[corev1.Namespace](cluster, corev1alpha1.SystemNamespace).DeletionTimestamp)
}

func TestAdoptTakesOverANamespaceAndRestartsNothing(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	for n := 1; n <= 2; n++ {
		awaitObject[corev1.Namespace](a.in(n).clusterWide(), a.namespace)
	}
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND}}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}`
	const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: once, labels: {BOUND}}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`
	const follower = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: %s}}`
	web := appDeployment("web", 2, "volumes: [{name: a, configMap: {name: settings}}]")
	restarted := strings.Replace(web, "template: {metadata: {", "template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: earlier}, ", 1)
	member.createDirectly(fmt.Sprintf(follower, "theirs"), restarted, service, job,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: private, labels: {kubeadmiral.io/managed: "false"}}, data: {value: theirs}}`)
	a.in(2).createDirectly(fmt.Sprintf(follower, "theirs"))
	running, address := awaitObject(member, "web", isRolledOut), awaitObject[corev1.Service](member, "web").Spec
	ran := awaitObject[batchv1.Job](member, "once")
	pods := func() (uids []types.UID) {
		var list corev1.PodList
		require.NoError(t, member.client.List(t.Context(), &list, client.InNamespace(a.namespace), client.MatchingLabels{"app": "web"}))
		for _, pod := range list.Items {
			uids = append(uids, pod.UID)
		}
		return uids
	}
	before := pods()

	assert.Contains(t, a.flotilla("adopt").Fails(t), "sends nothing")
	a.apply(appPolicy("Duplicate", 1, 1), fmt.Sprintf(follower, "ours"), web, service, job, appConfigMap("private", "ours"))
	assert.Contains(t, a.flotilla("adopt", "--member", "membr-1").Fails(t), `Did you mean "member-1"?`)
	mistyped := app{spot{t, a.client, a.namespace + "x"}, a.fleet}
	assert.Contains(t, mistyped.flotilla("adopt").Fails(t), `Did you mean "`+a.namespace+`"?`)
	assert.Contains(t, a.flotilla("adopt", "--dry-run").Must(t), "Would adopt 5 of 6")
	assert.Equal(t, running.Generation, awaitObject[appsv1.Deployment](member, "web").Generation)

	output := a.flotilla("adopt", "--member", "member-1").Must(t)
	assert.Regexp(t, `configmap/settings +Adopted +The hub's version changes data.value`, output)
	assert.Regexp(t, `configmap/private +OptedOut`, output)
	awaitObject(member, "settings", holdsValue("ours"))
	awaitObject(member, "private", holdsValue("theirs"))
	awaitObject(a.in(2), "settings", holdsValue("theirs"))
	awaitObject(a.spot, "web", isRolledOut)
	assert.Equal(t, running.Spec, awaitObject[appsv1.Deployment](member, "web").Spec)
	assert.ElementsMatch(t, before, pods())
	assert.Equal(t, address, awaitObject[corev1.Service](member, "web").Spec)
	assert.Equal(t, ran.UID, awaitObject[batchv1.Job](member, "once").UID)

	t.Log("it leaves no order behind")
	member.createDirectly(appConfigMap("later", "theirs"))
	a.apply(appConfigMap("later", "ours"), fmt.Sprintf(follower, "edited"))
	awaitObject(a.spot, "later-configmaps", hasEntries("member-1=AlreadyExists member-2=OK"))
	awaitObject(member, "settings", holdsValue("edited"))
}

func TestAdoptLeavesWhatItWouldHarm(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	awaitObject[corev1.Namespace](member.clusterWide(), a.namespace)
	const immutable = `{apiVersion: v1, kind: ConfigMap, metadata: {name: fixed, labels: {BOUND}}, immutable: true, data: {value: %s}}`
	member.createDirectly(strings.Replace(appDeployment("older", 1, ""), "app:1", "app:0", 1), appDeployment("larger", 2, ""), fmt.Sprintf(immutable, "theirs"),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: foreign, labels: {BOUND}, annotations: {flotilla.sh/hub-id: earlier}}}`)
	a.apply(appPolicy("Duplicate", 1), appDeployment("older", 1, ""), appDeployment("larger", 1, ""), fmt.Sprintf(immutable, "ours"), appConfigMap("foreign", "ours"))

	result, _ := a.flotilla("adopt", "-o", "json").Run(t.Context()) // Its exit code is checked below.
	var report struct {
		Items []struct{ Object, Result, Message string }
	}
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &report), result.Stderr)
	want := map[string]string{
		"deployment/older": "spec.template.spec.containers[0].image", "deployment/larger": "would stop pods",
		"configmap/fixed": "immutable", "configmap/foreign": "--from-hub earlier",
	}
	require.Len(t, report.Items, len(want))
	for _, item := range report.Items {
		assert.Equal(t, "NotAdopted", item.Result, item.Object)
		assert.Contains(t, item.Message, want[item.Object])
	}

	assert.Contains(t, a.flotilla("adopt", "--from-hub", "earlier").Fails(t), "not everything could be adopted")
	awaitObject(member, "foreign", holdsValue("ours"))
	for _, name := range []string{"older", "larger"} {
		assert.NotContains(t, awaitObject[appsv1.Deployment](member, name).Annotations, corev1alpha1.HubIDAnnotation)
	}
}

func TestTheHubsOwnNamespaceAndCRDsCannotBeDeleted(t *testing.T) {
	t.Parallel()
	hub := spot{t, fleet.Start(t, embed.Options{}).Client, ""}
	refused := func(err error) {
		t.Helper()
		assert.True(t, apierrors.IsForbidden(err), "%v", err)
		assert.ErrorContains(t, err, "the hub's own")
	}
	refused(hub.client.Delete(t.Context(), awaitObject[corev1.Namespace](hub, corev1alpha1.SystemNamespace)))
	var own apiextensionsv1.CustomResourceDefinitionList
	require.NoError(t, hub.client.List(t.Context(), &own))
	require.NotEmpty(t, own.Items)
	refused(hub.client.DeleteAllOf(t.Context(), &apiextensionsv1.CustomResourceDefinition{}))
	for _, crd := range own.Items {
		refused(hub.client.Delete(t.Context(), &crd))
		assert.Nil(t, awaitObject[apiextensionsv1.CustomResourceDefinition](hub, crd.Name).DeletionTimestamp)
	}

	t.Log("another CRD can, though it shares a group with the hub's")
	const other = "others.infrastructure.cluster.x-k8s.io"
	hub.createDirectly(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ` + other + `}, spec: {group: infrastructure.cluster.x-k8s.io,
		scope: Cluster, names: {kind: Other, plural: others}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	deleteObject[apiextensionsv1.CustomResourceDefinition](hub, other)
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](hub, other)
}
