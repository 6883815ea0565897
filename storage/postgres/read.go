package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	kine "github.com/k3s-io/kine/pkg/server"
)

// CurrentRevision asks the server: kine's own answer does not count other hubs' writes.
func (db *DB) CurrentRevision(ctx context.Context) (int64, error) {
	revision, _, err := db.Get(ctx, kine.HealthKey, 0, true)
	return revision, err
}

// List reads at one revision, and fails rather than return a part.
func (db *DB) List(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) (int64, []*kine.KeyValue, error) {
	if revision == 0 {
		var err error
		if revision, err = db.CurrentRevision(ctx); err != nil {
			return 0, nil, err
		}
	}
	var kvs []*kine.KeyValue
	if err := db.read(ctx, func() error {
		// kine's List takes a connection that drops midway for the end of the rows; its stream does not.
		result := db.ListStream(ctx, key, end, limit, revision, keysOnly)
		kvs = nil
		for kv := range result.KVc {
			kvs = append(kvs, kv)
		}
		return <-result.Errorc
	}); err != nil {
		return 0, nil, err
	}
	return revision, kvs, nil
}

// Changes returns what happened to the keys from key up to end at revisions first to last.
func (db *DB) Changes(ctx context.Context, key, end string, first, last int64) ([]*kine.Event, error) {
	rows, err := db.pool.Query(ctx, `
		SELECT id, name, created <> 0, deleted <> 0, coalesce(nullif(create_revision, 0), id), prev_revision, lease, value, old_value
		FROM kine
		WHERE id BETWEEN $1 AND $2 AND (name = $3 OR name > $3 AND name < $4)
		ORDER BY id`, first, last, key, end)
	if err != nil {
		return nil, err
	}
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*kine.Event, error) {
		e := &kine.Event{KV: &kine.KeyValue{}, PrevKV: &kine.KeyValue{}}
		err := row.Scan(&e.KV.ModRevision, &e.KV.Key, &e.Create, &e.Delete, &e.KV.CreateRevision, &e.PrevKV.ModRevision, &e.KV.Lease, &e.KV.Value, &e.PrevKV.Value)
		e.PrevKV.Key, e.PrevKV.CreateRevision = e.KV.Key, e.KV.CreateRevision
		return e, err
	})
	if err != nil {
		return nil, err
	}
	// Asked afterwards, so that a compaction during the query counts.
	compacted, err := db.compacted(ctx)
	if err != nil {
		return nil, err
	}
	if first <= compacted {
		return nil, kine.ErrCompacted
	}
	return events, nil
}
