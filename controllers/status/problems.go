package status

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Fleet tells what is wrong with the members' pods and Jobs.
type Fleet interface {
	Findings(member string, ref resource.Ref, uid types.UID) (found health.Findings, complete bool)
	OnFindings(func(member string, ref resource.Ref))
	Report(member string, condition metav1.Condition)
}

// observe gathers what is known of one federated object in one member.
func (c *Controller) observe(cluster *corev1alpha1.FederatedCluster, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) memberState {
	m := memberState{cluster: cluster, CopyState: c.Copies.State(cluster.Name, ref, federated)}
	if m.Copy != nil {
		m.findings, m.findingsComplete = c.Fleet.Findings(cluster.Name, ref, m.Copy.UID)
	}
	return m
}

func (c *Controller) findingsChanged(member string, ref resource.Ref) {
	if ref.Name != "" {
		if c.Catalog.Federated(ref) != nil {
			c.queue.AddAfter(batch, queue.Normal, ref)
		}
		return
	}
	// The problems that were kept for want of an answer may be over.
	var candidates []corev1alpha1.GenericFederatedObject
	if ref.Namespace == "" {
		candidates = c.Catalog.AllFederated()
	} else {
		candidates = slices.Concat(c.Catalog.FederatedIn(ref.Namespace), c.Catalog.FederatedIn(""))
	}
	for _, federated := range candidates {
		if len(health.Failures(health.Delivery(federated, member))) > 0 {
			c.queue.AddAfter(batch, queue.Backlog, resource.SourceRef(federated))
		}
	}
}

// notices are what delivery has found with the copy in a member. The stored ones stand until it reports,
// also through an outage, since a member gives its warnings only when the copy is written.
func (a aggregator) notices(m memberState) []corev1alpha1.CopyProblem {
	switch {
	case !a.places(m) || m.cluster.DeletionTimestamp != nil:
		return nil
	case m.Tried:
		return m.Notices
	}
	return health.Notices(health.StandingDelivery(a.federated, m.cluster))
}

// failures says what else is wrong with the copy in a member. A member that is not available is one problem, and not one for each of its copies.
func (a aggregator) failures(m memberState) []corev1alpha1.CopyProblem {
	if !health.MemberAvailable(m.cluster) || m.cluster.DeletionTimestamp != nil {
		return nil
	}
	stored := health.Failures(health.StandingDelivery(a.federated, m.cluster))
	switch {
	case a.places(m):
		stored = slices.DeleteFunc(stored, isBlockedRemoval)
	case !m.Tried && slices.ContainsFunc(stored, isBlockedRemoval):
		return stored
	case m.Tried && m.Blocked:
		return []corev1alpha1.CopyProblem{{Reason: health.ReasonRemovalBlocked, Message: "Its copy is not removed. " + m.Message}}
	default:
		return nil
	}
	switch unseen := !m.Tried || m.Status == corev1alpha1.ClusterPropagationOK; {
	case m.Copy == nil && !unseen:
		return nil
	case m.Copy == nil || (!m.findingsComplete && len(stored) > 0):
		// Silence, as after a restart, is no cure.
		return stored
	}
	live := m.Copy.Decode()
	if resource.Interrupted(live) {
		return nil // It was stopped by its deletion, and is made again.
	}
	checker := health.Checker{Kind: m.Copy.Ref.GroupKind, Paths: a.config.Spec.PathDefinition}
	return checker.Problems(live.Object, m.findings, stored)
}

func isBlockedRemoval(p corev1alpha1.CopyProblem) bool {
	return p.Reason == health.ReasonRemovalBlocked
}
