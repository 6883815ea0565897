// Package postgres is kine's PostgreSQL backend, with three additions: writes
// commit in the order of their revisions, requests outlast dead connections, and
// history is compacted.
//
// Writes are kine's. Compaction is not, because kine's ends the process when
// the server goes away in the middle of a pass.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/pgsql"
	kine "github.com/k3s-io/kine/pkg/server"

	"github.com/flotilla-sh/flotilla/storage/watch"
)

const (
	connectTimeout = 15 * time.Second
	// setupLock is the advisory lock under which hubs that start together create the table.
	setupLock = 0x666c6f74696c6c61
	// writeLock is the one that a write holds from drawing its revision until it commits.
	writeLock = setupLock + 1
	// idleTransactionTimeout has the server end the transaction of a hub that froze or was
	// cut off in the middle of a write. It would hold up every other hub's
	// writes, and so the takeover, until TCP gave up.
	idleTransactionTimeout = "idle_in_transaction_session_timeout=5s"
)

// DB is an open database.
type DB struct {
	kine.Backend
	// Feed carries every change, whichever hub made it.
	Feed *watch.Feed

	pool    *pgxpool.Pool
	slots   chan struct{} // one for each request that is with the server
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open connects to the database at url, which must exist, and creates the table if need be.
func Open(ctx context.Context, url string) (*DB, error) {
	base, query, _ := strings.Cut(url, "?")
	url = base + "?" + strings.TrimPrefix(query+"&"+idleTransactionTimeout, "&")
	pool, err := connect(ctx, url)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	db := &DB{pool: pool, slots: make(chan struct{}, connections), stop: stop}
	defer context.AfterFunc(ctx, stop)()
	if err := db.start(life, url); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// connect fails at once on a wrong address or password, which kine would try for five minutes.
func connect(ctx context.Context, url string) (*pgxpool.Pool, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// This pool is used seldom, so it can afford never to hand out a dead connection.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func (db *DB) start(life context.Context, url string) error {
	setup, err := db.pool.Begin(life)
	if err != nil {
		return err
	}
	defer func() { _ = setup.Rollback(life) }() // It is there only for the lock.
	if _, err := setup.Exec(life, `SELECT pg_advisory_xact_lock($1)`, int64(setupLock)); err != nil {
		return err
	}

	_, source, _ := strings.Cut(url, "://")
	_, db.Backend, err = pgsql.New(life, &db.running, &drivers.Config{
		DataSourceName: source,
		// db.slots is the limit, not MaxOpen: kine's poll never gives back a dead
		// connection that it drew, and the pool would count each one for ever.
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: connections, MaxIdleTime: 5 * time.Minute},
		// This hub's own writes wake the poll at once.
		PollInterval: time.Second,
		// After a full batch kine's poll stops waiting, so an error then, even
		// being closed, would have it spin for ever.
		PollBatchSize:    math.MaxInt32,
		CompactBatchSize: revisionsPerStep,
	})
	if err != nil {
		return fmt.Errorf("create its table: %w", err)
	}
	if err := db.commitInOrder(life); err != nil {
		return fmt.Errorf("prepare its table: %w", err)
	}
	if err := db.Start(life); err != nil {
		return err
	}
	revision, err := db.CurrentRevision(life)
	if err != nil {
		return err
	}
	db.Feed = watch.NewFeed(db, revision)
	changes := db.Watch(life, revision+1)
	db.running.Go(func() { db.follow(life, changes) })
	return nil
}

// commitInOrder lets no write draw a revision before the one ahead has ended, so
// that a missing revision is missing for good. kine takes a slow one for that:
// it either skips it in watches, or fills its place, which drops the write and
// still acknowledges a creation.
func (db *DB) commitInOrder(ctx context.Context) error {
	var done bool
	err := db.pool.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = 'kine'::regclass AND pg_get_expr(adbin, adrelid) LIKE '%advisory%')`).Scan(&done)
	if err != nil || done {
		return err
	}
	_, err = db.pool.Exec(ctx, fmt.Sprintf(`
		ALTER TABLE kine ALTER id SET DEFAULT CASE WHEN pg_advisory_xact_lock(%d)::text = '' THEN nextval('kine_id_seq') END`, int64(writeLock)))
	return err
}

// follow feeds kine's changes to the watches. kine ends a subscription that
// falls behind, or that began while the server was away.
func (db *DB) follow(ctx context.Context, changes kine.WatchResult) {
	for {
		for batch := range changes.Eventc {
			db.Feed.Publish(batch)
		}
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
			if revision, err := db.CurrentRevision(ctx); err == nil {
				changes = db.Watch(ctx, revision+1)
				db.Feed.Skip(max(revision, changes.CurrentRevision))
				break
			}
		}
	}
}

// Close ends the connections.
func (db *DB) Close() error {
	db.stop()
	db.running.Wait()
	db.pool.Close()
	return nil
}
