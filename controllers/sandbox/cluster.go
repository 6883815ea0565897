package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// certificateCheckInterval is used in place of a timer for the day of renewal,
// which a suspended machine or a changed clock would make late.
const certificateCheckInterval = time.Hour

const noSandboxesOnSharedDatastore = "A hub on PostgreSQL or etcd runs no sandboxes, because a standby hub could not take them over. Use a hub without --datastore."

func (s *Sandboxes) reconcileCluster(ctx context.Context, key types.NamespacedName) (time.Duration, error) {
	cluster := cmp.Or(s.clusters.Get(key), &infrav1.KinkCluster{}).DeepCopy()
	if err := s.eraseDeleted(ctx, key, cluster.UID); err != nil || cluster.UID == "" {
		return 0, err
	}
	deleting, ours := cluster.DeletionTimestamp != nil, !capi.ManagedElsewhere(cluster)
	if deleting {
		// A sandbox that ran here before another controller took over must still be erased.
		ours = controllerutil.ContainsFinalizer(cluster, infrav1.ClusterFinalizer)
	}
	if !ours {
		return 0, nil
	}
	s.mu.Lock()
	s.keys[cluster.UID] = key
	s.mu.Unlock()

	clusters, err := s.capi.Clusters(ctx, cluster.Namespace)
	if err != nil {
		return 0, err
	}
	paused := clusters.Pauses(cluster, clusters.NameOf(cluster))
	status := cluster.Status.DeepCopy()
	setPaused(&status.Conditions, cluster.Generation, paused)

	var again time.Duration
	switch {
	case paused:
		again, err = s.restartPaused(ctx, cluster)
	case deleting:
		if again, err = s.deleteCluster(ctx, cluster); again == 0 {
			return 0, err
		}
		setCondition(&status.Conditions, cluster.Generation, infrav1.ReadyCondition, "", &blocker{infrav1.DeletingReason, "The sandbox is leaving the fleet, and will then be erased."})
	default:
		again, err = s.provision(ctx, cluster, clusters, status)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		// The KinkCluster's own deletion is about to follow.
		return retryBlocked, nil
	} else if err != nil {
		return 0, err
	}
	if !equality.Semantic.DeepEqual(*status, cluster.Status) {
		cluster.Status = *status
		if err := s.client.Status().Update(ctx, cluster); err != nil {
			return 0, fmt.Errorf("record status: %w", err)
		}
	}
	return again, nil
}

// provision makes everything that the cluster asks for, and says in status how far that got.
func (s *Sandboxes) provision(ctx context.Context, cluster *infrav1.KinkCluster, clusters capi.Clusters, status *infrav1.KinkClusterStatus) (time.Duration, error) {
	incomplete, err := splitBlocker(s.completeSpec(ctx, cluster, clusters))
	if err != nil {
		return 0, err
	}
	name := clusters.NameOf(cluster)

	var notRunning, noMachines *blocker
	switch {
	case incomplete != nil:
		s.stop(cluster)
	case cluster.Spec.Stopped:
		s.stop(cluster)
		notRunning = &blocker{infrav1.StoppedReason, "The sandbox is stopped and keeps its data. Clear spec.stopped to resume it."}
	default:
		if notRunning, err = splitBlocker(s.run(ctx, cluster)); err != nil {
			return 0, err
		}
	}
	if incomplete == nil {
		if noMachines, err = splitBlocker(s.reconcileGroups(ctx, cluster, name)); err != nil {
			return 0, err
		}
	}

	// Credentials and membership wait for the first start, and then outlast any outage.
	down := cmp.Or(incomplete, notRunning)
	var noKubeconfig, nameConflict *blocker
	notJoined := down
	if hasRun := status.Ready && !s.options.SharedDatastore; down == nil || hasRun {
		if noKubeconfig, err = splitBlocker(s.ensureKubeconfig(ctx, cluster, name)); err != nil {
			return 0, err
		}
		if notJoined, err = splitBlocker(s.reconcileMembership(ctx, cluster)); err != nil {
			return 0, err
		}
		if notJoined != nil && notJoined.reason == infrav1.NameConflictReason {
			nameConflict = notJoined
		}
	}

	notReady := cmp.Or(down, noKubeconfig, nameConflict, noMachines)
	s.mu.Lock()
	s.blockers[cluster.UID] = notReady
	s.mu.Unlock()
	setCondition(&status.Conditions, cluster.Generation, infrav1.ReadyCondition, "The control plane is serving.", notReady)
	setCondition(&status.Conditions, cluster.Generation, infrav1.JoinedCondition, "The sandbox is member "+cluster.Spec.MemberName+".", notJoined)
	if notReady == nil {
		status.Ready, status.Initialization = true, infrav1.Initialization{Provisioned: new(true)}
	}
	stuck := notReady != nil && !notReady.transient() && !s.options.SharedDatastore
	if leaving := notJoined != nil && notJoined.reason == reasonLeaving; stuck || leaving {
		return retryBlocked, nil
	}
	return certificateCheckInterval, nil
}

// restartPaused brings a paused sandbox back after the hub restarts, and changes nothing else.
func (s *Sandboxes) restartPaused(ctx context.Context, cluster *infrav1.KinkCluster) (time.Duration, error) {
	if !cluster.Status.Ready || readyReason(cluster.Status.Conditions) == infrav1.StoppedReason || s.options.SharedDatastore || s.plane(cluster.UID) != nil {
		return 0, nil
	}
	p, err := splitBlocker(s.run(ctx, cluster))
	if p != nil {
		return retryBlocked, nil
	}
	return 0, err
}
