package joining

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// ForcePatience is how long a forced unjoin lets a member that still answers be cleaned.
const ForcePatience = 10 * time.Second

// Leaving says how a member leaves.
type Leaving struct {
	Name                string
	DeleteCopies, Force bool
}

// Left is the outcome of an unjoin.
type Left struct {
	Name string `json:"name"`
	// WasMember is false if there was nothing to do, as when an unjoin is repeated.
	WasMember bool `json:"wasMember"`
	// Copies are the objects from the hub that remain in the cluster, as far as the hub knows.
	Copies []string `json:"copies,omitempty"`
	// Access is what the hub could not take out of the cluster.
	Access []string `json:"access,omitempty"`
	// Note says why the system namespace was kept, if it was.
	Note string `json:"note,omitempty"`
}

// Unjoin returns once the member is gone from the hub.
func Unjoin(ctx context.Context, hub Hub, how Leaving) (Left, error) {
	left := Left{Name: how.Name}
	cluster, err := find(ctx, hub, how.Name)
	if err != nil {
		return left, err
	}
	if cluster != nil {
		if left, err = unjoin(ctx, hub, cluster, how); err != nil {
			return left, err
		}
	}
	return left, deleteSecrets(ctx, hub, how.Name, "")
}

func unjoin(ctx context.Context, hub Hub, cluster *corev1alpha1.FederatedCluster, how Leaving) (left Left, err error) {
	left = Left{Name: how.Name, WasMember: true}
	if member.IsSandbox(cluster) && cluster.DeletionTimestamp == nil {
		return left, fmt.Errorf("member %s is a sandbox, and its KinkCluster would join it again. Set spec.join to false there, or delete the KinkCluster", how.Name)
	}
	if why := unreachable(cluster); why != nil && !how.Force {
		return left, why
	}
	if left.Copies, err = copiesIn(ctx, hub, how.Name); err != nil {
		return left, err
	}
	// Where another cluster answers, or an earlier unjoin has let the copies go, the hub cleans nothing.
	replaced := cluster.Condition(corev1alpha1.ClusterReady) != nil && cluster.Condition(corev1alpha1.ClusterReady).Reason == member.ReasonIdentityChanged
	empties := how.DeleteCopies && cluster.IsJoined() && !replaced &&
		(cluster.DeletionTimestamp == nil || slices.Contains(cluster.Finalizers, corev1alpha1.CascadingDeleteFinalizer))
	if cluster, err = edit(ctx, hub, cluster, func(cluster *corev1alpha1.FederatedCluster) {
		delete(cluster.Annotations, corev1alpha1.CascadingDeleteAnnotation)
		if how.DeleteCopies {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, corev1alpha1.CascadingDeleteAnnotation, "true")
		}
	}); err != nil {
		return left, client.IgnoreNotFound(err)
	}

	waiting := ctx
	if how.Force {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, ForcePatience)
		defer cancel()
	}
	last, err := deleteAndWait(waiting, hub, cluster)
	if leaving := last.Condition(member.ConditionLeaving); leaving != nil && strings.HasPrefix(leaving.Message, member.NamespaceKept) {
		left.Note = leaving.Message
	}
	if empties && (err == nil || !slices.Contains(last.Finalizers, corev1alpha1.CascadingDeleteFinalizer)) {
		left.Copies = nil
	}
	if err == nil && !replaced || err != nil && !how.Force {
		return left, err
	}

	left.Access = []string{"namespace/" + access.Namespace}
	if cluster.Spec.UseServiceAccountToken || cluster.Spec.Connection == corev1alpha1.ConnectionAgent {
		left.Access = append(left.Access, "clusterrolebinding/"+access.RoleName, "clusterrole/"+access.RoleName)
	}
	return left, remove(ctx, hub, cluster)
}

