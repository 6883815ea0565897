package status

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// ranInLima is a fleet in which lima has completed every Job, and oslo has it wait for its turn.
type ranInLima struct{ delivered }

func (r ranInLima) State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	state := r.delivered.State(member, ref, federated)
	if member == "oslo" {
		state.Status = corev1alpha1.WaitingForTurn
		return state
	}
	complete := `{"apiVersion": "batch/v1", "kind": "Job", "status": {"conditions": [{"type": "Complete", "status": "True"}]}}`
	state.Copy = catalog.Encode(&unstructured.Unstructured{Object: resource.Decode([]byte(complete))}, &corev1alpha1.FederatedTypeConfig{})
	return state
}

type settleFunc func(owed.End) (bool, error)

func (f settleFunc) Settle(_ context.Context, _ resource.Ref, end owed.End) (bool, error) {
	return f(end)
}

// runHook returns a hub with a Helm hook in lima and oslo, and a function that tells whether the hub shows its end.
func runHook(t *testing.T, event string, settle settleFunc) (*memory.Hub, func() bool) {
	hub := memory.NewHub(t, memory.Member("lima"), memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"),
		`{apiVersion: batch/v1, kind: Job, metadata: {name: hook, labels: {`+corev1alpha1.PropagationPolicyNameLabel+`: main}, annotations: {helm.sh/hook: `+event+`}},
		spec: {template: {spec: {containers: [{name: app, image: app}]}}}}`)
	memory.Run(t, (&federate.Controller{Catalog: hub.Catalog, Copies: delivered{}, Fleet: delivered{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems}).Start)
	memory.Run(t, (&Controller{Catalog: hub.Catalog, Copies: ranInLima{}, Debts: settle, Fleet: delivered{}, Hub: hub.Client, Problems: hub.Problems}).Start)
	return hub, func() bool {
		memory.Pass(time.Minute)
		return memory.Get[batchv1.Job](hub.Cluster, "hook").Status.CompletionTime != nil
	}
}

func TestAJobsEndWaitsUntilWhatIsOwedHasBeenStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refused, stored atomic.Bool
		hub, ended := runHook(t, "pre-upgrade", func(end owed.End) (bool, error) {
			assert.Equal(t, [][]string{{"lima"}, {"oslo"}}, [][]string{end.Completed, end.Missed})
			if refused.Load() {
				return false, errors.New("refused by the test")
			}
			return stored.Load(), nil
		})
		require.False(t, ended(), "a member that is catching up is waited for")
		refused.Store(true)
		hub.SetReady("oslo", corev1.ConditionFalse)
		require.False(t, ended())
		refused.Store(false)
		require.False(t, ended())
		stored.Store(true)
		assert.True(t, ended())
	})
}

// podRanInLima is a fleet in which a Pod has succeeded in lima, and oslo has none.
type podRanInLima struct {
	delivered
	hub *catalog.Catalog
}

func (p podRanInLima) State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	state := p.delivered.State(member, ref, federated)
	if state.View = p.hub.For(member, ref); member == "lima" {
		succeeded := `{"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Succeeded"}}`
		state.Copy = catalog.Encode(&unstructured.Unstructured{Object: resource.Decode([]byte(succeeded))}, &corev1alpha1.FederatedTypeConfig{})
	}
	return state
}

func TestAHookPodEndsWithItsFirstStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		withPods := func(name string) string {
			return strings.Replace(memory.Member(name), "apiResourceTypes: [", "apiResourceTypes: [{version: v1, kind: Pod, pluralName: pods, scope: Namespaced}, ", 1)
		}
		hub := memory.NewHub(t, withPods("lima"), withPods("oslo"),
			memory.Policy("schedulingMode: Duplicate, rollout: {stages: [{name: canary, clusterSelector: {ring: canary}}]}"))
		memory.Edit(hub.Cluster, "lima", func(m *corev1alpha1.FederatedCluster) { m.Labels = map[string]string{"ring": "canary"} })
		hub.Create(`{apiVersion: v1, kind: Pod, metadata: {name: hook, labels: {` + corev1alpha1.PropagationPolicyNameLabel + `: main}, annotations: {helm.sh/hook: pre-upgrade}},
			spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}`)
		memory.Run(t, (&federate.Controller{Catalog: hub.Catalog, Copies: delivered{}, Fleet: delivered{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems}).Start)
		memory.Run(t, (&Controller{Catalog: hub.Catalog, Copies: podRanInLima{hub: hub.Catalog}, Fleet: delivered{}, Hub: hub.Client, Problems: hub.Problems}).Start)
		memory.Pass(time.Minute)
		assert.Equal(t, "Succeeded in lima.", memory.Get[corev1.Pod](hub.Cluster, "hook").Status.Message)
	})
}

func TestADeleteHookDoesNotWaitForAMembersOwedJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, ended := runHook(t, "pre-delete", func(owed.End) (bool, error) { return true, nil })
		assert.True(t, ended())
	})
}
