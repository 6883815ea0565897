package watch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestContents(t *testing.T) {
	inBubble(t, "empty differs from never listed", func(t *testing.T) {
		o := newObserver()
		assert.Equal(t, State{}, o.State())
		o.start(t, newServer().source())
		assert.Equal(t, current, o.State())
	})

	inBubble(t, "each change is told in order", func(t *testing.T) {
		s, o := newServer("a"), newObserver()
		o.start(t, s.source())
		s.put("b", "red")
		s.put("b", "blue")
		s.delete("a")
		changes, _ := o.told()
		assert.Equal(t, []string{"nil > a: (initial)", "nil > b:red", "b:red > b:blue", "a: > nil"}, changes)
		assert.Nil(t, o.Get(named("a")))
		assert.Equal(t, "blue", o.Get(named("b")).Data["color"])
	})

	inBubble(t, "the index follows edits and deletions", func(t *testing.T) {
		s := newServer()
		o := following(t, s)
		s.put("a", "red")
		s.put("b", "red")
		s.put("b", "blue")
		synctest.Wait()
		assert.Equal(t, []string{"a"}, names(o.ByIndex("red")))
		assert.Equal(t, []string{"b"}, names(o.ByIndex("blue")))
		assert.Equal(t, []string{"a", "b"}, names(o.ByIndex("any")))
		assert.ElementsMatch(t, []string{"any", "blue", "red"}, o.IndexKeys())

		s.delete("a")
		s.delete("b")
		synctest.Wait()
		assert.Empty(t, o.IndexKeys(), "no key is left behind")
	})
}

var errWaiting = errors.New("still waiting")

// begin starts a wait, and returns a function that says how it stands.
func begin(ctx context.Context, wait func(context.Context, metav1.Object) error, object metav1.Object) func() error {
	result := make(chan error, 1)
	go func() { result <- wait(ctx, object) }()
	return func() error {
		synctest.Wait()
		select {
		case err := <-result:
			return err
		default:
			return errWaiting
		}
	}
}

func TestWaitFor(t *testing.T) {
	// lagging has a write that the cache has not seen.
	lagging := func(t *testing.T) (*server, *observer, *corev1.ConfigMap) {
		s := newServer(numbered(9)...)
		o := following(t, s)
		s.locked(func() { s.paused = true })
		return s, o, s.put("a", "red")
	}

	inBubble(t, "it lasts until the write arrives", func(t *testing.T) {
		s, o, written := lagging(t)
		result := begin(t.Context(), o.WaitFor, written)
		assert.Equal(t, errWaiting, result(), "version 10 comes after version 9")
		s.locked(func() { s.paused = false })
		assert.NoError(t, result())
		assert.NoError(t, o.WaitFor(t.Context(), written), "a write that has been seen needs no further event")
	})

	inBubble(t, "a list ends it, though the object has gone since", func(t *testing.T) {
		s, o, written := lagging(t)
		result := begin(t.Context(), o.WaitFor, written)
		s.delete("a")
		s.locked(func() { s.open.Error(&errExpired.ErrStatus) })
		advance(time.Second)
		assert.NoError(t, result())
	})

	inBubble(t, "a failing cache ends it", func(t *testing.T) {
		s, o, written := lagging(t)
		result := begin(t.Context(), o.WaitFor, written)
		s.refuse(errForbidden, errForbidden)
		advance(2 * time.Second)
		assert.Equal(t, ErrNotCurrent, result())
	})

	inBubble(t, "a stop ends it", func(t *testing.T) {
		o := newObserver()
		stop := o.start(t, newServer("a").source())
		result := begin(t.Context(), o.WaitFor, &metav1.ObjectMeta{ResourceVersion: "2"})
		assert.Equal(t, errWaiting, result())
		stop()
		assert.Equal(t, ErrNotCurrent, result())
	})

	inBubble(t, "its context ends it", func(t *testing.T) {
		_, o, written := lagging(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, o.WaitFor(ctx, written))
	})

	inBubble(t, "versions without an order are not waited for", func(t *testing.T) {
		_, o, _ := lagging(t)
		assert.NoError(t, begin(t.Context(), o.WaitFor, &metav1.ObjectMeta{ResourceVersion: "opaque"})())
	})
}

func TestWaitForDeletion(t *testing.T) {
	for name, end := range map[string]func(*server){
		"it is gone": func(s *server) { s.delete("a") },
		"it is terminating": func(s *server) {
			s.put("a", "", func(object *corev1.ConfigMap) { object.DeletionTimestamp = new(metav1.Now()) })
		},
		"another has its name": func(s *server) { s.put("a", "", func(object *corev1.ConfigMap) { object.UID = "other" }) },
	} {
		inBubble(t, name, func(t *testing.T) {
			s := newServer("a")
			o := following(t, s)
			result := begin(t.Context(), o.WaitForDeletion, o.Get(named("a")))
			s.put("a", "red")
			assert.Equal(t, errWaiting, result())
			end(s)
			assert.NoError(t, result())
		})
	}

	inBubble(t, "a cache that was never listed proves nothing", func(t *testing.T) {
		assert.Equal(t, ErrNotCurrent, newObserver().WaitForDeletion(t.Context(), &metav1.ObjectMeta{Name: "a"}))
	})
}
