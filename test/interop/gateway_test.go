package interop

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

const gatewayObjects = `
---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}
---
apiVersion: v1
kind: Service
metadata: {name: web, labels: {kubeadmiral.io/propagation-policy-name: all}}
spec: {ports: [{name: http, port: 80}, {name: echo, port: 7000}]}
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterIngress
metadata: {name: web}
spec:
  defaultBackend: {service: {name: web, port: {name: http}}}
  tls: [{hosts: [web.example], secretName: keys}]
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata: {name: web}
spec: {types: [LoadBalancer], ports: [{port: 7000}]}
`

// gatewayPod serves HTTP and WebSockets on port 8080, and TCP on 9000. Each
// answer is the pod's name and what it was sent.
func gatewayPod(t *testing.T, namespace *stock.Namespace, name, ip string) *http.Server {
	require.NoError(t, namespace.IP(t.Context(), "addr", "add", ip+"/32", "dev", "lo"))
	web, err := namespace.Listen(ip + ":8080")
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !websocket.IsWebSocketUpgrade(r) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%s %s", name, body)
			return
		}
		conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer conn.Close()
		for {
			_, text, err := conn.ReadMessage()
			if err != nil || conn.WriteMessage(websocket.TextMessage, fmt.Appendf(nil, "%s %s", name, text)) != nil {
				return
			}
		}
	})}
	go func() { _ = server.Serve(web) }()
	t.Cleanup(func() { _ = server.Close() })

	echo, err := namespace.Listen(ip + ":9000")
	require.NoError(t, err)
	t.Cleanup(func() { _ = echo.Close() })
	go func() {
		for {
			conn, err := echo.Accept()
			if err != nil {
				return
			}
			text, _ := io.ReadAll(conn)
			_, _ = fmt.Fprintf(conn, "%s %s", name, text)
			_ = conn.Close()
		}
	}()
	return server
}

func gatewayPublish(t *testing.T, cluster *stock.Cluster, ips ...string) {
	cluster.Kubectl("apply", "-f", "-").Input(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}, {name: echo, port: 9000}]
