package endpoints

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

var (
	someName = rapid.SampledFrom([]string{"a", "b"})
	someFlag = rapid.Ptr(rapid.Bool(), true)
)

func TestASliceComesBackFromV1beta1Unchanged(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		endpoint := discoveryv1.Endpoint{
			Addresses:  []string{"192.0.2.1"},
			Conditions: discoveryv1.EndpointConditions{Ready: someFlag.Draw(t, "ready"), Serving: someFlag.Draw(t, "serving"), Terminating: someFlag.Draw(t, "terminating")},
			Hostname:   rapid.Ptr(someName, true).Draw(t, "hostname"),
			NodeName:   rapid.Ptr(someName, true).Draw(t, "node"),
			Zone:       rapid.Ptr(someName, true).Draw(t, "zone"),
			TargetRef:  rapid.Ptr(rapid.Just(corev1.ObjectReference{Kind: "Pod", Name: "web"}), true).Draw(t, "target"),
			Hints:      rapid.Ptr(rapid.Just(discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: "a"}}}), true).Draw(t, "hints"),
		}
		slice := &discoveryv1.EndpointSlice{
			AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{endpoint},
			Ports: []discoveryv1.EndpointPort{{Name: new(someName.Draw(t, "port")), Port: new(rapid.Int32Range(1, 65535).Draw(t, "number"))}},
		}

		beta, err := toBeta(slice.DeepCopy())
		require.NoError(t, err)
		for key, value := range map[string]*string{corev1.LabelTopologyZone: endpoint.Zone, corev1.LabelHostname: endpoint.NodeName} {
			found, ok := beta.Endpoints[0].Topology[key]
			require.Equal(t, value != nil, ok, key)
			if ok {
				require.Equal(t, *value, found)
			}
		}
		back, err := fromBeta(beta)
		require.NoError(t, err)
		require.Equal(t, slice, back)
	})
}

func TestNoTopologyOfAnOldMemberIsLost(t *testing.T) {
	keys := rapid.SampledFrom([]string{corev1.LabelTopologyZone, corev1.LabelHostname, corev1.LabelTopologyRegion, "rack"})
	seed.Check(t, func(t *rapid.T) {
		topology, node := rapid.MapOf(keys, someName).Draw(t, "topology"), rapid.Ptr(someName, true).Draw(t, "node")
		current, err := fromBeta(&discoveryv1beta1.EndpointSlice{Endpoints: []discoveryv1beta1.Endpoint{{Topology: maps.Clone(topology), NodeName: node}}})
		require.NoError(t, err)
		require.Equal(t, node, current.Endpoints[0].NodeName, "a topology never fills nodeName")
		require.NotContains(t, current.Endpoints[0].DeprecatedTopology, corev1.LabelTopologyZone)

		back, err := toBeta(current)
		require.NoError(t, err)
		if _, named := topology[corev1.LabelHostname]; !named && node != nil {
			topology[corev1.LabelHostname] = *node
		}
		require.True(t, maps.Equal(topology, back.Endpoints[0].Topology), "%v became %v", topology, back.Endpoints[0].Topology)
	})
}

func TestOnlyPodAddressesOfTheSlicesFamilyAreUsed(t *testing.T) {
	const v4, v6 = discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6
	tests := map[string]struct {
		family        discoveryv1.AddressType
		address, want string
	}{
		"private":              {v4, "10.1.2.3", "10.1.2.3"},
		"made canonical":       {v6, "FD00:0:0::1", "fd00::1"},
		"loopback":             {v4, "127.0.0.2", ""},
		"IPv6 loopback":        {v6, "::1", ""},
		"loopback in disguise": {v6, "::ffff:127.0.0.1", ""},
		"link-local":           {v4, "169.254.1.1", ""},
		"unspecified":          {v4, "0.0.0.0", ""},
		"multicast":            {v4, "224.0.0.1", ""},
		"a cloud's own":        {v6, "fd00:ec2::254", ""},
		"the other family":     {v6, "10.1.2.3", ""},
		"leading zeros":        {v4, "010.1.2.3", ""},
		"a name":               {discoveryv1.AddressTypeFQDN, "web.example", ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			slice := withValidAddresses(&discoveryv1.EndpointSlice{AddressType: tt.family, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{tt.address}}}})
			if tt.want == "" {
				assert.Empty(t, slice.Endpoints)
				assert.Contains(t, slice.Annotations, invalidAddressesAnnotation)
				return
			}
			assert.Equal(t, []discoveryv1.Endpoint{{Addresses: []string{tt.want}}}, slice.Endpoints)
			assert.Empty(t, slice.Annotations)
		})
	}
}
