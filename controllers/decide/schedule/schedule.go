// Package schedule decides which members run a workload and how many replicas
// each one gets.
//
// It does no I/O and reads no clock, so equal inputs give equal decisions;
// webhooks are passed in as plugins. A decision stands until something that the
// policy cares about changes, and even then replicas stay where they run unless
// the policy allows disruption. Every member gets a reason, which "flotilla
// explain" shows unchanged.
package schedule

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Input is everything that a decision depends on. Decide changes none of it.
type Input struct {
	// Source is the object as it is on the hub, with its annotations.
	Source                 *unstructured.Unstructured
	Type                   *corev1alpha1.FederatedTypeConfig
	PolicyKind, PolicyName string
	// PolicyNamespace is empty for a ClusterPropagationPolicy.
	PolicyNamespace string
	Policy          *corev1alpha1.PropagationPolicySpec
	// Profile is nil for the default plugins.
	Profile  *corev1alpha1.SchedulingProfile
	Webhooks map[string]Webhook
	// SkipWebhooks makes Decide return a SkippedWebhookError where it would call one.
	SkipWebhooks bool
	// Members is the whole fleet, in any order.
	Members  []*corev1alpha1.FederatedCluster
	Previous *corev1alpha1.Decision
	// AvoidDisruption overrules a policy that lets any new decision move running replicas.
	AvoidDisruption bool
	// CopyIn returns the object's copy in a member, if it is known to have one. It is asked only about members that have rejoined, and may be nil.
	CopyIn func(member string) *unstructured.Unstructured
	// Undelivered names the members that have been away since before they were chosen, so that they run nothing yet.
	Undelivered []string
	// Migration is what auto-migration has observed, if anything.
	Migration *Migration
	// AppliedMigration is the previous Outcome's.
	AppliedMigration string
	// No wait is counted from before HubStarted, so a restart moves nothing.
	Now, HubStarted time.Time
	// FailoverAfter is the wait for policies that set none.
	FailoverAfter time.Duration
}

// Migration is the value of the auto-migration-info annotation.
type Migration struct {
	EstimatedCapacity map[string]int64 `json:"estimatedCapacity,omitempty"`
	ScheduledReplicas map[string]int64 `json:"scheduledReplicas,omitempty"`
}

// Outcome is a decision and what the user should be told about it.
type Outcome struct {
	// Decision is Input.Previous itself when nothing need be written.
	Decision *corev1alpha1.Decision
	// Problems are all that stand now, whether or not the decision is new.
	Problems []corev1alpha1.Problem
	// Unknown are the names in the placement list that no member has.
	Unknown []string
	// Typo is set if Decision looks like the result of a mistyped selector, and should not be carried out.
	Typo *SelectorTypo
	// Unmatched are the members whose labels have stopped matching. Their copies get no edits, even those that Decision moves away.
	Unmatched []string
	// Deferred describes changes that the policy keeps from taking effect. It
	// changes with the fleet, so it is for showing and not for storing.
	Deferred []string
	// AppliedMigration is the migration configuration in force.
	AppliedMigration string
	// RecheckAt is when time alone may change the decision; zero for never.
	RecheckAt time.Time
}

// webhookRetry is how often webhooks are asked again while no member fits, since no event tells when their answer changes.
const webhookRetry = 30 * time.Second

// Decide returns the decision that should stand now. With an error, which is
// worth retrying, the outcome holds the previous decision.
func Decide(ctx context.Context, in Input) (Outcome, error) {
	w, err := readWorkload(in)
	out := Outcome{Decision: in.Previous, Problems: w.problems, AppliedMigration: w.manual.encode()}
	if err != nil {
		return out, err
	}
	f, now := readFleet(w), w.record()
	f.exclude(w, now)
	why := readTriggers(w, f, now)
	out.Unmatched = f.unmatched()
	for _, placement := range w.placements {
		if !f.has(placement.Cluster) && !slices.Contains(out.Unknown, placement.Cluster) {
			out.Unknown = append(out.Unknown, placement.Cluster)
		}
	}

	var next *draft
	switch {
	case w.noScheduling:
		next = repeat(w, f)
		why.deferChange("annotation %s freezes the placement; remove it to schedule again", corev1alpha1.NoSchedulingAnnotation)
	case why.decide:
		next, err = place(ctx, w, f, why)
	case why.decideIfMoved:
		next, err = placeIfMoved(ctx, w, f, why)
	}
	if err != nil {
		return out, err
	}

	// If still no member fits, the stored decision stays: only the reasons can differ, and the problem gives those.
	retried := next != nil && next.nothingFits != "" && why.onlyRetry
	if next != nil && (why.decide || why.decideIfMoved) && !retried {
		out.Decision, out.Typo = next.decision(w, f), findTypo(w, f, next)
		if !w.noScheduling {
			why.deferred = nil
		}
		if equality.Semantic.DeepEqual(out.Decision, in.Previous) {
			out.Decision = in.Previous
		}
	} else if out.Decision, err = extend(ctx, w, f, why.newcomers); err != nil {
		out.Decision = in.Previous
		return out, err
	}

	out.Problems = append(out.Problems, problems(w, f, out.Decision, next)...)
	out.Deferred = slices.Concat(why.deferred, unbalanced(out.Decision))
	out.RecheckAt = f.recheckAt(w, out.Decision)
	if next != nil && next.nothingFits != "" && w.plugins.firstWebhook != "" {
		out.RecheckAt = earliest(out.RecheckAt, in.Now.Add(webhookRetry))
	}
	return out, nil
}

// extend lets the previous decision stand, with the members that can be added to it.
func extend(ctx context.Context, w *workload, f, newcomers fleet) (*corev1alpha1.Decision, error) {
	if w.noScheduling || w.last.Unfit {
		return amend(w, f, newDraft(w)), nil
	}
	added, err := admit(ctx, w, f, newcomers)
	if err != nil {
		return nil, err
	}
	added.reclaim(w, f)
	return amend(w, f, added), nil
}

// placeIfMoved follows a change in the fleet only if that change alone moves something,
// so that one member joining does not rewrite every object. It returns nil if not.
func placeIfMoved(ctx context.Context, w *workload, f fleet, why *triggers) (*draft, error) {
	trial, err := place(ctx, w, f.without(why.ignored), why)
	if err != nil || trial.sameAs(w.Previous) {
		return nil, err
	}
	if len(why.ignored) == 0 {
		return trial, nil
	}
	return place(ctx, w, f, why)
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
