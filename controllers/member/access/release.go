package access

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const listsAtOnce = 8

// systemObjects lists, as resource/name, what we put in the system namespace.
var systemObjects = []string{
	"serviceaccounts/" + AccountName, "secrets/" + AccountName,
	"deployments/" + AgentName, "secrets/" + AgentName, "secrets/" + AgentJoinSecret,
}

// A ReleasePlan takes a hub's claim and rights out of a cluster.
type ReleasePlan struct {
	// Unmanaged lists, as resource/name, other people's objects in the system namespace, which is then kept.
	Unmanaged []string

	kube      kubernetes.Interface
	namespace *corev1.Namespace
	// noControllers means that the cluster runs no controller manager to finish a deletion.
	noControllers bool
}

// PlanRelease changes nothing. It returns nil if another membership has claimed
// the cluster.
func PlanRelease(ctx context.Context, config *rest.Config, claim Claim) (*ReleasePlan, error) {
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
	if held := ClaimOn(namespace); (held.HubID != "" || held.UID != "") && !claim.matches(held) {
		return nil, nil
	}
	plan := &ReleasePlan{kube: kube, namespace: namespace}
	if !plan.createdNamespace() {
		return plan, nil
	}

	// Controllers give every namespace a default service account, so a cluster without one in kube-system runs none.
	_, err = kube.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(ctx, "default", metav1.GetOptions{})
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	plan.noControllers = err != nil
	kinds, unreadable, err := inventory.ContentKinds(ctx, kube.Discovery())
	if err != nil {
		return nil, fmt.Errorf("list the member's kinds: %w", err)
	}
	found := make([][]string, len(kinds))
	var lists errgroup.Group
	lists.SetLimit(listsAtOnce)
	for i, kind := range kinds {
		lists.Go(func() error {
			found[i] = plan.findUnmanaged(ctx, objects, kind, kinds)
			return nil
		})
	}
	_ = lists.Wait() // A list that fails is in found.
	plan.Unmanaged = slices.Sorted(slices.Values(slices.Concat(found...)))
	for _, api := range unreadable {
		plan.Unmanaged = append(plan.Unmanaged, api+" (unreadable)")
	}
	return plan, ctx.Err()
}

// findUnmanaged names other people's objects of one kind in the system namespace. namespaced are all the kinds that it can hold.
func (r *ReleasePlan) findUnmanaged(ctx context.Context, objects metadata.Interface, kind corev1alpha1.APIResource, namespaced []corev1alpha1.APIResource) (names []string) {
	list, err := objects.Resource(kind.GVR()).Namespace(Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		// Objects that cannot be listed may exist, so the namespace stays.
		return []string{kind.PluralName + " (unreadable)"}
	}
	// An owner in the namespace counts for what it owns.
	isOutside := func(owner metav1.OwnerReference) bool {
		ownerKind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		return !slices.ContainsFunc(namespaced, func(k corev1alpha1.APIResource) bool { return k.GVK().GroupKind() == ownerKind })
	}
	for _, object := range list.Items {
		name, ref := kind.PluralName+"/"+object.Name, resource.Ref{GroupKind: kind.GVK().GroupKind(), Namespace: Namespace, Name: object.Name}
		standsAlone := len(object.OwnerReferences) == 0 || slices.ContainsFunc(object.OwnerReferences, isOutside)
		if standsAlone && !slices.Contains(systemObjects, name) && !resource.Provided(ref, &object, r.namespace) {
			names = append(names, name)
		}
	}
	return names
}

func (r *ReleasePlan) createdNamespace() bool {
	return r.namespace != nil && r.namespace.Annotations[createdAnnotation] == "true"
}

// Run carries the plan out. The caller may be using the very account that it
// revokes, so the binding goes last and takes the rest with it.
func (r *ReleasePlan) Run(ctx context.Context) error {
	core, rbac, now := r.kube.CoreV1(), r.kube.RbacV1(), metav1.DeleteOptions{}
	if err := r.setBindingAsOwner(ctx); err != nil {
		return fmt.Errorf("prepare to revoke the hub's rights: %w", err)
	}
	secrets := []string{AgentJoinSecret, AgentName}
	if r.noControllers {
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
	// The role and the account grant nothing now. If the caller was that account, it is refused, and they are garbage collected.
	_ = rbac.ClusterRoles().Delete(ctx, RoleName, now)
	_ = core.ServiceAccounts(Namespace).Delete(ctx, AccountName, now)
	return nil
}

// setBindingAsOwner has the garbage collector delete the role, the account and the agent with the binding.
func (r *ReleasePlan) setBindingAsOwner(ctx context.Context) error {
	binding, err := r.kube.RbacV1().ClusterRoleBindings().Get(ctx, RoleName, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	patch := fmt.Appendf(nil, `{"metadata": {"ownerReferences": [{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "name": %q, "uid": %q}]}}`, RoleName, binding.UID)
	_, roleErr := r.kube.RbacV1().ClusterRoles().Patch(ctx, RoleName, types.MergePatchType, patch, metav1.PatchOptions{})
	_, accountErr := r.kube.CoreV1().ServiceAccounts(Namespace).Patch(ctx, AccountName, types.MergePatchType, patch, metav1.PatchOptions{})
	_, agentErr := r.kube.AppsV1().Deployments(Namespace).Patch(ctx, AgentName, types.MergePatchType, patch, metav1.PatchOptions{})
	return cmp.Or(client.IgnoreNotFound(roleErr), client.IgnoreNotFound(accountErr), client.IgnoreNotFound(agentErr))
}

func (r *ReleasePlan) releaseNamespace(ctx context.Context) error {
	if r.namespace == nil {
		return nil
	}
	namespaces := r.kube.CoreV1().Namespaces()
	remove := r.createdNamespace() && len(r.Unmanaged) == 0
	// The claim goes first, so that a namespace that is slow to terminate holds no claim.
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
	if !r.noControllers {
		return nil
	}
	// With no controller to finalize it, the namespace would stay Terminating, and the cluster could never join again.
	ending, err := namespaces.Get(ctx, Namespace, metav1.GetOptions{})
	if err != nil || ending.UID != released.UID {
		return err
	}
	ending.Spec.Finalizers = nil
	_, err = namespaces.Finalize(ctx, ending, metav1.UpdateOptions{})
	return err
}
