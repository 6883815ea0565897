package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/controlplane"
)

// createIfMissing creates cluster unless one of its name exists, which is left as it is.
func (s *Sandboxes) createIfMissing(ctx context.Context, cluster *infrav1.KinkCluster) error {
	err := s.client.Get(ctx, client.ObjectKeyFromObject(cluster), &infrav1.KinkCluster{})
	if apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(s.client.Create(ctx, cluster.DeepCopy()))
	}
	if err != nil {
		return fmt.Errorf("create sandbox %s: %w", cluster.Name, err)
	}
	return nil
}

// await creates want if it is missing and, unless it is stopped, waits until it is a
// Ready member whose nodes' capacity the hub knows. Start must be running.
//
// A new sandbox that cannot start is an error. One that has run before is waited
// for, with a line in the log, since it may take a running hub to mend it.
func (s *Sandboxes) await(ctx context.Context, want *infrav1.KinkCluster) error {
	var last *blocker
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		cluster := s.clusters.Get(client.ObjectKeyFromObject(want))
		if cluster == nil {
			return false, s.createIfMissing(ctx, want)
		}
		p, err := splitBlocker(s.checkReady(ctx, cluster, want.Labels))
		if p != nil && !p.transient() && (last == nil || *p != *last) {
			if !cluster.Status.Ready {
				return false, fmt.Errorf("%s: %w", p.reason, p)
			}
			s.options.Log.Error(p, "Waiting for a sandbox that cannot start", "sandbox", want.Name, "reason", p.reason)
		}
		last = p
		return p == nil, err
	})
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && last != nil:
		return fmt.Errorf("sandbox %s is not ready (%s): %w", want.Name, last.message, err)
	}
	return fmt.Errorf("sandbox %s is not ready: %w", want.Name, err)
}

// checkReady returns a blocker until the sandbox is as ready as its spec lets it be.
func (s *Sandboxes) checkReady(ctx context.Context, cluster *infrav1.KinkCluster, memberLabels labels.Set) error {
	s.mu.Lock()
	blocked := s.blockers[cluster.UID]
	s.mu.Unlock()
	paused := meta.IsStatusConditionTrue(cluster.Status.Conditions, infrav1.PausedCondition)
	plane := s.plane(cluster.UID)
	switch {
	case capi.ManagedElsewhere(cluster), paused && (!cluster.Status.Ready || readyReason(cluster.Status.Conditions) == infrav1.StoppedReason):
		return nil
	case cluster.DeletionTimestamp != nil && !paused:
		return blockedf(infrav1.DeletingReason, "it is being deleted")
	case cluster.Spec.Stopped && !paused:
		return nil
	case paused && plane != nil:
	case blocked != nil:
		return blocked
	case plane == nil || !meta.IsStatusConditionTrue(cluster.Status.Conditions, infrav1.ReadyCondition):
		return blockedf(infrav1.StartingReason, "its control plane is starting")
	}
	if err := s.checkNodesReady(cluster, plane, paused); err != nil || !ptr.Deref(cluster.Spec.Join, true) {
		return err
	}

	var joined corev1alpha1.FederatedCluster
	if err := s.client.Get(ctx, client.ObjectKey{Name: cluster.Spec.MemberName}, &joined); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, kind := range []corev1alpha1.ClusterConditionType{corev1alpha1.ClusterJoined, corev1alpha1.ClusterReady} {
		if condition := joined.Condition(kind); condition == nil {
			return blockedf(infrav1.StartingReason, "its member is not %s yet", kind)
		} else if condition.Status != corev1.ConditionTrue {
			return blockedf(infrav1.StartingReason, "its member is not %s: %s", kind, condition.Message)
		}
	}
	if !memberLabels.AsSelector().Matches(labels.Set(joined.Labels)) {
		return blockedf(infrav1.StartingReason, "its member lacks the labels")
	}
	nodes, err := plane.Server.Informers().Core().V1().Nodes().Lister().List(labels.Everything())
	if want := len(slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !inventory.TakesPods(node) })); err == nil && ptr.Deref(joined.Status.Resources.SchedulableNodes, 0) != int64(want) {
		return blockedf(infrav1.StartingReason, "its member does not report its %d nodes yet", want)
	}
	return err
}

func (s *Sandboxes) checkNodesReady(cluster *infrav1.KinkCluster, plane *controlplane.Plane, paused bool) error {
	for _, group := range cluster.Spec.MachineGroups {
		for _, name := range groupMachines(cluster, group) {
			machine := cmp.Or(s.machines.Get(client.ObjectKey{Namespace: cluster.Namespace, Name: name}), &infrav1.KinkMachine{})
			// A machine that is stopped, paused or refused is as far as it will get.
			node := nodeFor(machine.DeepCopy())
			if report := plane.Kubelet.Report(name); !report.Ready && report.Err == nil && !node.Stopped && !node.Paused && !paused {
				return blockedf(infrav1.StartingReason, "its node %s is not Ready yet", name)
			}
		}
	}
	return nil
}
