package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/join"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const removalClaimSpec = `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

// removalDatabase is StatefulSet db, whose claims are data-db-0 and on. pod is more of its pod spec.
func removalDatabase(replicas int, retention, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, labels: {BOUND}}, spec: {replicas: %d, podManagementPolicy: Parallel,
		persistentVolumeClaimRetentionPolicy: {%s}, selector: {matchLabels: {app: db}}, volumeClaimTemplates: [{metadata: {name: data}, %s}],
		template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: db}], %s}}}}`, replicas, retention, removalClaimSpec, pod)
}

// removalCreate makes an object in a member, as its own administrator or an operator there would.
func removalCreate(s spot, manifest string, owners ...metav1.OwnerReference) *unstructured.Unstructured {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(s.t, yaml.Unmarshal([]byte(manifest), &object.Object))
	object.SetNamespace(s.namespace)
	object.SetOwnerReferences(owners)
	// Its kind may be a moment old.
	fleet.Eventually(s.t, func(c *assert.CollectT) { assert.NoError(c, s.client.Create(s.t.Context(), object)) })
	return object
}

func removalOwner(apiVersion, kind string, object metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: object.GetName(), UID: object.GetUID()}
}

func removalClaim(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, %s}`, name, removalClaimSpec)
}

// removalOwnedBy checks the kinds of a claim's owners. Once the garbage collector has dropped an owner that has gone, it is done with the claim.
func removalOwnedBy(kinds ...string) func(*assert.CollectT, *corev1.PersistentVolumeClaim) {
	return func(c *assert.CollectT, claim *corev1.PersistentVolumeClaim) {
		var owners []string
		for _, owner := range claim.OwnerReferences {
			owners = append(owners, owner.Kind)
		}
		assert.ElementsMatch(c, kinds, owners)
		assert.Nil(c, claim.DeletionTimestamp)
	}
}

// removalWaitsFor checks that a federated object's copy in member-1 is kept for something.
func removalWaitsFor(words string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		require.NotEmpty(c, federated.Status.Clusters)
		entry := federated.Status.Clusters[0]
		assert.Equal(c, "member-1=WaitingForRemoval", fmt.Sprintf("%s=%s", entry.Cluster, entry.Status))
		assert.Contains(c, entry.Message, words)
	}
}

func TestAMovedStatefulSetLeavesItsClaimsAndADeletedOneFollowsItsPolicy(t *testing.T) {
	a := sharedApp(t)
	scratch := `volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {` + removalClaimSpec + `}}}]`
	a.apply(appPolicy("Duplicate", 1), removalDatabase(1, "whenDeleted: Delete", scratch))
	data := awaitObject(a.in(1), "data-db-0", removalOwnedBy("StatefulSet"))
	awaitObject(a.in(1), "db-0-scratch", removalOwnedBy("Pod"))

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitAbsent[appsv1.StatefulSet](a.in(1), "db")
	awaitAbsent[corev1.PersistentVolumeClaim](a.in(1), "db-0-scratch")
	assert.Equal(t, data.UID, awaitObject(a.in(1), "data-db-0", removalOwnedBy("Namespace")).UID)

	t.Log("it finds its data again when it returns")
	a.apply(appPolicy("Duplicate", 1))
	awaitAbsent[appsv1.StatefulSet](a.in(2), "db")
	assert.Equal(t, data.UID, awaitObject(a.in(1), "data-db-0", removalOwnedBy("Namespace", "StatefulSet")).UID)

	t.Log("deleting the source deletes the claims where it runs")
	deleteObject[appsv1.StatefulSet](a.spot, "db")
	awaitAbsent[corev1.PersistentVolumeClaim](a.in(1), "data-db-0")
	awaitObject(a.in(2), "data-db-0", removalOwnedBy("Namespace"))

	t.Log("deleting the namespace deletes those that it left")
	deleteObject[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.Namespace](a.in(2).clusterWide(), a.namespace)
}

