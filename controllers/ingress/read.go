package ingress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// interest keeps changes to unrelated Secrets and workloads from causing a pass.
type interest struct {
	mu    sync.Mutex
	names map[objectKey]bool
}

type objectKey struct {
	kind string
	name toolscache.ObjectName // empty for every object of the kind
}

func (i *interest) reset() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names = map[objectKey]bool{}
}

func (i *interest) add(key objectKey) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names[key] = true
}

func (i *interest) has(key objectKey) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.names[key] || i.names[objectKey{kind: key.kind}]
}

// follow must come before the read that it is for, so that no change falls between.
// A kind is first watched here: a hub with no ingress caches no Secrets for it.
func (c *Controller) follow(ctx context.Context, example client.Object, name types.NamespacedName) error {
	kind := fmt.Sprintf("%T", example)
	c.interest.add(objectKey{kind, toolscache.NamespacedNameAsObjectName(name)})
	if c.watched[kind] {
		return nil
	}
	informer, err := c.cache.GetInformer(ctx, example)
	if err != nil {
		return err
	}
	notice := func(object any) {
		if name, err := toolscache.DeletionHandlingObjectToName(object); err != nil || c.interest.has(objectKey{kind, name}) {
			c.wake()
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: notice, UpdateFunc: func(_, object any) { notice(object) }, DeleteFunc: notice,
	})
	c.watched[kind] = err == nil
	return err
}

func (c *Controller) list(ctx context.Context, example client.Object, list client.ObjectList) error {
	if err := c.follow(ctx, example, types.NamespacedName{}); err != nil {
		return err
	}
	return c.cache.List(ctx, list, client.UnsafeDisableDeepCopy)
}

func (c *Controller) get(ctx context.Context, name types.NamespacedName, object client.Object) (found bool, err error) {
	if err := c.follow(ctx, object, name); err != nil {
		return false, err
	}
	err = c.cache.Get(ctx, name, object, client.UnsafeDisableDeepCopy)
	return err == nil, client.IgnoreNotFound(err)
}

// read gathers the world from caches. It never waits for a member.
func (c *Controller) read(ctx context.Context) (*world, error) {
	c.interest.reset()
	var (
		ingresses networkingv1alpha1.MultiClusterIngressList
		services  networkingv1alpha1.MultiClusterServiceList
		classes   networkingv1.IngressClassList
		members   corev1alpha1.FederatedClusterList
	)
	if err := errors.Join(
		c.list(ctx, &networkingv1alpha1.MultiClusterIngress{}, &ingresses),
		c.list(ctx, &networkingv1alpha1.MultiClusterService{}, &services),
		c.list(ctx, &corev1alpha1.FederatedCluster{}, &members),
	); err != nil {
		return nil, err
	}
	if len(ingresses.Items) > 0 {
		if err := c.list(ctx, &networkingv1.IngressClass{}, &classes); err != nil {
			return nil, err
		}
	}

	w := &world{
		classes: classes.Items, front: c.front, dialer: c.dialers.of, now: time.Now(),
		services: map[types.NamespacedName]service{}, certificates: map[types.NamespacedName]certificate{},
		drained: map[string]bool{}, unreachable: c.dialers.review(members.Items),
	}
	for _, m := range members.Items {
		w.drained[m.Name] = slices.ContainsFunc(m.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1alpha1.DrainTaint })
	}
	served := map[types.NamespacedName]bool{} // every Service named, and whether its endpoints are needed
	for i := range ingresses.Items {
		ingress := &ingresses.Items[i]
		w.ingresses = append(w.ingresses, ingress)
		ours := !c.front.off() && otherClass(ingress, w.classes) == ""
		for _, name := range servicesOf(ingress) {
			key := types.NamespacedName{Namespace: ingress.Namespace, Name: name}
			served[key] = served[key] || ours
		}
		if ours && c.front.secure != 0 {
			if err := c.readCertificates(ctx, ingress, w.certificates); err != nil {
				return nil, err
			}
		}
	}
	c.certificates = w.certificates
	for i := range services.Items {
		if balancer := &services.Items[i]; balancer.Spec.Has(networkingv1alpha1.ExposureTypeLoadBalancer) {
			w.balancers = append(w.balancers, balancer)
			served[nameOf(balancer)] = !c.front.off()
		}
	}

	c.collect(served)
	for name := range served {
		var err error
		if w.services[name], err = c.readService(ctx, name); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (c *Controller) readCertificates(ctx context.Context, ingress *networkingv1alpha1.MultiClusterIngress, into map[types.NamespacedName]certificate) error {
	for _, entry := range ingress.Spec.TLS {
		name := types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}
		if _, done := into[name]; done || name.Name == "" {
			continue
		}
		var secret corev1.Secret
		found, err := c.get(ctx, name, &secret)
		if err != nil {
			return err
		}
		if found {
			into[name] = c.certificates[name].reload(&secret)
		}
	}
	return nil
}

func (c *Controller) readService(ctx context.Context, name types.NamespacedName) (service, error) {
	var source corev1.Service
	found, err := c.get(ctx, name, &source)
	if err != nil || !found {
		return service{}, err
	}
	var federated corev1alpha1.FederatedObject
	if _, err := c.get(ctx, types.NamespacedName{Namespace: name.Namespace, Name: resource.ObjectName(name.Name, "services")}, &federated); err != nil {
		return service{}, err
	}
	s := service{
		found: true, ports: source.Spec.Ports, placed: federated.Spec.Clusters(), sources: c.endpoints.Slices(name),
		sticky: source.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
	}
	for _, entry := range federated.Status.Clusters {
		if entry.Status.Occupied() {
			s.strangers = append(s.strangers, entry.Cluster)
		}
	}
	for _, text := range source.Spec.LoadBalancerSourceRanges {
		// The API server has checked it. One that is unreadable all the same lets nobody in.
		clients, _ := netip.ParsePrefix(strings.TrimSpace(text))
		s.clients = append(s.clients, clients)
	}
	return s, nil
}

// collect has members' endpoints collected for just the wanted Services.
func (c *Controller) collect(wanted map[types.NamespacedName]bool) {
	for name, needed := range wanted {
		if needed && c.collecting[name] == nil {
			c.collecting[name] = c.endpoints.Watch(name, c.wake)
			c.bePatient(routePatience)
		}
	}
	for name, stop := range c.collecting {
		if !wanted[name] {
			stop()
			delete(c.collecting, name)
		}
	}
}
