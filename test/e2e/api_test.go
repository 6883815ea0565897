package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/api/client/clientset/versioned"
	"github.com/flotilla-sh/flotilla/api/client/informers/externalversions"
	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestGeneratedInformersAndListersFollowEveryCoreKind(t *testing.T) {
	f := fleet.Start(t, embed.Options{})
	core := externalversions.NewSharedInformerFactory(versioned.NewForConfigOrDie(f.Hub.RESTConfig()), 0).Core().V1alpha1()

	apiFollow(t, f, "FederatedCluster", `spec: {connection: Agent}`,
		core.FederatedClusters().Informer(), core.FederatedClusters().Lister().Get)
	apiFollow(t, f, "FederatedTypeConfig", `spec: {sourceType: {group: example.com, version: v1, kind: Thing, pluralName: things, scope: Namespaced}}`,
		core.FederatedTypeConfigs().Informer(), core.FederatedTypeConfigs().Lister().Get)
	apiFollow(t, f, "SchedulingProfile", `spec: {}`,
		core.SchedulingProfiles().Informer(), core.SchedulingProfiles().Lister().Get)
	apiFollow(t, f, "SchedulerPluginWebhookConfiguration", `spec: {payloadVersions: [v1alpha1], urlPrefix: "http://127.0.0.1:1", filterPath: filter}`,
		core.SchedulerPluginWebhookConfigurations().Informer(), core.SchedulerPluginWebhookConfigurations().Lister().Get)
	apiFollow(t, f, "ClusterFederatedObject", `spec: {template: {apiVersion: example.com/v1, kind: Nothing, metadata: {name: x}}}`,
		core.ClusterFederatedObjects().Informer(), core.ClusterFederatedObjects().Lister().Get)
	apiFollow(t, f, "ClusterPropagationPolicy", `spec: {schedulingMode: Duplicate}`,
		core.ClusterPropagationPolicies().Informer(), core.ClusterPropagationPolicies().Lister().Get)
	apiFollow(t, f, "ClusterOverridePolicy", `spec: {}`,
		core.ClusterOverridePolicies().Informer(), core.ClusterOverridePolicies().Lister().Get)
	apiFollow(t, f, "ClusterPropagatedVersion", ``,
		core.ClusterPropagatedVersions().Informer(), core.ClusterPropagatedVersions().Lister().Get)
	apiFollow(t, f, "ClusterCollectedStatus", `clusters: [], lastUpdateTime: "2020-01-01T00:00:00Z"`,
		core.ClusterCollectedStatuses().Informer(), core.ClusterCollectedStatuses().Lister().Get)
	apiFollow(t, f, "FederatedObject", `spec: {template: {apiVersion: example.com/v1, kind: Nothing, metadata: {name: x}}}`,
		core.FederatedObjects().Informer(), core.FederatedObjects().Lister().FederatedObjects("default").Get)
	apiFollow(t, f, "PropagationPolicy", `spec: {schedulingMode: Duplicate}`,
		core.PropagationPolicies().Informer(), core.PropagationPolicies().Lister().PropagationPolicies("default").Get)
	apiFollow(t, f, "OverridePolicy", `spec: {}`,
		core.OverridePolicies().Informer(), core.OverridePolicies().Lister().OverridePolicies("default").Get)
	apiFollow(t, f, "PropagatedVersion", ``,
		core.PropagatedVersions().Informer(), core.PropagatedVersions().Lister().PropagatedVersions("default").Get)
	apiFollow(t, f, "CollectedStatus", `clusters: [], lastUpdateTime: "2020-01-01T00:00:00Z"`,
		core.CollectedStatuses().Informer(), core.CollectedStatuses().Lister().CollectedStatuses("default").Get)
}

