package interop

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"

	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// postgresOpen returns a hub's client for a new server, and an administrator's connection.
func postgresOpen(t *testing.T) (*kubernetes.Client, *pgx.Conn) {
	url := datastorePostgres(t).url
	client := datastoreOpen(t, storage.Config{URL: url}).Client()
	admin, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, admin.Close(context.Background())) })
	return client, admin
}

func TestDatastorePostgresWritesWaitForASlowOneAhead(t *testing.T) {
	ctx := t.Context()
	client, admin := postgresOpen(t)
	watch := client.Watch(ctx, "/registry/things/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-watch

	second := make(chan error, 1)
	require.NoError(t, pgx.BeginFunc(ctx, admin, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			INSERT INTO kine (name, created, deleted, create_revision, prev_revision, lease, value) VALUES ('/registry/things/slow', 1, 0, 0, 0, 0, 'x')`)
		require.NoError(t, err)
		go func() {
			_, err := client.Put(ctx, "/registry/things/second", "x")
			second <- err
		}()
		awaitBlockedWrites(t, tx, 1)
		assert.Empty(t, second, "it was acknowledged ahead of its turn")
		return nil
	}))
	require.NoError(t, <-second)

	var keys []string
	for len(keys) < 2 {
		response, open := <-watch
		require.True(t, open)
		for _, event := range response.Events {
			keys = append(keys, string(event.Kv.Key))
		}
	}
	assert.Equal(t, []string{"/registry/things/slow", "/registry/things/second"}, keys)
}

func awaitBlockedWrites(t *testing.T, tx pgx.Tx, count int) {
	require.Eventually(t, func() (waiting bool) {
		return tx.QueryRow(t.Context(), `SELECT count(*) >= $1 FROM pg_locks WHERE NOT granted`, count).Scan(&waiting) == nil && waiting
	}, stock.Patience, 10*time.Millisecond)
}

func TestDatastorePostgresCompactionRemovesOnlyThePast(t *testing.T) {
	ctx := t.Context()
	client, admin := postgresOpen(t)
	var revision int64
	for _, key := range []string{"/registry/kept", "/registry/kept", "/registry/gone", "/registry/gone"} {
		response, err := client.Put(ctx, key, "x")
		require.NoError(t, err)
		revision = response.Header.Revision
	}
	deletion, err := client.OptimisticDelete(ctx, "/registry/gone", revision, kubernetes.DeleteOptions{GetOnFailure: true})
	require.NoError(t, err)
	_, err = client.Compact(ctx, deletion.Revision)
	require.NoError(t, err)
	later, err := client.Put(ctx, "/registry/kept", "y")
	require.NoError(t, err)
	require.Greater(t, later.Header.Revision, deletion.Revision)
	_, err = client.Compact(ctx, later.Header.Revision)
	require.NoError(t, err)

	var rows []string
	require.NoError(t, admin.QueryRow(ctx, `SELECT array_agg(name || '=' || encode(value, 'escape')) FROM kine WHERE name IN ('/registry/kept', '/registry/gone')`).Scan(&rows))
	assert.Equal(t, []string{"/registry/kept=y"}, rows)
}

// postgresDrop ends the other connections that match where, once there are some, and waits until they have gone.
func postgresDrop(t *testing.T, admin *pgx.Conn, where string) {
	var dropped []int32
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		require.NoError(c, admin.QueryRow(t.Context(), `
			SELECT array_agg(pid) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND `+where).Scan(&dropped))
		assert.NotEmpty(c, dropped)
	}, stock.Patience, time.Millisecond)
	require.Eventually(t, func() (gone bool) {
		return admin.QueryRow(t.Context(), `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = ANY ($1))`, dropped).Scan(&gone) == nil && gone
	}, stock.Patience, time.Millisecond)
}

// postgresFillPool leaves the hub with idle connections that it has just used.
func postgresFillPool(ctx context.Context, client *kubernetes.Client) {
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() {
			for range 3 {
				_, _ = client.Get(ctx, "/registry/nothing", kubernetes.GetOptions{})
			}
		})
	}
	readers.Wait()
}

// A quick restart and a proxy's failover both leave a hub with connections that look alive.
func TestDatastorePostgresRequestsOutliveDroppedConnections(t *testing.T) {
	const prefix, key = "/registry/things/", "/registry/things/one"
	client, admin := postgresOpen(t)
	watch := client.Watch(t.Context(), key, clientv3.WithCreatedNotify())
	<-watch

	var revision int64
	put := func(ctx context.Context) {
		response, err := client.OptimisticPut(ctx, key, []byte("x"), revision, kubernetes.PutOptions{GetOnFailure: revision != 0})
		require.NoError(t, err)
		require.True(t, response.Succeeded)
		revision = response.Revision
	}
	get := func(ctx context.Context) {
		response, err := client.Get(ctx, key, kubernetes.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, revision, response.KV.GetModRevision())
	}
	list := func(ctx context.Context) {
		response, err := client.List(ctx, prefix, kubernetes.ListOptions{})
		require.NoError(t, err)
		require.Len(t, response.Kvs, 1)
	}
	count := func(ctx context.Context) {
		count, err := client.Count(ctx, prefix, kubernetes.CountOptions{})
		require.NoError(t, err)
		require.EqualValues(t, 1, count)
	}
	replay := func(ctx context.Context) {
		response := <-client.Watch(ctx, key, clientv3.WithRev(revision))
		require.NoError(t, response.Err())
		require.Len(t, response.Events, 1)
	}
	remove := func(ctx context.Context) {
		response, err := client.OptimisticDelete(ctx, key, revision, kubernetes.DeleteOptions{GetOnFailure: true})
		require.NoError(t, err)
		require.True(t, response.Succeeded)
		revision = 0
	}

	const rounds, writes = 2, 3
	for range rounds {
		for _, request := range []func(context.Context){put, put, get, list, count, replay, replay, remove} {
			ctx, cancel := context.WithTimeout(t.Context(), stock.Patience)
			postgresFillPool(ctx, client)
			postgresDrop(t, admin, "true")
			request(ctx)
			cancel()
		}
	}
	for seen := 0; seen < rounds*writes; {
		response := <-watch
		require.NotEmpty(t, response.Events, "the watch ended: %v", response.Err())
		seen += len(response.Events)
	}
}

func TestDatastorePostgresDropsUnderLoadCostNoConnectionForGood(t *testing.T) {
	const atOnce = 16
	ctx, cancel := context.WithTimeout(t.Context(), stock.Patience)
	defer cancel()
	client, admin := postgresOpen(t)

	var writers sync.WaitGroup
	writing, stop := context.WithCancel(ctx)
	defer stop()
	for writer := range 3 {
		writers.Go(func() {
			for i := 0; writing.Err() == nil; i++ {
				_, _ = client.Put(writing, fmt.Sprint("/registry/things/", writer, "-", i), "x") // One that is cut off may fail.
			}
		})
	}
	for drops := range 40 {
		postgresFillPool(ctx, client)
		watching, stop := context.WithCancel(ctx)
		response := <-client.Watch(watching, "/registry/things/", clientv3.WithPrefix())
		stop()
		require.NotEmpty(t, response.Events, "nothing is written or watched after %d drops", drops)
		postgresDrop(t, admin, "true")
	}
	stop()
	writers.Wait()

	require.NoError(t, pgx.BeginFunc(ctx, admin, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `LOCK TABLE kine IN EXCLUSIVE MODE`)
		for writer := range atOnce {
			writers.Go(func() {
				_, err := client.Put(ctx, fmt.Sprint("/registry/last/", writer), "x")
				assert.NoError(t, err)
			})
		}
		awaitBlockedWrites(t, tx, atOnce)
		return err
	}))
	writers.Wait()
}

// Told of a conflict, the API server would apply a patch a second time.
func TestDatastorePostgresWriteWhoseAnswerIsLostIsNoConflict(t *testing.T) {
	const key = "/registry/things/one"
	ctx := t.Context()
	client, admin := postgresOpen(t)
	// While a replica is named and absent, a commit is stored and then waits.
	awaitReplica := func(name string) {
		for _, statement := range []string{`ALTER SYSTEM SET synchronous_standby_names = '` + name + `'`, `SELECT pg_reload_conf()`} {
			_, err := admin.Exec(ctx, statement)
			require.NoError(t, err)
		}
	}

	var last string
	var writing sync.WaitGroup
	writing.Go(func() {
		for revision := int64(0); ; {
			last = fmt.Sprint("after ", revision)
			response, err := client.OptimisticPut(ctx, key, []byte(last), revision, kubernetes.PutOptions{GetOnFailure: revision != 0})
			if err != nil || !assert.True(t, response.Succeeded, "the only writer met a conflict") {
				return
			}
			revision = response.Revision
		}
	})
	awaitReplica("absent")
	postgresDrop(t, admin, "wait_event = 'SyncRep'")
	awaitReplica("")
	writing.Wait()

	stored, err := client.Get(ctx, key, kubernetes.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, last, string(stored.KV.GetValue()))
}
