package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	// runLifetime is how long one recorded run covers the hub's writes. A copy of the data directory, made while
	// the hub ran, finds out that it is behind only from a later run, and would undo the writes made before that.
	runLifetime = 10 * time.Second
	// refusedLifetime takes its place while the member refuses the hub, so that retries do not keep the hub writing.
	refusedLifetime = 5 * time.Minute
)

// A fence keeps two hubs with one identity, a restored or copied one and its original, from both writing to a member.
//
// Ahead of its first write, a hub stores a new run in the FederatedCluster's status and then writes it in the member's
// claim. So it knows every run of its own, wherever it crashes, and a restart with nothing to deliver writes nothing.
// Each hub watches the claim, and pauses the member when it finds a run that it does not know.
type fence struct {
	// claim is the member's, as last seen.
	claim atomic.Pointer[access.Claim]
	// written says that the member has accepted a write since the last attempt to record a run.
	written atomic.Bool
	// recording is a lock for the fields below, whose wait can be cancelled.
	recording chan struct{}
	// run is the last that this process made.
	run string
	// attempted is when the hub last tried to record a run, and result is how that ended.
	attempted time.Time
	result    recordResult
}

type recordResult int

const (
	notAttempted recordResult = iota
	recorded
	// recordDenied means that the member keeps its system namespace from the hub. Its deliveries must not depend on that.
	recordDenied
	recordFailed
)

// due reports whether the hub must try to record a run before it writes.
func (f *fence) due(now time.Time) bool {
	switch age := now.Sub(f.attempted); {
	case f.result == notAttempted:
		return true
	case f.result == recordDenied, f.result == recorded && !f.written.Load():
		return age >= refusedLifetime
	default:
		return age >= runLifetime
	}
}

// otherRun returns the member's claim if another run of this hub wrote it, or else nil.
func (m *monitor) otherRun(cluster *corev1alpha1.FederatedCluster) *access.Claim {
	held := m.fence.claim.Load()
	if held == nil || held.HubID != m.fleet.options.HubID || health.IsSandbox(cluster) {
		return nil
	}
	joinedAgain := held.UID != m.uid && held.UID != "" && cluster.Status.JoinPerformed
	if joinedAgain || (held.UID == m.uid && knownRuns(cluster.Status.KnownRuns).foreign(held.Run)) {
		return held
	}
	return nil
}

// observeClaim takes a claim that was read from the member. Reads can overtake each other,
// so another hub's claim is kept until this hub has written its own.
func (m *monitor) observeClaim(held access.Claim) {
	last := m.fence.claim.Load()
	for m.otherRun(m.cluster()) == nil && !m.fence.claim.CompareAndSwap(last, &held) {
		last = m.fence.claim.Load()
	}
	if m.otherRun(m.cluster()) != nil {
		m.enqueue()
	}
}

// yieldToOtherRun stores the pause of a member that another hub writes to. The update fails if the cache is behind,
// so a hub that has lost its datastore's lease cannot take its successor for a stranger.
func (m *monitor) yieldToOtherRun(ctx context.Context) error {
	if m.otherRun(m.cluster()) == nil {
		return nil
	}
	_, _, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		other, pause := m.otherRun(cluster), cluster.Spec.Pause
		writing := pause == nil && !cluster.Status.TakeOver
		// Whoever paused the member must hear of the other hub before they resume it.
		if other != nil && (writing || (pause != nil && pause.Reason == corev1alpha1.PauseRequested)) {
			cluster.Spec.Pause = &corev1alpha1.Pause{Reason: corev1alpha1.PauseOtherHub, Message: fmt.Sprintf(
				"Another run of this hub, at %.200q, has written to it: one that was restored or copied from the same data. "+
					"Stop one of the two. Resuming the member here takes it from the other.", other.Hub)}
		}
	})
	return err
}

// watchClaim follows the member's claim until ctx ends.
func (c *connection) watchClaim(ctx context.Context) *watch.Cache[*corev1.Namespace] {
	m := c.monitor
	claims := watch.New(watch.Options[*corev1.Namespace]{Changed: func(_, namespace *corev1.Namespace, _ bool) {
		if held := access.ClaimOn(namespace); held.UID == m.uid {
			m.observeClaim(held)
		} else if held.HubID == m.fleet.options.HubID {
			// Another cluster may answer at this address, which only a full check can tell.
			c.claimInDoubt.Store(true)
			c.checkSoon()
		}
	}})
	source := watch.Of[*corev1.Namespace](c.kube.CoreV1().Namespaces())
	source.FieldSelector = "metadata.name=" + access.Namespace
	if !health.IsSandbox(m.cluster()) {
		m.fleet.running.Go(func() { claims.Run(ctx, source) })
	}
	return claims
}

