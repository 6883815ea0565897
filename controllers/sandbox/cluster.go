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
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// checkCertificates is short beside a certificate's life, and catches up after
// a sleep or a change of the clock, which a timer set for the day would not.
const checkCertificates = time.Hour

const noSandboxesOnSharedDatastore = "A hub on PostgreSQL or etcd runs no sandboxes, because a standby hub could not take them over. Use a hub without --datastore."

func (s *Sandboxes) reconcileCluster(ctx context.Context, key types.NamespacedName, _ queue.Priority) (time.Duration, error) {
	cluster := cmp.Or(s.clusters.Get(key), &infrav1.KinkCluster{}).DeepCopy()
	if err := s.discardPredecessors(ctx, key, cluster.UID); err != nil || cluster.UID == "" {
		return 0, err
	}
	// What we made before someone else took over is still ours to remove.
	deleting := cluster.DeletionTimestamp != nil
	if deleting && !controllerutil.ContainsFinalizer(cluster, infrav1.ClusterFinalizer) || !deleting && capi.ManagedElsewhere(cluster) {
		return 0, nil
	}
	s.mu.Lock()
	s.known[cluster.UID] = key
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
		again, err = s.keepServing(ctx, cluster)
	case deleting:
		if again, err = s.deleteCluster(ctx, cluster); again == 0 {
			return 0, err
		}
		setCondition(&status.Conditions, cluster.Generation, infrav1.ReadyCondition, "", &problem{infrav1.DeletingReason, "The sandbox is leaving the fleet, and will then be erased."})
	default:
		again, err = s.provision(ctx, cluster, clusters, status)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		// The KinkCluster's own deletion is about to follow.
		return retryProblem, nil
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
	unsettled, err := split(s.settle(ctx, cluster, clusters))
	if err != nil {
		return 0, err
	}
	name := clusters.NameOf(cluster)

	var notRunning, noMachines *problem
	switch {
	case unsettled != nil:
		s.stop(cluster)
	case cluster.Spec.Stopped:
		s.stop(cluster)
		notRunning = &problem{infrav1.StoppedReason, "The sandbox is stopped and keeps its data. Clear spec.stopped to resume it."}
	default:
		if notRunning, err = split(s.run(ctx, cluster)); err != nil {
			return 0, err
		}
	}
	if unsettled == nil {
		if noMachines, err = split(s.keepGroups(ctx, cluster, name)); err != nil {
			return 0, err
		}
	}

	// Credentials and membership wait for the first start, and then outlast any outage.
	down := cmp.Or(unsettled, notRunning)
	var noKubeconfig, clash *problem
	notJoined := down
	if down == nil || status.Ready && !s.options.SharedDatastore {
		if noKubeconfig, err = split(s.keepKubeconfig(ctx, cluster, name)); err != nil {
			return 0, err
		}
		if notJoined, err = split(s.keepMembership(ctx, cluster)); err != nil {
			return 0, err
		}
		if notJoined != nil && notJoined.reason == infrav1.NameConflictReason {
			clash = notJoined
		}
	}

	notReady := cmp.Or(down, noKubeconfig, clash, noMachines)
	s.mu.Lock()
	s.troubles[cluster.UID] = notReady
	s.mu.Unlock()
	setCondition(&status.Conditions, cluster.Generation, infrav1.ReadyCondition, "The control plane is serving.", notReady)
	setCondition(&status.Conditions, cluster.Generation, infrav1.JoinedCondition, "The sandbox is member "+cluster.Spec.MemberName+".", notJoined)
	if notReady == nil {
		status.Ready, status.Initialization = true, infrav1.Initialization{Provisioned: new(true)}
	}
	if notReady != nil && !notReady.expected() && !s.options.SharedDatastore || notJoined != nil && notJoined.reason == reasonLeaving {
		return retryProblem, nil
	}
	return checkCertificates, nil
}

// keepServing brings a paused sandbox back after the hub restarts, and changes nothing else.
func (s *Sandboxes) keepServing(ctx context.Context, cluster *infrav1.KinkCluster) (time.Duration, error) {
	if !cluster.Status.Ready || readyReason(cluster.Status.Conditions) == infrav1.StoppedReason || s.options.SharedDatastore || s.plane(cluster.UID) != nil {
		return 0, nil
	}
	p, err := split(s.run(ctx, cluster))
	if p != nil {
		return retryProblem, nil
	}
	return 0, err
}
