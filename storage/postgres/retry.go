package postgres

import (
	"context"
	"errors"

	kine "github.com/k3s-io/kine/pkg/server"
)

// connections is how many requests are with the server at once, and how many
// connections kine's pool keeps between them.
const connections = 16

// retry repeats a request that failed although the server is there. kine's pool
// trusts a connection for a second after its last use, so a quick restart leaves
// it full of dead ones, and each attempt uses one up. Which errors mean that
// cannot be told: kine keeps only their text.
//
// earlier is the failure of the first attempt, if there was a second.
func (db *DB) retry(ctx context.Context, request func() error) (earlier, err error) {
	select {
	case db.slots <- struct{}{}:
		defer func() { <-db.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for attempt := 0; ; attempt++ {
		err = request()
		if isDefinitive(err) || attempt == connections || db.pool.Ping(ctx) != nil {
			return earlier, err
		}
		if earlier == nil {
			earlier = err
		}
	}
}

func isDefinitive(err error) bool {
	return err == nil || errors.Is(err, kine.ErrKeyExists) || errors.Is(err, kine.ErrCompacted) || errors.Is(err, kine.ErrFutureRev)
}

func (db *DB) read(ctx context.Context, request func() error) error {
	_, err := db.retry(ctx, request)
	return err
}

// write is safe to repeat because every write names the state that it replaces.
// A repeat that finds another state may have found its own first attempt, so it
// reports that attempt's failure, which promises nothing, and not a conflict.
func (db *DB) write(ctx context.Context, request func() (done bool, err error)) error {
	var done bool
	earlier, err := db.retry(ctx, func() (err error) {
		done, err = request()
		return err
	})
	if !done && earlier != nil {
		return earlier
	}
	return err
}

// Get returns key as it was at revision, or as it is if that is zero.
func (db *DB) Get(ctx context.Context, key string, revision int64, keysOnly bool) (current int64, kv *kine.KeyValue, err error) {
	err = db.read(ctx, func() (err error) {
		current, kv, err = db.Backend.Get(ctx, key, revision, keysOnly)
		return err
	})
	return current, kv, err
}

// Count counts the keys from key up to end.
func (db *DB) Count(ctx context.Context, key, end string, revision int64) (current, count int64, err error) {
	err = db.read(ctx, func() (err error) {
		current, count, err = db.Backend.Count(ctx, key, end, revision)
		return err
	})
	return current, count, err
}

// Create stores key if it does not exist.
func (db *DB) Create(ctx context.Context, key string, value []byte, lease int64) (current int64, err error) {
	err = db.write(ctx, func() (_ bool, err error) {
		current, err = db.Backend.Create(ctx, key, value, lease)
		return err == nil, err
	})
	return current, err
}

// Update replaces key if it was last written at revision.
func (db *DB) Update(ctx context.Context, key string, value []byte, revision, lease int64) (current int64, kv *kine.KeyValue, done bool, err error) {
	err = db.write(ctx, func() (_ bool, err error) {
		current, kv, done, err = db.Backend.Update(ctx, key, value, revision, lease)
		return done, err
	})
	return current, kv, done, err
}

// Delete removes key if it was last written at revision.
func (db *DB) Delete(ctx context.Context, key string, revision int64) (current int64, kv *kine.KeyValue, done bool, err error) {
	err = db.write(ctx, func() (_ bool, err error) {
		current, kv, done, err = db.Backend.Delete(ctx, key, revision)
		return done, err
	})
	return current, kv, done, err
}
