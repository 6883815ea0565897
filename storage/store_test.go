package storage_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"github.com/flotilla-sh/flotilla/storage"
)

const patience = 2 * time.Minute

func open(t testing.TB, file string) *storage.Store {
	t.Helper()
	store, err := storage.Open(t.Context(), storage.Config{File: file})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func fresh(t testing.TB) *storage.Store { return open(t, filepath.Join(t.TempDir(), "hub.db")) }

// put writes key, which must be at revision expected, and returns its new revision.
func put(t testing.TB, store *storage.Store, key, value string, expected int64) int64 {
	t.Helper()
	response, err := store.Client().OptimisticPut(t.Context(), key, []byte(value), expected, kubernetes.PutOptions{GetOnFailure: true})
	require.NoError(t, err)
	require.True(t, response.Succeeded)
	return response.Revision
}

func contents(t testing.TB, store *storage.Store) map[string]string {
	t.Helper()
	list, err := store.Client().List(t.Context(), "/registry/", kubernetes.ListOptions{})
	require.NoError(t, err)
	values := map[string]string{}
	for _, kv := range list.Kvs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

func next(t testing.TB, watch clientv3.WatchChan) clientv3.WatchResponse {
	t.Helper()
	select {
	case response, ok := <-watch:
		require.True(t, ok, "the watch ended")
		return response
	case <-time.After(patience):
		require.FailNow(t, "the watch sent nothing")
		return clientv3.WatchResponse{}
	}
}

func TestWritesSurviveReopeningUnderAnAwkwardPath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a b?mode=memory#c %41 é", strings.Repeat("x", 200))
	file := filepath.Join(dir, "hub.db")
	store := open(t, file)
	revision := put(t, store, "/registry/a", "1", 0)
	revision = put(t, store, "/registry/a", "2", revision)

	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode(), entry.Name())
	}
	require.NoError(t, store.Close())
	assert.NoFileExists(t, file+"-wal")

	store = open(t, file)
	assert.Equal(t, map[string]string{"/registry/a": "2"}, contents(t, store))
	assert.Equal(t, revision+1, put(t, store, "/registry/b", "", 0), "opening wrote nothing")
}

func TestAWriteThatLosesARaceGetsTheWinner(t *testing.T) {
	store := fresh(t)
	first := put(t, store, "/registry/a", "1", 0)
	second := put(t, store, "/registry/a", "2", first)

	for _, expected := range []int64{0, first} {
		update, err := store.Client().OptimisticPut(t.Context(), "/registry/a", []byte("3"), expected, kubernetes.PutOptions{GetOnFailure: true})
		require.NoError(t, err)
		assert.False(t, update.Succeeded)
		assert.Equal(t, "2", string(update.KV.Value))
	}
	for _, want := range []struct {
		expected  int64
		succeeded bool
		held      string
	}{{first, false, "2"}, {second, true, ""}, {second, false, ""}} {
		deletion, err := store.Client().OptimisticDelete(t.Context(), "/registry/a", want.expected, kubernetes.DeleteOptions{GetOnFailure: true})
		require.NoError(t, err)
		assert.Equal(t, want.succeeded, deletion.Succeeded)
		assert.Equal(t, want.held, string(deletion.KV.GetValue()))
	}
}

func TestWatchesMissNothingWheneverTheyStart(t *testing.T) {
	const writers, writes = 8, 100
	store := fresh(t)
	start := put(t, store, "/registry/other", "", 0)

	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			var revision int64
			for i := range writes {
				revision = put(t, store, fmt.Sprint("/registry/things/", writer), fmt.Sprint(i), revision)
				if i != writer*10 {
					continue
				}
				// Each writer starts a watch on the whole past while the others go on.
				watch := store.Client().Watch(t.Context(), "/registry/things/", clientv3.WithPrefix(), clientv3.WithRev(start+1), clientv3.WithPrevKV())
				group.Go(func() {
					last := map[string]*mvccpb.KeyValue{}
					for seen := start; seen < start+writers*writes; {
						for _, event := range next(t, watch).Events {
							seen++
							require.Equal(t, seen, event.Kv.ModRevision)
							require.Equal(t, last[string(event.Kv.Key)].GetValue(), event.PrevKv.GetValue())
							last[string(event.Kv.Key)] = event.Kv
						}
					}
				})
			}
		})
	}
	group.Wait()
}

func TestAQuietWatchLearnsTheRevision(t *testing.T) {
	store := fresh(t)
	client := store.Client()
	watch := client.Watch(t.Context(), "/registry/quiet/", clientv3.WithPrefix(), clientv3.WithProgressNotify())
	progress := func() int64 {
		response := next(t, watch)
		require.True(t, response.IsProgressNotify())
		return response.Header.Revision
	}

	revision := put(t, store, "/registry/busy/1", "", 0)
	require.NoError(t, client.RequestProgress(t.Context()))
	assert.Equal(t, revision, progress(), "on request")

	revision = put(t, store, "/registry/busy/2", "", 0)
	unasked := progress()
	for unasked != revision {
		unasked = progress()
	}
}