// unreachable is nil unless the member needs cleaning and cannot be reached for it.
func unreachable(cluster *corev1alpha1.FederatedCluster) error {
	ready, leaving := cluster.Condition(corev1alpha1.ClusterReady), cluster.Condition(member.ConditionLeaving)
	if !cluster.Status.JoinPerformed || ready == nil || ready.Status != corev1.ConditionUnknown || leaving != nil && leaving.Reason == member.ReasonRevoking {
		return nil
	}
	return fmt.Errorf("the hub cannot reach member %s to clean it up: %s\nBring it back, or give up on it with: flotilla unjoin %[1]s --force", cluster.Name, ready.Message)
}

// deleteAndWait returns the member as it was last seen.
func deleteAndWait(ctx context.Context, hub Hub, cluster *corev1alpha1.FederatedCluster) (*corev1alpha1.FederatedCluster, error) {
	// Not from the object's own version, which the hub may long have compacted.
	changes, err := hub.Watch(ctx, &corev1alpha1.FederatedClusterList{}, client.MatchingFields{"metadata.name": cluster.Name})
	if err != nil {
		return cluster, err
	}
	defer changes.Stop()
	if err := hub.Delete(ctx, cluster.DeepCopy(), client.Preconditions{UID: &cluster.UID}); err != nil {
		return cluster, client.IgnoreNotFound(err)
	}
	for {
		if err := unreachable(cluster); err != nil {
			return cluster, err
		}
		change := <-changes.ResultChan()
		latest, ok := change.Object.(*corev1alpha1.FederatedCluster)
		if !ok {
			return cluster, stillLeaving(cluster)
		}
		if cluster = latest; change.Type == watch.Deleted {
			return cluster, nil
		}
	}
}

func stillLeaving(cluster *corev1alpha1.FederatedCluster) error {
	if leaving := cluster.Condition(member.ConditionLeaving); leaving != nil && leaving.Reason == member.ReasonBlocked {
		return errors.New(leaving.Message)
	}
	return fmt.Errorf("member %s is still leaving, held by %s.\nThe hub carries on. Run the same command to wait again, or add --force",
		cluster.Name, strings.Join(cluster.Finalizers, " and "))
}

// remove deletes a member without waiting for anyone.
func remove(ctx context.Context, hub Hub, cluster *corev1alpha1.FederatedCluster) error {
	err := hub.Delete(ctx, cluster.DeepCopy(), client.Preconditions{UID: &cluster.UID})
	if err == nil {
		_, err = edit(ctx, hub, cluster, func(cluster *corev1alpha1.FederatedCluster) { cluster.Finalizers = nil })
	}
	return client.IgnoreNotFound(err)
}

// copiesIn names the objects that the hub has placed in a member, or has yet to remove from it.
func copiesIn(ctx context.Context, hub Hub, name string) ([]string, error) {
	var namespaced corev1alpha1.FederatedObjectList
	var clusterWide corev1alpha1.ClusterFederatedObjectList
	if err := errors.Join(hub.List(ctx, &namespaced), hub.List(ctx, &clusterWide)); err != nil {
		return nil, fmt.Errorf("list the member's copies: %w", err)
	}
	var copies []string
	add := func(object corev1alpha1.GenericFederatedObject) {
		spec := object.GetSpec()
		placed := slices.Contains(spec.Clusters(), name) ||
			slices.ContainsFunc(spec.Withdrawn, func(w corev1alpha1.Withdrawal) bool { return w.Cluster == name }) ||
			slices.ContainsFunc(spec.Held, func(h corev1alpha1.HeldReplicas) bool { return h.Cluster == name })
		strangers := slices.ContainsFunc(object.GetStatus().Clusters, func(s corev1alpha1.PropagationStatus) bool {
			return s.Cluster == name && s.Status.Occupied()
		})
		if !placed || strangers {
			return
		}
		description := "federatedobject/" + object.GetName()
		if template, err := spec.TemplateObject(); err == nil {
			description = strings.ToLower(template.GetKind()) + "/" + template.GetName()
		}
		if object.GetNamespace() != "" {
			description += " -n " + object.GetNamespace()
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
