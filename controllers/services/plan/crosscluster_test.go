package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

func TestPortsPairUpBetweenTheVersionsOfAStagedService(t *testing.T) {
	service := func(name string, port int32) *corev1.Service {
		return &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: name, Port: port, Protocol: corev1.ProtocolTCP}}}}
	}
	pair := func(from, to string) map[PortKey]string { return map[PortKey]string{{from, corev1.ProtocolTCP}: to} }
	tests := map[string]struct {
		hub, older         *corev1.Service
		toOlder, fromOlder map[PortKey]string
	}{
		"a renamed port pairs by its number":  {hub: service("web", 80), older: service("http", 80), toOlder: pair("web", "http"), fromOlder: pair("http", "web")},
		"a renumbered port pairs by its name": {hub: service("http", 8080), older: service("http", 80), toOlder: pair("http", "http"), fromOlder: pair("http", "http")},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			c := CrossCluster{Spec: &networkingv1alpha1.MultiClusterServiceSpec{}, Service: tt.hub, Older: map[string]*corev1.Service{"oslo": tt.older, "pune": tt.older}}
			assert.Equal(t, tt.toOlder, c.portsBetween("lima", "oslo"))
			assert.Equal(t, tt.fromOlder, c.portsBetween("oslo", "lima"))
			assert.Nil(t, c.portsBetween("oslo", "pune"), "members of one version copy every port")
		})
	}
}