func TestAShareThatShrinksKeepsItsClaims(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Divide", 1), removalDatabase(2, "whenScaled: Delete", ""))
	data := awaitObject[corev1.PersistentVolumeClaim](a.in(1), "data-db-1")
	awaitObject[corev1.Pod](a.in(1), "db-1")

	a.apply(appPolicy("Divide", 1, 1))
	editObject(a.spot, "db", func(db *appsv1.StatefulSet) {
		metav1.SetMetaDataAnnotation(&db.ObjectMeta, corev1alpha1.RebalanceAnnotation, "1")
	})
	awaitAbsent[corev1.Pod](a.in(1), "db-1")
	assert.Equal(t, data.UID, awaitObject(a.in(1), "data-db-1", removalOwnedBy("Namespace")).UID)

	t.Log("so does a source that is scaled down, though the same edit brings the retention policy")
	cache := func(replicas int, retention string) string {
		return strings.ReplaceAll(removalDatabase(replicas, retention, ""), ": db", ": cache")
	}
	a.apply(appPolicy("Duplicate", 1), cache(2, ""))
	awaitObject[corev1.Pod](a.in(1), "cache-1")
	a.apply(cache(1, "whenScaled: Delete"))
	awaitAbsent[corev1.Pod](a.in(1), "cache-1")
	awaitObject(a.in(1), "data-cache-1", removalOwnedBy("Namespace"))
}

func TestAMoveSparesTheClaimsAndJobsThatDescendFromACopy(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1), appConfigMap("cluster", "one"))
	part := removalCreate(member, `{apiVersion: v1, kind: Secret, metadata: {name: part}}`, removalOwner("v1", "ConfigMap", awaitObject[corev1.ConfigMap](member, "cluster")))
	removalCreate(member, removalClaim("data"), removalOwner("v1", "Secret", part))
	removalCreate(member, `{apiVersion: batch/v1, kind: Job, metadata: {name: backup}, spec: {template: {metadata: {annotations: {flotilla.sh/run-for: forever}},`+
		` spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}`, removalOwner("v1", "Secret", part))

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitObject(a.spot, "cluster-configmaps", removalWaitsFor("job/backup"))
	editObject(member, "backup", func(job *batchv1.Job) { job.Spec.ActiveDeadlineSeconds = new(int64(1)) })
	awaitAbsent[corev1.Secret](member, "part")
	awaitAbsent[batchv1.Job](member, "backup")
	awaitObject(member, "data", removalOwnedBy("Namespace"))
}

