package server

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server/pki"
)

func TestEndpointSlicesInBothVersions(t *testing.T) {
	p := startPlane(t, newConfig(t, Hub))
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		t.Run(mediaType, func(t *testing.T) {
			ctx, ns := t.Context(), p.namespace(t)
			config := p.withCertificate(t, pki.Forever, "admin", "system:masters")
			config.ContentType, config.AcceptContentTypes, config.WarningHandler = mediaType, mediaType, rest.NoWarnings{}
			client := kubernetes.NewForConfigOrDie(config)
			old, current := client.DiscoveryV1beta1().EndpointSlices(ns), client.DiscoveryV1().EndpointSlices(ns)
			events, err := old.Watch(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			defer events.Stop()
			next := func(want watch.EventType) *discoveryv1beta1.EndpointSlice {
				event := <-events.ResultChan()
				require.Equal(t, want, event.Type)
				return event.Object.(*discoveryv1beta1.EndpointSlice)
			}

			endpoints := []discoveryv1beta1.Endpoint{{
				Addresses:  []string{"10.0.0.1"},
				Conditions: discoveryv1beta1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)},
				Hostname:   new("web-0"),
				NodeName:   new("node-1"),
				TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: "web-0"},
				Topology:   map[string]string{corev1.LabelTopologyZone: "north", corev1.LabelHostname: "node-1", "example.com/rack": "7"},
				Hints:      &discoveryv1beta1.EndpointHints{ForZones: []discoveryv1beta1.ForZone{{Name: "north"}}},
			}}
			created, err := old.Create(ctx, &discoveryv1beta1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Name: "web"}, AddressType: discoveryv1beta1.AddressTypeIPv4,
				Endpoints: endpoints, Ports: []discoveryv1beta1.EndpointPort{{Port: new(int32(80))}},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Equal(t, endpoints, created.Endpoints)
			assert.Equal(t, corev1.ProtocolTCP, *created.Ports[0].Protocol)
			assert.Equal(t, endpoints, next(watch.Added).Endpoints)

			same, err := current.Get(ctx, "web", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, created.UID, same.UID)
			assert.Equal(t, new("north"), same.Endpoints[0].Zone)
			assert.Equal(t, map[string]string{"example.com/rack": "7"}, same.Endpoints[0].DeprecatedTopology)

			_, err = old.Patch(ctx, "web", types.JSONPatchType, []byte(`[{"op":"replace","path":"/endpoints/0/conditions/ready","value":true}]`), metav1.PatchOptions{})
			require.NoError(t, err)
			endpoints[0].Conditions.Ready = new(true)
			assert.Equal(t, endpoints, next(watch.Modified).Endpoints)

			_, err = old.Patch(ctx, "web", types.ApplyPatchType, []byte(`{apiVersion: discovery.k8s.io/v1beta1, kind: EndpointSlice, metadata: {name: web, labels: {a: b}}}`), metav1.PatchOptions{FieldManager: "test"})
			require.NoError(t, err)
			assert.Equal(t, "b", next(watch.Modified).Labels["a"])

			_, err = current.Patch(ctx, "web", types.JSONPatchType, []byte(`[{"op":"replace","path":"/endpoints/0/zone","value":"south"}]`), metav1.PatchOptions{})
			require.NoError(t, err)
			endpoints[0].Topology = map[string]string{corev1.LabelTopologyZone: "south", corev1.LabelHostname: "node-1"}
			assert.Equal(t, endpoints, next(watch.Modified).Endpoints, "a v1 write drops the other keys")
			list, err := old.List(ctx, metav1.ListOptions{LabelSelector: "a=b"})
			require.NoError(t, err)
			require.Len(t, list.Items, 1)
			assert.Equal(t, endpoints, list.Items[0].Endpoints)

			require.NoError(t, current.Delete(ctx, "web", metav1.DeleteOptions{}))
			next(watch.Deleted)
		})
	}

	mapping, err := p.discoveryIndex.mapper.RESTMapping(discoveryv1beta1.SchemeGroupVersion.WithKind("EndpointSlice").GroupKind())
	require.NoError(t, err)
	assert.Equal(t, "v1", mapping.Resource.Version, "v1 stays preferred")
}
