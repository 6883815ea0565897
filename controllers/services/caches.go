package services

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// ConditionServicesReady on a FederatedCluster says whether the member has what multi-cluster services need.
const ConditionServicesReady = "ServicesReady"

const copiesSelector = discoveryv1.LabelManagedBy + " in (" + networkingv1alpha1.EndpointSliceDispatchController + "," + plan.ImportController + ")"

// memberCaches hold what is known of one member. They outlast sessions, so that the exports of an unreachable member still count.
// Each is indexed by the Service that its objects are for.
type memberCaches struct {
	copies  *watch.Cache[*discoveryv1.EndpointSlice]
	exports *watch.Cache[*mcsv1beta1.ServiceExport]
	imports *watch.Cache[*mcsv1beta1.ServiceImport]
	// These two are filled only once the fleet has an export or an import.
	services   *watch.Cache[*corev1.Service]
	namespaces *watch.Cache[*corev1.Namespace]

	// reconciler is nil between sessions.
	reconciler atomic.Pointer[memberReconciler]
}

func (c *Controller) newMemberCaches(name string) *memberCaches {
	m := &memberCaches{}
	stateChanged := func() {
		if condition := m.condition(); condition != nil {
			c.Fleet.Report(name, *condition)
		}
		c.enqueueAll()
	}
	inThisMember := func(service types.NamespacedName) { m.enqueue(queue.Normal, service) }
	everywhere := func(service types.NamespacedName) { c.enqueue(queue.Normal, service) }
	m.copies = newCache(serviceOfCopy, inThisMember, stateChanged)
	m.exports = newCache(watch.NameOf[*mcsv1beta1.ServiceExport], everywhere, stateChanged)
	m.imports = newCache(watch.NameOf[*mcsv1beta1.ServiceImport], inThisMember, stateChanged)
	m.services = newCache(importOrOwnName, func(service types.NamespacedName) {
		if m.exports.Get(service) != nil {
			everywhere(service)
		} else {
			inThisMember(service)
		}
	}, stateChanged)
	m.namespaces = newCache(watch.NameOf[*corev1.Namespace], func(namespace types.NamespacedName) {
		for service := range c.collecting.Range {
			if service := service.(types.NamespacedName); service.Namespace == namespace.Name {
				inThisMember(service)
			}
		}
	}, stateChanged)
	return m
}

// newCache returns a cache that is indexed by keyOf, and calls changed with the key of each object that changes.
// Its first list is left to stateChanged.
func newCache[T watch.Object](keyOf func(T) types.NamespacedName, changed func(types.NamespacedName), stateChanged func()) *watch.Cache[T] {
	return watch.New(watch.Options[T]{
		Index: func(object T) []string { return []string{keyOf(object).String()} },
		Changed: func(before, after T, initial bool) {
			if initial {
				return
			}
			oldKey, newKey := keyOf(cmp.Or(before, after)), keyOf(cmp.Or(after, before))
			if changed(newKey); oldKey != newKey {
				changed(oldKey)
			}
		},
		StateChanged: stateChanged,
	})
}

// enqueue has this member reconcile some Services, if it can be reached.
func (m *memberCaches) enqueue(priority queue.Priority, services ...types.NamespacedName) {
	if r := m.reconciler.Load(); r != nil {
		r.queue.Add(priority, services...)
	}
}

// serviceNames returns the Services for which the member has a copy, an export, an import or a derived Service.
func (m *memberCaches) serviceNames() (names []types.NamespacedName) {
	for _, key := range slices.Concat(m.copies.IndexKeys(), m.exports.IndexKeys(), m.imports.IndexKeys()) {
		namespace, name, _ := strings.Cut(key, "/")
		names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
	}
	for _, service := range m.services.List() {
		if plan.IsDerived(service) {
			names = append(names, importOrOwnName(service))
		}
	}
	return names
}

// copiesOf returns the slices that the controller with this managed-by label has made for a Service, sorted by name.
func (m *memberCaches) copiesOf(service types.NamespacedName, manager string) []*discoveryv1.EndpointSlice {
	copies := m.copies.ByIndex(service.String())
	slices.SortFunc(copies, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(copies, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Labels[discoveryv1.LabelManagedBy] != manager
	})
}

// derivedServices returns those of an import, sorted by name.
func (m *memberCaches) derivedServices(service types.NamespacedName) []*corev1.Service {
	services := m.services.ByIndex(service.String())
	slices.SortFunc(services, func(a, b *corev1.Service) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(services, func(s *corev1.Service) bool { return !plan.IsDerived(s) })
}

// condition returns ServicesReady, or nil while the first lists are under way.
func (m *memberCaches) condition() *metav1.Condition {
	copies, exports, imports := m.copies.State(), m.exports.State(), m.imports.State()
	failed := func(reason, format string, err error) *metav1.Condition {
		return &metav1.Condition{Type: ConditionServicesReady, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, err)}
	}
	if copies.Err != nil {
		return failed("EndpointSlicesUnavailable", "It can neither provide nor consume Services of other members: %v.", copies.Err)
	}
	if err := cmp.Or(exports.Err, imports.Err, m.services.State().Err, m.namespaces.State().Err); err != nil {
		return failed("ExportsUnavailable", "ServiceExports and ServiceImports do not work there, though MultiClusterServices do: %v.", err)
	}
	if !copies.Synced || !exports.Synced || !imports.Synced {
		return nil
	}
	return &metav1.Condition{
		Type: ConditionServicesReady, Status: metav1.ConditionTrue, Reason: "APIsServed", Message: "It serves EndpointSlices, ServiceExports and ServiceImports.",
	}
}

func serviceOfCopy(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: cmp.Or(slice.Labels[mcsv1beta1.LabelServiceName], slice.Labels[discoveryv1.LabelServiceName])}
}

// importOrOwnName returns the import that a derived Service is for, and any other Service's own name.
func importOrOwnName(service *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: cmp.Or(service.Annotations[plan.ImportAnnotation], service.Name)}
}

func trimMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion, DeletionTimestamp: meta.DeletionTimestamp}
}

func trimService(service *corev1.Service) *corev1.Service {
	if plan.IsDerived(service) {
		service.ManagedFields = nil
		return service
	}
	service.Spec.Selector = nil
	return &corev1.Service{ObjectMeta: trimMeta(service.ObjectMeta), Spec: service.Spec}
}

func trimNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: trimMeta(namespace.ObjectMeta)}
}
