package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// A datastoreServer is an empty PostgreSQL or etcd that demands TLS and credentials.
type datastoreServer struct {
	url         string
	stop, start func()
	// duringAWrite calls its argument while a hub's write is unfinished, where writes have several steps.
	duringAWrite func(func())
}

var datastoreServers = map[string]func(*testing.T) datastoreServer{"PostgreSQL": datastorePostgres, "etcd": datastoreEtcd}

func datastorePostgres(t *testing.T) datastoreServer {
	server, err := stock.StartPostgres(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return datastoreServer{
		url:   server.URL,
		stop:  func() { require.NoError(t, server.Stop()) },
		start: func() { require.NoError(t, server.Start(t.Context())) },
		duringAWrite: func(do func()) {
			ctx := t.Context()
			connection, err := pgx.Connect(ctx, server.URL)
			require.NoError(t, err)
			defer func() { assert.NoError(t, connection.Close(ctx)) }()
			require.NoError(t, pgx.BeginFunc(ctx, connection, func(tx pgx.Tx) error {
				// Inserts then wait inside their transactions, and the lease brings one a second.
				_, err := tx.Exec(ctx, `LOCK TABLE kine IN EXCLUSIVE MODE`)
				require.NoError(t, err)
				awaitBlockedWrites(t, tx, 1)
				do()
				return nil
			}))
		},
	}
}

// datastoreEtcd runs the etcd that go.mod names: packaged ones are too old.
func datastoreEtcd(t *testing.T) datastoreServer {
	dir := t.TempDir()
	clients, err := pki.Open(filepath.Join(dir, "pki"))
	require.NoError(t, err)
	client, err := clients.IssueClient("hub", nil, time.Hour)
	require.NoError(t, err)
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	file := func(name string, content []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	address := func(scheme string) string {
		port, err := stock.FreePort(nil)
		require.NoError(t, err)
		return fmt.Sprintf("%s://127.0.0.1:%d", scheme, port)
	}

	listen, peer := address("https"), address("http")
	url := fmt.Sprintf("%s?cacert=%s&cert=%s&key=%s", listen, file("tls.crt", cert), file("client.crt", client.CertPEM), file("client.key", client.KeyPEM))
	program := stock.Command{Program: "go", Args: []string{"tool", "-n", "go.etcd.io/etcd/server/v3"}}.Must(t)
	command := stock.Command{Program: strings.TrimSpace(program), Args: []string{
		"--data-dir", filepath.Join(dir, "data"), "--listen-client-urls", listen, "--advertise-client-urls", listen,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
		"--cert-file", filepath.Join(dir, "tls.crt"), "--key-file", file("tls.key", key),
		"--client-cert-auth", "--trusted-ca-file", file("clients.crt", clients.CertPEM()),
		"--heartbeat-interval", "20", "--election-timeout", "200",
	}}
	var process *stock.Process
	start := func() {
		process = command.Background(t)
		require.NoError(t, process.Await(t.Context(), func(context.Context) error {
			if !strings.Contains(process.Stderr(), "serving client traffic") {
				return os.ErrNotExist
			}
			return nil
		}))
	}
	start()
	return datastoreServer{url: url, start: start, stop: func() { process.Kill() }, duringAWrite: func(do func()) { do() }}
}

func datastoreOpen(t *testing.T, config storage.Config) *storage.Store {
	store, err := storage.Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func TestDatastoreListsAndWatchesAgreeUnderParallelWrites(t *testing.T) {
	for name, start := range datastoreServers {
		t.Run(name, func(t *testing.T) {
			const writers, writes = 8, 40
			ctx, cancel := context.WithTimeout(t.Context(), stock.Patience)
			defer cancel()
			server := start(t)
			client := datastoreOpen(t, storage.Config{URL: server.url}).Client()

			var group sync.WaitGroup
			for writer := range writers {
				group.Go(func() {
					for i := range writes {
						_, err := client.OptimisticPut(ctx, fmt.Sprint("/registry/things/", writer, "-", i), []byte("x"), 0, kubernetes.PutOptions{})
						assert.NoError(t, err)
					}
				})
				group.Go(func() {
					list, err := client.List(ctx, "/registry/things/", kubernetes.ListOptions{})
					assert.NoError(t, err)
					watch := client.Watch(ctx, "/registry/things/", clientv3.WithPrefix(), clientv3.WithRev(list.Revision+1))
					seen := len(list.Kvs)
					for seen < writers*writes && ctx.Err() == nil {
						seen += len((<-watch).Events)
					}
					assert.Equal(t, writers*writes, seen, "a list and the watch after it give each key once")
				})
			}
			group.Wait()

			// A watch outlives a restart of the server.
			watch := client.Watch(ctx, "/registry/after", clientv3.WithCreatedNotify())
			<-watch
			server.stop()
			server.start()
			require.Eventually(t, func() bool {
				_, err := client.Put(ctx, "/registry/after", "restart")
				return err == nil
			}, stock.Patience, 50*time.Millisecond)
			require.NotEmpty(t, (<-watch).Events)

			latest, err := client.Put(ctx, "/registry/after", "compaction")
			require.NoError(t, err)
			_, err = client.Compact(ctx, latest.Header.Revision)
			require.NoError(t, err)
			response := <-client.Watch(ctx, "/registry/things/", clientv3.WithPrefix(), clientv3.WithRev(3))
			assert.ErrorIs(t, response.Err(), rpctypes.ErrCompacted)
			count, err := client.Count(ctx, "/registry/things/", kubernetes.CountOptions{})
			require.NoError(t, err)
			assert.EqualValues(t, writers*writes, count)
		})
	}
}

func TestDatastoreRefusalsSayWhy(t *testing.T) {
	postgres, etcd := datastorePostgres(t), datastoreEtcd(t)
	old, err := stock.StartEtcd(t.Context(), t.TempDir(), nil)
	require.NoError(t, err)
	defer old.Kill()
	refused := func(url, want string) {
		t.Helper()
		_, err := storage.Open(t.Context(), storage.Config{URL: url})
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}

	refused(strings.Replace(postgres.url, stock.PostgresPassword, "s3cret-but-wrong", 1), "password authentication failed")
	refused(strings.Replace(postgres.url, "/postgres?", "/typo?", 1), `database "typo" does not exist`)
	refused(postgres.url+"-missing", "unable to read CA file")
	refused(strings.Replace(etcd.url, "tls.crt", "clients.crt", 1), "certificate signed by unknown authority")
	refused(old.URL, "need 3.5.13 or later")

	for _, server := range []datastoreServer{postgres, etcd} {
		store := datastoreOpen(t, storage.Config{URL: server.url})
		_, err := store.Client().Put(t.Context(), "/flotilla/format", "3")
		require.NoError(t, err)
		refused(server.url, "has format 3")
		server.stop()
		refused(server.url, "connection refused")
	}
}

func TestDatastoreRoundTripThroughBackups(t *testing.T) {
	for name, start := range datastoreServers {
		t.Run(name, func(t *testing.T) {
			ctx, url, root := t.Context(), start(t).url, t.TempDir()
			in := func(name string) string { return filepath.Join(root, name) }
			anyKeys := func(string) error { return nil }
			objects := func(store *storage.Store) (map[string]string, int64) {
				list, err := store.Client().List(ctx, "/registry/things/", kubernetes.ListOptions{})
				require.NoError(t, err)
				values := map[string]string{}
				for _, kv := range list.Kvs {
					values[string(kv.Key)] = string(kv.Value)
				}
				return values, list.Revision
			}

			dir, err := storage.OpenDir(in("first"))
			require.NoError(t, err)
			defer dir.Close()
			_, err = pki.Open(dir.Path(storage.Keys))
			require.NoError(t, err)
			first := datastoreOpen(t, storage.Config{File: dir.Path(storage.HubDatabase), Disposable: true})
			for i := range 2000 { // More than a page of keys, and more revisions than keys.
				_, err := first.Client().Put(ctx, fmt.Sprint("/registry/things/", i%600), fmt.Sprint(i))
				require.NoError(t, err)
			}
			want, oldRevision := objects(first)
			_, err = storage.Backup(ctx, in("first"), "", in("first.tar.gz"))
			require.NoError(t, err)

			summary, err := storage.Restore(ctx, in("first.tar.gz"), in("moved"), url, anyKeys)
			require.NoError(t, err)
			assert.False(t, summary.StaleWatchers)
			assert.NoFileExists(t, in("moved/hub.db"))
			got, revision := objects(datastoreOpen(t, storage.Config{URL: url}))
			assert.Equal(t, want, got)
			assert.Greater(t, revision, oldRevision+600, "no new revision repeats an old one")

			_, err = storage.Restore(ctx, in("first.tar.gz"), in("again"), url, anyKeys)
			assert.ErrorContains(t, err, "is not empty")
			_, err = storage.Backup(ctx, in("moved"), "", in("moved.tar.gz"))
			assert.ErrorContains(t, err, "keeps its objects in a datastore")

			_, err = storage.Backup(ctx, in("moved"), url, in("moved.tar.gz"))
			require.NoError(t, err)
			_, err = storage.Restore(ctx, in("moved.tar.gz"), in("back"), "", anyKeys)
			require.NoError(t, err)
			got, _ = objects(datastoreOpen(t, storage.Config{File: in("back/hub.db")}))
			assert.Equal(t, want, got)

			// A restore that was cut short keeps hubs out, and can be run again.
			_, err = datastoreOpen(t, storage.Config{URL: url}).Client().Put(ctx, "/flotilla/format", "restoring")
			require.NoError(t, err)
			_, err = storage.Open(ctx, storage.Config{URL: url})
			assert.ErrorContains(t, err, "has not finished")
			_, err = storage.Restore(ctx, in("first.tar.gz"), in("again"), url, anyKeys)
			require.NoError(t, err)
			got, _ = objects(datastoreOpen(t, storage.Config{URL: url}))
			assert.Equal(t, want, got)
		})
	}
}

func TestDatastoreOfFormat1IsMarked2ByTheHubThatTakesItsLease(t *testing.T) {
	for name, start := range datastoreServers {
		t.Run(name, func(t *testing.T) {
			ctx, url := t.Context(), start(t).url
			_, err := datastoreOpen(t, storage.Config{URL: url}).Client().Put(ctx, "/flotilla/format", "1")
			require.NoError(t, err)
			store := datastoreOpen(t, storage.Config{URL: url})
			format := func() string {
				found, err := store.Client().Get(ctx, "/flotilla/format", kubernetes.GetOptions{})
				require.NoError(t, err)
				return string(found.KV.Value)
			}
			assert.Equal(t, "1", format(), "a standby or a backup leaves it to the older hub that is active")
			require.NoError(t, store.Acquire(ctx, func(error) {}))
			assert.Equal(t, "2", format())
		})
	}
}

func TestDatastoreThatHasLostItsDataIsNotTakenForANewOne(t *testing.T) {
	used, empty := datastorePostgres(t), datastorePostgres(t)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--datastore", used.url}})
	require.NoError(t, hub.Stop())
	archive := filepath.Join(t.TempDir(), "hub.tar.gz")
	hub.Flotilla("backup", archive, "--datastore", used.url).Must(t)

	assert.Contains(t, hub.Flotilla("up", "--listen", "127.0.0.1:0", "--datastore", empty.url).Fails(t), "is empty")
	assert.Contains(t, hub.Flotilla("backup", archive, "--datastore", empty.url).Fails(t), "is empty")
	hub.Flotilla("restore", archive, "--data-dir", filepath.Join(t.TempDir(), "new"), "--datastore", empty.url).Must(t)
	assert.Contains(t, hub.Flotilla("up", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir(), "--datastore", empty.url).Fails(t), "pki, are missing")
}
