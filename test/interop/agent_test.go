package interop

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func TestAgentJoinsASiteThatTheHubCannotDial(t *testing.T) {
	ctx := t.Context()
	centre, site := stock.TestNamespace(t), stock.TestNamespace(t)
	link := stock.TestLink(t, centre, site)
	cluster := stock.TestCluster(t, stock.ClusterOptions{Namespace: site})
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Namespace: centre, IP: link.A, Args: []string{"--unready-after", "10s", "-v", "2"}})
	api, err := url.Parse(cluster.Config.Host)
	require.NoError(t, err)
	_, err = centre.DialContext(ctx, "tcp", net.JoinHostPort(link.B, api.Port()))
	require.Error(t, err, "the API server listens on the site's loopback only")

	// No kubelet runs the manifest's pod, so the test runs the agent with that pod's service account.
	cluster.Kubectl("apply", "-f", "-").Input(hub.Flotilla("agent", "manifest", "--image", "flotilla:test", "--name", "edge-1").Must(t)).Must(t)
	token := strings.TrimSpace(cluster.Kubectl("-n", "kube-admiral-system", "create", "token", "kubeadmiral-member").Must(t))
	inPod := joinKubeconfig(t, t.TempDir(), fmt.Sprintf("server: %q, certificate-authority-data: %s",
		cluster.Config.Host, base64.StdEncoding.EncodeToString(cluster.Config.CAData)), "token: "+token)
	command := stock.Command{Program: fleet.Binary(t), Namespace: site, Args: []string{
		"agent", "--join", hub.JoinKubeconfig, "--name", "edge-1", "--member-kubeconfig", inPod, "--label", "site=plant", "-v", "2",
	}}
	agent := command.Background(t)
	require.NoError(t, agent.AwaitOutput(ctx, "connected"))
	awaitReady := func(status string) {
		t.Helper()
		hub.Kubectl("wait", "--timeout=3m", "--for=condition=Ready="+status, "fcluster", "-l", "site=plant").Must(t)
	}
	awaitReady("True")
	assert.Equal(t, `{"connection":"Agent"}`, hub.Kubectl("get", "fcluster", "edge-1", "-o", "jsonpath={.spec}").Must(t))
	assert.Empty(t, hub.Kubectl("-n", "kube-admiral-system", "get", "secrets", "-o", "name").Must(t))

	shop := hub.Kubectl("-n", "shop")
	put := func(name, value string) {
		t.Helper()
		shop.With("apply", "-f", "-").Input(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {value: %s},
 metadata: {name: %s, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}}`, value, name)).Must(t)
	}
	converges := func(want map[string]string) {
		t.Helper()
		joinEventually(t, func(c *assert.CollectT) {
			list, err := cluster.Kube.CoreV1().ConfigMaps("shop").List(ctx, metav1.ListOptions{})
			require.NoError(c, err)
			got := map[string]string{}
			for _, item := range list.Items {
				got[item.Name] = item.Data["value"]
			}
			assert.Equal(c, want, got)
		})
	}
	hub.Kubectl("create", "namespace", "shop").Must(t)
	shop.With("apply", "-f", "-").Input(joinPolicy).Must(t)
	put("changed", "old")
	put("deleted", "old")
	converges(map[string]string{"changed": "old", "deleted": "old"})

	t.Log("The hub sleeps until the agent has given up on its tunnel, and wakes without blaming the member.")
	since := hub.Kubectl("get", "fcluster", "edge-1", "-o", "jsonpath={.status.conditions}")
	before := since.Must(t)
	require.NoError(t, hub.Signal(syscall.SIGSTOP))
	require.NoError(t, agent.Await(ctx, func(context.Context) error {
		if !strings.Contains(agent.Stderr(), "the tunnel ended") {
			return errors.New("the tunnel is still open")
		}
		return nil
	}))
	require.NoError(t, hub.Signal(syscall.SIGCONT))
	put("changed", "awake")
	converges(map[string]string{"changed": "awake", "deleted": "old"})
	assert.Equal(t, before, since.Must(t))

	t.Log("The link is cut.")
	require.NoError(t, link.Cut(ctx))
	put("changed", "new")
	awaitReady("Unknown")
	shop.With("delete", "configmap", "deleted").Must(t)
	require.NoError(t, link.Restore(ctx))
	converges(map[string]string{"changed": "new"})
	awaitReady("True")

	t.Log("Both restart: the agent with its token revoked, behind a proxy, and with a dead hub first in its list.")
	joining, err := clientcmd.BuildConfigFromFlags("", hub.JoinKubeconfig)
	require.NoError(t, err)
	told := agent.Stdout() + agent.Stderr() + hub.Stderr() + hub.Kubectl("get", "events,fcluster", "-A", "-o", "yaml").Must(t)
	hub.Kubectl("-n", "kube-system", "delete", "secrets", "--field-selector", "type=bootstrap.kubernetes.io/token").Must(t)
	require.NoError(t, agent.Stop())
	put("added", "new")
	hubAddress := strings.TrimPrefix(hub.Config.Host, "https://")
	proxy, proxied := joinProxy(t, site, hubAddress)
	command.Env = []string{"HTTPS_PROXY=" + proxy, "NO_PROXY=", "no_proxy="}
	require.NoError(t, hub.Stop())
	agent = command.With("--hub", "https://127.0.0.1:1", "--hub", hubAddress).Background(t)
	require.NoError(t, hub.Start(ctx))
	converges(map[string]string{"changed": "new", "added": "new"})
	assert.Positive(t, proxied.Load())

	hub.Flotilla("unjoin", "edge-1", "--delete-copies").Must(t)
	require.NoError(t, agent.Wait(ctx))
	assert.Contains(t, agent.Stdout(), "unjoined")
	converges(map[string]string{})
	joinReleased(t, cluster)
	told += agent.Stderr() + hub.Stderr()
	for _, secret := range []string{token, joining.BearerToken, "PRIVATE KEY"} {
		assert.False(t, strings.Contains(told, secret), "a log, event or status holds %s", secret)
	}
}
