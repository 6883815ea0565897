package access

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// expected lists, as resource/name, what we or Kubernetes put in the system namespace.
var expected = []string{
	"serviceaccounts/default", "configmaps/kube-root-ca.crt",
	"serviceaccounts/" + AccountName, "secrets/" + AccountName,
	"deployments/" + AgentName, "secrets/" + AgentName, "secrets/" + AgentJoinSecret,
}

// A Release is the plan for taking a hub's claim and rights out of a cluster.
type Release struct {
	// Strangers, as resource/name, are why a namespace that we made is kept.
	Strangers []string

	kube      kubernetes.Interface
	namespace *corev1.Namespace
	// bare means that no controller would finish a deletion.
	bare bool
}

// PlanRelease changes nothing. It returns nil if another membership has claimed
// the cluster. kinds are the namespaced resources that count as content.
func PlanRelease(ctx context.Context, config *rest.Config, claim Claim, kinds []schema.GroupVersionResource) (*Release, error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	namespace, err := systemNamespace(ctx, kube)
	if err != nil {
		return nil, err
	}
	if held := claimOn(namespace); (held.HubID != "" || held.UID != "") && !claim.holds(held) {
		return nil, nil
	}
	plan := &Release{kube: kube, namespace: namespace}
	if !plan.madeNamespace() {
		return plan, nil
	}

	// Controllers give every namespace a default account. kube-system is old enough to tell.
	_, err = kube.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(ctx, "default", metav1.GetOptions{})
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	plan.bare = err != nil
	for _, kind := range kinds {
		list, err := objects.Resource(kind).Namespace(Namespace).List(ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			// What cannot be read may be somebody's.
			plan.Strangers = append(plan.Strangers, kind.Resource+" (unreadable)")
			continue
		}
		for _, object := range list.Items {
			if name := kind.Resource + "/" + object.Name; len(object.OwnerReferences) == 0 && !slices.Contains(expected, name) {
				plan.Strangers = append(plan.Strangers, name)
			}
		}
	}
	return plan, ctx.Err()
}

func (r *Release) madeNamespace() bool {
	return r.namespace != nil && r.namespace.Annotations[createdAnnotation] == "true"
}

// Run carries the plan out. The caller may be using the very account that it
// revokes, so the binding goes last and takes the rest with it.
func (r *Release) Run(ctx context.Context) error {
	core, rbac, now := r.kube.CoreV1(), r.kube.RbacV1(), metav1.DeleteOptions{}
	if err := r.chainToBinding(ctx); err != nil {
		return fmt.Errorf("prepare to revoke the hub's rights: %w", err)
	}
	secrets := []string{AgentJoinSecret, AgentName}
	if r.bare {
		secrets = append(secrets, AccountName) // Never filled in, so nobody is using it.
	}
	for _, name := range secrets {
		if err := core.Secrets(Namespace).Delete(ctx, name, now); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete Secret %s/%s: %w", Namespace, name, err)
		}
	}
	if err := r.releaseNamespace(ctx); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("release namespace %s: %w", Namespace, err)
	}
	if err := rbac.ClusterRoleBindings().Delete(ctx, RoleName, now); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete ClusterRoleBinding %s: %w", RoleName, err)
	}
	// These grant nothing now, and only a caller with rights of its own can still delete them.
	_ = rbac.ClusterRoles().Delete(ctx, RoleName, now)
	_ = core.ServiceAccounts(Namespace).Delete(ctx, AccountName, now)
	return nil
}

func (r *Release) chainToBinding(ctx context.Context) error {
	binding, err := r.kube.RbacV1().ClusterRoleBindings().Get(ctx, RoleName, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRoleBinding", Name: RoleName, UID: binding.UID},
	}}})
	if err != nil {
		return err
	}
	if _, err := r.kube.RbacV1().ClusterRoles().Patch(ctx, RoleName, types.MergePatchType, patch, metav1.PatchOptions{}); client.IgnoreNotFound(err) != nil {
		return err
	}
	if _, err := r.kube.CoreV1().ServiceAccounts(Namespace).Patch(ctx, AccountName, types.MergePatchType, patch, metav1.PatchOptions{}); client.IgnoreNotFound(err) != nil {
		return err
	}
	_, err = r.kube.AppsV1().Deployments(Namespace).Patch(ctx, AgentName, types.MergePatchType, patch, metav1.PatchOptions{})
	return client.IgnoreNotFound(err)
}

func (r *Release) releaseNamespace(ctx context.Context) error {
	if r.namespace == nil {
		return nil
	}
	namespaces := r.kube.CoreV1().Namespaces()
	remove := r.madeNamespace() && len(r.Strangers) == 0
	// The claim goes first, so that a namespace that is slow to end keeps no hub out.
	released := r.namespace.DeepCopy()
	Claim{}.writeOn(released)
	if !remove {
		delete(released.Annotations, createdAnnotation)
	}
	if _, err := namespaces.Update(ctx, released, metav1.UpdateOptions{}); err != nil || !remove {
		return err
	}
	if released.DeletionTimestamp == nil {
		if err := namespaces.Delete(ctx, Namespace, *metav1.NewPreconditionDeleteOptions(string(released.UID))); err != nil {
			return err
		}
	}
	if !r.bare {
		return nil
	}
	// It would stay Terminating for ever, and the cluster could never join again.
	ending, err := namespaces.Get(ctx, Namespace, metav1.GetOptions{})
	if err != nil || ending.UID != released.UID {
		return err
	}
	ending.Spec.Finalizers = nil
	_, err = namespaces.Finalize(ctx, ending, metav1.UpdateOptions{})
	return err
}
