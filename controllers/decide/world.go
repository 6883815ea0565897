// Package decide decides what becomes of an object on the hub: what binds it,
// which members get it, and what each member's copy holds.
//
// It does no I/O and reads no clock. The hub's controllers, admission and
// "flotilla plan" all call it, so they cannot disagree. Nothing is removed for
// lack of information: a lost label, a missing policy, an empty decision or a failed webhook
// keeps the copies where they run and is recorded as a problem.
package decide

import (
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// HubState is what the hub stores. A lookup returns nil for what does not exist,
// and nothing that it returns may be changed.
type HubState interface {
	// Members are sorted by name.
	Members() []*corev1alpha1.FederatedCluster
	Namespace(name string) *corev1.Namespace
	Type(kind schema.GroupKind) *corev1alpha1.FederatedTypeConfig
	// PropagationPolicy and OverridePolicy find the cluster-wide kind when namespace is empty.
	PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec
	OverridePolicy(namespace, name string) *corev1alpha1.OverridePolicySpec
	Profile(name string) *corev1alpha1.SchedulingProfile
	// Names lists the policies or profiles of a kind, for suggestions.
	Names(kind, namespace string) []string
	// Webhook returns nil and no error when the name is not a webhook's.
	Webhook(name string) (schedule.Webhook, error)
	MultiClusterService(namespace, name string) *networkingv1alpha1.MultiClusterService

	Source(ref resource.Ref) *unstructured.Unstructured
	// HasSource reports whether a source exists, without the cost of decoding it.
	HasSource(ref resource.Ref) bool
	// SourcesOfKind names the sources of a kind, in no order.
	SourcesOfKind(kind schema.GroupKind) []resource.Ref
	Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject
	// Needing returns the federated objects that list ref among their needs.
	Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject
	// Workloads returns the federated objects in a namespace that have pods or volume claims.
	Workloads(namespace string) []corev1alpha1.GenericFederatedObject
	// Attached returns the sources whose resource.ReferencedLeaders include ref.
	Attached(ref resource.Ref) []resource.Ref
}

// World is all that a decision may look at: the hub, and what the members report.
type World interface {
	HubState
	Units
	Observe(member string, ref resource.Ref) Observation
	// Pods returns the unfinished pods, and false while they are not known.
	Pods(member, namespace string) ([]*corev1.Pod, bool)
	Claims(member, namespace string) Claims
}

// Units is what a decision may know of staged rollouts.
type Units interface {
	// AnyRollout is false only if no policy has a rollout.
	AnyRollout() bool
	// Joined reports whether the revisions of its unit have stored a joining federated object as it stands.
	Joined(stored corev1alpha1.GenericFederatedObject) bool
	// HeldBy returns a staged federated object as it is in a member's revision, or nil if that lacks it, and the revision's number.
	// It returns stored itself if the member has the present version.
	HeldBy(member string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64)
}

// Foreseen is the Units of a world that asks where changes end up, once they have been through every stage.
type Foreseen struct{}

// AnyRollout implements Units.
func (Foreseen) AnyRollout() bool { return true }

// Joined implements Units.
func (Foreseen) Joined(corev1alpha1.GenericFederatedObject) bool { return true }

// HeldBy implements Units.
func (Foreseen) HeldBy(_ string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64) {
	return stored, 0
}

// Claims is what is known of the volume claims in one namespace of a member.
type Claims struct {
	State ClaimsState
	// Bound are those that resource.HoldsData, sorted by name.
	Bound []*corev1.PersistentVolumeClaim
	// OwnedStatefulSets lead from a custom resource to claims that it does not own itself.
	OwnedStatefulSets []*unstructured.Unstructured
}

// ClaimsState says whether Claims holds anything, and why not.
type ClaimsState int

const (
	// ClaimsUnwatched is for a world that only foresees the hub's decisions, from what the hub has recorded.
	ClaimsUnwatched ClaimsState = iota
	// ClaimsCurrent is the only state in which the lists are filled.
	ClaimsCurrent
	// ClaimsUnknown is a member that does not answer, or has yet to list its claims.
	ClaimsUnknown
	// ClaimsForbidden is a member that refuses to list them.
	ClaimsForbidden
)

// Observation is what a member has made of the stored federated object.
type Observation struct {
	// Reachable is false while nothing can be known.
	Reachable bool
	// Tried says that delivery of the stored generation has ended, and Delivered that it ended well.
	Tried, Delivered bool
	// Current says that the copy was written from the stored generation.
	Current bool
	// Gone says that a withdrawal in the stored generation has been carried out.
	Gone bool
	// AwaitsStage says that the member holds a revision which lacks the object, so no copy comes before its turn.
	AwaitsStage bool
	Copy        *unstructured.Unstructured
}

// NoHandoverTimeout lets a handover last for as long as the old copy has ready replicas that the new ones lack.
const NoHandoverTimeout time.Duration = math.MaxInt64

// Settings are the hub's clock and flags.
type Settings struct {
	Now, HubStarted time.Time
	FailoverAfter   time.Duration
	// HandoverTimeout bounds the wait for new replicas; zero never waits.
	HandoverTimeout time.Duration
	// SkipWebhooks is for callers that must not wait for a scheduler webhook. See Result.SkippedWebhook.
	SkipWebhooks bool
}
