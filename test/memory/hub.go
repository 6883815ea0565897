package memory

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/problem"
)

// Hub is a cluster with the default type configs, a running catalog and a problem recorder.
type Hub struct {
	*Cluster
	Catalog  *catalog.Catalog
	Problems *problem.Recorder
}

// NewHub returns a hub that holds some objects, once its catalog is complete.
func NewHub(t *testing.T, documents ...string) *Hub {
	h := &Hub{Cluster: NewCluster(t), Problems: problem.NewRecorder(t.Context())}
	for _, config := range kinds.Defaults() {
		require.NoError(t, h.Client.Create(t.Context(), config))
	}
	h.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + Namespace + `}}`)
	h.Create(documents...)
	h.Catalog = catalog.New(h.Client, h.Dynamic)
	Run(t, h.Catalog.Start)
	Run(t, func(ctx context.Context) error { return h.Problems.Run(ctx, h.Kube.CoreV1()) })
	require.True(t, h.Catalog.Wait(t.Context()))
	return h
}

// Member is the YAML of a member that is Ready, has room and serves ConfigMaps, Deployments and Jobs.
func Member(name string) string {
	const met = `status: "True", reason: Met, lastTransitionTime: "2000-01-01T00:00:00Z"`
	const room = `{cpu: "8", memory: 8Gi}`
	return `{kind: FederatedCluster, metadata: {name: ` + name + `, finalizers: [` + corev1alpha1.CascadingDeleteFinalizer + `]}, status: {
		conditions: [{type: Joined, ` + met + `}, {type: Ready, ` + met + `}],
		resources: {schedulableNodes: 1, allocatable: ` + room + `, available: ` + room + `},
		apiResourceTypes: [
			{version: v1, kind: ConfigMap, pluralName: configmaps, scope: Namespaced},
			{group: apps, version: v1, kind: Deployment, pluralName: deployments, scope: Namespaced},
			{group: batch, version: v1, kind: Job, pluralName: jobs, scope: Namespaced}]}}`
}

// SetReady sets a member's Ready condition.
func (h *Hub) SetReady(name string, status corev1.ConditionStatus) {
	Edit(h.Cluster, name, func(cluster *corev1alpha1.FederatedCluster) {
		cluster.Status.Conditions[1].Status, cluster.Status.Conditions[1].LastTransitionTime = status, metav1.Now()
	})
}

// HoldBackMembers keeps every change to a member from the catalog, until the result is called.
func (h *Hub) HoldBackMembers() (catchUp func()) { return h.HoldBack("federatedclusters") }

// HoldBack keeps every change to a resource from the catalog, until the result is called.
func (h *Hub) HoldBack(resource string) (catchUp func()) {
	caughtUp := make(chan struct{})
	h.Intercept(func(r Request) error {
		if r.Resource == resource && r.Verb == "watch" {
			select {
			case <-caughtUp:
			case <-r.Context.Done():
			}
		}
		return nil
	})
	Pass(time.Second)
	return func() {
		close(caughtUp)
		Pass(time.Second)
	}
}

// Deployment is the YAML of a Deployment that is bound to policy "main" and uses ConfigMap "settings".
func Deployment(name string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + name + `, labels: {` + corev1alpha1.PropagationPolicyNameLabel + `: main}},
		spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
		spec: {containers: [{name: app, image: app, envFrom: [{configMapRef: {name: settings}}]}]}}}}`
}

// Policy is the YAML of policy "main".
func Policy(spec string) string {
	return `{kind: PropagationPolicy, metadata: {name: main}, spec: {` + spec + `}}`
}
