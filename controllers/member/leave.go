package member

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

const (
	// ReasonBlocked on the Leaving condition means that the member cannot be cleaned just now.
	ReasonBlocked = "CleanupBlocked"
	// ReasonRevoking on the Leaving condition means that the hub has begun to remove its own rights.
	ReasonRevoking = "RevokingAccess"
	// NamespaceKept starts that condition's message when the system namespace is not ours alone.
	NamespaceKept = "Namespace " + access.Namespace + " stays in the member, because it holds "
)

// controllersDone reports whether the member is leaving, and no controller has any more work in it.
func controllersDone(cluster *corev1alpha1.FederatedCluster) bool {
	return cluster.DeletionTimestamp != nil && !slices.Contains(cluster.Finalizers, corev1alpha1.CascadingDeleteFinalizer)
}

// mustCleanUp reports whether only our finalizer holds the member. The owners of other finalizers may need the hub's access.
func mustCleanUp(cluster *corev1alpha1.FederatedCluster) bool {
	return cluster.DeletionTimestamp != nil && slices.Equal(cluster.Finalizers, []string{corev1alpha1.FederatedClusterFinalizer})
}

// finishIfNothingToClean disconnects a leaving member that has been cleaned, or was never claimed.
func (m *monitor) finishIfNothingToClean(ctx context.Context) (done bool, err error) {
	cluster := m.cluster()
	cleaned := !slices.Contains(cluster.Finalizers, corev1alpha1.FederatedClusterFinalizer)
	if (cleaned && !controllersDone(cluster)) || (!cleaned && m.claimed()) {
		return false, nil
	}
	m.disconnect()
	if cleaned || m.claimed() { // The connection may have made its claim just now.
		return cleaned, nil
	}
	// A cluster that was never claimed holds no copies either.
	return true, m.removeFinalizers(ctx)
}

func (m *monitor) removeFinalizers(ctx context.Context) error {
	_, _, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		controllerutil.RemoveFinalizer(cluster, corev1alpha1.FederatedClusterFinalizer)
		controllerutil.RemoveFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer)
	})
	return client.IgnoreNotFound(err)
}

// leave makes one attempt at cleaning the member. probeErr is the result of its health check.
func (c *connection) leave(ctx context.Context, probeErr error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	m, err := c.monitor, probeErr
	if err == nil {
		err = c.release(asClaimWrite(ctx))
	}
	// Once the hub has begun to revoke its own rights, a rejection means that it has succeeded.
	revoking := conditionOf(m.cluster().Status, ConditionLeaving).Reason == ReasonRevoking
	if revoking && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)) {
		err = nil
	}
	switch {
	case err == nil:
		// Either write ends this connection, which must not cancel the other.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		err = m.reportProblem(ctx, removalReporter, "RemovalFailed", "The member has been cleaned up, but cannot be removed", m.removeFinalizers(ctx))
		if err == nil && c.settings.accountToken != "" {
			if err := c.storeToken(ctx, ""); client.IgnoreNotFound(err) != nil {
				m.log.Error(err, "Cannot erase the revoked token from the member's Secret")
			}
		}
	case !revoking && !errors.Is(ctx.Err(), context.Canceled) && !apierrors.IsConflict(err):
		why := "it fails its health check" // Ready has the details, and keeps them from flapping.
		if probeErr == nil {
			why = newFailure(ReasonBlocked, err).message
		}
		m.setCondition(metav1.Condition{Type: string(ConditionLeaving), Status: metav1.ConditionTrue, Reason: ReasonBlocked, Message: fmt.Sprintf(
			"The hub cannot clean up the member: %s. To give up on it, run: flotilla unjoin %s --force", why, m.name)})
	}
}

func (c *connection) release(ctx context.Context) error {
	m := c.monitor
	request := m.claimRequest()
	identity, _, err := access.Identify(ctx, c.kube)
	if access.IsOtherCluster(err) || (err == nil && request.ClusterID != "" && identity.ClusterID != request.ClusterID) {
		return nil // Another cluster at this address holds nothing of ours.
	}
	if err != nil {
		return err
	}
	if identity.Claim.UID == m.uid {
		m.observeClaim(identity.Claim)
	}
	if m.paused() {
		return ErrPaused
	}
	plan, err := access.PlanRelease(ctx, c.config, request.Claim)
	if err != nil || plan == nil {
		return err
	}

	text := "The hub is removing its claim and its rights from the member."
	if len(plan.Unmanaged) > 0 {
		text = NamespaceKept + message.List(plan.Unmanaged, ", ", 3) + "."
		m.event(corev1.EventTypeWarning, "NamespaceReleased", text)
	}
	m.setCondition(metav1.Condition{Type: string(ConditionLeaving), Status: metav1.ConditionTrue, Reason: ReasonRevoking, Message: text})
	if err := m.publish(ctx); err != nil {
		return err
	}
	return plan.Run(ctx)
}
