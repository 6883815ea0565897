package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestServicesWorkUnderATypeConfigOfAnyName(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2, Gateway: "127.0.0.1:0"})
	a := newApp(t, f)
	replaceTypeConfig := func(from, to string) {
		old := awaitObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), from)
		require.NoError(t, f.Client.Create(t.Context(), &corev1alpha1.FederatedTypeConfig{ObjectMeta: metav1.ObjectMeta{Name: to}, Spec: old.Spec}))
		deleteObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), from)
		awaitAbsent[corev1alpha1.FederatedTypeConfig](a.clusterWide(), from)
	}
	// check has pods in some members, and a new address in member-1, reach their clients.
	check := func(address string, members ...string) {
		t.Helper()
		published := gatewayAwait(t, f, a.namespace, "site", "Serving").LoadBalancer.Ingress[0]
		url := fmt.Sprintf("http://%s:%d/", published.IP, published.Ports[0].Port)
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, members, gatewayAnswers(c, url)) })

		a.in(1).publishSlice("web-a", address)
		a.in(2).awaitEndpoints(servicesDispatched, address+" http,admin")
		awaitObject(a.spot, "web", exposureSays("ServiceApplied=True"), exposureSays("EndpointSliceDispatched=True"))
	}

	t.Log("Services that are created after the replacement")
	replaceTypeConfig("services", "our-services")
	site, err := os.ReadFile("../../examples/gateway/site.yaml")
	require.NoError(t, err)
	f.Apply(t, a.namespace, string(site))
	a.apply(servicesWeb, servicesExposure(""))
	awaitObject[corev1alpha1.FederatedObject](a.spot, "site-our-services")
	check("192.0.2.1", "member-1", "member-2")

	t.Log("Services that are in use during it")
	replaceTypeConfig("our-services", "other-services")
	a.apply("{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: site}, spec: {schedulingMode: Duplicate, placement: [{cluster: member-2}]}}")
	awaitAbsent[appsv1.Deployment](a.in(1), "site")
	check("192.0.2.2", "member-2")
}
