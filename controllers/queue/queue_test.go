package queue

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// drain handles the next count keys with one worker, and returns their order.
func drain(ctx context.Context, q *Queue[string], count int) (keys []string, priorities map[string]Priority) {
	synctest.Wait()
	priorities = map[string]Priority{}
	for range count {
		q.next(ctx, func(_ context.Context, key string, priority Priority) (time.Duration, error) {
			keys, priorities[key] = append(keys, key), priority
			return 0, nil
		})
	}
	return keys, priorities
}

func numbered(group string, count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprintf("%s/%03d", group, i))
	}
	return keys
}

func TestABurstInOneGroupGivesWayToOthersButNotToTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(t.Context(), Options[string]{Group: path.Dir})
		old, burst := numbered("quiet", 40), numbered("busy", 100)
		q.Add(Backlog, old...)
		for _, key := range burst {
			q.Add(Normal, key)
		}
		q.Add(Normal, "quiet/new")

		order, priorities := drain(t.Context(), q, 141)
		assert.Equal(t, slices.Concat(burst[:burstSize], []string{"quiet/new"}, burst[burstSize:], old), order)
		assert.Equal(t, Normal, priorities["quiet/new"], "a backlog is no burst")

		q.Add(Normal, "busy/later")
		_, priorities = drain(t.Context(), q, 1)
		assert.Equal(t, Normal, priorities["busy/later"], "the burst has gone")
	})
}

func TestOneKeyChangedOftenIsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(t.Context(), Options[string]{Group: path.Dir})
		for range 2 * burstSize {
			q.Add(Normal, "shop/web")
		}
		q.Add(Normal, "shop/api")
		_, priorities := drain(t.Context(), q, 2)
		assert.Equal(t, map[string]Priority{"shop/web": Normal, "shop/api": Normal}, priorities)
	})
}

func TestFailuresAreRetriedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(t.Context(), Options[string]{})
		q.Add(Normal, "web")
		var pauses []time.Duration
		last := time.Now()
		for range 14 {
			q.next(t.Context(), func(context.Context, string, Priority) (time.Duration, error) {
				pauses, last = append(pauses, time.Since(last)), time.Now()
				return 0, errors.New("refused")
			})
		}
		assert.Equal(t, []time.Duration{0, firstRetry, 2 * firstRetry}, pauses[:3])
		assert.Equal(t, []time.Duration{lastRetry, lastRetry}, pauses[12:])
	})
}

func TestUrgentGoesFirstAndIsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(t.Context(), Options[string]{Group: path.Dir})
		failover := numbered("shop", 3*burstSize)
		q.Add(Backlog, failover[0], "shop/old")
		q.Add(Normal, "shop/new")
		q.Add(Urgent, failover...)

		order, priorities := drain(t.Context(), q, len(failover)+2)
		assert.Equal(t, append(failover, "shop/new", "shop/old"), order)
		assert.Equal(t, Urgent, priorities[failover[len(failover)-1]])
	})
}

func TestSleepingKeysAreNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(t.Context(), Options[string]{Group: path.Dir})
		for _, key := range numbered("shop", 2*burstSize) {
			q.AddAfter(time.Minute, Normal, key)
			q.Add(Normal, key+"-rechecked")
			q.next(t.Context(), func(context.Context, string, Priority) (time.Duration, error) { return time.Minute, nil })
		}

		q.Add(Normal, "shop/web")
		_, priorities := drain(t.Context(), q, 1)
		assert.Equal(t, map[string]Priority{"shop/web": Normal}, priorities)
	})
}
