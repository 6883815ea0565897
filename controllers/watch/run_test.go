package watch

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
)

var (
	errForbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no role"))
	errNotFound  = apierrors.NewNotFound(corev1.Resource("configmaps"), "")
	errExpired   = apierrors.NewResourceExpired("too old")
)

func TestLists(t *testing.T) {
	inBubble(t, "pages grow, and every request has the selectors", func(t *testing.T) {
		s, o := newServer(numbered(1300)...), newObserver()
		source := s.source()
		source.LabelSelector, source.FieldSelector = "tier=web", "metadata.namespace=shop"
		o.start(t, source)

		assert.Equal(t, numbered(1300), names(o.List()))
		assert.Equal(t, []int64{50, 100, 200, 400, 500, 500}, s.limits())
		lists, watches := s.requests()
		for _, options := range append(lists, watches...) {
			assert.Equal(t, "tier=web", options.LabelSelector)
			assert.Equal(t, "metadata.namespace=shop", options.FieldSelector)
			assert.Nil(t, options.SendInitialEvents, "old servers lack streaming lists")
		}
		assert.Empty(t, lists[0].ResourceVersion)
		require.Len(t, watches, 1)
		assert.Equal(t, "1300", watches[0].ResourceVersion)
	})

	inBubble(t, "pages shrink until the replies fit", func(t *testing.T) {
		s, o := newServer(numbered(40)...), newObserver()
		s.onList = func(_ context.Context, options metav1.ListOptions) error {
			if options.Limit > 20 {
				return fmt.Errorf("read the body: %w", ErrReplyTooLarge)
			}
			return nil
		}
		o.start(t, s.source())
		assert.Equal(t, numbered(40), names(o.List()))
		assert.Equal(t, []int64{50, 25, 12, 12, 12, 12}, s.limits())
	})

	inBubble(t, "one object that is too large is a failure", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		s.refuse(ErrReplyTooLarge, nil)
		o.start(t, s.source())
		advance(5 * time.Second)
		assert.Equal(t, State{Err: ErrReplyTooLarge}, o.State())
	})

	inBubble(t, "an expired continue token starts the list again, and half a list is never shown", func(t *testing.T) {
		s, o := newServer(numbered(60)...), newObserver()
		s.onList = func(_ context.Context, options metav1.ListOptions) error {
			if options.Continue != "" {
				return errExpired
			}
			return nil
		}
		o.start(t, s.source())
		assert.Equal(t, State{}, o.State())
		assert.Empty(t, o.List())

		s.delete("map-0000")
		s.refuse(nil, nil)
		advance(time.Minute)
		assert.Equal(t, numbered(60)[1:], names(o.List()))
		_, states := o.told()
		assert.Equal(t, []State{current}, states)
	})

	inBubble(t, "a list that is never answered is a failure", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		s.onList = func(ctx context.Context, _ metav1.ListOptions) error {
			<-ctx.Done()
			return ctx.Err()
		}
		o.start(t, s.source())
		s.refuse(nil, nil)
		advance(replyTimeout + time.Minute)
		_, states := o.told()
		assert.Equal(t, []State{{Err: errNoReply}, {Listed: true, Synced: true, Err: errNoReply}, current}, states)
	})
}

