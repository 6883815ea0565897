package ingress

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// read gathers a plan's inputs from the caches. It never waits for a member.
func (c *Controller) read() *inputs {
	c.readers.Forget(tableKey)
	in := &inputs{
		ingresses: c.Catalog.MultiClusterIngresses(), classes: c.Catalog.IngressClasses(), address: c.address, now: time.Now(),
		services: map[types.NamespacedName]service{}, certificates: map[types.NamespacedName]certificate{},
		drained: map[string]bool{}, histories: c.histories, backends: c.Catalog.Backends, reach: c.Gateway.Reach,
	}
	for _, m := range c.Catalog.Members() {
		in.drained[m.Name] = slices.ContainsFunc(m.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1alpha1.DrainTaint })
	}
	served := map[types.NamespacedName]bool{} // every Service named, and whether its endpoints are needed
	for _, ingress := range in.ingresses {
		ours := !c.address.off() && otherClass(ingress, in.classes) == ""
		for _, name := range servicesOf(ingress) {
			key := types.NamespacedName{Namespace: ingress.Namespace, Name: name}
			served[key] = served[key] || ours
		}
		if ours && c.address.secure != 0 {
			c.readCertificates(ingress, in.certificates)
		}
	}
	c.certificates = in.certificates
	for _, balancer := range c.Catalog.MultiClusterServices() {
		if balancer.Spec.Has(networkingv1alpha1.ExposureTypeLoadBalancer) {
			in.balancers = append(in.balancers, balancer)
			served[watch.NameOf(balancer)] = !c.address.off()
		}
	}

	c.collect(served)
	for name := range served {
		in.services[name] = c.readService(name)
	}
	return in
}

func (c *Controller) readCertificates(ingress *networkingv1alpha1.MultiClusterIngress, into map[types.NamespacedName]certificate) {
	for _, entry := range ingress.Spec.TLS {
		name := types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}
		if _, done := into[name]; done {
			continue
		}
		c.readers.Add(tableKey, catalog.Networking, resource.Ref{GroupKind: resource.SecretKind, Namespace: name.Namespace, Name: name.Name})
		if secret := c.Catalog.TLSSecret(name); secret != nil {
			into[name] = c.certificates[name].reload(secret)
		}
	}
}

func (c *Controller) readService(name types.NamespacedName) service {
	c.readers.Add(tableKey, catalog.Networking, resource.Ref{GroupKind: resource.ServiceKind, Namespace: name.Namespace, Name: name.Name})
	// A staged rollout may leave members with a Service, or a port, that the hub has lost.
	source, older := c.Catalog.Service(name), c.Catalog.OlderServices(name)
	var ports []corev1.ServicePort
	if source != nil {
		ports = slices.Clip(source.Spec.Ports)
	}
	for _, member := range slices.Sorted(maps.Keys(older)) {
		source = cmp.Or(source, older[member])
		for _, port := range older[member].Spec.Ports {
			if !slices.ContainsFunc(ports, func(known corev1.ServicePort) bool { return known.Port == port.Port && known.Protocol == port.Protocol }) {
				ports = append(ports, port)
			}
		}
	}
	if source == nil {
		return service{}
	}
	federated := cmp.Or(c.Catalog.FederatedService(name), &corev1alpha1.FederatedObject{})
	s := service{
		found: true, created: source.CreationTimestamp.Time, ports: ports, older: older, placed: federated.Spec.Clusters(), members: c.Endpoints.Slices(name),
		sessionAffinity: source.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
	}
	if len(older) > 0 {
		s.placed = sets.List(sets.KeySet(older).Insert(s.placed...))
	}
	for _, entry := range federated.Status.Clusters {
		if entry.Status.Occupied() {
			s.unmanaged = append(s.unmanaged, entry.Cluster)
		}
	}
	for _, text := range source.Spec.LoadBalancerSourceRanges {
		// The API server has validated the range. If it does not parse even so, the zero prefix lets nobody in.
		prefix, _ := netip.ParsePrefix(strings.TrimSpace(text))
		s.sourceRanges = append(s.sourceRanges, prefix)
	}
	return s
}

// collect has members' endpoints collected for just the wanted Services.
func (c *Controller) collect(wanted map[types.NamespacedName]bool) {
	for name, needed := range wanted {
		if needed && c.collecting[name] == nil {
			c.collecting[name] = c.Endpoints.Watch(name, c.enqueue)
			// A wait is never prolonged, so that a stream of new routes cannot hold back the table.
			c.waitUntil = cmp.Or(c.waitUntil, time.Now().Add(backendTimeout))
		}
	}
	for name, stop := range c.collecting {
		if !wanted[name] {
			stop()
			delete(c.collecting, name)
		}
	}
}
