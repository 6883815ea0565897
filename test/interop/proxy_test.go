package interop

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	streamprotocols "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// proxyKubelet stands in for a node whose one container shouts its input back.
type proxyKubelet struct{}

func (proxyKubelet) ExecInContainer(_ context.Context, _, _, _ string, command []string, in io.Reader, out, _ io.WriteCloser, _ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration) error {
	input, err := io.ReadAll(in)
	if err == nil {
		_, err = fmt.Fprintf(out, "%s: %s", command[0], strings.ToUpper(string(input)))
	}
	return err
}

func (proxyKubelet) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	defer stream.Close()
	input := make([]byte, len("ping"))
	_, err := io.ReadFull(stream, input)
	if err == nil {
		_, err = fmt.Fprintf(stream, "%d: %s", port, strings.ToUpper(string(input)))
	}
	return err
}

func (k proxyKubelet) serve(t *testing.T) (port int32) {
	routes := http.NewServeMux()
	routes.HandleFunc("/containerLogs/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "a line of the log")
		if r.FormValue("follow") == "true" && http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	})
	routes.HandleFunc("/exec/", func(w http.ResponseWriter, r *http.Request) {
		options, err := remotecommand.NewOptions(r)
		if assert.NoError(t, err) {
			remotecommand.ServeExec(w, r, k, "web", "", "web", r.URL.Query()["command"], options, stock.Patience, stock.Patience, streamprotocols.SupportedStreamingProtocols)
		}
	})
	routes.HandleFunc("/portForward/", func(w http.ResponseWriter, r *http.Request) {
		portforward.ServePortForward(w, r, k, "web", "", &portforward.V4Options{}, stock.Patience, stock.Patience, portforward.SupportedProtocols)
	})
	server := httptest.NewTLSServer(routes)
	t.Cleanup(server.Close)
	return int32(server.Listener.Addr().(*net.TCPAddr).Port)
}

func proxyRunPod(t *testing.T, cluster *stock.Cluster, kubeletPort int32) {
	ctx, core := t.Context(), cluster.Kube.CoreV1()
	_, err := core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: kubeletPort}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod, err := core.Pods("default").Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "web", Image: "web"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod.Status.Phase = corev1.PodRunning
	_, err = core.Pods("default").UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	require.NoError(t, err)
}

func TestProxyCarriesKubectlToEveryMember(t *testing.T) {
	ctx, kubeletPort := t.Context(), proxyKubelet{}.serve(t)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	clusters := map[string]*stock.Cluster{}
	for _, name := range []string{"direct", "tunnelled"} {
		clusters[name] = stock.TestCluster(t, stock.ClusterOptions{Args: []string{"--disable-admission-plugins", "ServiceAccount"}})
		proxyRunPod(t, clusters[name], kubeletPort)
	}
	hub.Join("direct", clusters["direct"]).Must(t)
	require.NoError(t, hub.Agent("tunnelled", clusters["tunnelled"]).Background(t).AwaitOutput(ctx, "connected"))
	hub.Kubectl("wait", "--timeout=3m", "--for=condition=Ready", "fcluster/tunnelled").Must(t)

	for name, cluster := range clusters {
		t.Run(name, func(t *testing.T) {
			kubectl := hub.Kubectl("--context", name)
			own := joinWriteFile(t, filepath.Join(t.TempDir(), "kubeconfig"), hub.Flotilla("kubeconfig", "--member", name).Must(t), 0o600)
			assert.Equal(t, name+"\n", hub.Kubectl("--kubeconfig", own, "config", "get-contexts", "-o", "name").Must(t))
			assert.Equal(t, "pod/web\n", hub.Kubectl("--kubeconfig", own, "get", "pods", "-o", "name").Must(t))

			watching := kubectl.With("get", "pods", "--watch", "--show-labels").Background(t)
			require.NoError(t, watching.AwaitOutput(ctx, "web"))
			cluster.Kubectl("label", "pod", "web", "seen=through-the-hub").Must(t)
			require.NoError(t, watching.AwaitOutput(ctx, "seen=through-the-hub"))

			assert.Equal(t, "a line of the log\n", kubectl.With("logs", "web").Must(t))
			require.NoError(t, kubectl.With("logs", "web", "--follow").Background(t).AwaitOutput(ctx, "a line of the log"))

			for protocol, websockets := range map[string]bool{"WebSocket": true, "SPDY": false} {
				t.Run(protocol, func(t *testing.T) {
					// At this verbosity kubectl says when it falls back from one protocol to the other.
					kubectl := kubectl.With("-v=4")
					kubectl.Env = append([]string{
						fmt.Sprint("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=", websockets), fmt.Sprint("KUBECTL_PORT_FORWARD_WEBSOCKETS=", websockets),
					}, kubectl.Env...)
					result, err := kubectl.With("exec", "-i", "web", "--", "shout").Input("hello").Run(ctx)
					require.NoError(t, err)
					assert.Equal(t, "shout: HELLO", result.Stdout)

					forwarding := kubectl.With("port-forward", "--address", "127.0.0.1", "pod/web", ":80").Background(t)
					require.NoError(t, forwarding.AwaitOutput(ctx, "-> 80"))
					conn, err := net.Dial("tcp", regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(forwarding.Stdout()))
					require.NoError(t, err)
					defer conn.Close()
					require.NoError(t, conn.SetDeadline(time.Now().Add(stock.Patience)))
					_, err = io.WriteString(conn, "ping")
					require.NoError(t, err)
					reply, err := io.ReadAll(conn)
					require.NoError(t, err)
					assert.Equal(t, "80: PING", string(reply))
					assert.NotRegexp(t, "(?i)fallback", result.Stderr+forwarding.Stderr())
				})
			}
		})
	}

	hub.Flotilla("unjoin", "direct").Must(t)
	joinEventually(t, func(c *assert.CollectT) {
		result, err := hub.Kubectl("config", "get-contexts", "-o", "name").Run(ctx)
		require.NoError(c, err)
		assert.Equal(c, "hub\ntunnelled\n", result.Stdout)
	})
}