func TestPagesOfAListShowOneRevision(t *testing.T) {
	store := fresh(t)
	var want, got []string
	for i := range 7 {
		want = append(want, fmt.Sprint("/registry/things/", i))
		put(t, store, want[i], "", 0)
	}
	for options := (kubernetes.ListOptions{Limit: 2}); len(got) < len(want); {
		page, err := store.Client().List(t.Context(), "/registry/things/", options)
		require.NoError(t, err)
		require.EqualValues(t, len(want)-len(got), page.Count)
		for _, kv := range page.Kvs {
			got = append(got, string(kv.Key))
		}
		if options.Revision == 0 {
			options.Revision = page.Revision
		}
		options.Continue = got[len(got)-1] + "\x00"
		put(t, store, got[len(got)-1]+"-later", "", 0)
	}
	assert.Equal(t, want, got)
}

func TestALeasedKeyExpires(t *testing.T) {
	store := fresh(t)
	watch := store.Client().Watch(t.Context(), "/registry/event")
	lease, err := store.Client().Grant(t.Context(), 1)
	require.NoError(t, err)
	_, err = store.Client().OptimisticPut(t.Context(), "/registry/event", []byte("x"), 0, kubernetes.PutOptions{LeaseID: lease.ID})
	require.NoError(t, err)

	assert.True(t, next(t, watch).Events[0].IsCreate())
	deletion := next(t, watch).Events[0]
	assert.Equal(t, mvccpb.DELETE, deletion.Type)
	assert.Equal(t, "x", string(deletion.PrevKv.Value))
}

func TestAnOversizedObjectIsRefused(t *testing.T) {
	_, err := fresh(t).Client().OptimisticPut(t.Context(), "/registry/a", make([]byte, 8<<20+1), 0, kubernetes.PutOptions{})
	assert.ErrorContains(t, err, "the limit is 8 MiB")
}

func TestTheStockFactoryReachesTheStore(t *testing.T) {
	config := storagebackend.Config{Prefix: "/registry", Transport: fresh(t).Transport()}
	monitor, err := factory.CreateMonitor(config)
	require.NoError(t, err)
	defer monitor.Close()
	metrics, err := monitor.Monitor(t.Context())
	require.NoError(t, err)
	assert.Positive(t, metrics.Size)

	prober, err := factory.CreateProber(config)
	require.NoError(t, err)
	defer prober.Close()
	assert.NoError(t, prober.Probe(t.Context()))
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	registry := prometheus.NewRegistry()
	before := runtime.NumGoroutine()
	for range 5 {
		store, err := storage.Open(t.Context(), storage.Config{File: filepath.Join(dir, "hub.db"), Metrics: registry})
		require.NoError(t, err)
		watch := store.Client().Watch(context.Background(), "/registry/", clientv3.WithPrefix())
		lease, err := store.Client().Grant(t.Context(), 3600)
		require.NoError(t, err)
		_, err = store.Client().Put(t.Context(), "/registry/a", "x", clientv3.WithLease(lease.ID))
		require.NoError(t, err)
		next(t, watch)
		contents(t, store)
		require.NoError(t, store.Close())
	}

	// Eventually runs its condition in a goroutine of its own.
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() <= before+1 }, patience, 10*time.Millisecond)
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		assert.NotContains(t, target, dir)
	}
}

func TestOnlyKineIsSilenced(t *testing.T) {
	store := fresh(t)
	var output bytes.Buffer
	logrus.SetOutput(&output)
	defer logrus.SetOutput(os.Stderr)

	_, err := store.Client().KV.Get(t.Context(), "/registry/a", clientv3.WithRev(99))
	require.Error(t, err, "kine logs this failure")
	assert.Empty(t, output.String())

	logrus.Error("the host program's own")
	assert.Contains(t, output.String(), "the host program's own")
}

func BenchmarkWrites(b *testing.B) {
	value := strings.Repeat("x", 2500)
	for _, writers := range []int{1, 8, 64} {
		b.Run(fmt.Sprint(writers, " writers"), func(b *testing.B) {
			store := fresh(b)
			b.ResetTimer()
			var group sync.WaitGroup
			for writer := range writers {
				group.Go(func() {
					var revision int64
					for i := writer; i < b.N; i += writers {
						revision = put(b, store, fmt.Sprint("/registry/", writer), value, revision)
					}
				})
			}
			group.Wait()
		})
	}
}
