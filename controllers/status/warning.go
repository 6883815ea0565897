package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Events expire after an hour, and a warning must last until its cause is fixed.
const warningRefresh = 45 * time.Minute

// passing are the entries that need nothing from the object's owner.
var passing = []corev1alpha1.PropagationStatusType{
	corev1alpha1.ClusterPropagationOK, corev1alpha1.PendingCreate, corev1alpha1.WaitingForRemoval,
	corev1alpha1.WaitingForCascadingDeletion, corev1alpha1.ClusterNotReady, corev1alpha1.ClusterTerminating,
}

// complaint is the zero value when all is well.
type complaint struct {
	reason, message string
}

// warning says what the owner of an object with this status has to fix.
func warning(status *corev1alpha1.GenericFederatedObjectStatus) complaint {
	var reason string
	var messages []string
	for _, c := range status.Conditions {
		if c.Type == corev1alpha1.ScheduledConditionType && c.Status == corev1.ConditionFalse {
			reason, messages = string(c.Reason), []string{c.Message}
		}
	}
	for _, entry := range status.Clusters {
		repeated := entry.Status == corev1alpha1.ApplyOverridesFailed && reason == decide.ReasonOverrideFailed
		if !slices.Contains(passing, entry.Status) && !repeated {
			reason, messages = cmp.Or(reason, string(entry.Status)), append(messages, describe(entry))
		}
	}
	return complaint{reason, message.Sentences(messages, mostSentences)}
}

// warningEvent is a source's one standing event.
func warningEvent(source *unstructured.Unstructured) *corev1.Event {
	return &corev1.Event{ObjectMeta: metav1.ObjectMeta{
		Namespace: cmp.Or(source.GetNamespace(), metav1.NamespaceDefault),
		Name:      resource.ObjectName(source.GetName(), "flotilla."+string(source.GetUID())),
	}}
}

// warn keeps the event in step with the complaint, and returns when to renew it.
func (c *Controller) warn(ctx context.Context, source *unstructured.Unstructured, was, is complaint) (time.Duration, error) {
	switch {
	case source == nil || was.reason == "" && is.reason == "":
		return 0, nil
	case is.reason == "":
		return 0, c.clearWarning(ctx, source)
	}

	event, now := warningEvent(source), metav1.Now()
	err := c.Hub.Get(ctx, client.ObjectKeyFromObject(event), event)
	if client.IgnoreNotFound(err) != nil {
		return 0, fmt.Errorf("read the warning on %s: %w", resource.RefOf(source), err)
	}
	if event.Reason != is.reason || event.Message != is.message {
		event.FirstTimestamp, event.Count = now, 0
	} else if age := now.Sub(event.LastTimestamp.Time); age < warningRefresh {
		return warningRefresh - age, nil
	}
	event.InvolvedObject = corev1.ObjectReference{
		APIVersion: source.GetAPIVersion(), Kind: source.GetKind(), Namespace: source.GetNamespace(), Name: source.GetName(), UID: source.GetUID(),
	}
	event.Type, event.Reason, event.Message = corev1.EventTypeWarning, is.reason, is.message
	event.Source.Component, event.LastTimestamp = resource.FieldManager, now
	event.Count++
	if apierrors.IsNotFound(err) {
		return warningRefresh, unlessEnding(c.Hub.Create(ctx, event))
	}
	return warningRefresh, c.Hub.Update(ctx, event)
}

func (c *Controller) clearWarning(ctx context.Context, source *unstructured.Unstructured) error {
	return client.IgnoreNotFound(c.Hub.Delete(ctx, warningEvent(source)))
}
