package interop

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server/tunnel"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// joinProxy is an HTTP proxy, listening in a namespace, that sends every CONNECT to one address.
func joinProxy(t *testing.T, namespace *stock.Namespace, target string) (address string, used *atomic.Int64) {
	listener, err := namespace.Listen("127.0.0.1:0")
	require.NoError(t, err)
	used = &atomic.Int64{}
	server := &http.Server{ReadHeaderTimeout: stock.Patience, Handler: tunnel.Relay(func(ctx context.Context, _ string) (net.Conn, error) {
		used.Add(1)
		return namespace.DialContext(ctx, "tcp", target)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String(), used
}

// joinPathFront serves a cluster under a path, as Rancher does.
func joinPathFront(t *testing.T, cluster *stock.Cluster) (address string, ca []byte) {
	target, err := url.Parse(cluster.Config.Host)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(cluster.Config))
	require.NoError(t, err)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	front := httptest.NewUnstartedServer(http.StripPrefix("/clusters/c-1", forward))
	front.StartTLS()
	t.Cleanup(func() {
		_ = front.Config.Close()
		front.Close()
	})
	return front.URL + "/clusters/c-1", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
}

func TestJoinWithEachFormOfCredential(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	cluster := stock.TestCluster(t, stock.ClusterOptions{})
	require.NoError(t, cluster.StartControllers("namespace", "garbagecollector", "serviceaccount", "serviceaccount-token", "root-ca-cert-publisher"))
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	joinEventually(t, func(c *assert.CollectT) {
		_, err := cluster.Kube.CoreV1().ServiceAccounts("kube-system").Get(ctx, "default", metav1.GetOptions{})
		assert.NoError(c, err)
	})

	encoded := base64.StdEncoding.EncodeToString
	for name, content := range map[string][]byte{
		"ca.crt": cluster.Config.CAData, "admin.crt": cluster.Config.CertData, "admin.key": cluster.Config.KeyData, "token": []byte(cluster.Token + "\n"),
	} {
		joinWriteFile(t, filepath.Join(dir, name), string(content), 0o600)
	}
	calls := filepath.Join(dir, "calls")
	joinWriteFile(t, filepath.Join(dir, "plugin"), fmt.Sprintf(`#!/bin/sh
echo $PPID >> '%s'
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}'
`, calls, cluster.Token), 0o700)
	front, frontCA := joinPathFront(t, cluster)
	proxy, _ := joinProxy(t, nil, strings.TrimPrefix(cluster.Config.Host, "https://"))
	server, token := fmt.Sprintf("server: %q, certificate-authority: ca.crt", cluster.Config.Host), "token: "+cluster.Token

	join := func(cluster, user string) stock.Command {
		return hub.Flotilla("join", "oslo", "--member-kubeconfig", joinKubeconfig(t, dir, cluster, user))
	}
	assert.Contains(t, join(server, "token: wrong").Fails(t), "rejects the credentials")
	assert.Contains(t, join(server, token).With("--member-context", "other").Fails(t), "cannot reach the cluster")
	assert.Contains(t, join(server+", tls-server-name: wrong.test", token).Fails(t), "not wrong.test")
	joinReleased(t, cluster)

	uids := map[string]bool{}
	for _, form := range []struct{ name, cluster, user string }{
		{"embedded certificates", fmt.Sprintf("server: %q, certificate-authority-data: %s", cluster.Config.Host, encoded(cluster.Config.CAData)),
			fmt.Sprintf("client-certificate-data: %s, client-key-data: %s", encoded(cluster.Config.CertData), encoded(cluster.Config.KeyData))},
		{"certificates in files", server, "client-certificate: admin.crt, client-key: admin.key"},
		{"a token in a file", server, "tokenFile: token"},
		{"no verification", fmt.Sprintf("server: %q, insecure-skip-tls-verify: true", cluster.Config.Host), token},
		{"a path in the address", fmt.Sprintf("server: %q, certificate-authority-data: %s", front, encoded(frontCA)), token},
		// The address is neither served nor in the certificate, so the hub needs both settings too.
		{"a proxy and a server name", fmt.Sprintf(`server: "https://127.0.0.2:1", certificate-authority: ca.crt, proxy-url: %q, tls-server-name: %s`, proxy, stock.ServerName), token},
		{"an exec plugin", server, "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}"},
	} {
		t.Log(form.name)
		join(form.cluster, form.user).Must(t)
		assert.Equal(t, "system:serviceaccount:kube-admiral-system:kubeadmiral-member",
			hub.Kubectl("--context", "oslo", "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}").Must(t))
		uids[hub.Kubectl("get", "fcluster", "oslo", "-o", "jsonpath={.metadata.uid}").Must(t)] = true
	}
	assert.Len(t, uids, 1, "each join should have updated the same member")
	callers, err := os.ReadFile(calls)
	require.NoError(t, err)
	assert.NotContains(t, strings.Fields(string(callers)), fmt.Sprint(hub.Pid()), "the hub must not run the plugin")

	lasting, err := cluster.Kube.CoreV1().Secrets("kube-admiral-system").Get(ctx, "kubeadmiral-member", metav1.GetOptions{})
	require.NoError(t, err)
	secrets, err := hub.Kube.CoreV1().Secrets("kube-admiral-system").List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, secrets.Items, 1)
	assert.Equal(t, map[string][]byte{"certificate-authority-data": cluster.Config.CAData, "service-account-token-data": lasting.Data["token"]}, secrets.Items[0].Data)

	// A name is rejoined at once, while the cluster is still removing the namespace.
	hub.Flotilla("unjoin", "oslo").Must(t)
	join(server, token).Must(t)

	// A namespace that holds something of somebody else's stays; the hub's account still goes.
	cluster.Kubectl("-n", "kube-admiral-system", "create", "configmap", "theirs").Must(t)
	assert.Contains(t, hub.Flotilla("unjoin", "oslo").Must(t), "holds configmaps/theirs")
	cluster.Kubectl("-n", "kube-admiral-system", "wait", "--for=delete", "--timeout=3m", "serviceaccount/kubeadmiral-member").Must(t)
	cluster.Kubectl("-n", "kube-admiral-system", "get", "configmap", "theirs").Must(t)
	assert.NotContains(t, hub.Stderr(), cluster.Token)
	assert.NotContains(t, hub.Stderr(), string(lasting.Data["token"]))
}
