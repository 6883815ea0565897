package member

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

const (
	// ReasonBlocked on the Leaving condition means that the member cannot be cleaned just now.
	ReasonBlocked = "CleanupBlocked"
	// ReasonRevoking on the Leaving condition means that the last, self-revoking steps have begun.
	ReasonRevoking = "RevokingAccess"
	// NamespaceKept starts that condition's message when the system namespace is not ours alone.
	NamespaceKept = "Namespace " + access.Namespace + " stays in the member, because it holds "
)

// withdrawn reports whether no controller has any more business in the member.
func withdrawn(cluster *corev1alpha1.FederatedCluster) bool {
	return cluster.DeletionTimestamp != nil && !slices.Contains(cluster.Finalizers, corev1alpha1.CascadingDeleteFinalizer)
}

// mustLeave waits for third parties' finalizers too, which may need the hub's access.
func (m *monitor) mustLeave() bool {
	cluster := m.cluster.Load()
	return cluster.DeletionTimestamp != nil && slices.Equal(cluster.Finalizers, []string{corev1alpha1.FederatedClusterFinalizer})
}

func (m *monitor) claimed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.findings.claimed || m.cluster.Load().Status.JoinPerformed
}

// leaveUnclaimed lets a member go at once if there is nothing of ours in it, or nothing left.
func (m *monitor) leaveUnclaimed(ctx context.Context) (done bool, err error) {
	if !slices.Contains(m.cluster.Load().Finalizers, corev1alpha1.FederatedClusterFinalizer) {
		if !withdrawn(m.cluster.Load()) {
			return false, nil
		}
		m.unlink()
		return true, nil
	}
	if m.claimed() {
		return false, nil
	}
	m.unlink()
	if m.claimed() { // It was just then joining.
		return false, nil
	}
	// No copy can be there either.
	return true, m.removeFinalizers(ctx)
}

func (m *monitor) removeFinalizers(ctx context.Context) error {
	return client.IgnoreNotFound(m.edit(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		controllerutil.RemoveFinalizer(cluster, corev1alpha1.FederatedClusterFinalizer)
		controllerutil.RemoveFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer)
	}))
}

// leave makes one attempt at cleaning the member. probed is how its health check went.
func (l *link) leave(ctx context.Context, probed error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	m, err := l.monitor, probed
	if err == nil {
		err = l.release(ctx)
	}
	// Once the last steps have begun, being shut out means that they worked.
	revoking := conditionOf(m.cluster.Load().Status, ConditionLeaving).Reason == ReasonRevoking
	if revoking && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)) {
		err = nil
	}
	switch {
	case err == nil:
		// The token goes after the work that needs it. Storing that starts a new link, which must not cancel the rest.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		if err = m.removeFinalizers(ctx); err == nil && l.settings.accountToken != "" {
			err = client.IgnoreNotFound(l.storeToken(ctx, ""))
		}
		if err != nil && !apierrors.IsConflict(err) {
			m.log.Error(err, "Cannot finish removing the member")
		}
	case !revoking && !errors.Is(ctx.Err(), context.Canceled) && !apierrors.IsConflict(err):
		why := "it fails its health check" // Ready has the details, and keeps them from flapping.
		if probed == nil {
			why = newFailure(ReasonBlocked, err).message
		}
		m.report(metav1.Condition{Type: string(ConditionLeaving), Status: metav1.ConditionTrue, Reason: ReasonBlocked, Message: fmt.Sprintf(
			"The hub cannot clean up the member: %s. To give up on it, run: flotilla unjoin %s --force", why, m.name)})
	}
}

func (l *link) release(ctx context.Context) error {
	m := l.monitor
	bid := m.bid()
	id, err := access.ClusterID(ctx, l.conn.kube)
	if err != nil || bid.ClusterID != "" && id != bid.ClusterID {
		return err // Another cluster at this address holds nothing of ours.
	}
	kinds, err := NamespacedKinds(ctx, m.fleet.reader)
	if err != nil {
		return err
	}
	plan, err := access.PlanRelease(ctx, l.conn.config, bid.Claim, kinds)
	if err != nil || plan == nil {
		return err
	}

	text := "The hub is removing its claim and its rights from the member."
	if len(plan.Strangers) > 0 {
		text = NamespaceKept + message.List(plan.Strangers, ", ", 3) + "."
		m.event(corev1.EventTypeWarning, "NamespaceReleased", text)
	}
	m.report(metav1.Condition{Type: string(ConditionLeaving), Status: metav1.ConditionTrue, Reason: ReasonRevoking, Message: text})
	if err := m.publish(ctx); err != nil {
		return err
	}
	return plan.Run(ctx)
}

// NamespacedKinds lists the configured types that a namespace can hold.
func NamespacedKinds(ctx context.Context, hub client.Reader) ([]schema.GroupVersionResource, error) {
	var configs corev1alpha1.FederatedTypeConfigList
	if err := hub.List(ctx, &configs); err != nil {
		return nil, fmt.Errorf("list type configs: %w", err)
	}
	var kinds []schema.GroupVersionResource
	for _, config := range configs.Items {
		if t := config.Spec.SourceType; t.Scope == "Namespaced" {
			kinds = append(kinds, schema.GroupVersionResource{Group: t.Group, Version: t.Version, Resource: t.PluralName})
		}
	}
	return kinds, nil
}