// apiFollow adds, updates and deletes an object, and checks that the informer reports each and the lister agrees.
func apiFollow[T client.Object](t *testing.T, f *fleet.Fleet, kind, fields string, informer cache.SharedIndexInformer, get func(string) (T, error)) {
	t.Run(kind, func(t *testing.T) {
		const name = "things.example.com"
		events := make(chan string, 100)
		note := func(verb string, object any) {
			if object, ok := object.(T); ok && object.GetName() == name {
				events <- verb + " " + object.GetLabels()["step"]
			}
		}
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { note("add", object) },
			UpdateFunc: func(_, object any) { note("update", object) },
			DeleteFunc: func(object any) { note("delete", object) },
		})
		require.NoError(t, err)
		go informer.RunWithContext(t.Context())
		require.True(t, cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced))
		// Controllers may make updates of their own in between.
		await := func(want string) {
			require.Eventually(t, func() bool { return len(events) > 0 && <-events == want }, fleet.Patience, time.Millisecond, want)
		}

		f.Apply(t, "default", fmt.Sprintf("---\n{apiVersion: core.kubeadmiral.io/v1alpha1, kind: %s, metadata: {name: %s, labels: {step: one}}, %s}", kind, name, fields))
		await("add one")
		listed, err := get(name)
		require.NoError(t, err)

		object := listed.DeepCopyObject().(T)
		require.NoError(t, f.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"step":"two"}}}`))))
		await("update two")
		listed, err = get(name)
		require.NoError(t, err)
		assert.Equal(t, "two", listed.GetLabels()["step"])

		require.NoError(t, f.Client.Delete(t.Context(), object))
		await("delete two")
		_, err = get(name)
		assert.True(t, apierrors.IsNotFound(err), "the lister still has it")
	})
}

func TestDefaultsApplyToObjectsWrittenInGo(t *testing.T) {
	f := fleet.Shared(t)
	policy := &corev1alpha1.PropagationPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "defaults"},
		Spec:       corev1alpha1.PropagationPolicySpec{SchedulingMode: corev1alpha1.SchedulingModeDivide, AutoMigration: &corev1alpha1.AutoMigration{}},
	}
	require.NoError(t, f.Client.Create(t.Context(), policy, client.DryRunAll))
	assert.Equal(t, corev1alpha1.ReplicasStrategySpread, *policy.Spec.ReplicasStrategy)
	assert.Equal(t, time.Minute, policy.Spec.AutoMigration.Trigger.PodUnschedulableDuration.Duration)
	assert.Equal(t, &corev1alpha1.ReschedulePolicy{
		Trigger:             &corev1alpha1.RescheduleTrigger{PolicyContentChanged: true},
		ReplicaRescheduling: &corev1alpha1.ReplicaRescheduling{AvoidDisruption: true},
	}, policy.Spec.ReschedulePolicy)

	policy.Spec.ReschedulePolicy.ReplicaRescheduling.AvoidDisruption = false
	require.NoError(t, f.Client.Create(t.Context(), policy, client.DryRunAll))
	assert.False(t, policy.Spec.ReschedulePolicy.ReplicaRescheduling.AvoidDisruption, "false must not be mistaken for unset")
}

// One stored object that Go cannot decode would stop every watcher of its kind.
func TestValuesThatGoCannotDecodeAreRefused(t *testing.T) {
	f := fleet.Shared(t)
	for field, manifest := range map[string]string{
		"podUnschedulableFor": `kind: PropagationPolicy, spec: {schedulingMode: Divide, autoMigration: {when: {podUnschedulableFor: soon}}}`,
		"after":               `kind: PropagationPolicy, spec: {schedulingMode: Divide, failover: {after: 1d}}`,
		"httpTimeout":         `kind: SchedulerPluginWebhookConfiguration, spec: {payloadVersions: [v1alpha1], urlPrefix: "http://127.0.0.1:1", httpTimeout: 99999999999h}`,
	} {
		_, err := f.TryApply(t, "default", "---\n{apiVersion: core.kubeadmiral.io/v1alpha1, metadata: {name: undecodable}, "+manifest+"}")
		assert.ErrorContains(t, err, "duration", field)
	}
}
