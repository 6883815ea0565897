package work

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
		q := NewFairQueue(t.Context(), path.Dir)
		old, burst := numbered("quiet", 40), numbered("busy", 100)
		q.Add(Backlog, old...)
		q.Add(Fresh, burst...)
		q.Add(Fresh, "quiet/new")

		order, priorities := drain(t.Context(), q, 141)
		assert.Equal(t, slices.Concat(burst[:crowdSize], []string{"quiet/new"}, burst[crowdSize:], old), order)
		assert.Equal(t, Fresh, priorities["quiet/new"], "a backlog is no crowd")

		q.Add(Fresh, "busy/later")
		_, priorities = drain(t.Context(), q, 1)
		assert.Equal(t, Fresh, priorities["busy/later"], "the crowd has gone")
	})
}

func TestOneKeyChangedOftenIsNoCrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewFairQueue(t.Context(), path.Dir)
		for range 2 * crowdSize {
			q.Add(Fresh, "shop/web")
		}
		q.Add(Fresh, "shop/api")
		_, priorities := drain(t.Context(), q, 2)
		assert.Equal(t, map[string]Priority{"shop/web": Fresh, "shop/api": Fresh}, priorities)
	})
}

func TestFailuresAreRetriedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[string](t.Context())
		q.Add(Fresh, "web")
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