func TestWatches(t *testing.T) {
	inBubble(t, "a watch that is never answered is a failure", func(t *testing.T) {
		o, source := newObserver(), newServer("a").source()
		source.Watch = func(ctx context.Context, _ metav1.ListOptions) (apiwatch.Interface, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		o.start(t, source)
		advance(replyTimeout)
		assert.Equal(t, errNoReply, o.State().Err)
	})

	inBubble(t, "a watch that ends is resumed from its last bookmark, without a list", func(t *testing.T) {
		s := newServer("a")
		o := following(t, s)
		s.locked(func() { s.record(apiwatch.Bookmark, &corev1.ConfigMap{}) })
		s.locked(func() { s.open.Stop() })
		advance(time.Minute)

		lists, watches := s.requests()
		assert.Len(t, lists, 1)
		require.Len(t, watches, 2)
		assert.Equal(t, "2", watches[1].ResourceVersion)
		changes, states := o.told()
		assert.Empty(t, changes)
		assert.Empty(t, states)
	})

	inBubble(t, "an expired resource version brings a list, which tells only of what differs", func(t *testing.T) {
		s := newServer("same", "edited", "deleted", "replaced")
		o := following(t, s)
		s.locked(func() { s.paused = true })
		s.put("edited", "red")
		s.put("added", "blue")
		s.delete("deleted")
		s.delete("replaced")
		s.put("replaced", "")
		s.locked(func() { s.open.Error(&errExpired.ErrStatus) })
		advance(time.Minute)

		changes, states := o.told()
		assert.ElementsMatch(t, []string{"edited: > edited:red", "nil > added:blue", "deleted: > nil", "replaced: > replaced:"}, changes)
		assert.Empty(t, states, "it is no failure")
		assert.Equal(t, []string{"replaced", "same"}, names(o.ByIndex("")))
	})

	inBubble(t, "a watch that has died in silence is replaced", func(t *testing.T) {
		s := newServer()
		o := following(t, s)
		s.locked(func() { s.paused = true })
		s.put("a", "red")
		advance(2*watchTimeout + time.Minute)
		changes, states := o.told()
		assert.Equal(t, []string{"nil > a:red"}, changes)
		assert.Empty(t, states)
	})

	inBubble(t, "an object that cannot be transformed is a failure, and is not skipped", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		source, errUnreadable := s.source(), errors.New("unreadable")
		source.Transform = func(object runtime.Object) (*corev1.ConfigMap, error) {
			if object.(*corev1.ConfigMap).Name == "bad" {
				return nil, errUnreadable
			}
			return object.(*corev1.ConfigMap), nil
		}
		o.start(t, source)
		s.put("bad", "")
		advance(5 * time.Second)
		require.ErrorIs(t, o.State().Err, errUnreadable)
		assert.Equal(t, []string{"a"}, names(o.List()))
	})
}

func TestAFailureAfterAGoodStartShowsAndEnds(t *testing.T) {
	onEachWatch := func(act func(*apiwatch.RaceFreeFakeWatcher)) func(*server) {
		return func(s *server) {
			s.locked(func() {
				s.onWatch = func(events *apiwatch.RaceFreeFakeWatcher) error { act(events); return nil }
				act(s.open)
			})
		}
	}
	for name, test := range map[string]struct {
		fail func(*server)
		want error
	}{
		"lists and watches are refused":   {func(s *server) { s.refuse(errForbidden, errForbidden) }, errForbidden},
		"only watches are refused":        {func(s *server) { s.refuse(nil, errForbidden) }, errForbidden},
		"each watch is closed at once":    {onEachWatch((*apiwatch.RaceFreeFakeWatcher).Stop), errWatchClosed},
		"each watch starts with an error": {onEachWatch(func(events *apiwatch.RaceFreeFakeWatcher) { events.Error(&errForbidden.ErrStatus) }), errForbidden},
	} {
		inBubble(t, name, func(t *testing.T) {
			s := newServer("a")
			o := following(t, s)
			test.fail(s)
			advance(2 * time.Second)
			_, states := o.told()
			assert.Equal(t, []State{{Listed: true, Synced: true, Err: test.want}}, states)

			advance(10 * time.Minute)
			_, states = o.told()
			assert.Empty(t, states, "one failure is told once")
			assert.NotNil(t, o.Get(named("a")), "a failure is no deletion")
			assert.Less(t, len(s.limits()), 320, "attempts back off")

			s.delete("a")
			s.refuse(nil, nil)
			advance(lastRetry + steadyAfter)
			changes, states := o.told()
			assert.Equal(t, []string{"a: > nil"}, changes)
			assert.Equal(t, []State{current}, states)
		})
	}
}

