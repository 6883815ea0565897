package ingress

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

func TestWhichEndpointsServe(t *testing.T) {
	lima, oslo := "lima 10.1.0.1:8080", "oslo 10.2.0.1:9090"
	tests := map[string]struct {
		change        func(*inputs)
		want, blocked []string
		says          string
	}{
		"those of the members it is placed in, each on its own port": {func(*inputs) {}, []string{lima, oslo}, nil, "^True Serving"},
		"not one that is not ready": {
			func(in *inputs) { in.lima().Slices[0].Endpoints[0].Conditions.Ready = new(false) }, []string{oslo}, nil, "^True",
		},
		"not a failed member's":  {func(in *inputs) { in.lima().Failed = true }, []string{oslo}, []string{"lima"}, "^True"},
		"not a drained member's": {func(in *inputs) { in.drained["lima"], in.drained["pune"] = true, true }, []string{oslo}, []string{"lima"}, "^True"},
		"a drained member's, until its replacement is ready": {
			func(in *inputs) { in.drained["lima"], in.oslo().Slices = true, nil }, []string{lima}, nil, "^True .*Only drained members",
		},
		"none if all have failed": {
			func(in *inputs) { in.lima().Failed, in.oslo().Failed = true, true }, nil, []string{"lima", "oslo"}, "^False NoEndpoints: Only members that are not ready",
		},
		"none without pods": {func(in *inputs) { in.lima().Slices, in.oslo().Slices = nil, nil }, nil, nil, "^False NoEndpoints: No member"},
		"a first start is no fault": {
			func(in *inputs) {
				in.lima().Slices, in.oslo().Slices = nil, nil
				in.backends = func(types.NamespacedName) []health.Backend { return []health.Backend{{Starting: true}} }
			}, nil, nil, "^False Starting",
		},
		"it is not Ready before the first connection": {
			func(in *inputs) { in.reach = func(string) gateway.Reach { return gateway.Reach{} } }, []string{lima, oslo}, nil, "^Unknown Pending",
		},
		"those that refuse connections are still tried": {
			func(in *inputs) {
				in.reach = func(string) gateway.Reach { return gateway.Reach{Failures: []string{"lima: no answer"}} }
			}, []string{lima, oslo}, nil, `^False CannotConnect: .*port 80 of Service web \(lima: no answer\)`,
		},
		"not listed yet is not the same as none": {
			func(in *inputs) {
				*in.lima(), in.oslo().Slices = endpoints.MemberSlices{MemberState: in.lima().MemberState}, nil
			}, nil, nil, "^Unknown Pending",
		},
		"a member whose slices cannot be read is named": {
			func(in *inputs) {
				*in.lima() = endpoints.MemberSlices{MemberState: in.lima().MemberState, Err: errors.New("forbidden")}
			}, []string{oslo}, nil, "^False EndpointsUnreachable: .*lima.*forbidden",
		},
		"a member with no way to its pods is named": {
			func(in *inputs) { in.lima().Pods = pods{errors.New("no pod traffic")} }, []string{oslo}, nil, "^False EndpointsUnreachable: .*lima.*no pod traffic",
		},
		"a member whose port has another name is named": {
			func(in *inputs) { in.lima().Slices[0].Ports[0].Name = new("www") }, []string{oslo}, nil, "^False PortNotFound: In lima",
		},
		"a dual-stack pod counts once, and IPv6 alone is used": {
			func(in *inputs) {
				six := source("", "fd00::1", 8080).Slices[0]
				six.AddressType = discoveryv1.AddressTypeIPv6
				in.lima().Slices, in.oslo().Slices = append(in.lima().Slices, six), []*discoveryv1.EndpointSlice{six}
			}, []string{lima, "oslo [fd00::1]:8080"}, nil, "^True",
		},
		"a member that is neither listed nor ready is not waited for": {
			func(in *inputs) {
				*in.lima(), in.oslo().Slices = endpoints.MemberSlices{MemberState: endpoints.MemberState{Name: "lima"}}, nil
			}, nil, nil, "^False EndpointsUnreachable.*not known",
		},
		"none without the Service":    {func(in *inputs) { delete(in.services, web) }, nil, nil, "^False ServiceNotFound"},
		"none without the port":       {func(in *inputs) { in.services[web].ports[0].Port = 81 }, nil, nil, "^False PortNotFound"},
		"none on a UDP port":          {func(in *inputs) { in.services[web].ports[0].Protocol = "UDP" }, nil, nil, "^False PortNotFound"},
		"none on a TLS port":          {func(in *inputs) { in.services[web].ports[0].AppProtocol = new("https") }, nil, nil, "^False UnsupportedProtocol"},
		"none if it is not placed":    {func(in *inputs) { in.editWeb(func(s *service) { s.placed = nil }) }, nil, nil, "^False ServiceNotPropagated"},
		"none from another namespace": {func(in *inputs) { in.ingresses[0].Namespace = "other" }, nil, nil, "^False ServiceNotFound"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			in := healthy()
			in.ingress(t, "a", toWeb)
			tt.change(in)
			p := makePlan(in)
			require.NotEmpty(t, p.table.Sites[0].Default, "a backend that cannot serve still takes its requests")
			assert.Equal(t, tt.want, p.targets(p.table.Sites[0].Default))
			assert.Equal(t, tt.blocked, p.statuses[0].status.TrafficBlockClusters)
			assert.Regexp(t, tt.says, p.said(0))
		})
	}
}

