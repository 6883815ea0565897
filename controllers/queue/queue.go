// Package queue runs handlers for keys, by priority, with retries.
//
// A key is never handled twice at once. A handler that fails or panics costs its
// key a retry and nothing else; the failure is counted, and logged once if it lasts.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// Priority orders the keys that are due.
type Priority int

const (
	// Urgent is for failover, and goes before everything else.
	Urgent Priority = 50
	// Normal is for a change that somebody has just made.
	Normal Priority = 0
	// Burst is what a queue makes of a Normal change that came with many others.
	Burst Priority = -50
	// Backlog is for going over what exists already, as after a restart or a join.
	Backlog Priority = -100
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 30 * time.Second
	// logAtRetry is the retry, about a second in, at which a failure is more than a lost race.
	logAtRetry = 5
)

// Handler handles one key. A positive duration asks for another call after it.
// An error asks for a retry with backoff, unless it is Terminal.
type Handler[T comparable] func(ctx context.Context, key T, priority Priority) (time.Duration, error)

// Options configure a queue. Only Name is required.
type Options[T comparable] struct {
	// Name labels the queue's metrics and log lines. Queues may share one.
	Name string
	// Group, if set, keeps a burst of changes in one group from holding up the other groups.
	Group func(T) string
	// MaxRetryDelay is 30 s by default.
	MaxRetryDelay time.Duration
}

// Queue holds the keys that need handling.
type Queue[T comparable] struct {
	name    string
	keys    priorityqueue.PriorityQueue[T]
	bursts  *burstTracker[T]
	metrics *Metrics
	// logged maps each failing key to the message last logged for it.
	logged sync.Map
}

// New returns a queue that lives as long as ctx, and reports to the Metrics that ctx carries.
func New[T comparable](ctx context.Context, options Options[T]) *Queue[T] {
	// A priority queue without a name registers no process-wide metrics.
	keys := priorityqueue.New("", func(o *priorityqueue.Opts[T]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, cmp.Or(options.MaxRetryDelay, lastRetry))
	})
	context.AfterFunc(ctx, keys.ShutDown)
	q := &Queue[T]{name: options.Name, keys: keys, metrics: metricsFrom(ctx)}
	q.bursts = &burstTracker[T]{group: options.Group, waiting: map[T]struct{}{}, sizes: map[string]int{}}
	q.metrics.track(ctx, q, q.name)
	return q
}

// Add makes keys due now.
func (q *Queue[T]) Add(priority Priority, keys ...T) {
	q.AddAfter(0, priority, keys...)
}

// AddAfter makes keys due after delay, unless they are due sooner.
func (q *Queue[T]) AddAfter(delay time.Duration, priority Priority, keys ...T) {
	for _, key := range keys {
		q.keys.AddWithOpts(priorityqueue.AddOpts{After: delay, Priority: new(int(q.bursts.add(key, priority, delay, len(keys))))}, key)
	}
}

// Len is the number of keys that are due.
func (q *Queue[T]) Len() int {
	return q.keys.Len()
}

// Waits reports whether a recent change in a group waits for a worker. It is false without Options.Group.
func (q *Queue[T]) Waits(group string) bool {
	q.bursts.mu.Lock()
	defer q.bursts.mu.Unlock()
	return q.bursts.sizes[group] > 0
}

// Run handles keys until the queue's context ends, and returns when the workers have.
func (q *Queue[T]) Run(ctx context.Context, workers int, handle Handler[T]) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for open := true; open && ctx.Err() == nil; {
				open = q.next(ctx, handle)
			}
		})
	}
	running.Wait()
}

func (q *Queue[T]) next(ctx context.Context, handle Handler[T]) bool {
	key, number, closed := q.keys.GetWithPriority()
	if closed {
		return false
	}
	defer q.keys.Done(key)
	q.bursts.remove(key)
	priority := Priority(number)
	if priority < Normal {
		// A backlog that needs no I/O would hold the processor for a whole time slice, at each hop of a single change.
		runtime.Gosched()
	}

	after, err := call(ctx, handle, key, priority)
	if err == nil {
		q.logged.Delete(key)
	} else if ctx.Err() == nil {
		q.report(ctx, key, err)
		if !errors.As(err, new(terminalError)) {
			q.keys.AddWithOpts(priorityqueue.AddOpts{RateLimited: true, After: after, Priority: &number}, key)
			return true
		}
	}
	q.keys.Forget(key)
	if after > 0 {
		q.AddAfter(after, priority, key)
	}
	return true
}

func call[T comparable](ctx context.Context, handle Handler[T], key T, priority Priority) (after time.Duration, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = panicError{fmt.Errorf("panic: %v\n%s", cause, debug.Stack())}
		}
	}()
	return handle(ctx, key, priority)
}

// report counts a failure. It logs one that matters, unless it has done so since the key last succeeded.
func (q *Queue[T]) report(ctx context.Context, key T, err error) {
	if !apierrors.IsConflict(err) {
		q.metrics.errors.WithLabelValues(q.name).Inc()
	}
	var summary string
	switch {
	case errors.As(err, new(reportedError)):
	case errors.As(err, new(terminalError)):
		summary = "Failed, and will not be retried until something changes"
	case errors.As(err, new(panicError)):
		summary = "Panicked, and will be retried"
	case apierrors.IsConflict(err) && q.keys.NumRequeues(key) < 2*logAtRetry:
		// On a busy hub, a cache can lag for several retries.
	case q.keys.NumRequeues(key) >= logAtRetry:
		summary = "Failed, and will be retried"
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("queue", q.name, "key", fmt.Sprint(key))
	if last, _ := q.logged.Load(key); summary != "" && summary != last {
		q.logged.Store(key, summary)
		log.Error(err, summary)
	} else {
		log.V(1).Info("Failed", "cause", err.Error())
	}
}

// PriorityOf tells a cache's initial list from a later change.
func PriorityOf(initial bool) Priority {
	if initial {
		return Backlog
	}
	return Normal
}
