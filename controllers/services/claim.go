package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

const (
	// patience is how long work under way is waited for before a condition names the laggards.
	patience = 3 * time.Second
	// startPatience keeps a restart, after which every member lags, from rewriting conditions.
	startPatience = time.Minute
	// farewell is how long a member that answers may hold up a deletion. Its copies are swept later.
	farewell = 30 * time.Second
)

// reconcileHub keeps what the hub holds for a Service: its marks, and its MultiClusterService's finalizer and status.
func (c *Controller) reconcileHub(ctx context.Context, service types.NamespacedName, _ queue.Priority) (time.Duration, error) {
	mcs := c.exposure(service)
	live := mcs != nil && mcs.DeletionTimestamp == nil
	c.collect(service, live)

	if !live {
		c.waiting.Delete(service)
		if err := c.mark(ctx, service, nil); err != nil || mcs == nil {
			return 0, err
		}
		return c.release(ctx, service, mcs)
	}
	if next := mcs.DeepCopy(); controllerutil.AddFinalizer(next, networkingv1alpha1.MultiClusterServiceFinalizer) {
		return 0, c.patch(ctx, mcs, next)
	}
	// An admission policy may refuse the marks, which nothing depends on.
	markErr := c.mark(ctx, service, mcs)
	after, err := c.report(ctx, service, mcs)
	return after, errors.Join(markErr, err)
}

// mark says on the hub's Service which MultiClusterService claims it, if any.
func (c *Controller) mark(ctx context.Context, name types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService) error {
	const claimedBy, id = networkingv1alpha1.ClaimedByLabel, networkingv1alpha1.MultiClusterServicePermanentIDLabel
	service := stored[corev1.Service](c.services, name)
	if service == nil || mcs == nil && service.Labels[claimedBy] != networkingv1alpha1.ResourceKindMultiClusterService {
		return nil
	}
	next := service.DeepCopy()
	if mcs == nil {
		delete(next.Labels, claimedBy)
		delete(next.Labels, id)
		delete(next.Annotations, networkingv1alpha1.MultiClusterServiceNameAnnotation)
		delete(next.Annotations, networkingv1alpha1.MultiClusterServiceNamespaceAnnotation)
	} else {
		metav1.SetMetaDataLabel(&next.ObjectMeta, claimedBy, networkingv1alpha1.ResourceKindMultiClusterService)
		metav1.SetMetaDataLabel(&next.ObjectMeta, id, mcs.Labels[id])
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, networkingv1alpha1.MultiClusterServiceNameAnnotation, mcs.Name)
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, networkingv1alpha1.MultiClusterServiceNamespaceAnnotation, mcs.Namespace)
	}
	if maps.Equal(next.Labels, service.Labels) && maps.Equal(next.Annotations, service.Annotations) {
		return nil
	}
	return c.patch(ctx, service, next)
}

// release lets a deleted MultiClusterService go once the members that answer have lost their copies.
func (c *Controller) release(ctx context.Context, service types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService) (time.Duration, error) {
	busy := slices.ContainsFunc(c.Endpoints.Members(), func(m endpoints.Member) bool {
		result, answers := c.outcomeIn(m, service)
		return answers && !m.Leaving && result != outcome{basis: cleared}
	})
	// A deletion that seems to lie in the future means that the clock was set back.
	if left := time.Until(mcs.DeletionTimestamp.Add(farewell)); busy && left > 0 && left <= farewell {
		return left, nil
	}
	if next := mcs.DeepCopy(); controllerutil.RemoveFinalizer(next, networkingv1alpha1.MultiClusterServiceFinalizer) {
		return 0, c.patch(ctx, mcs, next)
	}
	return 0, nil
}

func (c *Controller) patch(ctx context.Context, before, after client.Object) error {
	if err := c.hub.Patch(ctx, after, guarded(before)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("update %T %s: %w", after, client.ObjectKeyFromObject(after), err)
	}
	return nil
}

func guarded(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// report writes the conditions if they have changed, with an event for each change.
func (c *Controller) report(ctx context.Context, service types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService) (time.Duration, error) {
	verdicts := c.judge(service, mcs)
	if wait := c.holdBack(service, mcs, verdicts); wait > 0 {
		return wait, nil
	}

	next := mcs.DeepCopy()
	changed := slices.DeleteFunc(verdicts, func(verdict plan.Verdict) bool {
		verdict.ObservedGeneration = mcs.Generation
		return !meta.SetStatusCondition(&next.Status.Conditions, verdict.Condition)
	})
	if len(changed) == 0 {
		return 0, nil
	}
	if err := c.hub.Status().Patch(ctx, next, guarded(mcs)); err != nil {
		return 0, client.IgnoreNotFound(fmt.Errorf("record the conditions of MultiClusterService %s: %w", service, err))
	}
	for _, verdict := range changed {
		if old := meta.FindStatusCondition(mcs.Status.Conditions, verdict.Type); old == nil || old.Message != verdict.Message {
			c.announce(next, verdict)
		}
	}
	return 0, nil
}

func (c *Controller) judge(service types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService) []plan.Verdict {
	state := c.survey(service, mcs)
	basis := state.Basis()
	for _, m := range c.Endpoints.Members() {
		if i := slices.IndexFunc(state.Members, func(other plan.Member) bool { return other.Name == m.Name }); i >= 0 {
			result, _ := c.outcomeIn(m, service)
			state.Members[i].Dispatched, state.Members[i].WriteErr = result.basis == basis, result.err
		}
	}
	return state.Verdicts()
}

// holdBack returns how much longer to wait for work under way.
func (c *Controller) holdBack(service types.NamespacedName, mcs *networkingv1alpha1.MultiClusterService, verdicts []plan.Verdict) time.Duration {
	if !slices.ContainsFunc(verdicts, func(verdict plan.Verdict) bool { return verdict.Waiting }) {
		c.waiting.Delete(service)
		return 0
	}
	since, _ := c.waiting.LoadOrStore(service, time.Now())
	wait := time.Until(since.(time.Time).Add(patience))
	old := meta.FindStatusCondition(mcs.Status.Conditions, networkingv1alpha1.EndpointSliceDispatched)
	if old != nil && old.ObservedGeneration == mcs.Generation && old.LastTransitionTime.Time.Before(c.Started) {
		wait = max(wait, time.Until(c.Started.Add(startPatience)))
	}
	return wait
}

// eventReasons are by condition: for false, then for true.
var eventReasons = map[string][2]string{
	networkingv1alpha1.MCSServiceAppliedConditionType: {networkingv1alpha1.EventReasonSyncServiceFailed, networkingv1alpha1.EventReasonSyncServiceSucceed},
	networkingv1alpha1.EndpointSliceDispatched:        {networkingv1alpha1.EventReasonDispatchEndpointSliceFailed, networkingv1alpha1.EventReasonDispatchEndpointSliceSucceed},
}

func (c *Controller) announce(mcs *networkingv1alpha1.MultiClusterService, verdict plan.Verdict) {
	emit := func(kind, reason, message string) {
		// An event's note holds 1 KiB.
		c.events.Eventf(mcs, nil, kind, reason, verdict.Type, "%.900s", message)
	}
	for reason, message := range verdict.Warnings {
		emit(corev1.EventTypeWarning, reason, message)
	}
	switch reasons, ok := eventReasons[verdict.Type]; {
	case ok && verdict.Status == metav1.ConditionTrue:
		emit(corev1.EventTypeNormal, reasons[1], verdict.Message)
	case ok:
		emit(corev1.EventTypeWarning, reasons[0], verdict.Message)
	}
}
