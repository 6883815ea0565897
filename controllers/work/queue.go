// Package work decides in which order the pipeline gets to things.
//
// A single change goes before a burst of them, and both before the backlog that
// a restart or a new member brings. One key is never handled twice at once, and a
// failure is retried with backoff.
package work

import (
	"context"
	"runtime"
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
	// Fresh is for a change that somebody has just made.
	Fresh Priority = 0
	// Crowded is what a fair queue makes of a change that came with many others.
	Crowded Priority = -50
	// Backlog is for going over what exists already.
	Backlog Priority = -100
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Handler handles one key. A positive duration asks for another look after it.
type Handler[T comparable] func(ctx context.Context, key T, priority Priority) (time.Duration, error)

// Queue holds the keys that need a look.
type Queue[T comparable] struct {
	keys priorityqueue.PriorityQueue[T]
	// crowds is nil unless the queue is fair.
	crowds *crowds[T]
}

// NewQueue returns a queue that lives as long as ctx.
func NewQueue[T comparable](ctx context.Context) *Queue[T] {
	// A queue without a name registers no process-wide metrics.
	keys := priorityqueue.New("", func(o *priorityqueue.Opts[T]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, lastRetry)
	})
	context.AfterFunc(ctx, keys.ShutDown)
	return &Queue[T]{keys: keys}
}

// NewFairQueue is NewQueue, but a burst in one group does not hold up the others.
func NewFairQueue[T comparable](ctx context.Context, group func(T) string) *Queue[T] {
	q := NewQueue[T](ctx)
	q.crowds = &crowds[T]{group: group, waiting: map[T]struct{}{}, sizes: map[string]int{}}
	return q
}

// Add makes keys due now.
func (q *Queue[T]) Add(priority Priority, keys ...T) {
	q.AddAfter(0, priority, keys...)
}

// AddAfter makes keys due after delay, unless they are due sooner.
func (q *Queue[T]) AddAfter(delay time.Duration, priority Priority, keys ...T) {
	for _, key := range keys {
		q.keys.AddWithOpts(priorityqueue.AddOpts{After: delay, Priority: new(int(q.crowds.join(key, priority)))}, key)
	}
}

// Len is the number of keys that are due.
func (q *Queue[T]) Len() int {
	return q.keys.Len()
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
	key, priority, closed := q.keys.GetWithPriority()
	if closed {
		return false
	}
	defer q.keys.Done(key)
	q.crowds.leave(key)
	if Priority(priority) != Fresh {
		// A backlog that needs no I/O would hold the processor for a whole time slice, at each hop of a fresh change.
		runtime.Gosched()
	}

	after, err := handle(ctx, key, Priority(priority))
	if err != nil && ctx.Err() == nil {
		// Handlers put lasting failures on the object concerned, so the log only adds detail.
		if !apierrors.IsConflict(err) {
			logr.FromContextOrDiscard(ctx).V(1).Info("Will retry", "key", key, "cause", err.Error())
		}
		q.keys.AddWithOpts(priorityqueue.AddOpts{RateLimited: true, Priority: &priority}, key)
		return true
	}
	q.keys.Forget(key)
	if after > 0 {
		q.AddAfter(after, Priority(priority), key)
	}
	return true
}

// PriorityOf tells an informer's first listing from a later change.
func PriorityOf(listed bool) Priority {
	if listed {
		return Backlog
	}
	return Fresh
}
