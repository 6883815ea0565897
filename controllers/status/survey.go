package status

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons for which Propagated is false, besides a member's own trouble.
const (
	ReasonNotPlaced          = "NotPlaced"
	ReasonDryRun             = "DryRun"
	ReasonPendingControllers = "PendingControllers"
	ReasonTypeNotEnabled     = "TypeNotEnabled"
)

// survey is how one federated object stands in every member that it involves. Its methods do no I/O.
type survey struct {
	federated corev1alpha1.GenericFederatedObject
	// config is nil if the kind has none.
	config  *corev1alpha1.FederatedTypeConfig
	members []sighting
	now     metav1.Time
}

type sighting struct {
	cluster *corev1alpha1.FederatedCluster
	deliver.Sighting
}

// answering reports whether the member's word can be expected.
func (m sighting) answering() bool {
	return m.cluster.IsReady() && m.cluster.DeletionTimestamp == nil
}

// silent reports whether it is expected, and has not come. Our own write has yet to reach the watch at first.
func (m sighting) silent() bool {
	return m.answering() && (!m.Tried || m.Hash != "" && !m.Current())
}

func (s survey) involves(cluster *corev1alpha1.FederatedCluster) bool {
	return cluster.IsJoined() && resource.IsInvolved(s.federated.GetSpec(), cluster.Name)
}

func (s survey) places(m sighting) bool {
	return resource.IsPlaced(s.federated.GetSpec(), m.cluster.Name)
}

// heldBack says why nothing is being delivered, if that is so.
func (s survey) heldBack() (reason, message string) {
	switch stages := resource.PendingStages(s.federated); {
	case s.config == nil:
		kind := resource.SourceRef(s.federated).GroupKind
		return ReasonTypeNotEnabled, fmt.Sprintf("No FederatedTypeConfig covers %q. Run \"flotilla enable %s\".", kind, kind)
	case resource.DryRun(s.federated):
		return ReasonDryRun, fmt.Sprintf("This is a dry run. Remove annotation %s to deliver it.", corev1alpha1.DryRunAnnotation)
	case len(stages) > 0:
		return ReasonPendingControllers, fmt.Sprintf("Waiting for controller %s.", strings.Join(stages[0], ", "))
	}
	return "", ""
}

func (s survey) incomplete() bool {
	reason, _ := s.heldBack()
	return reason == "" && slices.ContainsFunc(s.members, sighting.silent)
}

// standing returns a member's stored entry, if that is about the current generation.
func (s survey) standing(m sighting) (corev1alpha1.PropagationStatus, bool) {
	stored := s.federated.GetStatus()
	for _, entry := range stored.Clusters {
		if entry.Cluster == m.cluster.Name && stored.SyncedGeneration == s.federated.GetGeneration() && entry.Status != corev1alpha1.ClusterNotReady {
			return entry, true
		}
	}
	return corev1alpha1.PropagationStatus{}, false
}

func (s survey) entry(m sighting) corev1alpha1.PropagationStatus {
	entry := corev1alpha1.PropagationStatus{Cluster: m.cluster.Name}
	stored, stands := s.standing(m)
	switch leaving := m.cluster.DeletionTimestamp != nil; {
	case leaving && m.cluster.Cascades():
		entry.Status, entry.Message = corev1alpha1.WaitingForCascadingDeletion, "The member is being unjoined with its copies."
	case leaving:
		entry.Status, entry.Message = corev1alpha1.ClusterTerminating, "The member is being unjoined."
	case !m.cluster.IsReady() && s.places(m):
		entry.Status, entry.Message = corev1alpha1.ClusterNotReady, "The member is not ready. Its copy is updated when it returns."
	case !m.cluster.IsReady():
		entry.Status, entry.Message = corev1alpha1.ClusterNotReady, "The member is not ready. Its copy is removed when it returns."
	case m.Tried:
		entry.Status, entry.Message, entry.LastObservedGeneration = m.Status, m.Message, m.CopyGeneration
	case stands:
		return stored
	case s.places(m):
		entry.Status, entry.Message = corev1alpha1.PendingCreate, "The member has not answered yet."
	default:
		entry.Status, entry.Message = corev1alpha1.WaitingForRemoval, "The member has not answered yet."
	}
	return entry
}

// status is the federated object's own.
func (s survey) status() corev1alpha1.GenericFederatedObjectStatus {
	stored := s.federated.GetStatus()
	next := corev1alpha1.GenericFederatedObjectStatus{SyncedGeneration: stored.SyncedGeneration, Clusters: stored.Clusters}
	reason, text := s.heldBack()
	if reason == "" {
		next = corev1alpha1.GenericFederatedObjectStatus{SyncedGeneration: s.federated.GetGeneration()}
		var troubles []string
		for _, m := range s.members {
			if m.Gone {
				continue
			}
			entry := s.entry(m)
			next.Clusters = append(next.Clusters, entry)
			if entry.Status != corev1alpha1.ClusterPropagationOK {
				troubles = append(troubles, describe(entry))
			}
		}
		switch {
		case len(troubles) > 0:
			reason, text = string(corev1alpha1.CheckClusters), message.Sentences(troubles, mostSentences)
		case len(next.Clusters) == 0:
			reason, text = ReasonNotPlaced, "It is placed in no member."
		}
	}
	next.Conditions = []corev1alpha1.GenericFederatedObjectCondition{s.condition(corev1alpha1.PropagationConditionType, reason, text), s.scheduled()}
	return next
}

func (s survey) scheduled() corev1alpha1.GenericFederatedObjectCondition {
	spec := s.federated.GetSpec()
	if len(spec.Problems) > 0 {
		var messages []string
		for _, problem := range spec.Problems {
			messages = append(messages, problem.Message)
		}
		return s.condition(corev1alpha1.ScheduledConditionType, spec.Problems[0].Reason, message.Sentences(messages, mostSentences))
	}
	message := ""
	if len(spec.Held) > 0 {
		held := sets.New[string]()
		for _, hold := range spec.Held {
			held.Insert(hold.Cluster)
		}
		message = fmt.Sprintf("Replicas stay in %s until their replacements are ready.", strings.Join(sets.List(held), ", "))
	}
	return s.condition(corev1alpha1.ScheduledConditionType, "", message)
}

// condition is true when there is no reason, and keeps its times for as long as its facts hold.
func (s survey) condition(kind corev1alpha1.FederatedObjectConditionType, reason, message string) corev1alpha1.GenericFederatedObjectCondition {
	next := corev1alpha1.GenericFederatedObjectCondition{
		Type: kind, Status: corev1.ConditionTrue, Reason: corev1alpha1.FederatedObjectConditionReason(reason), Message: message,
		LastUpdateTime: s.now, LastTransitionTime: s.now,
	}
	if reason != "" {
		next.Status = corev1.ConditionFalse
	}
	for _, old := range s.federated.GetStatus().Conditions {
		if old.Type == kind && old.Status == next.Status {
			next.LastTransitionTime = old.LastTransitionTime
			if old.Reason == next.Reason && old.Message == next.Message {
				next.LastUpdateTime = old.LastUpdateTime
			}
		}
	}
	return next
}

func describe(entry corev1alpha1.PropagationStatus) string {
	return fmt.Sprintf("%s (%s): %s", entry.Cluster, entry.Status, entry.Message)
}

// mostSentences is as many as anyone reads.
const mostSentences = 5
