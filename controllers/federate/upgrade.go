package federate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// MarkedRecord is the ConfigMap in the system namespace which says that MarkReinterpreted has run.
const MarkedRecord = "flotilla-annotations-checked"

// MarkReinterpreted marks the sources with an annotation that an earlier release read differently, so that
// it keeps that meaning until a rebalance. It runs once in a hub's life, and must end before the first decision.
func MarkReinterpreted(ctx context.Context, hub client.Client, sources dynamic.Interface, log logr.Logger) error {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: corev1alpha1.SystemNamespace, Name: MarkedRecord}}
	if err := hub.Get(ctx, client.ObjectKeyFromObject(record), record); err == nil {
		return nil
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("read ConfigMap %s: %w", MarkedRecord, err)
	}
	var members corev1alpha1.FederatedClusterList
	var configs corev1alpha1.FederatedTypeConfigList
	if err := hub.List(ctx, &members); err != nil {
		return fmt.Errorf("list members: %w", err)
	}
	// A hub without members, as a new one is, has no copy to gain or lose.
	if len(members.Items) > 0 {
		if err := hub.List(ctx, &configs); err != nil {
			return fmt.Errorf("list type configs: %w", err)
		}
	}
	for i := range configs.Items {
		// A webhook that is down must not keep the hub from starting: the user needs the hub to remove it.
		if err := markKind(ctx, sources, &configs.Items[i]); err != nil && ctx.Err() == nil {
			log.Error(err, "Boolean annotations of this kind take their new meaning without a rebalance", "typeConfig", configs.Items[i].Name)
		}
	}
	// The record comes last, so that a crash in between loses nothing.
	if err := hub.Create(ctx, record); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("create ConfigMap %s: %w", MarkedRecord, err)
	}
	return nil
}

func markKind(ctx context.Context, sources dynamic.Interface, config *corev1alpha1.FederatedTypeConfig) error {
	kind := sources.Resource(config.GVR())
	list, err := kind.List(ctx, metav1.ListOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	var errs []error
	for _, source := range list.Items {
		keys := annotation.Reinterpreted(config.GVK().GroupKind(), source.GetAnnotations())
		if len(keys) == 0 {
			continue
		}
		patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": { // Strings always encode.
			Annotations: map[string]string{corev1alpha1.AwaitsRebalanceAnnotation: strings.Join(keys, ",")},
		}})
		_, err := kind.Namespace(source.GetNamespace()).Patch(ctx, source.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager})
		if client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("mark %s: %w", resource.RefOf(&source), err))
		}
	}
	return errors.Join(errs...)
}

// removeOldFinalizer takes off the finalizer with which earlier releases kept a source for as long as it had copies.
// It comes last in a pass, once all that the source has to say is stored elsewhere.
func (c *Controller) removeOldFinalizer(ctx context.Context, w *world) error {
	if w.source == nil || !slices.Contains(w.source.GetFinalizers(), corev1alpha1.FederateFinalizer) {
		return nil
	}
	others := slices.DeleteFunc(w.source.GetFinalizers(), func(f string) bool { return f == corev1alpha1.FederateFinalizer })
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": w.source.GetResourceVersion(), "finalizers": others}})
	if err != nil {
		return err
	}
	_, err = c.Catalog.Dynamic().Resource(w.config.GVR()).Namespace(w.ref.Namespace).
		Patch(ctx, w.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("the hub cannot remove finalizer %s: %w", corev1alpha1.FederateFinalizer, err)
	}
	return nil
}
