package agent

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestOnlyTheClustersOwnEndpointsAreDialled(t *testing.T) {
	kube := kubernetes.NewForConfigOrDie(fleet.Bare(t))
	for address, labels := range map[string]map[string]string{
		"192.0.2.1": nil,
		"192.0.2.2": {"multicluster.kubernetes.io/source-cluster": "lima"},
		"192.0.2.3": {discoveryv1.LabelManagedBy: networkingv1alpha1.EndpointSliceDispatchController},
	} {
		_, err := kube.DiscoveryV1().EndpointSlices("default").Create(t.Context(), &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "web-", Labels: labels}, AddressType: discoveryv1.AddressTypeIPv4,
			Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	dialled := errors.New("dialled")
	dial := endpointDialer(t.Context(), kube, func(context.Context, string) (net.Conn, error) { return nil, dialled })

	_, err := dial(t.Context(), "192.0.2.1:80")
	assert.ErrorIs(t, err, dialled)
	for _, address := range []string{"192.0.2.1:22", "192.0.2.2:80", "192.0.2.3:80", "192.0.2.4:80"} {
		_, err = dial(t.Context(), address)
		assert.ErrorContains(t, err, "in none of the cluster's EndpointSlices", address)
	}
}
