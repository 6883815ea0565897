package storage

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLease(t *testing.T) {
	lasting := leaseTimes{poll: time.Millisecond, renew: time.Millisecond, renewDeadline: time.Hour, expire: time.Hour}
	// acquired returns a new store and its first holder, which does not renew until it is told to hold.
	acquired := func(t *testing.T, times leaseTimes) (*Store, *lease) {
		store, err := Open(t.Context(), Config{File: filepath.Join(t.TempDir(), "hub.db"), Disposable: true})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		first, err := store.acquire(t.Context(), "first hub", func(string) { t.Error("nobody held it") }, times)
		require.NoError(t, err)
		return store, first
	}

	t.Run("a standby waits, and can be interrupted", func(t *testing.T) {
		store, first := acquired(t, lasting)
		holding, release := context.WithCancel(t.Context())
		held := make(chan error)
		go func() { held <- first.hold(holding) }()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := store.acquire(ctx, "second", func(holder string) {
			assert.Equal(t, "first hub", holder)
			cancel()
		}, lasting)
		assert.ErrorIs(t, err, context.Canceled)
		release()
		assert.NoError(t, <-held)
	})

	t.Run("one that is given up passes on without expiring", func(t *testing.T) {
		times := lasting
		times.renew = time.Minute
		store, first := acquired(t, times)
		ended, end := context.WithCancel(t.Context())
		end()
		_, err := store.acquire(t.Context(), "second", func(string) { assert.NoError(t, first.hold(ended)) }, times)
		require.NoError(t, err)
	})

	t.Run("a silent holder is replaced, and learns of it", func(t *testing.T) {
		store, first := acquired(t, lasting)
		impatient := lasting
		impatient.expire = 20 * time.Millisecond
		_, err := store.acquire(t.Context(), "second", func(string) {}, impatient)
		require.NoError(t, err)
		assert.ErrorContains(t, first.hold(t.Context()), "second has taken over")
	})

	t.Run("a holder stops if the datastore loses writes", func(t *testing.T) {
		_, first := acquired(t, lasting)
		first.revision += 100
		assert.ErrorContains(t, first.hold(t.Context()), "gone back to an earlier state")
	})

	t.Run("a holder that cannot renew stops", func(t *testing.T) {
		times := lasting
		times.renewDeadline = 500 * time.Millisecond
		store, first := acquired(t, times)
		require.NoError(t, store.Close())
		assert.ErrorContains(t, first.hold(t.Context()), "could not be renewed")
	})

	assert.Less(t, defaultLeaseTimes.renewDeadline, defaultLeaseTimes.expire, "the holder must stop before a standby starts")
}