func TestACronJobThatMovesFinishesItsRunAndStartsNoMore(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: ConfigMap, metadata: {name: script}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: listed}}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all, labels: {BOUND}}, spec: {podSelector: {}, egress: [{}]}}`,
		`{apiVersion: batch/v1, kind: CronJob, metadata: {name: report, labels: {BOUND}, annotations: {kubeadmiral.io/followers: '[{"kind":"ConfigMap","name":"listed"}]'}},
		spec: {schedule: "@yearly", jobTemplate: {spec: {template: {
		metadata: {annotations: {flotilla.sh/run-for: forever}}, spec: {restartPolicy: Never, containers: [{name: app, image: app, envFrom: [{configMapRef: {name: script}}]}]}}}}}}`)
	// With its last run long ago, this year's is due.
	require.NoError(t, member.client.Status().Patch(t.Context(), awaitObject[batchv1.CronJob](member, "report"),
		client.RawPatch(types.MergePatchType, []byte(`{"status":{"lastScheduleTime":"2020-01-01T00:00:00Z"}}`))))
	run := awaitObject(member, "report", func(c *assert.CollectT, cron *batchv1.CronJob) { assert.Len(c, cron.Status.Active, 1) }).Status.Active[0].Name
	// The pod is what its ConfigMaps will be said to wait for.
	awaitObject(member, run, func(c *assert.CollectT, job *batchv1.Job) { assert.EqualValues(c, 1, job.Status.Active) })
	suspended := func(want bool) func(*assert.CollectT, *batchv1.CronJob) {
		return func(c *assert.CollectT, cron *batchv1.CronJob) { assert.Equal(c, want, *cron.Spec.Suspend) }
	}

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitObject(a.in(2), "report", suspended(false))
	assert.True(t, *awaitObject[batchv1.CronJob](member, "report").Spec.Suspend, "the old copy stops before the new one starts")
	awaitObject(a.spot, "report-cronjobs.batch", removalWaitsFor("job/"+run))
	for _, used := range []string{"script-configmaps", "listed-configmaps", "all-networkpolicies.networking.k8s.io"} {
		awaitObject(a.spot, used, removalWaitsFor("pod/"+run))
	}
	assert.Empty(t, awaitObject[batchv1.CronJob](a.in(2), "report").Status.Active)

	t.Log("undoing the move resumes it")
	a.apply(appPolicy("Duplicate", 1))
	awaitObject(member, "report", suspended(false))
	awaitAbsent[batchv1.CronJob](a.in(2), "report")

	t.Log("nothing is left once the run has ended")
	a.apply(appPolicy("Duplicate", 0, 1))
	awaitObject(a.spot, "report-cronjobs.batch", removalWaitsFor("job/"+run))
	editObject(member, run, func(job *batchv1.Job) { job.Spec.ActiveDeadlineSeconds = new(int64(1)) })
	awaitAbsent[batchv1.CronJob](member, "report")
	awaitAbsent[batchv1.Job](member, run)
	awaitAbsent[corev1.ConfigMap](member, "script")
	awaitAbsent[corev1.ConfigMap](member, "listed")
	awaitAbsent[networkingv1.NetworkPolicy](member, "all")
}

func TestAFollowerStaysWhileOldPodsUseIt(t *testing.T) {
	a := sharedApp(t)
	using := func(name string) string { return `volumes: [{name: settings, configMap: {name: ` + name + `}}]` }
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}`, `{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}`,
		appDeployment("web", 1, using("old")))
	awaitObject(a.spot, "web", isRolledOut)
	old := awaitObject[corev1.ConfigMap](a.in(1), "old")

	a.apply(appDeployment("web", 1, using("new")+", nodeSelector: {no: where}"))
	awaitObject(a.spot, "old-configmaps", removalWaitsFor("pod/web-"))
	assert.Equal(t, old.UID, awaitObject[corev1.ConfigMap](a.in(1), "old").UID)
	assert.Contains(t, a.flotilla("explain", "configmap/old").Must(t), "It stays while pod/web-")
	a.awaitView("status", `configmap/old +member-1 +It stays while pod/web-`)
	assert.Empty(t, a.statusProblems(t, "old"), "a rollout's own pods go by themselves")

	t.Log("a pod that is not the hub's will not go by itself, so that wait is a problem")
	removalCreate(a.in(1), `{apiVersion: v1, kind: Pod, metadata: {name: debug}, spec: {containers: [{name: app, image: app}], `+using("old")+`}}`)
	a.apply(appDeployment("web", 1, using("new")))
	a.awaitView("status", `warning +configmap \S+/old: member-1: Its copy is not removed. It stays while pod/debug`)
	deleteObject[corev1.Pod](a.in(1), "debug")
	awaitAbsent[corev1.ConfigMap](a.in(1), "old")
}

