package server

import (
	"context"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/auth/rbac/reconciliation"
	schedulingv1 "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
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
	// This ignores ctx, because Close waits for the repair, and the repair needs the range.
	ranged := make(chan error, 1)
	p.workers.Go(func() { ranged <- p.bootstrapServiceRange(p.life) })
	if err := await(ctx, func() bool { return synced(p.informers) && synced(p.tokens) && p.api.crdsSynced() }); err != nil {
		return fmt.Errorf("read what is stored: %w", err)
	}

	for _, name := range []string{metav1.NamespaceSystem, metav1.NamespacePublic, metav1.NamespaceDefault, corev1.NamespaceNodeLease} {
		if err := Ensure(ctx, p.client.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return err
		}
	}
	for _, class := range schedulingv1.SystemPriorityClasses() {
		if err := Ensure(ctx, p.client.SchedulingV1().PriorityClasses(), class.DeepCopy()); err != nil {
			return err
		}
	}
	if err := bootstrapRoles(ctx, p.client); err != nil {
		return fmt.Errorf("make the default roles: %w", err)
	}
	for _, step := range []chan error{ranged, repaired} {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-step:
			if err != nil {
				return fmt.Errorf("prepare the addresses and ports of Services: %w", err)
			}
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

// checkReady reads /readyz as the anonymous user, which also shows that RBAC is in force.
func (p *Plane) checkReady(ctx context.Context) error {
	return p.client.Discovery().RESTClient().Verb(http.MethodGet).AbsPath("/readyz").
		SetHeader("Impersonate-User", "system:anonymous").Do(ctx).Error()
}

type getCreator[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// Ensure creates object unless one of its name exists. It reads first, so that a restart writes nothing.
func Ensure[T metav1.Object](ctx context.Context, client getCreator[T], object T) error {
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
