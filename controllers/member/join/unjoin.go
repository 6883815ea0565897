package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ForceTimeout is how long a forced unjoin lets a member that still answers be cleaned.
const ForceTimeout = 10 * time.Second

// UnjoinOptions say how a member leaves.
type UnjoinOptions struct {
	Name                string
	DeleteCopies, Force bool
	// IgnoreNotFound accepts an unknown name even if it looks like a typo of a member's.
	IgnoreNotFound bool
}

// UnjoinResult is the outcome of an unjoin.
type UnjoinResult struct {
	Name string `json:"name"`
	// WasMember is false if there was nothing to do, as when an unjoin is repeated.
	WasMember bool `json:"wasMember"`
	// Copies are the objects from the hub that remain in the cluster, as far as the hub knows.
	Copies []string `json:"copies,omitempty"`
	// Kept is what deleting the copies has spared: volume claims and volumes, what the member's own objects use, and what holds either.
	Kept []string `json:"kept,omitempty"`
	// Access is what the hub could not take out of the cluster.
	Access []string `json:"access,omitempty"`
	// Note says why the system namespace was kept, if it was.
	Note string `json:"note,omitempty"`
}

// Unjoin returns once the member is gone from the hub.
func Unjoin(ctx context.Context, hub Client, options UnjoinOptions) (UnjoinResult, error) {
	result := UnjoinResult{Name: options.Name}
	cluster, err := find(ctx, hub, options.Name)
	if err != nil {
		return result, err
	}
	if cluster != nil {
		if result, err = unjoin(ctx, hub, cluster, options); err != nil {
			return result, err
		}
	} else if !options.IgnoreNotFound {
		if err := checkUnknown(ctx, hub, options.Name); err != nil {
			return result, err
		}
	}
	return result, access.DeleteSecrets(ctx, hub, options.Name, "")
}

func unjoin(ctx context.Context, hub Client, cluster *corev1alpha1.FederatedCluster, options UnjoinOptions) (result UnjoinResult, err error) {
	result = UnjoinResult{Name: options.Name, WasMember: true}
	if health.IsSandbox(cluster) && cluster.DeletionTimestamp == nil {
		return result, fmt.Errorf("member %s is a sandbox, and its KinkCluster would join it again. Set spec.join to false there, or delete the KinkCluster", options.Name)
	}
	if why := unreachableError(cluster); why != nil && !options.Force {
		return result, why
	}
	if result.Copies, err = copiesIn(ctx, hub, options.Name); err != nil {
		return result, err
	}
	// Where another cluster answers, or an earlier unjoin has let the copies go, the hub cleans nothing.
	swapped := cluster.Condition(corev1alpha1.ClusterReady) != nil && cluster.Condition(corev1alpha1.ClusterReady).Reason == member.ReasonIdentityChanged
	deletesCopies := options.DeleteCopies && cluster.IsJoined() && !swapped &&
		(cluster.DeletionTimestamp == nil || slices.Contains(cluster.Finalizers, corev1alpha1.CascadingDeleteFinalizer))
	if cluster, err = edit(ctx, hub, cluster, func(cluster *corev1alpha1.FederatedCluster) {
		delete(cluster.Annotations, corev1alpha1.CascadingDeleteAnnotation)
		if options.DeleteCopies {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, corev1alpha1.CascadingDeleteAnnotation, "true")
		}
	}); err != nil {
		return result, client.IgnoreNotFound(err)
	}

	recordUnjoin(ctx, hub, cluster)

	waiting := ctx
	if options.Force {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, ForceTimeout)
		defer cancel()
	}
	last, err := deleteAndWait(waiting, hub, cluster)
	if leaving := last.Condition(member.ConditionLeaving); leaving != nil && strings.HasPrefix(leaving.Message, member.NamespaceKept) {
		result.Note = leaving.Message
	}
	if deletesCopies && (err == nil || !slices.Contains(last.Finalizers, corev1alpha1.CascadingDeleteFinalizer)) {
		result.Copies, result.Kept = nil, strings.FieldsFunc(last.Annotations[resource.KeptAnnotation], func(r rune) bool { return r == '\n' })
	}
	if (err == nil && !swapped) || (err != nil && !options.Force) {
		return result, err
	}

	result.Access = []string{"namespace/" + access.Namespace}
	if cluster.Spec.UseServiceAccountToken || cluster.Spec.Connection == corev1alpha1.ConnectionAgent {
		result.Access = append(result.Access, "clusterrolebinding/"+access.RoleName, "clusterrole/"+access.RoleName)
	}
	return result, remove(ctx, hub, cluster)
}

