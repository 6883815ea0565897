package endpoints

import (
	"errors"
	"fmt"

	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	"k8s.io/kubernetes/pkg/apis/discovery"
	convertv1 "k8s.io/kubernetes/pkg/apis/discovery/v1"
	convertv1beta1 "k8s.io/kubernetes/pkg/apis/discovery/v1beta1"
)

// fromBeta and toBeta use Kubernetes' own conversions. A result shares memory with its input.
func fromBeta(in *discoveryv1beta1.EndpointSlice) (*discoveryv1.EndpointSlice, error) {
	internal, out := &discovery.EndpointSlice{}, &discoveryv1.EndpointSlice{}
	return out, errors.Join(
		convertv1beta1.Convert_v1beta1_EndpointSlice_To_discovery_EndpointSlice(in, internal, nil),
		convertv1.Convert_discovery_EndpointSlice_To_v1_EndpointSlice(internal, out, nil),
	)
}

func toBeta(in *discoveryv1.EndpointSlice) (*discoveryv1beta1.EndpointSlice, error) {
	internal, out := &discovery.EndpointSlice{}, &discoveryv1beta1.EndpointSlice{}
	return out, errors.Join(
		convertv1.Convert_v1_EndpointSlice_To_discovery_EndpointSlice(in, internal, nil),
		convertv1beta1.Convert_discovery_EndpointSlice_To_v1beta1_EndpointSlice(internal, out, nil),
	)
}

// asV1 takes a slice of either version, as a member sent it.
func asV1(object any) (*discoveryv1.EndpointSlice, error) {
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