func TestTerminatingPodsKeepTheirServiceAccountAndRights(t *testing.T) {
	t.Parallel()
	// A sandbox ends a deleted pod at once. These members have no kubelet, so one with a finalizer stays terminating.
	f, leaving := fleet.Start(t, embed.Options{}), fleet.Bare(t)
	for name, config := range map[string]*rest.Config{"member-1": leaving, "member-2": fleet.Bare(t)} {
		joinByHand(t, f, name, config)
		joinAwait(t, f, name, corev1alpha1.ClusterReadyReason, "")
	}
	a := newApp(t, f)
	direct, err := client.New(leaving, client.Options{Scheme: f.Client.Scheme()})
	require.NoError(t, err)
	member := spot{t, direct, a.namespace}
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND}}, spec: {selector: {app: web}, ports: [{port: 80}]}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web, labels: {BOUND}}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: web, labels: {BOUND}},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}, subjects: [{kind: ServiceAccount, name: web}]}`,
		appDeployment("web", 1, "serviceAccountName: web"))
	kinds := []string{"services", "serviceaccounts", "roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io"}
	for _, kind := range kinds {
		awaitObject(a.spot, "web-"+kind, hasEntries("member-1=OK"))
	}
	removalCreate(member, `{apiVersion: v1, kind: Pod, metadata: {name: slow, labels: {app: web}, finalizers: [example.com/slow]},`+
		` spec: {serviceAccountName: web, containers: [{name: app, image: app}]}}`,
		removalOwner("apps/v1", "Deployment", awaitObject[appsv1.Deployment](member, "web")))

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitAbsent[appsv1.Deployment](member, "web")
	awaitObject(member, "slow", func(c *assert.CollectT, pod *corev1.Pod) { assert.NotNil(c, pod.DeletionTimestamp) })
	for _, kind := range kinds {
		awaitObject(a.spot, "web-"+kind, removalWaitsFor("pod/slow"))
	}

	editObject(member, "slow", func(pod *corev1.Pod) { pod.Finalizers = nil })
	awaitAbsent[corev1.Service](member, "web")
	awaitAbsent[corev1.ServiceAccount](member, "web")
	awaitAbsent[rbacv1.RoleBinding](member, "web")
	awaitAbsent[rbacv1.Role](member, "web")
}

func TestANamespaceStaysForWhatBelongsToAMembersOwnOwner(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1), removalDatabase(1, "", ""))
	awaitObject[corev1.PersistentVolumeClaim](a.in(1), "data-db-0")
	awaitObject[corev1.PersistentVolumeClaim](a.in(2), "data-db-0")
	tenant := removalCreate(a.in(1).clusterWide(), `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+a.namespace+`}}`)
	removalCreate(a.in(1), removalClaim("theirs"), removalOwner(tenant.GetAPIVersion(), tenant.GetKind(), tenant))
	removalCreate(a.in(2), `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-ca-root-cert}}`)
	removalCreate(a.in(2), `{apiVersion: v1, kind: ConfigMap, metadata: {name: renamed-root-cert, labels: {istio.io/config: "true"}}}`)
	removalCreate(a.in(2), `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: istio-mesh, labels: {maistra.io/member-of: istio-system}}}`)

	removeObject[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.Namespace](a.in(2).clusterWide(), a.namespace)
	a.clusterWide().awaitWarning(a.namespace, "member-1", "persistentvolumeclaim/theirs")
	assert.Nil(t, awaitObject[corev1.Namespace](a.in(1).clusterWide(), a.namespace).DeletionTimestamp)
}

func TestDeletingACRDSparesAMembersOwnResources(t *testing.T) {
	a := sharedApp(t)
	group := a.namespace + ".example.com"
	crd := "databases." + group
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: NS},
		spec: {schedulingMode: Duplicate, placement: [{cluster: member-1}, {cluster: member-2}]}}`, appPolicy("Duplicate", 1, 1), appConfigMap("operator", "one"),
		`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: databases.NS.example.com, labels: {kubeadmiral.io/cluster-propagation-policy-name: NS}},
		spec: {group: NS.example.com, scope: Namespaced, names: {kind: Database, plural: databases}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	database := `{apiVersion: ` + group + `/v1, kind: Database, metadata: {name: orders}}`
	theirs := removalCreate(a.in(1), database)
	removalCreate(a.in(1), removalClaim("orders"), removalOwner(theirs.GetAPIVersion(), theirs.GetKind(), theirs))
	removalCreate(a.in(2), database, removalOwner("v1", "ConfigMap", awaitObject[corev1.ConfigMap](a.in(2), "operator")))

	removeObject[apiextensionsv1.CustomResourceDefinition](a.clusterWide(), crd)
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](a.in(2).clusterWide(), crd)
	a.clusterWide().awaitWarning(crd, "member-1", "database/orders -n "+a.namespace)
	kept := awaitObject[apiextensionsv1.CustomResourceDefinition](a.in(1).clusterWide(), crd)
	assert.Nil(t, kept.DeletionTimestamp)
	assert.NotContains(t, kept.Labels, corev1alpha1.ManagedLabel)
	awaitObject(a.in(1), "orders", removalOwnedBy("Database"))
	deleteObject[apiextensionsv1.CustomResourceDefinition](a.in(1).clusterWide(), crd)
}