func TestOnlyMembersWithReadyEndpointsAreProviders(t *testing.T) {
	in := healthy()
	in.ingress(t, "a", toWeb)
	balancer := in.balancer(t, "shop", "")
	in.oslo().Slices[0].Endpoints[0].Conditions.Ready = new(false)
	p := makePlan(in)
	assert.Equal(t, "lima", p.statuses[0].providers)
	assert.Equal(t, "lima,pune", p.balancerPlans[0].backends.providersOf(balancer))

	storeProviders(&balancer.ObjectMeta, "lima,pune")
	*in.lima(), *in.oslo() = endpoints.MemberSlices{MemberState: in.lima().MemberState}, endpoints.MemberSlices{MemberState: in.oslo().MemberState}
	assert.Equal(t, "lima,pune", makePlan(in).balancerPlans[0].backends.providersOf(balancer), "members that are not listed stay as they were")
}

func TestRulesOfSeveralObjects(t *testing.T) {
	in := healthy()
	in.services[web].ports[0].AppProtocol = new("kubernetes.io/h2c")
	in.ingress(t, "z-older", `rules: [{host: a.io}, {host: b.io, http: {paths: [
		{pathType: ImplementationSpecific, backend: {service: {name: web, port: {name: http}}}},
		{pathType: Exact, path: /x, backend: {service: {name: web, port: {number: 80}}}}]}}]`)
	in.ingress(t, "a-newer", `rules: [{host: b.io, http: {paths: [
		{pathType: Prefix, path: /, backend: {service: {name: gone, port: {number: 80}}}},
		{pathType: Prefix, path: /x, backend: {resource: {kind: Bucket, name: b}}}]}}]`)
	p := makePlan(in)

	assert.Equal(t, []gateway.Site{
		{Tenant: "shop", Rules: []gateway.Rule{{Host: "a.io"}, {Host: "b.io", Paths: []gateway.Path{{Path: "/", Backend: "shop/web:80"}, {Path: "/x", Exact: true, Backend: "shop/web:80"}}}}},
		{Tenant: "shop", Rules: []gateway.Rule{{Host: "b.io", Paths: []gateway.Path{{Path: "/x", Backend: "shop/(resource)"}}}}},
	}, p.table.Sites)
	assert.True(t, p.table.Backends["shop/web:80"][0].HTTP2)
	assert.Regexp(t, "^True", p.said(0))
	assert.Regexp(t, `^False ServiceNotFound: .*"b.io/" has no effect.*shop/z-older.*resource backend`, p.said(1))
	assert.Equal(t, []networkingv1alpha1.ServiceLocation{{Name: "web", Clusters: []string{"lima", "oslo"}}}, p.statuses[0].status.ServiceLocations)
	assert.Empty(t, p.statuses[1].status.ServiceLocations)
}