endpoints: [{addresses: [` + strings.Join(ips, "]}, {addresses: [") + `]}]`).Must(t)
}

// gatewayLoad sends requests without a pause, and counts who answers them.
type gatewayLoad struct {
	mu       sync.Mutex
	answers  map[string]int
	failures []string
}

func (l *gatewayLoad) run(ctx context.Context, client *http.Client, method, url, body string) {
	for ctx.Err() == nil {
		pod, err := gatewaySend(client, method, url, body)
		l.mu.Lock()
		if err != nil {
			l.failures = append(l.failures, err.Error())
		} else {
			l.answers[pod]++
		}
		l.mu.Unlock()
	}
}

func gatewaySend(client *http.Client, method, url, body string) (pod string, err error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	pod, echoed, _ := strings.Cut(string(text), " ")
	if err == nil && (response.StatusCode != http.StatusOK || echoed != body) {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return pod, err
}

// await returns once a few hundred requests in a row were answered by just these pods.
func (l *gatewayLoad) await(t *testing.T, pods ...string) {
	t.Helper()
	l.mu.Lock()
	clear(l.answers)
	l.mu.Unlock()
	fleet.Eventually(t, func(c *assert.CollectT) {
		l.mu.Lock()
		defer l.mu.Unlock()
		total := 0
		for _, n := range l.answers {
			total += n
		}
		require.Greater(c, total, 300)
		assert.Equal(c, pods, slices.Sorted(maps.Keys(l.answers)))
		clear(l.answers)
	})
}

func TestGatewayReachesRealServers(t *testing.T) {
	// The hub has a route to near's pods, and none to far's, which even reuse near's addresses.
	hubNet, nearNet, farNet := stock.TestNamespace(t), stock.TestNamespace(t), stock.TestNamespace(t)
	toNear, toFar := stock.TestLink(t, hubNet, nearNet), stock.TestLink(t, hubNet, farNet)
	require.NoError(t, hubNet.IP(t.Context(), "route", "add", "10.244.0.0/24", "via", toNear.B))
	hub := stock.TestHub(t, stock.HubOptions{
		Binary: fleet.Binary(t), Namespace: hubNet, IP: toFar.A,
		Args: []string{"--gateway", "127.0.0.1:8080", "--gateway-tls", "127.0.0.1:8443", "--unready-after", "1m"},
	})
	near := stock.TestCluster(t, stock.ClusterOptions{Namespace: nearNet, IP: toNear.B})
	far := stock.TestCluster(t, stock.ClusterOptions{Namespace: farNet})
	hub.Join("near", near).Must(t)
	agent := hub.Agent("far", far).Background(t)

	gatewayPod(t, nearNet, "near-1", "10.244.0.1")
	near2 := gatewayPod(t, nearNet, "near-2", "10.244.0.2")
	gatewayPod(t, farNet, "far-1", "10.244.0.1")
	far2 := gatewayPod(t, farNet, "far-2", "10.244.0.2")
	gatewayPublish(t, near, "10.244.0.1", "10.244.0.2")
	gatewayPublish(t, far, "10.244.0.1", "10.244.0.2")
	all := []string{"far-1", "far-2", "near-1", "near-2"}

	roots := x509.NewCertPool()
	var chains, keys [2][]byte
	for i := range chains {
		var err error
		chains[i], keys[i], err = cert.GenerateSelfSignedCertKey("web.example", nil, nil)
		require.NoError(t, err)
		require.True(t, roots.AppendCertsFromPEM(chains[i]))
	}
	trust := func() *tls.Config { return &tls.Config{ServerName: "web.example", RootCAs: roots} }
	install := func(i int) {
		hub.Kubectl("apply", "-f", "-").Input(fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: keys}, stringData: {tls.crt: %q, tls.key: %q}}", chains[i], keys[i])).Must(t)
		want, err := cert.ParseCertsPEM(chains[i])
		require.NoError(t, err)
		fleet.Eventually(t, func(c *assert.CollectT) {
			plain, err := hubNet.DialContext(t.Context(), "tcp", "127.0.0.1:8443")
			require.NoError(c, err)
			conn := tls.Client(plain, trust())
			defer conn.Close()
			require.NoError(c, conn.HandshakeContext(t.Context()))
			assert.True(c, bytes.Equal(want[0].Raw, conn.ConnectionState().PeerCertificates[0].Raw))
		})
	}
	hub.Kubectl("apply", "-f", "-").Input(gatewayObjects).Must(t)
	install(0)

	// An agent carries no traffic unless it is asked to, and the ingress says so.
	fleet.Eventually(t, func(c *assert.CollectT) {
		result, err := hub.Kubectl("get", "mci", "web", "-o", "jsonpath={.status.conditions[0].message}").Run(t.Context())
		require.NoError(c, err)
		assert.Contains(c, result.Stdout, "--pod-traffic")
	})
	require.NoError(t, agent.Stop())
	hub.Agent("far", far).With("--pod-traffic").Background(t)

	load := &gatewayLoad{answers: map[string]int{}}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	send := func(transport *http.Transport, method, url, body string) {
		transport.DialContext, transport.TLSClientConfig = hubNet.DialContext, trust()
		clients.Go(func() { load.run(ctx, &http.Client{Transport: transport, Timeout: fleet.Patience}, method, url, body) })
	}
	hub.Kubectl("wait", "--for=condition=Ready", "mci/web", "--timeout=2m").Must(t)
	send(&http.Transport{}, http.MethodGet, "http://127.0.0.1:8080", "")
	send(&http.Transport{ForceAttemptHTTP2: true}, http.MethodGet, "https://127.0.0.1:8443", "")
	send(&http.Transport{DisableKeepAlives: true}, http.MethodGet, "https://127.0.0.1:8443", "")
	load.await(t, all...)

	sockets := map[string]*websocket.Conn{}
	chat := func(t require.TestingT, conn *websocket.Conn) string {
		require.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte("hello")))
		_, text, err := conn.ReadMessage()
		require.NoError(t, err)
		return string(text)
	}
	fleet.Eventually(t, func(c *assert.CollectT) {
		conn, _, err := (&websocket.Dialer{NetDialContext: hubNet.DialContext, TLSClientConfig: trust()}).Dial("wss://127.0.0.1:8443/chat", nil)
		require.NoError(c, err)
		t.Cleanup(func() { _ = conn.Close() })
		sockets[chat(c, conn)] = conn
		assert.Len(c, sockets, len(all))
	})

	hub.Kubectl("wait", "--for=condition=LoadBalancerReady", "mcs/web", "--timeout=2m").Must(t)
	var echoes []string
	for range all {
		conn, err := hubNet.DialContext(t.Context(), "tcp", "127.0.0.1:7000")
		require.NoError(t, err)
		_, err = io.WriteString(conn, "hello\n")
		require.NoError(t, err)
		require.NoError(t, conn.(*net.TCPConn).CloseWrite())
		line, err := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		echoes = append(echoes, strings.TrimSuffix(line, " hello\n"))
	}
	assert.ElementsMatch(t, all, echoes)

	// A crash, of which Kubernetes never hears: safe requests are repeated elsewhere.
	require.NoError(t, near2.Close())
	load.await(t, "far-1", "far-2", "near-1")

	// An orderly removal and a new certificate fail no request of any kind.
	send(&http.Transport{}, http.MethodPost, "http://127.0.0.1:8080", "order")
	send(&http.Transport{ForceAttemptHTTP2: true}, http.MethodPost, "https://127.0.0.1:8443", "order")
	gatewayPublish(t, far, "10.244.0.1")
	load.await(t, "far-1", "near-1")
	require.NoError(t, far2.Shutdown(t.Context()))
	install(1)

	// Pods go on serving while their API server is down.
	near.Stop()
	load.await(t, "far-1", "near-1")

	stop()
	clients.Wait()
	assert.Empty(t, load.failures)
	for want, conn := range sockets {
		assert.Equal(t, want, chat(t, conn), "a WebSocket outlives every change")
	}
}