func TestUnjoinWithItsCopiesLeavesDataAndSaysSo(t *testing.T) {
	t.Parallel()
	site, f := newJoinSite(t), fleet.Start(t, embed.Options{})
	joinByHand(t, f, "oslo", site.config)
	joinAwait(t, f, "oslo", corev1alpha1.ClusterReadyReason, "")
	a := newApp(t, f)
	oslo, err := client.New(site.config, client.Options{Scheme: f.Client.Scheme()})
	require.NoError(t, err)
	member := spot{t, oslo, a.namespace}
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Duplicate}}`,
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}`,
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk, labels: {kubeadmiral.io/cluster-propagation-policy-name: all}},
		spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: example.com, volumeHandle: disk}}}`,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {BOUND}}, `+removalClaimSpec+`}`,
		appConfigMap("shared", "one"), appConfigMap("unused", "one"))
	awaitObject[corev1.PersistentVolume](member.clusterWide(), "disk")
	awaitObject[corev1.PersistentVolumeClaim](member, "data")
	awaitObject[corev1.ConfigMap](member, "shared")
	removalCreate(member, removalClaim("owned"), removalOwner("v1", "ConfigMap", awaitObject[corev1.ConfigMap](member, "unused")))
	removalCreate(member, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},`+
		` spec: {containers: [{name: app, image: app, envFrom: [{configMapRef: {name: shared}}]}]}}}}`)

	left, err := join.Unjoin(t.Context(), join.Client{WithWatch: f.Client}, join.UnjoinOptions{Name: "oslo", DeleteCopies: true})
	require.NoError(t, err)
	in := " -n " + a.namespace
	assert.Equal(t, []string{"configmap/shared" + in, "namespace/" + a.namespace, "persistentvolume/disk", "persistentvolumeclaim/data" + in, "persistentvolumeclaim/owned" + in}, left.Kept)
	awaitAbsent[corev1.ConfigMap](member, "unused")
	awaitObject(member, "shared", isUnmanaged)
	awaitObject(member, "data", removalOwnedBy())
	awaitObject(member, "owned", removalOwnedBy("Namespace"))
	assert.Nil(t, awaitObject[corev1.PersistentVolume](member.clusterWide(), "disk").DeletionTimestamp)
	assert.Nil(t, awaitObject[corev1.Namespace](member.clusterWide(), a.namespace).DeletionTimestamp)
}

func TestAMemberThatReturnsWithFailbackKeepsItsCopies(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, failoverOptions())
	a := newApp(t, f)
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Divide, failover: {failback: true},
		placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}]}}`)
	// Each is a race of its own between the removal and the decision.
	names := []string{"a", "b", "c", "d", "e", "f"}
	for _, name := range names {
		a.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: `+name+`}}`, appDeployment(name, 2, `volumes: [{name: settings, configMap: {name: `+name+`}}]`))
	}
	identities := func() (uids []types.UID) {
		for _, name := range names {
			awaitObject(a.in(2), name, wantsReplicas(1))
			uids = append(uids, awaitObject(a.in(1), name, wantsReplicas(1), isRolledOut).UID, awaitObject[corev1.ConfigMap](a.in(1), name).UID)
		}
		return uids
	}
	before := identities()

	failoverStop(t, f, "member-1", true)
	for _, name := range names {
		awaitObject(a.in(2), name, wantsReplicas(2), isRolledOut)
		for _, federated := range []string{name + "-deployments.apps", name + "-configmaps"} {
			awaitObject(a.spot, federated, func(c *assert.CollectT, o *corev1alpha1.FederatedObject) { assert.Len(c, o.Spec.Withdrawn, 1) })
		}
	}
	failoverStop(t, f, "member-1", false)
	assert.Equal(t, before, identities())
}
