package member

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// ensureMetadata adds the finalizers, and ties the name to the cluster's ID once that is known.
func (m *monitor) ensureMetadata(ctx context.Context) error {
	id := m.claimedID()
	_, _, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		controllerutil.AddFinalizer(cluster, corev1alpha1.FederatedClusterFinalizer)
		controllerutil.AddFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer)
		if id != "" && cluster.Annotations[access.ClusterIDAnnotation] == "" && !health.IsSandbox(cluster) {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, access.ClusterIDAnnotation, id)
		}
	})
	return err
}

// update writes the FederatedCluster if change changes it. change may touch the status or the rest, but not both.
func (m *monitor) update(ctx context.Context, change func(*corev1alpha1.FederatedCluster)) (before, after *corev1alpha1.FederatedCluster, err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	before = m.cluster()
	after = before.DeepCopy()
	change(after)
	switch {
	case !equality.Semantic.DeepEqual(before.ObjectMeta, after.ObjectMeta), !equality.Semantic.DeepEqual(before.Spec, after.Spec):
		err = m.fleet.options.Client.Update(ctx, after)
	case !equality.Semantic.DeepEqual(before.Status, after.Status):
		err = m.fleet.options.Client.Status().Update(ctx, after)
	default:
		return before, before, nil
	}
	if err != nil {
		return nil, nil, fmt.Errorf("update FederatedCluster %s: %w", m.name, err)
	}
	// The write stands even if the wait fails: a stale cache then costs the next one a conflict.
	_ = m.fleet.clusters.WaitFor(ctx, after)
	return before, after, nil
}

// publish stores what has been observed, unless it is stored already.
func (m *monitor) publish(ctx context.Context) error {
	m.publishing.Lock()
	defer m.publishing.Unlock()
	observed := m.snapshot()
	wasUnreachable := conditionOf(m.cluster().Status, corev1alpha1.ClusterReady).Reason == corev1alpha1.ClusterNotReachableReason
	if wasUnreachable && observed.checked && observed.failure == nil {
		m.fleet.recovering.Lock()
		defer m.fleet.recovering.Unlock()
		if err := m.restartFailoverClocks(ctx); err != nil {
			return err
		}
	}
	before, after, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		// The copy keeps the reply from being decoded into what the observation shares.
		new(observed.apply(cluster.Status, time.Now())).DeepCopyInto(&cluster.Status)
		// The cache shows the pause before the gate is asked, so no write can start after it has answered.
		applyPause(cluster, m.gate.idle(), time.Now())
	})
	if err != nil {
		return err
	}
	if c := m.connection.Load(); c != nil && observed.failure != nil && !after.IsReady() {
		c.endSessionIfFailing()
	}
	if c := m.connection.Load(); c != nil && before.IsPaused() && !after.IsPaused() {
		c.checkSoon()
	}
	m.recordTransition(before, after)
	m.recordPause(before, after)
	return nil
}

// restartFailoverClocks runs before this member is shown as Ready again. If it was the hub that was
// cut off, the first member to return would otherwise inherit the workloads of all the others.
func (m *monitor) restartFailoverClocks(ctx context.Context) error {
	others := slices.DeleteFunc(m.fleet.all(), func(other *monitor) bool { return other == m })
	var clusters []*corev1alpha1.FederatedCluster
	for _, other := range others {
		clusters = append(clusters, other.cluster())
	}
	for _, i := range health.CutOffWith(m.cluster(), clusters) {
		if _, _, err := others[i].update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
			if ready := cluster.Condition(corev1alpha1.ClusterReady); ready != nil && ready.Status != corev1.ConditionTrue {
				ready.LastTransitionTime = metav1.Now().Rfc3339Copy()
			}
		}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// recordTransition makes one event when a member joins, is refused, or changes its readiness or that of its nodes.
func (m *monitor) recordTransition(before, after *corev1alpha1.FederatedCluster) {
	joined, ready := conditionOf(after.Status, corev1alpha1.ClusterJoined), conditionOf(after.Status, corev1alpha1.ClusterReady)
	joinedChanged := joined.Reason != conditionOf(before.Status, corev1alpha1.ClusterJoined).Reason
	readyChanged := after.IsJoined() && ready.Reason != conditionOf(before.Status, corev1alpha1.ClusterReady).Reason
	switch {
	case joinedChanged && after.IsJoined():
		m.event(corev1.EventTypeNormal, "JoinClusterSuccess", joined.Message)
	case joinedChanged && joined.Reason == corev1alpha1.ClusterUnjoinableReason:
		m.event(corev1.EventTypeWarning, joined.Reason, joined.Message)
	case readyChanged && (after.IsReady() || ready.Reason == ReasonReplaced):
		m.event(corev1.EventTypeNormal, ready.Reason, ready.Message)
	case readyChanged:
		m.event(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	switch nodes := conditionOf(after.Status, corev1alpha1.ClusterNodesReady); {
	case health.LacksReadyNodes(before) == health.LacksReadyNodes(after):
	case nodes.Status == corev1.ConditionFalse:
		m.event(corev1.EventTypeWarning, nodes.Reason, nodes.Message)
	case nodes.Status == corev1.ConditionTrue:
		m.event(corev1.EventTypeNormal, nodes.Reason, nodes.Message)
	}
}

func (m *monitor) event(eventType, reason, message string) {
	m.log.Info(message, "reason", reason)
	m.fleet.options.Events.Eventf(m.cluster(), nil, eventType, reason, "Monitor", "%s", message)
}
