package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

const pollInterval = 20 * time.Millisecond

// defaultCluster returns a KinkCluster with two nodes.
func defaultCluster(name string) *infrav1.KinkCluster {
	return &infrav1.KinkCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       infrav1.KinkClusterSpec{MachineGroups: []infrav1.MachineGroup{{Name: "node", Replicas: new(int32(2))}}},
	}
}

// AddNumbered creates those of member-1 to member-count that are missing, and waits for all that are not stopped.
func (s *Sandboxes) AddNumbered(ctx context.Context, count int) error {
	for _, step := range []func(context.Context, *infrav1.KinkCluster) error{s.createIfMissing, s.await} {
		for i := range count {
			if err := step(ctx, defaultCluster(fmt.Sprintf("member-%d", i+1))); err != nil {
				return err
			}
		}
	}
	return nil
}

// Add creates or labels a sandbox, and waits until it is a Ready member. A new
// one that does not get there is deleted again, unless life has ended.
func (s *Sandboxes) Add(ctx, life context.Context, name string, labels map[string]string) error {
	for key := range labels {
		if tracksOwnership(key) {
			return fmt.Errorf("add sandbox %s: label %s marks what a deployment tool owns, and is never put on a member", name, key)
		}
	}
	cluster := defaultCluster(name)
	cluster.Labels = labels
	created := cluster.DeepCopy()
	err := s.client.Create(ctx, created)
	if apierrors.IsAlreadyExists(err) && len(labels) > 0 {
		patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}}) // Strings always encode.
		err = s.client.Patch(ctx, cluster.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("add sandbox %s: %w", name, err)
	}
	if err = s.await(ctx, cluster); err != nil && created.UID != "" && life.Err() == nil {
		err = errors.Join(err, s.delete(life, created))
	}
	return err
}

// SetStopped stops or resumes the sandbox behind a member, and waits until that has taken effect.
func (s *Sandboxes) SetStopped(ctx context.Context, memberName string, stopped bool) error {
	var member corev1alpha1.FederatedCluster
	if err := s.client.Get(ctx, client.ObjectKey{Name: memberName}, &member); err != nil {
		return err
	}
	key, ok := s.keyOf(types.UID(member.Annotations[infrav1.KinkClusterUIDAnnotation]))
	if !ok {
		return errors.New("that member is not a sandbox of this hub")
	}
	cluster := &infrav1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if err := s.client.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"stopped":%t}}`, stopped))); err != nil {
		return err
	}
	if wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		cached := s.clusters.Get(key)
		return cached != nil && cached.Generation >= cluster.Generation && (readyReason(cached.Status.Conditions) == infrav1.StoppedReason) == stopped, nil
	}) != nil {
		return fmt.Errorf("its KinkCluster does not report the change (%w)", context.Cause(ctx))
	}
	if stopped {
		return nil
	}
	return s.await(ctx, &infrav1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: cluster.Spec})
}
