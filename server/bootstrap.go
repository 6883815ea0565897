package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/auth/rbac/reconciliation"
	schedulingv1 "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	"k8s.io/kubernetes/pkg/controlplane/controller/defaultservicecidr"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
	netutils "k8s.io/utils/net"
)

// bootstrap starts the API server's background work and makes the objects that
// every cluster has. On a restart it writes nothing.
func (p *Plane) bootstrap(ctx context.Context) error {
	p.informers.StartWithContext(p.life)
	p.tokens.StartWithContext(p.life)
	p.api.builtIn.RunPostStartHooks(p.life)
	repaired := make(chan error, 1)
	p.repairing.Go(func() {
		repaired <- p.api.repairServices(genericserver.PostStartHookContext{Context: p.life, LoopbackClientConfig: p.loopback})
	})
	p.workers.Go(func() {
		defaultservicecidr.NewController(p.api.serviceRanges[0], p.api.serviceRanges[1], p.client).Start(p.life)
	})
	if err := await(ctx, func() bool { return synced(p.informers) && synced(p.tokens) && p.api.crdsSynced() }); err != nil {
		return fmt.Errorf("read what is stored: %w", err)
	}

	for _, name := range []string{metav1.NamespaceSystem, metav1.NamespacePublic, metav1.NamespaceDefault, corev1.NamespaceNodeLease} {
		if err := ensure(ctx, p.client.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return err
		}
	}
	for _, class := range schedulingv1.SystemPriorityClasses() {
		if err := ensure(ctx, p.client.SchedulingV1().PriorityClasses(), class.DeepCopy()); err != nil {
			return err
		}
	}
	if err := bootstrapRoles(ctx, p.client); err != nil {
		return fmt.Errorf("make the default roles: %w", err)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-repaired:
		if err != nil {
			return fmt.Errorf("check the addresses and ports of Services: %w", err)
		}
	}
	if err := p.bootstrapService(ctx); err != nil {
		return err
	}

	var unready error
	if err := await(ctx, func() bool { unready = p.checkReady(ctx); return unready == nil }); err != nil {
		return fmt.Errorf("wait to be ready: %w", unready)
	}
	return ctx.Err()
}

func synced(factory informers.SharedInformerFactory) bool {
	now := make(chan struct{})
	close(now)
	for _, done := range factory.WaitForCacheSync(now) {
		if !done {
			return false
		}
	}
	return true
}

// checkReady asks as a stranger would, which shows that the roles are in force.
func (p *Plane) checkReady(ctx context.Context) error {
	return p.client.Discovery().RESTClient().Verb(http.MethodGet).AbsPath("/readyz").
		SetHeader("Impersonate-User", "system:anonymous").Do(ctx).Error()
}

// bootstrapService makes default/kubernetes, which also shows that addresses can be allocated.
func (p *Plane) bootstrapService(ctx context.Context) error {
	address, err := netutils.GetIndexedIP(&p.api.serviceRanges[0], 1)
	if err != nil {
		return err
	}
	// A plane that has moved to another port keeps the old one here: nothing dials it.
	_, portText, _ := net.SplitHostPort(p.front.address)
	port, _ := strconv.Atoi(portText)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Labels: map[string]string{"provider": "kubernetes", "component": "apiserver"}},
		Spec: corev1.ServiceSpec{
			ClusterIP: address.String(),
			Ports:     []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt(port)}},
		},
	}
	// The allocator learns of its range a moment after that is stored.
	if await(ctx, func() bool {
		err = ensure(ctx, p.client.CoreV1().Services(metav1.NamespaceDefault), service)
		return !apierrors.IsInvalid(err) && !apierrors.IsInternalError(err)
	}) != nil && err == nil {
		return ctx.Err()
	}
	return err
}

type getCreator[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func ensure[T metav1.Object](ctx context.Context, client getCreator[T], object T) error {
	_, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(ctx, object, metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("make %s: %w", object.GetName(), err)
	}
	return nil
}

// bootstrapRoles gives the default roles and bindings what they lack, several
// at a time so that their writes can share a commit.
func bootstrapRoles(ctx context.Context, client kubernetes.Interface) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	run := func(reconcile func() error) {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return retry.RetryOnConflict(retry.DefaultBackoff, reconcile)
		})
	}
	role := func(role reconciliation.RuleOwner, client reconciliation.RuleOwnerModifier) {
		run(func() error {
			_, err := (&reconciliation.ReconcileRoleOptions{Role: role, Client: client, Confirm: true}).Run()
			return err
		})
	}
	binding := func(binding reconciliation.RoleBinding, client reconciliation.RoleBindingModifier) {
		run(func() error {
			_, err := (&reconciliation.ReconcileRoleBindingOptions{RoleBinding: binding, Client: client, Confirm: true}).Run()
			return err
		})
	}

	rbac, namespaces := client.RbacV1(), client.CoreV1().Namespaces()
	for _, r := range append(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles()...) {
		role(reconciliation.ClusterRoleRuleOwner{ClusterRole: &r}, reconciliation.ClusterRoleModifier{Client: rbac.ClusterRoles()})
	}
	for _, b := range append(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings()...) {
		binding(reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: &b}, reconciliation.ClusterRoleBindingClientAdapter{Client: rbac.ClusterRoleBindings()})
	}
	for _, roles := range bootstrappolicy.NamespaceRoles() {
		for _, r := range roles {
			role(reconciliation.RoleRuleOwner{Role: r.DeepCopy()}, reconciliation.RoleModifier{Client: rbac, NamespaceClient: namespaces})
		}
	}
	for _, bindings := range bootstrappolicy.NamespaceRoleBindings() {
		for _, b := range bindings {
			binding(reconciliation.RoleBindingAdapter{RoleBinding: b.DeepCopy()}, reconciliation.RoleBindingClientAdapter{Client: rbac, NamespaceClient: namespaces})
		}
	}
	return group.Wait()
}
