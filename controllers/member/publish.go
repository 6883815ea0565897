package member

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// together is how far apart two members can turn unready from one cause.
const together = 20 * time.Second

// mark adds the finalizers, and ties the name to the cluster once that is known.
func (m *monitor) mark(ctx context.Context) error {
	m.mu.Lock()
	id := m.clusterID
	m.mu.Unlock()
	return m.edit(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		controllerutil.AddFinalizer(cluster, corev1alpha1.FederatedClusterFinalizer)
		controllerutil.AddFinalizer(cluster, corev1alpha1.CascadingDeleteFinalizer)
		if id != "" && cluster.Annotations[access.ClusterIDAnnotation] == "" && !IsSandbox(cluster) {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, access.ClusterIDAnnotation, id)
		}
	})
}

// edit writes the object's metadata if change changes it.
func (m *monitor) edit(ctx context.Context, change func(*corev1alpha1.FederatedCluster)) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	stored := m.cluster.Load()
	next := stored.DeepCopy()
	change(next)
	if equality.Semantic.DeepEqual(stored.ObjectMeta, next.ObjectMeta) {
		return nil
	}
	if err := m.fleet.client.Update(ctx, next); err != nil {
		return fmt.Errorf("update FederatedCluster %s: %w", m.name, err)
	}
	m.remember(next)
	return nil
}

// report takes effect at the next publish.
func (m *monitor) report(c metav1.Condition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.findings.reported[c.Type] == c {
		return
	}
	// Copies of the findings are read without the lock.
	reported := map[string]metav1.Condition{}
	maps.Copy(reported, m.findings.reported)
	reported[c.Type] = c
	m.findings.reported = reported
	m.learned.raise()
}

// publish stores the findings, unless they are stored already.
func (m *monitor) publish(ctx context.Context) error {
	found, cluster := m.gather(), m.cluster.Load()
	if found.answered && found.failure == nil && conditionOf(cluster.Status, corev1alpha1.ClusterReady).Reason == corev1alpha1.ClusterNotReachableReason {
		m.fleet.returning.Lock()
		defer m.fleet.returning.Unlock()
		if err := m.excuseOthers(ctx); err != nil {
			return err
		}
	}
	before, after, err := m.writeStatus(ctx, func(stored corev1alpha1.FederatedClusterStatus) corev1alpha1.FederatedClusterStatus {
		return m.gather().apply(stored, time.Now())
	})
	if err != nil {
		return err
	}
	if l := m.link.Load(); l != nil && found.failure != nil && !isTrue(after.Status, corev1alpha1.ClusterReady) {
		l.endSessionIfFailing()
	}
	m.announce(before, after)
	return nil
}

func (m *monitor) writeStatus(ctx context.Context, next func(corev1alpha1.FederatedClusterStatus) corev1alpha1.FederatedClusterStatus) (before, after *corev1alpha1.FederatedCluster, err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	before = m.cluster.Load()
	status := next(before.Status)
	if equality.Semantic.DeepEqual(before.Status, status) {
		return before, before, nil
	}
	after = before.DeepCopy()
	status.DeepCopyInto(&after.Status)
	if err := m.fleet.client.Status().Update(ctx, after); err != nil {
		return nil, nil, fmt.Errorf("update the status of FederatedCluster %s: %w", m.name, err)
	}
	m.remember(after)
	return before, after, nil
}

// excuseOthers runs before a member is shown to be back. If all fell silent
// together, it was the hub that lost its link, and the first to return would
// inherit everyone's workloads. So the others' failover clocks start again.
func (m *monitor) excuseOthers(ctx context.Context) error {
	var others []*monitor
	var clusters []*corev1alpha1.FederatedCluster
	for _, other := range m.fleet.all() {
		if other != m {
			others, clusters = append(others, other), append(clusters, other.cluster.Load())
		}
	}
	for _, i := range excused(m.cluster.Load(), clusters) {
		if _, _, err := others[i].writeStatus(ctx, restartClock); err != nil {
			return err
		}
	}
	return nil
}

// excused returns the indexes of those others that fell silent with the member
// that is first to return. Sandboxes need no link, and so prove nothing.
func excused(returning *corev1alpha1.FederatedCluster, others []*corev1alpha1.FederatedCluster) []int {
	if IsSandbox(returning) || !isTrue(returning.Status, corev1alpha1.ClusterJoined) {
		return nil
	}
	since := conditionOf(returning.Status, corev1alpha1.ClusterReady).LastTransitionTime
	var indexes []int
	for i, other := range others {
		switch ready := conditionOf(other.Status, corev1alpha1.ClusterReady); {
		case IsSandbox(other):
		case ready.Status == corev1.ConditionTrue:
			return nil
		case ready.Reason == corev1alpha1.ClusterNotReachableReason && ready.LastTransitionTime.Sub(since.Time).Abs() <= together:
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func restartClock(stored corev1alpha1.FederatedClusterStatus) corev1alpha1.FederatedClusterStatus {
	status := *stored.DeepCopy()
	for i, c := range status.Conditions {
		if c.Type == corev1alpha1.ClusterReady && c.Status != corev1.ConditionTrue {
			status.Conditions[i].LastTransitionTime = metav1.Now().Rfc3339Copy()
		}
	}
	return status
}

// announce makes one event for each change that a person would want to hear of.
func (m *monitor) announce(before, after *corev1alpha1.FederatedCluster) {
	wasJoined, joined := conditionOf(before.Status, corev1alpha1.ClusterJoined), conditionOf(after.Status, corev1alpha1.ClusterJoined)
	wasReady, ready := conditionOf(before.Status, corev1alpha1.ClusterReady), conditionOf(after.Status, corev1alpha1.ClusterReady)
	switch {
	case joined.Reason != wasJoined.Reason && joined.Status == corev1.ConditionTrue:
		m.event(corev1.EventTypeNormal, "JoinClusterSuccess", joined.Message)
	case joined.Reason != wasJoined.Reason && joined.Reason == corev1alpha1.ClusterUnjoinableReason:
		m.event(corev1.EventTypeWarning, corev1alpha1.ClusterUnjoinableReason, joined.Message)
	case ready.Reason == wasReady.Reason || joined.Status != corev1.ConditionTrue:
	case ready.Status == corev1.ConditionTrue:
		m.event(corev1.EventTypeNormal, ready.Reason, ready.Message)
	default:
		m.event(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
}

func (m *monitor) event(kind, reason, message string) {
	m.log.Info(message, "reason", reason)
	m.fleet.events.Eventf(m.cluster.Load(), nil, kind, reason, "Monitor", "%s", message)
}
