package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
)

const (
	// A commit takes what is waiting, up to these bounds.
	maxBatchWrites = 256
	maxBatchBytes  = 4 << 20
	// stallWarning is how long the disk may take before the log says so.
	stallWarning = 10 * time.Second
)

// writer owns the one connection that changes the file. Its statements take
// no context: a transaction that has begun is always finished.
type writer struct {
	*DB
	pool       *sql.DB
	statements struct{ begin, commit, rollback, insert, selectRows, deleteRows, setCompacted *sql.Stmt }
	publish    func(kine.EventBatch)
	maintenance

	// compacting is stored before rows are deleted, so a reader that misses
	// one can tell compaction from damage.
	compacting atomic.Int64
	failing    atomic.Bool
}

func newWriter(ctx context.Context, db *DB) (*writer, error) {
	synchronous := "full"
	if db.options.Disposable {
		synchronous = "normal"
	}
	// fullfsync matters on macOS, whose plain fsync stops at the drive's cache.
	pool, err := connect(db.options.Path, readWrite+"&_pragma=journal_mode(wal)&_pragma=fullfsync(on)&_pragma=synchronous("+synchronous+")")
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(1)
	w := &writer{DB: db, pool: pool}
	s := &w.statements
	for statement, text := range map[**sql.Stmt]string{
		&s.begin:        `BEGIN IMMEDIATE`,
		&s.commit:       `COMMIT`,
		&s.rollback:     `ROLLBACK`,
		&s.insert:       `INSERT INTO log (` + columns + `) VALUES (?, ?, ?, ?, ?, ?)`,
		&s.selectRows:   selectRows,
		&s.deleteRows:   `DELETE FROM log WHERE revision IN (SELECT value FROM json_each(?))`,
		&s.setCompacted: `UPDATE state SET compacted = ?`,
	} {
		if *statement, err = pool.PrepareContext(ctx, text); err != nil {
			return nil, errors.Join(err, pool.Close())
		}
	}
	return w, nil
}

func (w *writer) close() error { return w.pool.Close() }

// run takes turns between commits and steps of maintenance, so neither starves the other.
func (w *writer) run(ctx context.Context, publish func(kine.EventBatch)) {
	w.publish = publish
	w.planExpiry()
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-w.writes:
			batch := w.nextBatch(first)
			err := w.commit(batch)
			for _, write := range batch {
				write.err = err
				close(write.done)
			}
		case <-due.C:
		}
		if next, ok := w.maintain(time.Now()); ok {
			due.Reset(time.Until(next))
		} else {
			due.Stop()
		}
	}
}

func (w *writer) nextBatch(first *write) []*write {
	batch, size := []*write{first}, len(first.value)
	for len(batch) < maxBatchWrites && size < maxBatchBytes {
		select {
		case next := <-w.writes:
			batch, size = append(batch, next), size+len(next.value)
		default:
			return batch
		}
	}
	return batch
}

// commit applies the writes whose expectations hold, all or none.
func (w *writer) commit(batch []*write) error {
	found, err := w.currentRows(batch)
	if err != nil {
		return describeError(w.options.Path, err)
	}
	rows := applyWrites(batch, found, w.index.revision)
	if len(rows) == 0 {
		return nil
	}

	started := time.Now()
	err = w.transact(func() error {
		for _, r := range rows {
			if _, err := w.statements.insert.Exec(r.revision, []byte(r.key), r.created, r.ttl, r.checksum(), r.value); err != nil {
				return err
			}
			w.walBytes += int64(len(r.key) + len(r.value))
		}
		return nil
	})
	w.recordCommitResult(err)
	if err != nil {
		return err
	}
	w.metrics.commits.Observe(time.Since(started).Seconds())
	w.metrics.writes.Add(float64(len(rows)))

	w.index.add(rows...)
	events := make([]*kine.Event, 0, len(rows))
	for _, write := range batch {
		if write.applied {
			events = append(events, event(rows[len(events)], write.found))
			w.expireIn(write.ttl)
		}
	}
	w.publish(kine.EventBatch{Events: events, CurrentRev: w.index.revision})
	return nil
}

// currentRows reads what the batch's keys hold now: watchers are sent the old
// value, and so is a writer that lost a race.
func (w *writer) currentRows(batch []*write) (map[string]row, error) {
	wanted := map[int64]string{}
	var revisions []int64
	for _, write := range batch {
		if revision := w.index.current(write.key).revision; revision != 0 {
			wanted[revision] = write.key
			revisions = append(revisions, revision)
		}
	}
	found := make(map[string]row, len(batch))
	if len(revisions) == 0 {
		return found, nil
	}
	rows := make(map[int64]row, len(revisions))
	if err := fetch(w.statements.selectRows, revisions, rows); err != nil {
		return nil, err
	}
	for revision, key := range wanted {
		if rows[revision].key != key {
			return nil, damageError(fmt.Sprintf("revision %d is missing from its log", revision))
		}
		found[key] = rows[revision]
	}
	return found, nil
}

func (w *writer) transact(change func() error) error {
	defer w.warnOfStall()()
	_, err := w.statements.begin.Exec()
	if err == nil {
		err = change()
	}
	if err == nil {
		_, err = w.statements.commit.Exec()
	}
	if err != nil {
		// This fails when SQLite has rolled back by itself, as it does on a full disk.
		_, _ = w.statements.rollback.Exec()
		return describeError(w.options.Path, err)
	}
	w.walBytes += commitOverhead
	return nil
}

func (w *writer) warnOfStall() (finished func()) {
	started := time.Now()
	warning := time.AfterFunc(stallWarning, func() {
		w.options.Log.Error(nil, "The disk is not responding; writes wait for it, and reads go on", "database", w.options.Path)
	})
	return func() {
		if !warning.Stop() {
			w.options.Log.Info("The disk responds again", "database", w.options.Path, "after", time.Since(started).Round(time.Second))
		}
	}
}

// recordCommitResult logs when writes start and stop failing, not each failure.
func (w *writer) recordCommitResult(err error) {
	wasFailing := w.failing.Swap(err != nil)
	if err == nil {
		if wasFailing {
			w.options.Log.Info("Writes succeed again", "database", w.options.Path)
		}
		return
	}
	w.metrics.failures.WithLabelValues("commit").Inc()
	if !wasFailing {
		w.options.Log.Error(err, "Writes are failing; reads go on, and writes resume by themselves")
	}
	// After a checkpoint the write-ahead log reuses the space that it has.
	w.walBytes = max(w.walBytes, checkpointBytes)
}
