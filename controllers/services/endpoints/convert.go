package endpoints

import (
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The two versions of an EndpointSlice differ only in an endpoint's topology: v1beta1
// keeps the zone in that map, and repeats the node's name there. Kubernetes' own
// conversions are not used, because they would import the API server.

func fromBeta(in *discoveryv1beta1.EndpointSlice) (*discoveryv1.EndpointSlice, error) {
	out, err := copyCommonFields[discoveryv1.EndpointSlice](in)
	out.TypeMeta = metav1.TypeMeta{}
	for i := range out.Endpoints {
		endpoint := &out.Endpoints[i]
		for key, value := range in.Endpoints[i].Topology {
			switch {
			case key == corev1.LabelTopologyZone:
				endpoint.Zone = &value
			case key == corev1.LabelHostname && endpoint.NodeName != nil && *endpoint.NodeName == value:
			case endpoint.DeprecatedTopology == nil:
				endpoint.DeprecatedTopology = map[string]string{key: value}
			default:
				endpoint.DeprecatedTopology[key] = value
			}
		}
	}
	return out, err
}

func toBeta(in *discoveryv1.EndpointSlice) (*discoveryv1beta1.EndpointSlice, error) {
	out, err := copyCommonFields[discoveryv1beta1.EndpointSlice](in)
	out.TypeMeta = metav1.TypeMeta{}
	for i := range out.Endpoints {
		endpoint, topology := in.Endpoints[i], map[string]string{}
		if endpoint.NodeName != nil {
			topology[corev1.LabelHostname] = *endpoint.NodeName
		}
		maps.Copy(topology, endpoint.DeprecatedTopology)
		if endpoint.Zone != nil {
			topology[corev1.LabelTopologyZone] = *endpoint.Zone
		}
		out.Endpoints[i].Topology = topology
	}
	return out, err
}

func copyCommonFields[To any](from runtime.Object) (*To, error) {
	to := new(To)
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, to)
	}
	return to, err
}

// asV1 takes a slice of either version, as a member sent it.
func asV1(object runtime.Object) (*discoveryv1.EndpointSlice, error) {
	switch slice := object.(type) {
	case *discoveryv1.EndpointSlice:
		slice.ManagedFields = nil
		return slice, nil
	case *discoveryv1beta1.EndpointSlice:
		slice.ManagedFields = nil
		return fromBeta(slice)
	}
	return nil, fmt.Errorf("got a %T in place of an EndpointSlice", object)
}
