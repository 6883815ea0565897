// Package rollout takes the changes of each unit through its members in stages.
//
// It stores the revisions, observes the members, and writes what decide/stages makes of
// that into the FleetRollout's status. It writes nothing to a member: deliver gives each one
// the revision that the status names. At rest and after a restart it writes nothing.
package rollout

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const workers = 3

// A FleetRollout can have one problem for each of these reporters.
const reporter, revisionReporter = "rollout", "rollout-revision"

// Fleet tells what is wrong with the members' pods, and when each member last answered.
type Fleet interface {
	Findings(member string, ref resource.Ref, uid types.UID) (found health.Findings, complete bool)
	OnFindings(func(member string, ref resource.Ref))
	Heard(member string) time.Time
}

// Config is what a Controller works with.
type Config struct {
	Catalog  *catalog.Catalog
	Copies   *deliver.Deliverer
	Fleet    Fleet
	Hub      client.Client
	Events   events.EventRecorder
	Problems *problem.Recorder
	// Federating reports whether changes in a namespace have yet to reach their federated objects.
	Federating func(namespace string) bool
	// HubStarted is when this run of the hub began.
	HubStarted time.Time
}

// Controller keeps a FleetRollout for each unit. It is also the prometheus.Collector of their metrics.
type Controller struct {
	Config
	metrics

	queue   *queue.Queue[resource.Ref]
	reviser *reviser
	// memories holds a *memory for each unit that has a FleetRollout, and restless counts those that are not at rest.
	memories sync.Map
	restless atomic.Int64

	refreshes refreshes
}

// memory is what one pass leaves for the next. A restart loses nothing but time with it.
type memory struct {
	// restless says that changes to copies matter. pause is how long the next pass is put off, in nanoseconds.
	restless atomic.Bool
	pause    atomic.Int64

	readings readings
	// awaitedSince has the Ready members that have yet to report.
	awaitedSince map[string]time.Time
	// supplied says which members have been seen to hold all of their revision.
	supplied map[supply]bool
}

// supply is one revision in one cluster.
type supply struct {
	incarnation types.UID
	revision    int64
}

// New returns a controller that lives as long as ctx.
func New(ctx context.Context, config Config) *Controller {
	return &Controller{
		Config: config, metrics: newMetrics(config.Catalog),
		queue:   queue.New(ctx, queue.Options[resource.Ref]{Name: reporter, Group: resource.Ref.GetNamespace}),
		reviser: &reviser{catalog: config.Catalog, hub: config.Hub, federating: config.Federating},
	}
}

// Start runs the rollouts until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Catalog.Wait(ctx) {
		return nil
	}
	c.Catalog.Subscribe(c.hubChanged)
	c.Copies.Subscribe(c.copyChanged)
	c.Fleet.OnFindings(c.findingsChanged)
	c.queue.Add(queue.Backlog, c.allUnits()...)
	c.queue.Run(ctx, workers, c.handle)
	return nil
}

func (c *Controller) handle(ctx context.Context, unit resource.Ref, _ queue.Priority) (time.Duration, error) {
	refreshed := c.refreshes.begin(unit)
	again, err := c.reconcile(ctx, unit)
	refreshed(err)
	var about metav1.Object = &metav1.ObjectMeta{Namespace: unit.Namespace, Name: unit.Name}
	if rollout := c.Catalog.Rollout(unit); rollout != nil {
		about = rollout
	}
	return again, c.Problems.Report(ctx, problem.About(rolloutKind, about), reporter, "RolloutUpdateFailed", "Its changes do not move on", resource.IgnoreDeleted(err))
}

var rolloutKind = fleetv1alpha1.SchemeGroupVersion.WithKind(resource.RolloutKind.Kind)

func (c *Controller) reconcile(ctx context.Context, unit resource.Ref) (time.Duration, error) {
	// 1. Turn the unit's edits into revisions.
	got, err := c.reviser.revise(ctx, unit)
	if err != nil {
		return got.Again, err
	}
	if got.Rollout == nil || got.Problem == "" {
		c.Problems.Clear(unit, revisionReporter)
	} else {
		c.Problems.Set(problem.About(rolloutKind, got.Rollout), revisionReporter, "RevisionNotStored", got.Problem)
	}
	if got.Rollout == nil {
		c.forget(unit)
		return got.Again, nil
	}

	// 2. Observe the members, and decide.
	now, memory := time.Now(), c.remember(unit, !atRest(&got.Rollout.Status))
	survey := c.newSurvey(unit, memory, got, now)
	in := stages.Input{Rollout: got.Rollout, Status: got.Status, Members: survey.members(), Ended: got.Ended, Started: c.HubStarted, Now: now}
	if got.Latest != nil {
		in.Latest = stages.Revision{Number: got.Latest.Spec.Revision, Baseline: got.Baseline, Restores: got.SameAsGood}
	}
	if policy := c.Catalog.PropagationPolicy(got.Rollout.Spec.Policy.Namespace, got.Rollout.Spec.Policy.Name); policy != nil {
		in.Strategy = policy.Rollout
	}
	out := stages.Next(in)
	if got.Problem != "" {
		out.Status.Message = got.Problem
	}
	memory.pause.Store(int64(pauseAfter(time.Since(now))))
	again := soonest(got.Again, now, out.Wake, survey.wake)

	// 3. Store the status. That brings another pass, which observes what the members make of it.
	if !equality.Semantic.DeepEqual(got.Rollout.Status, out.Status) {
		next := got.Rollout.DeepCopy()
		next.Status = out.Status
		if err := c.Catalog.AfterWrite(ctx, next, c.Hub.Status().Update(ctx, next), func() { c.queue.Add(queue.Normal, unit) }); err != nil {
			return again, fmt.Errorf("store the status: %w", err)
		}
		c.announce(next, out.Events)
		survey.announceFailures(next, in.Members, out.Events)
		c.count(&got.Rollout.Status, &next.Status, now)
	}

	// 4. Delete what is no longer needed.
	return again, c.reviser.tidy(ctx, unit, got)
}

// soonest returns the shortest of a delay and the times until some moments. Zero stands for never in all of them.
func soonest(delay time.Duration, now time.Time, moments ...time.Time) time.Duration {
	for _, moment := range moments {
		if until := max(moment.Sub(now), time.Millisecond); !moment.IsZero() && (delay == 0 || until < delay) {
			delay = until
		}
	}
	return delay
}

// remember returns a unit's memory. It comes before the members are read, so that no later change is missed.
func (c *Controller) remember(unit resource.Ref, restless bool) *memory {
	stored, _ := c.memories.LoadOrStore(unit, &memory{})
	m := stored.(*memory)
	switch was := m.restless.Swap(restless); {
	case restless && !was:
		c.restless.Add(1)
	case was && !restless:
		c.restless.Add(-1)
	}
	if !restless {
		m.readings = readings{}
	}
	return m
}

func (c *Controller) forget(unit resource.Ref) {
	c.remember(unit, false)
	c.memories.Delete(unit)
}
