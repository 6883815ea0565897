package embed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox"
)

// AddSandbox makes sure of a member with two simulated nodes and these labels,
// and returns when it is Ready. It is the KinkCluster of that name in the
// namespace default, which is deleted again if it is new and cannot start.
func (h *Hub) AddSandbox(ctx context.Context, name string, labels map[string]string) error {
	for key := range labels {
		if sandbox.TracksOwnership(key) {
			return fmt.Errorf("add sandbox %s: label %s marks what a deployment tool owns, and is never put on a member", name, key)
		}
	}
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	c, cluster := h.parts.client, sandbox.Standard(name)
	cluster.Labels = labels

	created := cluster.DeepCopy()
	err := c.Create(ctx, created)
	if apierrors.IsAlreadyExists(err) && len(labels) > 0 {
		patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}}) // strings always encode
		err = c.Patch(ctx, cluster.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("add sandbox %s: %w", name, err)
	}
	if err := h.parts.sandboxes.all.Await(ctx, cluster); err != nil {
		if created.UID != "" && h.parts.life.Err() == nil {
			err = errors.Join(err, c.Delete(h.parts.life, created, client.Preconditions{UID: &created.UID}))
		}
		return err
	}
	return until(ctx, "label sandbox "+name, func() error {
		var member corev1alpha1.FederatedCluster
		if err := h.parts.manager.GetClient().Get(ctx, client.ObjectKey{Name: name}, &member); err != nil {
			return err
		}
		if !k8slabels.SelectorFromSet(labels).Matches(k8slabels.Set(member.Labels)) {
			return errors.New("its member lacks the labels")
		}
		return nil
	})
}

// StopSandbox simulates an outage of the named member, and returns when its API
// no longer answers. The hub finds out as it would of any member, after
// Options.UnreadyAfter.
func (h *Hub) StopSandbox(ctx context.Context, name string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	_, err := h.setStopped(ctx, "stop sandbox "+name, name, true)
	return err
}

// ResumeSandbox ends an outage, and returns when the member is Ready, with the
// pods and addresses that it had.
func (h *Hub) ResumeSandbox(ctx context.Context, name string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	cluster, err := h.setStopped(ctx, "resume sandbox "+name, name, false)
	if err != nil {
		return err
	}
	return h.parts.sandboxes.all.Await(ctx, cluster)
}

func (h *Hub) setStopped(ctx context.Context, action, name string, stopped bool) (*infrav1.KinkCluster, error) {
	cluster, err := h.findSandbox(ctx, name)
	if err == nil {
		err = h.parts.client.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"stopped":%t}}`, stopped)))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	return cluster, until(ctx, action, func() error {
		// The controllers' own cache, so that what they do next follows from this.
		var now infrav1.KinkCluster
		if err := h.parts.manager.GetClient().Get(ctx, client.ObjectKeyFromObject(cluster), &now); err != nil {
			return err
		}
		ready := meta.FindStatusCondition(now.Status.Conditions, infrav1.ReadyCondition)
		if now.Generation < cluster.Generation || ready == nil || (ready.Reason == infrav1.StoppedReason) != stopped {
			return errors.New("its KinkCluster does not report the change")
		}
		return nil
	})
}

// findSandbox goes by the member, whose name need not be its KinkCluster's.
func (h *Hub) findSandbox(ctx context.Context, member string) (*infrav1.KinkCluster, error) {
	var joined corev1alpha1.FederatedCluster
	if err := h.parts.client.Get(ctx, client.ObjectKey{Name: member}, &joined); err != nil {
		return nil, err
	}
	var clusters infrav1.KinkClusterList
	if err := h.parts.client.List(ctx, &clusters); err != nil {
		return nil, err
	}
	for i, cluster := range clusters.Items {
		if string(cluster.UID) == joined.Annotations[infrav1.KinkClusterUIDAnnotation] {
			return &clusters.Items[i], nil
		}
	}
	return nil, errors.New("that member is not a sandbox of this hub")
}
