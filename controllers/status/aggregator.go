package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// ReasonSourcesUnreadable is why Propagated is false while the hub cannot watch the sources of a kind.
const ReasonSourcesUnreadable = "SourcesUnreadable"

// aggregator turns the state of one federated object in every member that it involves into status. Its methods do no I/O.
type aggregator struct {
	federated corev1alpha1.GenericFederatedObject
	// config is nil if the kind has none.
	config  *corev1alpha1.FederatedTypeConfig
	members []memberState
	// storedVersion and storedReports are its records, and may be nil.
	storedVersion corev1alpha1.GenericPropagatedVersion
	storedReports corev1alpha1.GenericCollectedStatus
	now           metav1.Time
	// unreadable is why the hub cannot watch the sources of the kind, and failure why it cannot act on this one's changes.
	unreadable error
	failure    problem.Problem
	// rollout is that of the object's unit, if it has one, and hold is what that keeps its source's status at.
	rollout *fleetv1alpha1.FleetRollout
	hold    *rollup.Hold
	// completeOnHub says that the source is a Job which the hub shows as complete.
	completeOnHub bool
}

type memberState struct {
	cluster *corev1alpha1.FederatedCluster
	deliver.CopyState
	// findings are about the pods and Jobs of Copy.
	findings         health.Findings
	findingsComplete bool
	// skipped says that the source's status does not wait for this member.
	skipped bool
}

// awaited reports whether a Ready member has yet to report on this generation, or the hub's write to it has yet to reach the watch.
func (m memberState) awaited() bool {
	unseen := m.Status == corev1alpha1.ClusterPropagationOK && m.Hash != "" && !m.Current()
	return m.cluster.IsReady() && m.cluster.DeletionTimestamp == nil && (!m.Tried || unseen)
}

// awaitsTurn reports whether only its place in a rollout keeps a member from what the hub asks for.
func (m memberState) awaitsTurn() bool {
	if m.Status == corev1alpha1.WaitingForTurn {
		return m.View.Held || m.View.Kept
	}
	return m.Status == corev1alpha1.ClusterPropagationOK && (lags(m.View) || m.View.Kept)
}

func (a aggregator) involves(cluster *corev1alpha1.FederatedCluster) bool {
	return cluster.IsJoined() && resource.IsInvolved(a.federated.GetSpec(), cluster.Name)
}

func (a aggregator) places(m memberState) bool {
	return resource.IsPlaced(a.federated.GetSpec(), m.cluster.Name)
}

// notDelivered says why nothing is being delivered, if that is so.
func (a aggregator) notDelivered() (reason, message string) {
	switch stages := resource.PendingStages(a.federated); {
	case a.config == nil:
		kind := resource.SourceRef(a.federated).GroupKind
		return health.ReasonTypeNotEnabled, fmt.Sprintf("No FederatedTypeConfig covers %q. Run \"flotilla enable %s\".", kind, kind)
	case resource.DryRun(a.federated):
		return health.ReasonDryRun, fmt.Sprintf("This is a dry run. Remove annotation %s to deliver it.", corev1alpha1.DryRunAnnotation)
	case len(stages) > 0:
		return health.ReasonPendingControllers, fmt.Sprintf("Waiting for controller %s.", strings.Join(stages[0], ", "))
	}
	return "", ""
}

func (a aggregator) incomplete() bool {
	reason, _ := a.notDelivered()
	return reason == "" && slices.ContainsFunc(a.members, func(m memberState) bool {
		// A skipped member delays no change. After a restart it is awaited like any other, which saves a write.
		_, current := a.storedEntry(m)
		return m.awaited() && (!m.skipped || current && health.InOrder(health.StandingDelivery(a.federated, m.cluster)))
	})
}

// storedEntry returns a member's stored entry, if that is about the current generation.
func (a aggregator) storedEntry(m memberState) (corev1alpha1.PropagationStatus, bool) {
	entry := health.StandingDelivery(a.federated, m.cluster)
	outdated := entry.Status == corev1alpha1.ClusterNotReady || (entry.Status == corev1alpha1.WaitingForResume && !m.cluster.IsPaused())
	return entry, entry.Cluster != "" && !outdated && a.federated.GetStatus().SyncedGeneration == a.federated.GetGeneration()
}

func (a aggregator) entry(m memberState) corev1alpha1.PropagationStatus {
	entry := corev1alpha1.PropagationStatus{Cluster: m.cluster.Name}
	stored, current := a.storedEntry(m)
	switch leaving := m.cluster.DeletionTimestamp != nil; {
	case leaving && m.cluster.Cascades():
		entry.Status, entry.Message = corev1alpha1.WaitingForCascadingDeletion, "The member is being unjoined with its copies."
	case leaving:
		entry.Status, entry.Message = corev1alpha1.ClusterTerminating, "The member is being unjoined."
	case !m.cluster.IsReady() && m.cluster.IsPaused():
		entry.Status, entry.Message = corev1alpha1.ClusterNotReady, "The member is not ready, and is paused. Nothing changes there until it returns and is resumed."
	case !m.cluster.IsReady() && a.places(m):
		entry.Status, entry.Message = corev1alpha1.ClusterNotReady, "The member is not ready. Its copy is updated when it returns."
	case !m.cluster.IsReady():
		entry.Status, entry.Message = corev1alpha1.ClusterNotReady, "The member is not ready. Its copy is removed when it returns."
	case m.Tried:
		entry.Status, entry.Message, entry.LastObservedGeneration = m.Status, m.Message, m.CopyGeneration
		if m.awaitsTurn() {
			return a.awaitingTurn(m, entry)
		}
	case current:
		return stored
	case a.places(m):
		entry.Status, entry.Message = corev1alpha1.PendingCreate, "The member has not answered yet."
	default:
		entry.Status, entry.Message = corev1alpha1.WaitingForRemoval, "The member has not answered yet."
	}
	return entry
}

