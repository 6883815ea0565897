package sqlite

import (
	"context"

	kine "github.com/k3s-io/kine/pkg/server"
)

// anyRevision as a write's expectation is met by every key that exists.
const anyRevision = -1

// A write changes one key, if that key is at the expected revision.
type write struct {
	key      string
	value    []byte
	ttl      int64
	delete   bool
	expected int64 // 0: the key does not exist

	// The outcome, valid once done is closed.
	applied  bool
	revision int64
	found    row // what the key held when the write was tried
	err      error
	done     chan struct{}
}

// Create stores a key that does not exist, or fails with kine.ErrKeyExists.
// As everywhere in kine, a lease is the number of seconds that the key lives.
func (db *DB) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	w := &write{key: key, value: value, ttl: lease}
	if err := db.submit(ctx, w); err != nil {
		return 0, err
	}
	if !w.applied {
		return w.revision, kine.ErrKeyExists
	}
	return w.revision, nil
}

// Update replaces a key that is at revision. Otherwise it returns what the key holds.
func (db *DB) Update(ctx context.Context, key string, value []byte, revision, lease int64) (int64, *kine.KeyValue, bool, error) {
	w := &write{key: key, value: value, ttl: lease, expected: revision}
	if err := db.submit(ctx, w); err != nil {
		return 0, nil, false, err
	}
	if !w.applied {
		return w.revision, w.held(), false, nil
	}
	return w.revision, &kine.KeyValue{Key: key, Value: value, CreateRevision: w.found.created, ModRevision: w.revision, Lease: lease}, true, nil
}

// Delete removes a key that is at revision, or at any if that is 0. Otherwise
// it returns what the key holds.
func (db *DB) Delete(ctx context.Context, key string, revision int64) (int64, *kine.KeyValue, bool, error) {
	w := &write{key: key, delete: true, expected: revision}
	if revision == 0 {
		w.expected = anyRevision
	}
	if err := db.submit(ctx, w); err != nil {
		return 0, nil, false, err
	}
	if !w.applied {
		return w.revision, w.held(), false, nil
	}
	return w.revision, &kine.KeyValue{Key: key, ModRevision: w.revision}, true, nil
}

func (w *write) held() *kine.KeyValue {
	if w.found.revision == 0 {
		return nil
	}
	return w.found.keyValue()
}

// submit waits for the commit. A write whose caller gives up may still happen.
func (db *DB) submit(ctx context.Context, w *write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w.done = make(chan struct{})
	select {
	case db.writes <- w:
	case <-db.stopped:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// applyWrites tries writes in order, each seeing those before it, and returns the
// rows to append after revision. found holds the present row of each key that
// exists, and is kept up to date.
func applyWrites(writes []*write, found map[string]row, revision int64) []row {
	var rows []row
	for _, w := range writes {
		w.found = found[w.key]
		w.applied = w.expected == w.found.revision || w.expected == anyRevision && w.found.revision != 0
		if w.applied {
			revision++
			next := row{revision: revision, key: w.key}
			if w.delete {
				delete(found, w.key)
			} else {
				next.created, next.ttl, next.value = w.found.created, w.ttl, w.value
				if next.created == 0 {
					next.created = revision
				}
				found[w.key] = next
			}
			rows = append(rows, next)
		}
		w.revision = revision
	}
	return rows
}
