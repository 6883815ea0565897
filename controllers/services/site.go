package services

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/services/observed"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// ConditionServicesReady on a FederatedCluster says whether the member has what multi-cluster services need.
const ConditionServicesReady = "ServicesReady"

const copiesSelector = discoveryv1.LabelManagedBy + " in (" + networkingv1alpha1.EndpointSliceDispatchController + "," + plan.ImportController + ")"

// site is what is known of one member. It outlasts sessions, so that the exports of an unreachable member still count.
type site struct {
	copies  *observed.Cache[*discoveryv1.EndpointSlice]
	exports *observed.Cache[*mcsv1beta1.ServiceExport]
	imports *observed.Cache[*mcsv1beta1.ServiceImport]
	// These two are watched only once the fleet has an export or an import.
	services   *observed.Cache[*corev1.Service]
	namespaces *observed.Cache[*corev1.Namespace]

	session atomic.Pointer[session]
}

func (c *Controller) newSite(name string) *site {
	at := &site{}
	here := func(service types.NamespacedName) {
		if s := at.session.Load(); s != nil {
			s.queue.Add(queue.Normal, service)
		}
	}
	settled := func() {
		if condition := at.condition(); condition != nil {
			c.Fleet.Report(name, *condition)
		}
		c.touchAll()
	}
	at.copies = observed.New(copiedFor, here, settled)
	at.exports = observed.New(observed.NameOf[*mcsv1beta1.ServiceExport], c.touch, settled)
	at.imports = observed.New(observed.NameOf[*mcsv1beta1.ServiceImport], here, settled)
	at.services = observed.New(standsFor, func(service types.NamespacedName) {
		if at.exports.Get(service) != nil {
			c.touch(service)
		} else {
			here(service)
		}
	}, settled)
	at.namespaces = observed.New(observed.NameOf[*corev1.Namespace], func(namespace types.NamespacedName) {
		for service := range c.watched.Range {
			if service := service.(types.NamespacedName); service.Namespace == namespace.Name {
				here(service)
			}
		}
	}, settled)
	return at
}

// concerns returns the Services for which the member holds something.
func (at *site) concerns() []types.NamespacedName {
	derived := slices.DeleteFunc(at.services.Services(), func(service types.NamespacedName) bool { return len(at.derived(service)) == 0 })
	return slices.Concat(at.copies.Services(), at.exports.Services(), at.imports.Services(), derived)
}

// held returns the slices that one of the two controllers has made for a Service.
func (at *site) held(service types.NamespacedName, manager string) []*discoveryv1.EndpointSlice {
	return slices.DeleteFunc(at.copies.Of(service), func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Labels[discoveryv1.LabelManagedBy] != manager
	})
}

func (at *site) derived(service types.NamespacedName) []*corev1.Service {
	return slices.DeleteFunc(at.services.Of(service), func(s *corev1.Service) bool { return !plan.Derived(s) })
}

// condition is nil until there is something to say.
func (at *site) condition() *metav1.Condition {
	copies, exports, imports := at.copies.State(), at.exports.State(), at.imports.State()
	failed := func(reason, format string, err error) *metav1.Condition {
		return &metav1.Condition{Type: ConditionServicesReady, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, err)}
	}
	if copies.Err != nil {
		return failed("EndpointSlicesUnavailable", "It can neither provide nor consume Services of other members: %v.", copies.Err)
	}
	if err := cmp.Or(exports.Err, imports.Err, at.services.State().Err, at.namespaces.State().Err); err != nil {
		return failed("ExportsUnavailable", "ServiceExports and ServiceImports do not work there, though MultiClusterServices do: %v.", err)
	}
	if !copies.Fresh || !exports.Fresh || !imports.Fresh {
		return nil
	}
	return &metav1.Condition{
		Type: ConditionServicesReady, Status: metav1.ConditionTrue, Reason: "APIsServed", Message: "It serves EndpointSlices, ServiceExports and ServiceImports.",
	}
}

func copiedFor(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: cmp.Or(slice.Labels[mcsv1beta1.LabelServiceName], slice.Labels[discoveryv1.LabelServiceName])}
}

func standsFor(service *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: cmp.Or(service.Annotations[plan.ImportAnnotation], service.Name)}
}

// typedSource adapts a typed client, and trims what arrives from it.
func typedSource[T metav1.Object, L runtime.Object](
	list func(context.Context, metav1.ListOptions) (L, error), follow func(context.Context, metav1.ListOptions) (watch.Interface, error), trim func(T) T,
) observed.Source[T] {
	return observed.Source[T]{
		List: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return list(ctx, options)
		},
		Watch: follow,
		Keep: func(object any) (typed T, err error) {
			typed, ok := object.(T)
			if !ok {
				return typed, fmt.Errorf("got a %T in place of a %T", object, typed)
			}
			return trim(typed), nil
		},
	}
}

func identity(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion, DeletionTimestamp: meta.DeletionTimestamp}
}

func trimService(service *corev1.Service) *corev1.Service {
	if plan.Derived(service) {
		service.ManagedFields = nil
		return service
	}
	service.Spec.Selector = nil
	return &corev1.Service{ObjectMeta: identity(service.ObjectMeta), Spec: service.Spec}
}

func trimNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: identity(namespace.ObjectMeta)}
}