func TestFailures(t *testing.T) {
	inBubble(t, "the errors that a client logs itself stay out of the log", func(t *testing.T) {
		s := newServer()
		s.onList = func(ctx context.Context, _ metav1.ListOptions) error {
			logr.FromContextOrDiscard(ctx).Error(errForbidden, "Unexpected error when reading response body")
			return errForbidden
		}
		o, log := newObserver(), funcr.New(func(_, line string) { t.Error(line) }, funcr.Options{})
		go o.Run(logr.NewContext(t.Context(), log), s.source())
		advance(5 * time.Second)
		assert.Equal(t, errForbidden, o.State().Err)
	})

	inBubble(t, "short outages are not reported, and do not add up", func(t *testing.T) {
		s := newServer()
		o := following(t, s)
		for range 10 {
			s.refuse(errForbidden, errForbidden)
			advance(500 * time.Millisecond)
			s.refuse(nil, nil)
			advance(2 * time.Second)
		}
		_, states := o.told()
		assert.Empty(t, states)
	})

	inBubble(t, "the error changes with its reason, and not with its wording", func(t *testing.T) {
		s := newServer()
		o := following(t, s)
		for _, err := range []error{errForbidden, apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("request 2")), errNotFound} {
			s.refuse(err, err)
			advance(time.Minute)
		}
		_, states := o.told()
		assert.Equal(t, []State{{Listed: true, Synced: true, Err: errForbidden}, {Listed: true, Synced: true, Err: errNotFound}}, states)
	})

	inBubble(t, "a missing resource is asked for seldom, until Retry", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		s.refuse(errNotFound, errNotFound)
		o.start(t, s.source())
		advance(10 * time.Minute)
		assert.Less(t, len(s.limits()), 60)

		// A new CRD is served a moment after the event that prompts the Retry.
		o.Retry()
		advance(50 * time.Millisecond)
		s.refuse(nil, nil)
		advance(100 * time.Millisecond)
		assert.Equal(t, []string{"a"}, names(o.List()))
	})

	inBubble(t, "frequent calls of Retry do not hide a failure", func(t *testing.T) {
		s, o := newServer(), newObserver()
		s.refuse(errNotFound, errNotFound)
		o.start(t, s.source())
		for range 20 {
			advance(100 * time.Millisecond)
			o.Retry()
		}
		assert.Equal(t, State{Err: errNotFound}, o.State())
	})

	inBubble(t, "a server that lists slowly and cannot watch is mostly left alone", func(t *testing.T) {
		s, o := newServer(), newObserver()
		s.refuse(nil, errForbidden)
		s.onList = func(ctx context.Context, _ metav1.ListOptions) error {
			select {
			case <-time.After(10 * time.Second):
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		o.start(t, s.source())
		advance(500 * time.Second)
		assert.Len(t, s.limits(), 11)
	})
}

func TestRunningAgain(t *testing.T) {
	inBubble(t, "the contents outlast a run, and the next tells only of what differs", func(t *testing.T) {
		s, o := newServer("kept", "deleted"), newObserver()
		stop := o.start(t, s.source())
		s.refuse(errForbidden, errForbidden)
		advance(time.Minute)
		stop()
		assert.Equal(t, State{Listed: true}, o.State())
		assert.Equal(t, []string{"deleted", "kept"}, names(o.List()))
		o.told()

		s.delete("deleted")
		s.put("added", "red")
		s.refuse(nil, nil)
		o.start(t, s.source())
		changes, states := o.told()
		assert.ElementsMatch(t, []string{"deleted: > nil", "nil > added:red"}, changes)
		assert.Equal(t, []State{current}, states)
	})

	inBubble(t, "objects without resource versions are read anew", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		source := From(s, func(object *corev1.ConfigMap) *corev1.ConfigMap {
			object.ResourceVersion = ""
			return object
		})
		o.start(t, source)()
		s.put("a", "red")
		o.start(t, source)
		assert.Equal(t, "red", o.Get(named("a")).Data["color"])
	})

	inBubble(t, "a run that ends closes its watch", func(t *testing.T) {
		s := newServer()
		newObserver().start(t, s.source())()
		assert.True(t, s.open.IsStopped())
	})
}