type claimWriteKey struct{}

// asClaimWrite marks the writes that make or remove the claim, which cannot wait for a run to be recorded in it.
func asClaimWrite(ctx context.Context) context.Context {
	return context.WithValue(ctx, claimWriteKey{}, true)
}

// errRunNotStored is a failure of the hub's, as opposed to the member's.
var errRunNotStored = errors.New("the hub cannot store its run")

// ensureRun comes before each write, and records a run in the member's claim if one is due.
func (c *connection) ensureRun(ctx context.Context) error {
	m := c.monitor
	if ctx.Value(claimWriteKey{}) != nil || health.IsSandbox(m.cluster()) {
		return nil
	}
	select {
	case m.fence.recording <- struct{}{}:
		defer func() { <-m.fence.recording }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !m.fence.due(time.Now()) && !m.cluster().Status.TakeOver {
		return nil
	}

	err := c.recordRun(asClaimWrite(ctx))
	denied := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || errors.Is(err, access.ErrTerminating)
	memberFailed := errors.As(err, new(*apierrors.StatusError)) && !apierrors.IsConflict(err)
	switch {
	case err == nil:
		m.fence.result = recorded
	case denied:
		m.fence.result = recordDenied
	case memberFailed, errors.Is(err, errRunNotStored) && m.fence.result != notAttempted:
		m.fence.result = recordFailed
	case errors.Is(err, ErrPaused), ctx.Err() != nil:
		return err
	default:
		c.claimInDoubt.Store(true)
		// The cause is not wrapped, or the writer would take it for the member's answer about its own object.
		return errors.New("record the hub's run in the member: " + err.Error())
	}
	m.fence.attempted = time.Now()
	m.fence.written.Store(false)
	if m.fence.result != recordFailed {
		_ = m.reportProblem(ctx, runReporter, "RunNotRecorded", "A restored or copied hub would not notice this one, because the hub cannot update namespace "+access.Namespace+" there", err)
		m.endTakeOver(ctx)
	}
	return nil
}

// takeOver records a run in a member that has been resumed, even with nothing to deliver, so that an earlier hub stops writing there.
func (c *connection) takeOver(ctx context.Context) {
	if cluster := c.monitor.cluster(); !cluster.Status.TakeOver || cluster.IsPaused() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := c.ensureRun(ctx); err != nil {
		c.monitor.log.V(1).Info("Cannot take the member over yet", "cause", err.Error())
	}
}

func (c *connection) recordRun(ctx context.Context) error {
	m := c.monitor
	request := m.claimRequest()
	request.NextRun = func(held access.Claim) (string, error) {
		if err := m.gate.enter(); err != nil {
			return "", err
		}
		defer m.gate.leave()
		return m.storeNextRun(ctx, held)
	}
	_, err := request.Acquire(ctx, c.kube)
	return err
}

// storeNextRun returns the run to write over the one in held, once the hub's storage has both.
func (m *monitor) storeNextRun(ctx context.Context, held access.Claim) (string, error) {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		_, stored, err := m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
			m.fence.run, cluster.Status.KnownRuns = knownRuns(cluster.Status.KnownRuns).next(held.Run, m.fence.run)
		})
		if err == nil && !slices.Contains(stored.Status.KnownRuns, m.fence.run) {
			return errors.New("the API server does not use the upgraded CRD yet")
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("%w: %s", errRunNotStored, err.Error())
	}
	return m.fence.run, nil
}

// endTakeOver makes the hub yield again to a run that it does not know.
func (m *monitor) endTakeOver(ctx context.Context) {
	// After a failure the next check records a run again, and tries once more.
	_, _, _ = m.update(ctx, func(cluster *corev1alpha1.FederatedCluster) {
		cluster.Status.TakeOver = cluster.Status.TakeOver && cluster.IsPaused()
	})
}
