// Package capi tests the hub as a provider for Cluster API's real core
// controllers. Run it with `make capi`; it needs kubectl, ip, Linux and root.
package capi

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/test/stock"
)

const application = `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: lima}
spec: {schedulingMode: Duplicate, placement: [{cluster: lima}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {kubeadmiral.io/propagation-policy-name: lima}}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
`

func TestClusterAPIRunsASandboxFromStartToEnd(t *testing.T) {
	// Cluster API's webhook server binds every address.
	network := stock.TestNamespace(t)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fromMake(t, "FLOTILLA_BINARY"), Namespace: network})
	startClusterAPI(t, hub, network)
	lima := filepath.Join(t.TempDir(), "lima.kubeconfig")
	sees := func(want []string, args ...string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			result, err := hub.Kubectl(args...).Run(t.Context())
			require.NoError(c, err)
			assert.ElementsMatch(c, want, strings.Fields(result.Stdout))
		}, stock.Patience, 500*time.Millisecond, "kubectl %s", args)
	}
	hasWorkers := func(n int) {
		t.Helper()
		sees(slices.Repeat([]string{"Running"}, n+1), "get", "machines", "-o", "jsonpath={.items[*].status.phase}")
		nodes := strings.Fields(hub.Kubectl("get", "machines", "-o", "jsonpath={.items[*].status.nodeRef.name}").Must(t))
		require.Len(t, nodes, n+1)
		sees(nodes, "--kubeconfig", lima, "get", "nodes", "-o", "jsonpath={.items[*].metadata.name}")
		sees([]string{strconv.Itoa(n)}, "get", "machinedeployment", "lima-workers", "-o", "jsonpath={.status.readyReplicas}")
		sees([]string{strconv.Itoa(n)}, "get", "federatedcluster", "lima", "-o", "jsonpath={.status.resources.schedulableNodes}")
	}
	runsOnWorkers := func() {
		t.Helper()
		sees(slices.Repeat([]string{"Running"}, 6), "--kubeconfig", lima, "get", "pods", "-o", "jsonpath={.items[*].status.phase}")
		sees(nil, "--kubeconfig", lima, "get", "pods", "--field-selector", "spec.nodeName=lima-head", "-o", "name")
		hub.Kubectl("rollout", "status", "deployment/web").Must(t)
	}

	hub.Kubectl("apply", "-f", "cluster.yaml").Must(t)
	sees([]string{"Provisioned"}, "get", "cluster", "lima", "-o", "jsonpath={.status.phase}")
	kubeconfig := hub.Kubectl("get", "secret", "lima-kubeconfig", "-o", "go-template={{.data.value | base64decode}}").Must(t)
	require.NoError(t, os.WriteFile(lima, []byte(kubeconfig), 0o600))
	hasWorkers(2)
	sees([]string{"lima-a", "lima-a"}, "--kubeconfig", lima, "get", "nodes", "-o", `jsonpath={.items[*].metadata.labels.topology\.kubernetes\.io/zone}`)
	hub.Kubectl("apply", "-f", "-").Input(application).Must(t)
	runsOnWorkers()

	for _, workers := range []int{3, 1} {
		hub.Kubectl("scale", "machinedeployment", "lima-workers", "--replicas", strconv.Itoa(workers)).Must(t)
		hasWorkers(workers)
		runsOnWorkers()
	}

	hub.Kubectl("delete", "cluster", "lima", "--wait=false").Must(t)
	sees(nil, "get", "clusters,machinedeployments,machinesets,machines,kinkclusters,kinkmachines,kinkmachinetemplates,federatedclusters", "-o", "name")
	assert.NotContains(t, hub.Kubectl("get", "secrets", "--all-namespaces").Must(t), "lima")
	data, err := os.ReadDir(filepath.Join(hub.DataDir, "sandboxes"))
	require.NoError(t, err)
	assert.Empty(t, data)
}

func fromMake(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	require.NotEmpty(t, value, "%s is not set: run `make capi`", variable)
	return value
}

// startClusterAPI installs Cluster API's own CRDs and webhooks, and returns when its controllers are ready.
func startClusterAPI(t *testing.T, hub *stock.Hub, network *stock.Namespace) {
	const webhooks, health = "9443", "9440" // free, in a namespace of our own
	source := stock.Command{Program: "go", Args: []string{"-C", "controllers", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api"}}.Must(t)
	config := filepath.Join(strings.TrimSpace(source), "core", "config")
	hub.Kubectl("apply", "--server-side", "-f", filepath.Join(config, "crd", "bases")).Must(t)
	hub.Kubectl("wait", "--for=condition=Established", "--timeout", stock.Patience.String(), "crd", "--all").Must(t)

	certs := t.TempDir()
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(certs, "tls.crt"), cert, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(certs, "tls.key"), key, 0o600))

	manifests, err := os.ReadFile(filepath.Join(config, "webhook", "manifests.yaml"))
	require.NoError(t, err)
	for document := range strings.SplitSeq(strings.TrimPrefix(string(manifests), "---\n"), "\n---\n") {
		// A validating configuration has no field that this type lacks.
		var hooks admissionv1.MutatingWebhookConfiguration
		require.NoError(t, yaml.UnmarshalStrict([]byte(document), &hooks))
		for i, hook := range hooks.Webhooks {
			url := fmt.Sprintf("https://127.0.0.1:%s%s", webhooks, *hook.ClientConfig.Service.Path)
			hooks.Webhooks[i].ClientConfig = admissionv1.WebhookClientConfig{URL: &url, CABundle: cert}
		}
		byURL, err := yaml.Marshal(hooks)
		require.NoError(t, err)
		hub.Kubectl("apply", "-f", "-").Input(string(byURL)).Must(t)
	}

	controllers := stock.Command{Program: fromMake(t, "CLUSTER_API_BINARY"), Namespace: network, Args: []string{
		"--kubeconfig", hub.Kubeconfig, "--webhook-port", webhooks, "--webhook-cert-dir", certs,
		"--health-addr", "127.0.0.1:" + health, "--diagnostics-address", "0",
	}}.Background(t)
	ctx, cancel := context.WithTimeout(t.Context(), stock.Patience)
	defer cancel()
	require.NoError(t, controllers.Await(ctx, func(ctx context.Context) error {
		_, err := hub.Kubectl("apply", "--dry-run=server", "-f", "cluster.yaml").Run(ctx)
		return err
	}))
}
