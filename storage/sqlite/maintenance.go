package sqlite

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
)

const (
	pageSize = 4096
	// commitOverhead is what a commit adds to the write-ahead log beyond its values.
	commitOverhead  = 3 * pageSize
	checkpointBytes = 4 << 20
	// A step of maintenance holds up writes, so each is kept to a few milliseconds.
	revisionsPerStep = 500
	pagesPerStep     = 512
	// Free pages are kept for reuse up to this many, or a quarter of the file.
	sparePages = 256
	retryDelay = 5 * time.Second
)

// maintenance is what the writer remembers between steps of maintenance.
type maintenance struct {
	walBytes    int64     // rough size of what the write-ahead log holds and the file does not
	target      int64     // the revision that compaction is on its way to
	shrinking   bool      // free pages may be due back to the disk
	nextExpiry  time.Time // zero if no key expires
	retryAt     time.Time
	stepFailing bool
}

// maintain does at most one step of work and says when to call it next. With
// nothing left to do it asks for no call, so an idle database costs nothing.
func (w *writer) maintain(now time.Time) (next time.Time, ok bool) {
	if now.Before(w.retryAt) {
		return w.retryAt, true
	}
	w.target = max(w.target, w.index.overdue(now, w.options.HistoryAge, w.options.HistoryBytes))

	var step func() error
	var name string
	switch {
	case w.walBytes >= checkpointBytes:
		step, name = w.checkpoint, "checkpoint"
	case w.target > w.index.compacted:
		step, name = w.compact, "compaction"
	case w.shrinking:
		step, name = w.shrink, "shrink"
	case !w.nextExpiry.IsZero() && !now.Before(w.nextExpiry):
		step, name = w.expire, "expiry"
	default:
		next = w.nextExpiry
		if len(w.index.recent) > 0 {
			if aged := w.index.recent[0].at.Add(withSlack(w.options.HistoryAge)); next.IsZero() || aged.Before(next) {
				next = aged
			}
		}
		return next, !next.IsZero()
	}

	if err := step(); err != nil {
		w.metrics.failures.WithLabelValues(name).Inc()
		if !w.stepFailing {
			w.options.Log.Error(err, "Database upkeep failed, and will be tried until it works", "step", name)
		}
		w.stepFailing, w.retryAt = true, now.Add(min(retryDelay, w.options.HistoryAge))
		return w.retryAt, true
	}
	w.stepFailing = false
	return now, true
}

// withSlack lets history outgrow its bound by a quarter before it is cut
// back, so that compaction is one write now and then, not one after each.
func withSlack[T ~int64](bound T) T { return bound + bound/4 }

// overdue returns the revision to compact to: the compacted one if history is within its bounds.
func (x *index) overdue(now time.Time, age time.Duration, bytes int64) int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	beyond := func(i int, age time.Duration, bytes int64) bool {
		return now.Sub(x.recent[i].at) >= age || x.written-x.recent[i].written >= bytes
	}
	if len(x.recent) == 0 || !beyond(0, withSlack(age), withSlack(bytes)) {
		return x.compacted
	}
	return x.compacted + int64(sort.Search(len(x.recent), func(i int) bool { return !beyond(i, age, bytes) }))
}

func (w *writer) compact() error {
	target := min(w.target, w.index.compacted+revisionsPerStep)
	// Large values make for fewer revisions in a step.
	first := w.index.recent[0].written
	if i := slices.IndexFunc(w.index.recent[:target-w.index.compacted], func(c change) bool { return c.written-first > maxBatchBytes }); i > 0 {
		target = w.index.compacted + int64(i)
	}
	obsolete := w.index.obsolete(target)
	list, err := json.Marshal(obsolete)
	if err != nil {
		return err
	}
	w.compacting.Store(target)
	if err := w.transact(func() error {
		if _, err := w.statements.deleteRows.Exec(string(list)); err != nil {
			return err
		}
		_, err := w.statements.setCompacted.Exec(target)
		return err
	}); err != nil {
		return err
	}
	w.index.forget(target)
	w.walBytes += int64(len(obsolete)) * pageSize
	w.shrinking = true
	return nil
}

// shrink gives free pages back to the disk, leaving some for the next writes.
func (w *writer) shrink() error {
	var free, total int64
	var possible bool // unless some other tool has rebuilt the file
	if err := w.pool.QueryRow(`SELECT freelist_count, page_count, auto_vacuum = 2 FROM pragma_freelist_count, pragma_page_count, pragma_auto_vacuum`).Scan(&free, &total, &possible); err != nil {
		return describeError(w.options.Path, err)
	}
	if !possible || free <= max(sparePages, total/4) {
		w.shrinking = false
		return nil
	}
	if err := w.transact(func() error {
		_, err := w.pool.Exec(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, min(free, pagesPerStep)))
		return err
	}); err != nil {
		return err
	}
	// The file is cut short only by a checkpoint.
	w.walBytes = max(w.walBytes, checkpointBytes)
	return nil
}

// checkpoint folds the write-ahead log into the file. It is passive, so it
// never waits on a lock, and a backup in another process only puts it off.
func (w *writer) checkpoint() error {
	defer w.warnOfStall()()
	// A read from before the last commit would cut the checkpoint short, and
	// one from before the checkpoint would keep the log from starting again.
	w.waitForReaders()
	if _, err := w.pool.Exec(`PRAGMA wal_checkpoint(PASSIVE)`); err != nil {
		return describeError(w.options.Path, err)
	}
	w.waitForReaders()
	w.walBytes = 0
	return nil
}

func (w *writer) waitForReaders() {
	w.reading.Lock()
	defer w.reading.Unlock()
}

func (w *writer) expire() error {
	now := time.Now()
	var batch []*write
	for e, deadline := range w.index.expiring {
		if !now.Before(deadline) && len(batch) < maxBatchWrites {
			batch = append(batch, &write{key: e.key, delete: true, expected: anyRevision})
		}
	}
	if err := w.commit(batch); err != nil {
		return err
	}
	if len(batch) < maxBatchWrites {
		w.planExpiry()
	}
	return nil
}

func (w *writer) planExpiry() {
	w.nextExpiry = time.Time{}
	for _, deadline := range w.index.expiring {
		w.expireBy(deadline)
	}
}

func (w *writer) expireIn(seconds int64) {
	if seconds > 0 {
		w.expireBy(time.Now().Add(time.Duration(seconds) * time.Second))
	}
}

// expireBy schedules expiry for a second after deadline, so that keys written together are deleted in one commit.
func (w *writer) expireBy(deadline time.Time) {
	if deadline = deadline.Add(time.Second); w.nextExpiry.IsZero() || deadline.Before(w.nextExpiry) {
		w.nextExpiry = deadline
	}
}

// Compact changes nothing: the database decides by itself what history to drop.
func (db *DB) Compact(_ context.Context, revision int64) (int64, error) {
	_, current := db.index.bounds()
	if revision > current {
		return current, kine.ErrFutureRev
	}
	return current, nil
}