// unreachableError is nil unless the member needs cleaning and cannot be reached for it, or is paused.
func unreachableError(cluster *corev1alpha1.FederatedCluster) error {
	if cluster.Status.JoinPerformed && cluster.Spec.Pause != nil {
		return fmt.Errorf("member %s is paused, so the hub cannot clean it up\nRun \"flotilla resume %[1]s\" first, or leave it untouched with: flotilla unjoin %[1]s --force", cluster.Name)
	}
	ready, leaving := cluster.Condition(corev1alpha1.ClusterReady), cluster.Condition(member.ConditionLeaving)
	revoking := leaving != nil && leaving.Reason == member.ReasonRevoking
	if !cluster.Status.JoinPerformed || ready == nil || ready.Status != corev1.ConditionUnknown || revoking {
		return nil
	}
	return fmt.Errorf("the hub cannot reach member %s to clean it up: %s\nBring it back, or give up on it with: flotilla unjoin %[1]s --force", cluster.Name, ready.Message)
}

// deleteAndWait returns the member as it was last seen. It watches, because the last status is stored only for a moment.
func deleteAndWait(ctx context.Context, hub Client, cluster *corev1alpha1.FederatedCluster) (*corev1alpha1.FederatedCluster, error) {
	// A busy hub may end a watch at any time.
	err := wait.PollUntilContextCancel(ctx, 10*pollInterval, true, func(ctx context.Context) (gone bool, err error) {
		// The watch starts from now, since the hub may have compacted the object's own version.
		changes, err := hub.Watch(ctx, &corev1alpha1.FederatedClusterList{}, client.MatchingFields{"metadata.name": cluster.Name})
		if err != nil {
			return false, err
		}
		defer changes.Stop()
		if err := hub.Delete(ctx, cluster.DeepCopy(), client.Preconditions{UID: &cluster.UID}); err != nil {
			return true, client.IgnoreNotFound(err)
		}
		for unreachableError(cluster) == nil {
			change := <-changes.ResultChan()
			latest, ok := change.Object.(*corev1alpha1.FederatedCluster)
			if !ok {
				return false, nil
			}
			if cluster = latest; change.Type == watch.Deleted {
				return true, nil
			}
		}
		return false, unreachableError(cluster)
	})
	if err != nil && ctx.Err() != nil {
		err = timeoutError(cluster)
	}
	return cluster, err
}

func timeoutError(cluster *corev1alpha1.FederatedCluster) error {
	if leaving := cluster.Condition(member.ConditionLeaving); leaving != nil && leaving.Reason == member.ReasonBlocked {
		return errors.New(leaving.Message)
	}
	return fmt.Errorf("member %s is still leaving, held by %s.\nThe hub carries on. Run the same command to wait again, or add --force",
		cluster.Name, strings.Join(cluster.Finalizers, " and "))
}

// remove deletes a member without waiting for anyone.
func remove(ctx context.Context, hub Client, cluster *corev1alpha1.FederatedCluster) error {
	err := hub.Delete(ctx, cluster.DeepCopy(), client.Preconditions{UID: &cluster.UID})
	if err == nil {
		_, err = edit(ctx, hub, cluster, func(cluster *corev1alpha1.FederatedCluster) { cluster.Finalizers = nil })
	}
	return client.IgnoreNotFound(err)
}

// copiesIn names the objects that the hub has placed in a member, or has yet to remove from it.
func copiesIn(ctx context.Context, hub Client, name string) ([]string, error) {
	var namespaced corev1alpha1.FederatedObjectList
	var clusterWide corev1alpha1.ClusterFederatedObjectList
	if err := errors.Join(hub.List(ctx, &namespaced), hub.List(ctx, &clusterWide)); err != nil {
		return nil, fmt.Errorf("list the member's copies: %w", err)
	}
	var copies []string
	add := func(object corev1alpha1.GenericFederatedObject) {
		spec := object.GetSpec()
		placed := resource.IsInvolved(spec, name) || slices.ContainsFunc(spec.Held, func(h corev1alpha1.HeldReplicas) bool { return h.Cluster == name })
		if !placed || health.LacksCopy(object, name) {
			return
		}
		source := resource.SourceRef(object)
		description := strings.ToLower(cmp.Or(source.Kind, "FederatedObject")) + "/" + cmp.Or(source.Name, object.GetName())
		if source.Namespace != "" {
			description += " -n " + source.Namespace
		}
		copies = append(copies, description)
	}
	for i := range namespaced.Items {
		add(&namespaced.Items[i])
	}
	for i := range clusterWide.Items {
		add(&clusterWide.Items[i])
	}
	slices.Sort(copies)
	return copies, nil
}
