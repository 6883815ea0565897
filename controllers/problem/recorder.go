// Package problem shows what stops an object: as one Warning event on that
// object for as long as it lasts, and once in the log.
package problem

import (
	"context"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// FromStatus is the reporter of a problem that a federated object's status holds too.
// The events of every other reporter carry its name in resource.ProblemLabel.
const FromStatus = ""

// A server's error can quote a whole object.
const longestMessage = 2048

// Problem is what one reporter finds wrong with one object.
type Problem struct {
	Object corev1.ObjectReference
	// Reason is stable, for scripts. Message says what happened and the way out, and holds no times.
	Reason, Message string
}

// key names a problem. An object has at most one for each reporter.
type key struct {
	resource.Ref
	reporter string
}

func (k key) String() string { return k.Ref.String() + " " + k.reporter }

func keyOf(object corev1.ObjectReference, reporter string) key {
	return key{resource.Ref{GroupKind: object.GroupVersionKind().GroupKind(), Namespace: object.Namespace, Name: object.Name}, reporter}
}

// Recorder holds a hub's problems and keeps their events. Its methods never block, and may be called before Start.
type Recorder struct {
	log    logr.Logger
	queue  *queue.Queue[key]
	events *watch.Cache[*corev1.Event]

	mu sync.Mutex
	// problems holds the zero Problem for one that has ended, until its event is gone.
	problems    map[key]Problem
	subscribers map[string]func(resource.Ref)
}

// NewRecorder returns a recorder that lives as long as ctx, and logs to its logger.
func NewRecorder(ctx context.Context) *Recorder {
	r := &Recorder{log: logr.FromContextOrDiscard(ctx), queue: queue.New(ctx, queue.Options[key]{Name: "problem"}), problems: map[key]Problem{}, subscribers: map[string]func(resource.Ref){}}
	r.events = watch.New(watch.Options[*corev1.Event]{Index: eventIndex, Changed: r.eventChanged, LogAs: "Events"})
	return r
}

// About returns a reference to an object of a kind.
func About(kind schema.GroupVersionKind, object metav1.Object) corev1.ObjectReference {
	apiVersion, name := kind.ToAPIVersionAndKind()
	return corev1.ObjectReference{APIVersion: apiVersion, Kind: name, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}

// Set records a problem, in place of the reporter's last one with that object. A new reason is logged.
func (r *Recorder) Set(object corev1.ObjectReference, reporter, reason, message string) {
	k, next := keyOf(object, reporter), Problem{object, reason, fmt.Sprintf("%.*s", longestMessage, message)}
	if last := r.swap(k, next); last.Reason != reason {
		r.log.Info("An object has a problem", "object", k.Ref.String(), "reason", reason, "message", next.Message)
	}
}

// Clear ends the reporter's problem with an object, if there is one.
func (r *Recorder) Clear(ref resource.Ref, reporter string) {
	if k := (key{ref, reporter}); r.Get(ref, reporter).Reason != "" || len(r.events.ByIndex(k.String())) > 0 {
		r.swap(k, Problem{})
	}
}

// Report makes the outcome of a write to the hub an object's problem, or clears it, and returns the error for the queue.
// A lost race, or the end of ctx, changes nothing. effect is a sentence, without its full stop, on what the failure means.
func (r *Recorder) Report(ctx context.Context, object corev1.ObjectReference, reporter, reason, effect string, err error) error {
	switch {
	case err == nil:
		r.Clear(keyOf(object, reporter).Ref, reporter)
	case ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err):
		r.Set(object, reporter, reason, fmt.Sprintf("%s: %v", effect, err))
		return queue.Reported(err)
	}
	return err
}

// Get returns the reporter's problem with an object. Its Reason is empty if there is none.
func (r *Recorder) Get(ref resource.Ref, reporter string) Problem {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problems[key{ref, reporter}]
}

// Subscribe calls notify, which must neither block nor call the recorder, whenever one of a reporter's problems changes.
// A reporter has one subscriber.
func (r *Recorder) Subscribe(reporter string, notify func(resource.Ref)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.subscribers[reporter] = notify
}

func (r *Recorder) swap(k key, next Problem) (last Problem) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.problems[k]
	if !known || last != next {
		r.problems[k] = next
		r.queue.Add(queue.Normal, k)
		if notify := r.subscribers[k.reporter]; notify != nil {
			notify(k.Ref)
		}
	}
	return last
}
