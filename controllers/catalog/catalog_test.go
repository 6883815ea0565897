package catalog_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

var deployments = schema.GroupKind{Group: "apps", Kind: "Deployment"}

func ref(kind schema.GroupKind, name string) resource.Ref {
	return resource.Ref{GroupKind: kind, Namespace: memory.Namespace, Name: name}
}

func typeConfig(name, plural string) string {
	return `{kind: FederatedTypeConfig, metadata: {name: ` + name + `}, spec: {sourceType: {group: example.com, version: v1, kind: Valve, pluralName: ` + plural + `, scope: Namespaced}}}`
}

// changes returns a function that takes the changes on one topic since its last call.
func changes(hub *memory.Hub, topic catalog.Topic) func() []catalog.Change {
	seen := make(chan catalog.Change, 100)
	hub.Catalog.Subscribe(func(change catalog.Change) {
		if change.Topic == topic {
			seen <- change
		}
	})
	return func() (taken []catalog.Change) {
		for memory.Pass(time.Second); len(seen) > 0; {
			taken = append(taken, <-seen)
		}
		return taken
	}
}

func TestItIsCompleteWhenWaitReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), memory.Member("lima"), memory.Policy("schedulingMode: Divide"), memory.Deployment("web"))
		require.Len(t, hub.Catalog.Members(), 2)
		assert.Equal(t, "lima", hub.Catalog.Members()[0].Name)
		assert.Equal(t, "web", hub.Catalog.Source(ref(deployments, "web")).GetName())
		assert.Equal(t, corev1alpha1.SchedulingModeDivide, hub.Catalog.PropagationPolicy(memory.Namespace, "main").SchedulingMode)
		assert.Nil(t, hub.Catalog.PropagationPolicy("", "main"), "there is no cluster-wide one")
		assert.Equal(t, []string{"main"}, hub.Catalog.Names("PropagationPolicy", memory.Namespace))
	})
}

func TestTheOldestTypeConfigIsInForceAndTheNextTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		valves := schema.GroupKind{Group: "example.com", Kind: "Valve"}
		hub := memory.NewHub(t, typeConfig("z-old", "valves"), `{apiVersion: example.com/v1, kind: Valve, metadata: {name: one}}`)
		memory.Pass(time.Minute)
		told := changes(hub, catalog.Type)
		hub.Create(typeConfig("a-new", "valves"))
		assert.Empty(t, told())
		assert.Equal(t, "z-old", hub.Catalog.Type(valves).Name)

		memory.Delete[corev1alpha1.FederatedTypeConfig](hub.Cluster, "z-old")
		assert.Len(t, told(), 1)
		assert.Equal(t, "a-new", hub.Catalog.Type(valves).Name)
		assert.True(t, hub.Catalog.HasSource(ref(valves, "one")))

		memory.Delete[corev1alpha1.FederatedTypeConfig](hub.Cluster, "a-new")
		assert.Len(t, told(), 1)
		assert.False(t, hub.Catalog.SourceState(valves).Listed)
	})
}

func TestAWatchThatStartsToFailShowsAndKeepsItsSources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Deployment("web"))
		memory.Pass(time.Minute)
		told := changes(hub, catalog.Type)
		hub.Intercept(memory.Refuse("deployments", "list", "watch"))
		memory.Pass(5 * time.Second)
		assert.Len(t, told(), 1)
		assert.ErrorContains(t, hub.Catalog.SourceState(deployments).Err, "refused")
		assert.True(t, hub.Catalog.HasSource(ref(deployments, "web")), "silence is not deletion")

		hub.Intercept(nil)
		memory.Pass(5 * time.Second)
		assert.Len(t, told(), 1)
		assert.True(t, hub.Catalog.SourceState(deployments).Current())
	})
}

func TestAttachedFollowsWhatASourceNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, subjects: [{kind: ServiceAccount, name: app}]}`)
		binding := []resource.Ref{ref(resource.RoleBindingKind, "reader")}
		assert.Equal(t, binding, hub.Catalog.Attached(ref(resource.ServiceAccountKind, "app")))
		assert.Equal(t, binding, hub.Catalog.Prerequisites(memory.Namespace))

		memory.Delete[corev1alpha1.FederatedTypeConfig](hub.Cluster, "rolebindings.rbac.authorization.k8s.io")
		memory.Pass(time.Second)
		assert.Empty(t, hub.Catalog.Prerequisites(memory.Namespace))
	})
}

func TestOnlyAMoveOffAFailedMemberIsUrgent(t *testing.T) {
	tests := map[string]struct {
		policy string
		ready  corev1.ConditionStatus
		want   queue.Priority
	}{
		"a failover":                {"failover: {}", corev1.ConditionFalse, queue.Urgent},
		"a move off a ready member": {"failover: {}", corev1.ConditionTrue, queue.Normal},
		"a policy without failover": {"", corev1.ConditionFalse, queue.Normal},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := memory.NewHub(t, memory.Member("oslo"), memory.Member("lima"), memory.Policy(tt.policy), `{kind: FederatedObject, metadata: {name: web}, spec: {
					template: {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}},
					binding: {policy: {kind: PropagationPolicy, namespace: shop, name: main}}, placements: [{controller: any, placement: [{cluster: oslo}]}]}}`)
				hub.SetReady("oslo", tt.ready)
				memory.Pass(time.Second)
				told := changes(hub, catalog.Federated)
				memory.Edit(hub.Cluster, "web", func(f *corev1alpha1.FederatedObject) { f.Spec.Placements[0].Placement[0].Cluster = "lima" })
				moves := told()
				require.Len(t, moves, 1)
				assert.Equal(t, tt.want, moves[0].Priority)
			})
		})
	}
}

func TestWaitForGivesUpAWorkerAndTellsWhenTheWriteComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t)
		memory.Pass(time.Minute)
		release := make(chan struct{})
		hub.Intercept(func(r memory.Request) error {
			if r.Verb == "watch" {
				<-release
			}
			return nil
		})
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "late"}}
		require.NoError(t, hub.Client.Create(t.Context(), namespace))
		var told atomic.Bool
		require.NoError(t, hub.Catalog.AfterWrite(t.Context(), namespace, nil, func() { told.Store(true) }))
		assert.Nil(t, hub.Catalog.Namespace("late"))
		assert.False(t, told.Load())

		close(release)
		memory.Pass(time.Second)
		assert.True(t, told.Load())
	})
}

func TestReadersAreThoseOfTheLastPass(t *testing.T) {
	var readers catalog.Readers[string]
	web := ref(deployments, "web")
	readers.Add("a", catalog.Source, web)
	readers.Add("a", catalog.Source, web)
	readers.Add("b", catalog.Source, web)
	readers.Add("c", catalog.Federated, web)
	assert.ElementsMatch(t, []string{"a", "b"}, readers.Of(catalog.Source, web))
	readers.Forget("a")
	assert.Equal(t, []string{"b"}, readers.Of(catalog.Source, web))
}

func TestSecretsAreWatchedASecondTimeOnlyOnRequest(t *testing.T) {
	for _, requested := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			hub := memory.NewCluster(t)
			hub.Create(`{apiVersion: v1, kind: Secret, metadata: {name: site}, data: {tls.key: a2V5, other: a2V5}}`)
			var listed atomic.Bool
			hub.Intercept(func(r memory.Request) error {
				listed.CompareAndSwap(false, r.Resource == "secrets")
				return nil
			})
			contents := catalog.New(hub.Client, hub.Dynamic)
			if requested {
				contents.WatchTLSSecrets()
			}
			memory.Run(t, contents.Start)
			require.True(t, contents.Wait(t.Context()))
			assert.Equal(t, requested, listed.Load())
			if requested {
				secret := contents.TLSSecret(types.NamespacedName{Namespace: memory.Namespace, Name: "site"})
				assert.Equal(t, map[string][]byte{"tls.crt": nil, "tls.key": []byte("key")}, secret.Data)
			}
		})
	}
}

func TestASourceNeverSeemsDeletedWhileItsWatchIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Deployment("web"))
		hub.Intercept(memory.Refuse("deployments", "list"))
		memory.Edit(hub.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.Version = "v2" })
		memory.Pass(time.Minute)
		source, config, listed := hub.Catalog.Lookup(ref(deployments, "web"))
		assert.Nil(t, source)
		assert.Equal(t, "v2", config.Spec.SourceType.Version)
		assert.False(t, listed)
	})
}