// status returns the status of the federated object itself.
func (a aggregator) status() corev1alpha1.GenericFederatedObjectStatus {
	stored := a.federated.GetStatus()
	next := corev1alpha1.GenericFederatedObjectStatus{SyncedGeneration: stored.SyncedGeneration, Clusters: stored.Clusters}
	reason, text := a.notDelivered()
	if reason == "" {
		next = corev1alpha1.GenericFederatedObjectStatus{SyncedGeneration: a.federated.GetGeneration()}
		var troubles []string
		for _, m := range a.members {
			if m.Gone {
				continue
			}
			entry := a.entry(m)
			entry.Problems = slices.Concat(a.failures(m), a.notices(m))
			if a.failedLate(m) {
				entry.Message, entry.Problems = "It completed on the hub without this member, and has failed there.", a.notices(m)
			}
			entry.Behind = a.behind(m, entry)
			next.Clusters = append(next.Clusters, entry)
			if entry.Status != corev1alpha1.ClusterPropagationOK {
				troubles = append(troubles, describe(entry))
			}
		}
		switch {
		case len(troubles) > 0:
			reason, text = string(corev1alpha1.CheckClusters), message.Sentences(troubles, mostSentences)
		case len(next.Clusters) == 0:
			reason, text = health.ReasonNotPlaced, "It is placed in no member."
		}
	}
	// The members may hold all that the federated object says, while it lags behind its source.
	if a.unreadable != nil && a.config != nil && resource.Generated(a.federated) {
		reason, text = ReasonSourcesUnreadable, fmt.Sprintf("The hub cannot read %s, so changes to them do not reach the members: %v", a.config.GVR().GroupResource(), a.unreadable)
	} else if a.failure.Reason != "" {
		reason, text = a.failure.Reason, a.failure.Message
	}
	next.Conditions = []corev1alpha1.GenericFederatedObjectCondition{a.condition(corev1alpha1.PropagationConditionType, reason, text), a.scheduled()}
	return next
}

func (a aggregator) scheduled() corev1alpha1.GenericFederatedObjectCondition {
	spec := a.federated.GetSpec()
	if len(spec.Problems) > 0 {
		var messages []string
		for _, p := range spec.Problems {
			messages = append(messages, p.Message)
		}
		return a.condition(corev1alpha1.ScheduledConditionType, spec.Problems[0].Reason, message.Sentences(messages, mostSentences))
	}
	text := ""
	if len(spec.Held) > 0 {
		held := sets.New[string]()
		for _, hold := range spec.Held {
			held.Insert(hold.Cluster)
		}
		text = fmt.Sprintf("Replicas stay in %s until their replacements are ready.", strings.Join(sets.List(held), ", "))
	}
	return a.condition(corev1alpha1.ScheduledConditionType, "", text)
}

// condition is true when there is no reason, and keeps its times for as long as its facts hold.
func (a aggregator) condition(kind corev1alpha1.FederatedObjectConditionType, reason, message string) corev1alpha1.GenericFederatedObjectCondition {
	next := corev1alpha1.GenericFederatedObjectCondition{
		Type: kind, Status: corev1.ConditionTrue, Reason: corev1alpha1.FederatedObjectConditionReason(reason), Message: message,
		LastUpdateTime: a.now, LastTransitionTime: a.now,
	}
	if reason != "" {
		next.Status = corev1.ConditionFalse
	}
	if old := a.federated.GetStatus().Condition(kind); old != nil && old.Status == next.Status {
		next.LastTransitionTime = old.LastTransitionTime
		if old.Reason == next.Reason && old.Message == next.Message {
			next.LastUpdateTime = old.LastUpdateTime
		}
	}
	return next
}

// warning says what the owner of an object with this status has to fix. The reason is empty if nothing.
func warning(status *corev1alpha1.GenericFederatedObjectStatus) (reason, text string) {
	var messages []string
	for _, c := range status.Conditions {
		if c.Reason == ReasonSourcesUnreadable || c.Type == corev1alpha1.ScheduledConditionType && c.Status == corev1.ConditionFalse {
			reason, messages = cmp.Or(reason, string(c.Reason)), append(messages, c.Message)
		}
	}
	for _, entry := range status.Clusters {
		repeated := entry.Status == corev1alpha1.ApplyOverridesFailed && reason == decide.ReasonOverrideFailed
		if health.DeliveryFailed(entry) && !repeated {
			reason, messages = cmp.Or(reason, string(entry.Status)), append(messages, describe(entry))
		}
	}
	for _, entry := range status.Clusters {
		for _, notice := range health.Notices(entry) {
			// A member that is away is one problem, and not one for each of its copies.
			if entry.Status != corev1alpha1.ClusterNotReady {
				reason, messages = cmp.Or(reason, notice.Reason), append(messages, fmt.Sprintf("%s (%s): %s", entry.Cluster, notice.Reason, notice.Message))
			}
		}
	}
	return reason, message.Sentences(messages, mostSentences)
}

func describe(entry corev1alpha1.PropagationStatus) string {
	return fmt.Sprintf("%s (%s): %s", entry.Cluster, entry.Status, entry.Message)
}

// mostSentences is as many as anyone reads.
const mostSentences = 5
