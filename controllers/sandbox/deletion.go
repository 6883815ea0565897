package sandbox

import (
	"context"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// deleteCluster takes a sandbox apart, and says when to carry on if it must wait. Every step can be repeated.
func (s *Sandboxes) deleteCluster(ctx context.Context, cluster *infrav1.KinkCluster) (time.Duration, error) {
	if cluster.Spec.Stopped {
		s.stop(cluster)
	}
	if left, err := s.leave(ctx, cluster.UID); err != nil {
		return 0, err
	} else if !left {
		return retryBlocked, nil
	}

	for _, machine := range s.machines.ByIndex(cluster.Namespace) {
		bound := machine.Status.KinkCluster == cluster.Name || metav1.IsControlledBy(machine, cluster)
		if bound && capi.Owner(machine, "Machine") == "" {
			if err := s.delete(ctx, machine); err != nil {
				return 0, err
			}
		}
	}

	if err := s.erase(ctx, cluster); err != nil {
		return 0, err
	}
	controllerutil.RemoveFinalizer(cluster, infrav1.ClusterFinalizer)
	return 0, client.IgnoreNotFound(s.client.Update(ctx, cluster))
}

// erase stops a sandbox and gives up all that it holds.
func (s *Sandboxes) erase(ctx context.Context, cluster client.Object) error {
	uid := cluster.GetUID()
	s.stop(cluster)
	if err := os.RemoveAll(s.path(uid)); err != nil {
		return fmt.Errorf("erase the sandbox's data: %w", err)
	}
	if err := s.deleteSecrets(ctx, uid, cluster.GetNamespace(), infrav1.KubeconfigSecretType, ""); err != nil {
		return err
	}
	s.allocator.Release(string(uid))
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.keys, uid)
	delete(s.blockers, uid)
	return nil
}

// eraseDeleted cleans up after KinkClusters of this name that went
// without waiting for their finalizer.
func (s *Sandboxes) eraseDeleted(ctx context.Context, key types.NamespacedName, current types.UID) error {
	var gone []types.UID
	s.mu.Lock()
	for uid, name := range s.keys {
		if name == key && uid != current {
			gone = append(gone, uid)
		}
	}
	s.mu.Unlock()
	if len(gone) == 0 {
		return nil
	}
	// The cache may be stale, so ask the hub before erasing data.
	var stored infrav1.KinkCluster
	if err := s.client.Get(ctx, key, &stored); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, uid := range gone {
		if uid == stored.UID {
			continue
		}
		cluster := &infrav1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: uid}}
		s.stop(cluster)
		// With the sandbox stopped, the first round deletes the member and the second releases it.
		for left := false; !left; {
			var err error
			if left, err = s.leave(ctx, uid); err != nil {
				return err
			}
		}
		if err := s.erase(ctx, cluster); err != nil {
			return err
		}
	}
	return nil
}
