package status

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const webFederated = "web-deployments.apps"

// delivered is a fleet in which every delivery has succeeded at once.
type delivered struct{}

func (delivered) State(string, resource.Ref, corev1alpha1.GenericFederatedObject) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Status: corev1alpha1.ClusterPropagationOK}}
}
func (delivered) Removal(string, *fleetv1alpha1.Removal) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: true}}
}
func (delivered) Subscribe(func(resource.Ref, queue.Priority)) {}
func (delivered) Backlog() int                                 { return 0 }
func (delivered) Get(string) (*member.Member, bool)            { return nil, false }
func (delivered) Claims(_, _ string) decide.Claims             { return decide.Claims{State: decide.ClaimsUnknown} }
func (delivered) OnClaims(func(_, _ string))                   {}
func (delivered) OnUnschedulable(func(_, _ string))            {}
func (delivered) Report(string, metav1.Condition)              {}
func (delivered) OnFindings(func(string, resource.Ref))        {}
func (delivered) Findings(string, resource.Ref, types.UID) (health.Findings, bool) {
	return health.Findings{}, true
}

func TestAFailureOnTheHubShowsUntilItEnds(t *testing.T) {
	tests := map[string]struct {
		refuse              func(memory.Request) error
		propagated, warning string
	}{
		"the sources cannot be watched": {memory.Refuse("deployments", "list", "watch"), ReasonSourcesUnreadable, ReasonSourcesUnreadable},
		"an edit cannot be stored": {func(r memory.Request) error {
			if r.Subresource != "" {
				return nil
			}
			return memory.Refuse("federatedobjects", "update")(r)
		}, federate.ReasonFailed, federate.ReasonFailed},
		"the source's status is refused": {func(r memory.Request) error {
			if r.Subresource == "" {
				return nil
			}
			return memory.Refuse("deployments", "update")(r)
		}, "", "StatusUpdateFailed"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := memory.NewHub(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"))
				memory.Run(t, (&federate.Controller{Catalog: hub.Catalog, Copies: delivered{}, Fleet: delivered{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems}).Start)
				memory.Run(t, (&Controller{Catalog: hub.Catalog, Copies: delivered{}, Fleet: delivered{}, Hub: hub.Client, Problems: hub.Problems}).Start)
				reason := func() string {
					return string(memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated).Status.Conditions[0].Reason)
				}
				memory.Pass(time.Minute)
				require.Empty(t, reason())

				hub.Intercept(tt.refuse)
				web := memory.Get[appsv1.Deployment](hub.Cluster, "web")
				web.Spec.Replicas = new(int32(5))
				require.NoError(t, hub.Client.Update(t.Context(), web))
				memory.Pass(15 * time.Second)
				assert.Equal(t, tt.propagated, reason())
				require.Len(t, hub.Warnings(), 1)
				assert.Regexp(t, "^"+tt.warning+": .*refused by the test", hub.Warnings()[0])

				hub.Intercept(nil)
				memory.Pass(time.Minute)
				assert.Empty(t, reason())
				assert.Empty(t, hub.Warnings())
			})
		})
	}
}
