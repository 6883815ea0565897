package catalog

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// networkingStores hold what multi-cluster services and the gateway read. Services
// and Secrets are not taken from the sources, because a user may delete their type configs.
type networkingStores struct {
	multiClusterServices, ingresses, ingressClasses, services, secrets *store
}

func (c *Catalog) addNetworkingStores() {
	c.multiClusterServices = c.newStore(&networkingv1alpha1.MultiClusterServiceList{}, func(before, after client.Object, initial bool) {
		c.publisher(Setting, MultiClusterServiceKind)(before, after, initial)
		c.publisher(Networking, MultiClusterServiceKind)(before, after, initial)
	}, nil)
	c.ingresses = c.newStore(&networkingv1alpha1.MultiClusterIngressList{}, c.publisher(Networking, schema.GroupKind{Kind: "MultiClusterIngress"}), nil)
	c.ingressClasses = c.newStore(&networkingv1.IngressClassList{}, c.publisher(Networking, schema.GroupKind{Kind: "IngressClass"}), nil)
	c.services = c.newStore(&corev1.ServiceList{}, c.publisher(Networking, resource.ServiceKind), nil)
}

// WatchTLSSecrets makes TLSSecret work, at the cost of a second watch on all Secrets. It must be called before Start.
func (c *Catalog) WatchTLSSecrets() {
	c.secrets = c.newStore(&corev1.SecretList{}, c.publisher(Networking, resource.SecretKind), nil)
	c.sources[c.secrets] = watch.From(watch.Kind{Client: c.client, Empty: &corev1.SecretList{}}, func(secret *corev1.Secret) client.Object {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: secret.Namespace, Name: secret.Name, UID: secret.UID, ResourceVersion: secret.ResourceVersion},
			Data:       map[string][]byte{corev1.TLSCertKey: secret.Data[corev1.TLSCertKey], corev1.TLSPrivateKeyKey: secret.Data[corev1.TLSPrivateKeyKey]},
		}
	})
}

// MultiClusterService finds the one for a Service.
func (c *Catalog) MultiClusterService(namespace, name string) *networkingv1alpha1.MultiClusterService {
	return get[*networkingv1alpha1.MultiClusterService](c.multiClusterServices, namespace, name)
}

// MultiClusterServices returns them all.
func (c *Catalog) MultiClusterServices() []*networkingv1alpha1.MultiClusterService {
	return all[*networkingv1alpha1.MultiClusterService](c.multiClusterServices.List())
}

// MultiClusterIngresses returns them all.
func (c *Catalog) MultiClusterIngresses() []*networkingv1alpha1.MultiClusterIngress {
	return all[*networkingv1alpha1.MultiClusterIngress](c.ingresses.List())
}

// IngressClasses returns them all.
func (c *Catalog) IngressClasses() []*networkingv1.IngressClass {
	return all[*networkingv1.IngressClass](c.ingressClasses.List())
}

// Services returns the hub's Services.
func (c *Catalog) Services() []*corev1.Service { return all[*corev1.Service](c.services.List()) }

// Service finds a Service of the hub.
func (c *Catalog) Service(name types.NamespacedName) *corev1.Service {
	return get[*corev1.Service](c.services, name.Namespace, name.Name)
}

// FederatedService finds a Service's federated object, whatever the type config is named.
func (c *Catalog) FederatedService(name types.NamespacedName) *corev1alpha1.FederatedObject {
	federated, _ := c.Federated(resource.Ref{GroupKind: resource.ServiceKind, Namespace: name.Namespace, Name: name.Name}).(*corev1alpha1.FederatedObject)
	return federated
}

// OlderServices returns, by member, the versions of a Service that members hold in place of the hub's, which may have been deleted.
func (c *Catalog) OlderServices(name types.NamespacedName) map[string]*corev1.Service {
	ref := resource.Ref{GroupKind: resource.ServiceKind, Namespace: name.Namespace, Name: name.Name}
	config := c.Type(ref.GroupKind)
	if config == nil || len(c.UnitsNaming(ref)) == 0 {
		return nil
	}
	older := map[string]*corev1.Service{}
	for _, member := range c.Members() {
		view := c.For(member.Name, ref)
		if !view.Outdated {
			continue
		}
		service := &corev1.Service{}
		// Delivery reports a version that cannot be made.
		if held, err := view.Delivery(config, member.Name, "").Copy(nil); err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(held.Object, service) == nil {
			older[member.Name] = service
		}
	}
	return older
}

// TLSSecret finds a Secret of any type, with no data but its certificate and key. It needs WatchTLSSecrets.
func (c *Catalog) TLSSecret(name types.NamespacedName) *corev1.Secret {
	return get[*corev1.Secret](c.secrets, name.Namespace, name.Name)
}

// Backends returns the workloads whose pods a Service selects, sorted. It decodes every workload of the namespace.
func (c *Catalog) Backends(name types.NamespacedName) (backends []health.Backend) {
	service := c.Service(name)
	if service == nil {
		return nil
	}
	available := func(name string) bool {
		member := c.Member(name)
		return member != nil && health.MemberAvailable(member)
	}
	for _, federated := range c.Workloads(name.Namespace) {
		workload := health.Workload{Federated: federated}
		if config := c.Type(resource.SourceRef(federated).GroupKind); config != nil {
			workload.Paths = config.Spec.PathDefinition
		}
		if collected := c.Collected(federated); collected != nil {
			workload.Reports = collected.GetStatus().Clusters
		}
		if backend, selected := workload.Behind(service.Spec.Selector, available); selected {
			backends = append(backends, backend)
		}
	}
	slices.SortFunc(backends, func(a, b health.Backend) int { return strings.Compare(a.Ref.String(), b.Ref.String()) })
	return backends
}