func TestClasses(t *testing.T) {
	class := func(name, controller string, isDefault string) *networkingv1.IngressClass {
		return &networkingv1.IngressClass{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: isDefault}},
			Spec:       networkingv1.IngressClassSpec{Controller: controller},
		}
	}
	type classes = []*networkingv1.IngressClass
	tests := map[string]struct {
		field, annotation string
		classes           classes
		served            bool
	}{
		"no class":                         {served: true},
		"flotilla needs no IngressClass":   {field: "flotilla", served: true},
		"an alias":                         {field: "nginx", classes: classes{class("nginx", ourController, "")}, served: true},
		"another controller's":             {field: "nginx", classes: classes{class("nginx", "k8s.io/ingress-nginx", "")}},
		"an unknown one":                   {field: "nginx"},
		"the annotation counts":            {annotation: "nginx"},
		"the field beats the annotation":   {field: "flotilla", annotation: "nginx", served: true},
		"the default class counts":         {classes: classes{class("nginx", "k8s.io/ingress-nginx", "true")}},
		"the annotation beats the default": {annotation: "flotilla", classes: classes{class("nginx", "k8s.io/ingress-nginx", "true")}, served: true},
		"two defaults are none":            {classes: classes{class("a", "x/y", "true"), class("b", "x/y", "true")}, served: true},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			in := healthy()
			in.classes = tt.classes
			object := in.ingress(t, "a", toWeb)
			object.Annotations = map[string]string{classAnnotation: tt.annotation}
			if tt.field != "" {
				object.Spec.IngressClassName = &tt.field
			}
			p := makePlan(in)
			assert.Equal(t, tt.served, len(p.table.Sites) == 1)
			assert.Equal(t, tt.served, len(p.statuses[0].status.LoadBalancer.Ingress) == 1)
			assert.NotEmpty(t, p.statuses[0].status.ServiceLocations)
		})
	}
}

func TestStatusOverTime(t *testing.T) {
	in := healthy()
	object := in.ingress(t, "a", toWeb)
	settle := func() {
		planned := makePlan(in).statuses[0]
		object.Status = planned.status
		storeProviders(&object.ObjectMeta, planned.providers)
		in.now = in.now.Add(1e9)
		assert.Empty(t, makePlan(in).statusUpdates(nil), "nothing is written at rest")
	}
	settle()
	assert.Equal(t, []networkingv1.IngressLoadBalancerIngress{
		{IP: "127.0.0.1", Ports: []networkingv1.IngressPortStatus{{Port: 8080, Protocol: "TCP"}, {Port: 8443, Protocol: "TCP"}}},
	}, object.Status.LoadBalancer.Ingress)

	*in.lima(), *in.oslo() = endpoints.MemberSlices{MemberState: in.lima().MemberState}, endpoints.MemberSlices{MemberState: endpoints.MemberState{Name: "oslo", Ready: true}}
	assert.Empty(t, makePlan(in).statusUpdates(nil), "nor on restart")

	in.address = gatewayAddress{}
	settle()
	assert.Empty(t, object.Status.LoadBalancer.Ingress)
	assert.Regexp(t, "^False GatewayOff", sentence(object.Status.Conditions, ingressReady))

	object.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{Hostname: "vendor.example"}}
	settle()
	assert.Len(t, object.Status.LoadBalancer.Ingress, 1, "another controller's address stays")
}

func TestWhatAnOlderObjectShadowsIsReported(t *testing.T) {
	const route = "rules: [{host: a.io, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: web, port: {number: %d}}}}]}}]"
	for name, specs := range map[string][2]string{
		"a prefix with a trailing slash": {fmt.Sprintf(route, "/api", 80), fmt.Sprintf(route, "/api/", 81)},
		"a default":                      {toWeb, strings.Replace(toWeb, "80", "81", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			in := healthy()
			in.editWeb(func(s *service) { s.ports = append(s.ports, corev1.ServicePort{Name: "http", Port: 81}) })
			in.ingress(t, "old", specs[0])
			in.ingress(t, "new", specs[1])
			p := makePlan(in)
			assert.Regexp(t, "^True", p.said(0))
			assert.Regexp(t, "^False RuleConflict: .*shop/old", p.said(1))
		})
	}
}

func TestAMemberWithAnOlderServiceServesUnderItsOwnNameForThePort(t *testing.T) {
	in := healthy()
	in.ingress(t, "site", toWeb)
	in.editWeb(func(s *service) {
		s.older = map[string]*corev1.Service{"oslo": {Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "former", Port: 80, Protocol: corev1.ProtocolTCP}}}}}
	})
	in.oslo().Slices[0].Ports[0].Name = new("former")
	p := makePlan(in)
	assert.Equal(t, []string{"lima 10.1.0.1:8080", "oslo 10.2.0.1:9090"}, p.targets(p.table.Sites[0].Default))
}
