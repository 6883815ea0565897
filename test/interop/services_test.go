package interop

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// site is a member on a machine of its own, with stock kube-proxy.
type site struct {
	*stock.Cluster
	network *stock.Namespace
}

func startSite(t *testing.T, hub *stock.Hub, hubNetwork *stock.Namespace, name, serviceRange string) site {
	network := stock.TestNamespace(t)
	uplink := stock.TestLink(t, hubNetwork, network)
	cluster := stock.TestCluster(t, stock.ClusterOptions{Namespace: network, IP: uplink.B, ServiceCIDR: serviceRange})
	// kube-proxy waits for its Node's address.
	_, err := cluster.Kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: uplink.B}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	stock.Command{Program: "kube-proxy", Namespace: network, Args: []string{
		"--kubeconfig", cluster.Kubeconfig, "--proxy-mode", "nftables", "--hostname-override", "node",
		"--conntrack-max-per-core", "0", // which is the whole machine's
	}}.Background(t)
	hub.Join(name, cluster).Must(t)
	return site{cluster, network}
}

// call returns the answer to a request made in the site. Nothing refuses one to a deleted Service, so it gives up soon.
func (s site) call(ip string) (string, error) {
	caller := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DialContext: s.network.DialContext, DisableKeepAlives: true}}
	response, err := caller.Get("http://" + ip)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// awaitAnswer reads an address from an object in the site, and waits until the provider's pod answers there.
func (s site) awaitAnswer(t *testing.T, object, path string) (ip string) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		result, err := s.Kubectl("get", object, "-o", "jsonpath={"+path+"}").Run(t.Context())
		require.NoError(c, err)
		ip = result.Stdout
		require.NotEmpty(c, ip)
		answer, err := s.call(ip)
		require.NoError(c, err)
		assert.Equal(c, "the pod in oslo", answer)
	})
	return ip
}

func (s site) awaitSilence(t *testing.T, ip string) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		// Several, since on a busy machine one can fail while the route is still there.
		for range 3 {
			_, err := s.call(ip)
			require.Error(c, err)
		}
	})
}

func TestPacketsCrossFromAConsumerToAProvider(t *testing.T) {
	t.Parallel()
	const pod, limaServices = "10.244.1.7", "10.2.0.0/16"
	hubNetwork := stock.TestNamespace(t)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Namespace: hubNetwork})
	oslo, lima := startSite(t, hub, hubNetwork, "oslo", "10.1.0.0/16"), startSite(t, hub, hubNetwork, "lima", limaServices)

	// The members have a cable of their own: the hub carries no packet.
	cable := stock.TestLink(t, lima.network, oslo.network)
	require.NoError(t, oslo.network.IP(t.Context(), "addr", "add", pod+"/32", "dev", "lo"))
	require.NoError(t, lima.network.IP(t.Context(), "route", "add", pod, "via", cable.B))
	require.NoError(t, lima.network.IP(t.Context(), "route", "add", limaServices, "dev", cable.Device))
	listener, err := oslo.network.Listen(pod + ":8080")
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the pod in oslo") })}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })

	service := func(name string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ports: [{name: http, port: 80}]}}\n", name)
	}
	for _, name := range []string{"web", "shop"} {
		oslo.Kubectl("apply", "-f", "-").Input(fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, ports: [{name: http, port: 8080}], endpoints: [{addresses: [%s], nodeName: node}]}`, name, pod)).Must(t)
	}

	t.Log("by a MultiClusterService")
	hub.Kubectl("apply", "-f", "-").Input(service("web") + `---
{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterService, metadata: {name: web},
 spec: {types: [CrossCluster], providerClusters: [{name: oslo}], consumerClusters: [{name: lima}]}}`).Must(t)
	local := lima.awaitAnswer(t, "service/web", ".spec.clusterIP")

	t.Log("by a ServiceImport")
	hub.Kubectl("wait", "--for=condition=ServicesReady", "--timeout", stock.Patience.String(), "federatedcluster/oslo").Must(t)
	oslo.Kubectl("apply", "-f", "-").Input(service("shop") + "---\n{apiVersion: multicluster.x-k8s.io/v1beta1, kind: ServiceExport, metadata: {name: shop}}").Must(t)
	imported := lima.awaitAnswer(t, "serviceimport/shop", ".spec.ips[0]")

	t.Log("each stops when it is removed, and only that one")
	oslo.Kubectl("delete", "serviceexport", "shop").Must(t)
	lima.awaitSilence(t, imported)
	lima.awaitAnswer(t, "service/web", ".spec.clusterIP")
	hub.Kubectl("delete", "multiclusterservice", "web").Must(t)
	lima.awaitSilence(t, local)
}
