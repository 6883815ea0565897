package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// Only the Deployment has a field that Kubernetes 1.20 lacks. The others get such fields from the hub's defaults.
const droppedApplication = joinPolicy + `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {hostUsers: false, containers: [{name: web, image: "web:1"}]}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: web, labels: &bound {kubeadmiral.io/propagation-policy-name: everywhere}}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: db, labels: *bound}, spec: {clusterIP: None, selector: {app: web}}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, labels: *bound}
  spec:
    selector: {matchLabels: {app: db}}
    template: &pod {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "db:1"}]}}
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: db, labels: *bound}, spec: {selector: {matchLabels: {app: db}}, template: *pod}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: run, labels: *bound}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: run, image: "run:1"}]}}}}
`

func TestWhatTheOldestKubernetesDropsIsAProblemOnlyIfTheUserSetIt(t *testing.T) {
	t.Parallel()
	old := stock.TestCluster(t, stock.ClusterOptions{Oldest: true})
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	require.NoError(t, old.StartControllers("serviceaccount", "serviceaccount-token"))
	hub.Join("old", old).Must(t)
	hub.Kubectl("create", "namespace", "shop").Must(t)
	shop := hub.Kubectl("-n", "shop")
	shop.With("apply", "-f", "-").Input(droppedApplication).Must(t)
	objects := func(path string) stock.Command {
		return shop.With("get", "federatedobjects", "-o", "jsonpath={.items[*]."+path+"}")
	}
	const reasons = "status.clusters[*].problems[*].reason"
	awaitOutput(t, objects("status.clusters[*].status"), "OK", "OK", "OK", "OK", "OK", "OK")
	awaitOutput(t, objects(reasons), "FieldDropped")
	status, _ := hub.Flotilla("status").Run(t.Context()) // Its text says more than its exit status.
	assert.Contains(t, status.Stdout, "spec.template.spec.hostUsers")

	t.Log("it outlasts a restart of the hub, which asks the member nothing")
	before := hubWrites(t, old)
	require.NoError(t, hub.Stop())
	require.NoError(t, hub.Start(t.Context()))
	shop.With("label", "daemonset", "db", "restarted=yes").Must(t)
	awaitOutput(t, old.Kubectl("-n", "shop", "get", "daemonset", "db", "-o", "jsonpath={.metadata.labels.restarted}"), "yes")
	awaitOutput(t, objects(reasons), "FieldDropped")
	assert.Equal(t, before, hubWrites(t, old))

	t.Log("and ends when the field is taken out")
	shop.With("patch", "deployment", "web", "-p", `{"spec": {"template": {"spec": {"hostUsers": null}}}}`).Must(t)
	awaitOutput(t, objects(reasons))
}

const nearbyImport = `---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: api, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec: {type: ClusterSetIP, ports: [{port: 80}], trafficDistribution: PreferSameZone}
`

func TestAMemberGetsWhatItDroppedOnceItHasTheFeature(t *testing.T) {
	t.Parallel()
	const gates = "--feature-gates=UserNamespacesSupport=%[1]t,PreferSameTrafficDistribution=%[1]t"
	member := stock.TestCluster(t, stock.ClusterOptions{Args: []string{fmt.Sprintf(gates, false)}})
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	hub.Join("oslo", member).Must(t)
	hub.Kubectl("create", "namespace", "shop").Must(t)
	shop, copies := hub.Kubectl("-n", "shop"), member.Kubectl("-n", "shop")
	shop.With("apply", "-f", "-").Input(droppedApplication + nearbyImport).Must(t)
	reasons := shop.With("get", "federatedobjects", "-o", "jsonpath={.items[*].status.clusters[*].problems[*].reason}")
	awaitOutput(t, reasons, "FieldDropped")
	awaitOutput(t, copies.With("get", "service", "api", "-o", "jsonpath={.spec.trafficDistribution}"), "PreferClose")

	require.NoError(t, member.Restart(t.Context(), fmt.Sprintf(gates, true)))
	awaitOutput(t, copies.With("get", "deployment", "web", "-o", "jsonpath={.spec.template.spec.hostUsers}"), "false")
	awaitOutput(t, reasons)
}
