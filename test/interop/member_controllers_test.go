package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// filledIn is what a member's controller manager writes to. Its argument is the number of the hub's edit.
const filledIn = `---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: listed, labels: LABELS}, secrets: [{name: admin-%[1]d}]}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
 metadata: {name: issued, labels: LABELS, annotations: {kubernetes.io/service-account.name: listed}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gathered, labels: LABELS},
 aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: gathered}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: LABELS}, spec: {replicas: %[1]d, selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}}}
`

func TestCopiesLiveInPeaceWithStockControllersAndKubectl(t *testing.T) {
	t.Parallel()
	// Kubernetes 1.20 lists a token in every ServiceAccount.
	old, current := stock.TestCluster(t, stock.ClusterOptions{Oldest: true}), stock.TestCluster(t, stock.ClusterOptions{})
	members := map[string]*stock.Cluster{"old": old, "current": current}
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	for name, cluster := range members {
		require.NoError(t, cluster.StartControllers("deployment", "serviceaccount", "serviceaccount-token", "clusterrole-aggregation"))
		hub.Join(name, cluster).Must(t)
		cluster.Kubectl("create", "clusterrole", "part", "--verb", "get", "--resource", "pods").Must(t)
		cluster.Kubectl("label", "clusterrole", "part", "part-of=gathered").Must(t)
	}
	hub.Kubectl("create", "namespace", "shop").Must(t)
	get := func(cluster *stock.Cluster, fields string, objects ...string) stock.Command {
		return cluster.Kubectl("-n", "shop", "get", "-o", "jsonpath="+fields).With(objects...)
	}
	send := func(round int, objects string) {
		labels := fmt.Sprintf(`{kubeadmiral.io/cluster-propagation-policy-name: all, round: "%d"}`, round)
		hub.Kubectl("-n", "shop", "apply", "-f", "-").Input(strings.ReplaceAll(fmt.Sprintf(objects, round), "LABELS", labels)).Must(t)
	}
	awaitRound := func(round string) {
		for _, cluster := range members {
			awaitOutput(t, get(cluster, "{.items[*].metadata.labels.round}", "serviceaccount/listed", "secret/issued", "clusterrole/gathered", "deployment/web"), round, round, round, round)
		}
	}
	// issued waits for what the controllers fill in, and returns it.
	issued := func(cluster *stock.Cluster) (token string) {
		awaitOutput(t, get(cluster, "{.rules[*].resources[*]}", "clusterrole/gathered"), "pods")
		joinEventually(t, func(c *assert.CollectT) {
			result, err := get(cluster, "{.data.token}", "secret/issued").Run(t.Context())
			require.NoError(c, err)
			require.NotEmpty(c, result.Stdout)
			token = result.Stdout
		})
		return token
	}

	t.Log("the controllers fill in tokens and rules")
	// A token controller deletes a Secret whose account is missing, so the account goes first.
	beforeSecret, _, found := strings.Cut(filledIn, "---\n{apiVersion: v1, kind: Secret")
	require.True(t, found)
	send(1, beforeSecret)
	for _, cluster := range members {
		awaitOutput(t, get(cluster, "{.metadata.name}", "serviceaccount/listed"), "listed")
	}
	var accountToken string
	joinEventually(t, func(c *assert.CollectT) {
		result, err := get(old, "{.secrets[1].name}", "serviceaccount/listed").Run(t.Context())
		require.NoError(c, err)
		require.Contains(c, result.Stdout, "listed-token-")
		accountToken = result.Stdout
	})
	send(1, filledIn)
	awaitRound("1")
	tokens := map[*stock.Cluster]string{old: issued(old), current: issued(current)}

	t.Log("a restart in one member stays, and what kubectl adds there is undone")
	const restart = `{.spec.template.metadata.annotations.kubectl\.kubernetes\.io/restartedAt}`
	restarts := map[*stock.Cluster]string{}
	for name, cluster := range members {
		restarts[cluster] = cluster.Kubectl("-n", "shop", "rollout", "restart", "deployment/web", "-o", "jsonpath="+restart).Must(t)
		require.NotEmpty(t, restarts[cluster])
		cluster.Kubectl("-n", "shop", "set", "env", "deployment/web", "DEBUG=1").Must(t)
		awaitOutput(t, get(cluster, "{.spec.template.spec.containers[0].env} "+restart, "deployment/web"), restarts[cluster])
		joinEventually(t, func(c *assert.CollectT) {
			events, _ := hub.Kubectl("-n", "shop", "events", "--for", "deployment/web").Run(t.Context())
			assert.Regexp(c, `containers\.web\.env\S* in `+name+` by field manager "kubectl-set"`, events.Stdout)
		})
	}

	t.Log("all of it outlasts an edit on the hub, and the hub's restart")
	require.NoError(t, hub.Stop())
	require.NoError(t, hub.Start(t.Context()))
	send(2, filledIn)
	awaitRound("2")
	for _, cluster := range members {
		assert.Equal(t, tokens[cluster], issued(cluster), "the token was issued again")
		awaitOutput(t, get(cluster, "{.spec.replicas} "+restart, "deployment/web"), "2", restarts[cluster])
	}
	awaitOutput(t, get(old, "{.secrets[*].name}", "serviceaccount/listed"), "admin-2", accountToken)
	assert.Equal(t, 1, strings.Count(get(old, "{.items[*].metadata.name}", "secrets").Must(t), "listed-token-"))
	assert.Equal(t, "web web", strings.TrimSpace(hub.Kubectl("get", "events", "-A", "--field-selector", "reason=ChangeUndone", "-o", "jsonpath={.items[*].involvedObject.name}").Must(t)))
}
