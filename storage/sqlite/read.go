package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	kine "github.com/k3s-io/kine/pkg/server"
)

// rowsPerQuery keeps every read short, since the write-ahead log cannot start
// again from its beginning while one is under way.
const rowsPerQuery = 256

// Get returns key as it was at revision, or as it is if that is 0.
func (db *DB) Get(ctx context.Context, key string, revision int64, keysOnly bool) (int64, *kine.KeyValue, error) {
	current, kvs, err := db.List(ctx, key, "", 1, revision, keysOnly)
	if len(kvs) == 0 {
		return current, nil, err
	}
	return current, kvs[0], nil
}

// List returns the keys from key up to end in order: all of them if limit is 0.
func (db *DB) List(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) (int64, []*kine.KeyValue, error) {
	for {
		var kvs []*kine.KeyValue
		var revisions []int64
		current, err := db.index.find(key, end, revision, func(key string, v version) bool {
			kvs = append(kvs, &kine.KeyValue{Key: key, CreateRevision: v.created, ModRevision: v.revision})
			revisions = append(revisions, v.revision)
			return int64(len(kvs)) != limit
		})
		if err != nil || keysOnly || len(kvs) == 0 {
			return current, kvs, err
		}

		readAt := revision
		if readAt == 0 {
			readAt = current
		}
		rows, err := db.read(ctx, revisions, readAt)
		if errors.Is(err, kine.ErrCompacted) && revision == 0 {
			continue // The revision that was current has been compacted during the read.
		}
		if err != nil {
			return current, nil, err
		}
		for _, kv := range kvs {
			kv.Value, kv.Lease = rows[kv.ModRevision].value, rows[kv.ModRevision].ttl
		}
		return current, kvs, nil
	}
}

// Count returns the current revision and the number of keys from key up to end.
func (db *DB) Count(_ context.Context, key, end string, revision int64) (current, count int64, err error) {
	current, err = db.index.find(key, end, revision, func(string, version) bool {
		count++
		return true
	})
	return current, count, err
}

// CurrentRevision returns the revision of the latest write.
func (db *DB) CurrentRevision(context.Context) (int64, error) {
	_, current := db.index.bounds()
	return current, nil
}

// Changes returns what happened to the keys from key up to end at revisions first to last.
func (db *DB) Changes(ctx context.Context, key, end string, first, last int64) ([]*kine.Event, error) {
	revisions, replaced, err := db.index.changes(key, end, first, last)
	if err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(slices.Concat(revisions, replaced), func(revision int64) bool { return revision == 0 })
	slices.Sort(wanted)
	rows, err := db.read(ctx, slices.Compact(wanted), first-1)
	if err != nil {
		return nil, err
	}
	events := make([]*kine.Event, len(revisions))
	for i, revision := range revisions {
		events[i] = event(rows[revision], rows[replaced[i]])
	}
	return events, nil
}

// read fetches rows that the index named as belonging to revision readAt or later.
func (db *DB) read(ctx context.Context, revisions []int64, readAt int64) (map[int64]row, error) {
	rows := make(map[int64]row, len(revisions))
	for chunk := range slices.Chunk(revisions, rowsPerQuery) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		db.reading.RLock()
		err := fetch(db.readRows, chunk, rows)
		db.reading.RUnlock()
		if err != nil {
			return nil, describeError(db.options.Path, err)
		}
	}
	if len(rows) == len(revisions) {
		return rows, nil
	}
	if readAt < db.writer.compacting.Load() {
		return nil, kine.ErrCompacted
	}
	return nil, describeError(db.options.Path, damageError(fmt.Sprintf("%d revisions are missing from its log", len(revisions)-len(rows))))
}

// fetch takes no context: the query is short, and the driver would start a
// goroutine to interrupt it.
func fetch(query *sql.Stmt, revisions []int64, into map[int64]row) error {
	list, err := json.Marshal(revisions)
	if err != nil {
		return err
	}
	rows, err := query.Query(string(list))
	if err != nil {
		return err
	}
	return scan(rows, func(r row) { into[r.revision] = r })
}

func (r *row) keyValue() *kine.KeyValue {
	return &kine.KeyValue{Key: r.key, Value: r.value, CreateRevision: r.created, ModRevision: r.revision, Lease: r.ttl}
}

// event describes r, which replaced previous: the zero row if it created its key.
func event(r, previous row) *kine.Event {
	e := &kine.Event{Create: previous.revision == 0, Delete: r.created == 0, KV: r.keyValue()}
	if !e.Create {
		e.PrevKV = previous.keyValue()
	}
	return e
}
