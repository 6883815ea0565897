package sqlite

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

const patience = 2 * time.Minute

var background = context.Background()

func start(t require.TestingT, options Options) *DB {
	db, err := Open(background, options)
	require.NoError(t, err)
	db.Run(func(kine.EventBatch) {})
	return db
}

func temporary(t *testing.T, options Options) *DB {
	options.Path = filepath.Join(t.TempDir(), "hub.db")
	db := start(t, options)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

// metric sums a metric's values, or counts a histogram's observations.
func metric(t require.TestingT, db *DB, name string) (sum float64) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(db.Collectors()...)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "flotilla_storage_"+name {
			for _, m := range family.Metric {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// rewrite updates one new key the given number of times, and returns its revision.
func rewrite(t *testing.T, db *DB, key string, size, times int) int64 {
	value := bytes.Repeat([]byte("x"), size)
	revision, err := db.Create(background, key, value, 0)
	assert.NoError(t, err)
	for range times {
		var updated bool
		revision, _, updated, err = db.Update(background, key, value, revision, 0)
		if !assert.NoError(t, err) || !assert.True(t, updated) {
			break
		}
	}
	return revision
}

func TestEveryRevisionReadsAsItWasWrittenOrAsCompacted(t *testing.T) {
	root := t.TempDir()
	seed.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		require.NoError(t, err)
		options := Options{Path: filepath.Join(dir, "hub.db"), Disposable: true, HistoryBytes: rapid.Int64Range(1, 100).Draw(t, "history")}
		db := start(t, options)
		defer func() { require.NoError(t, db.Close()) }()

		type held struct {
			value             string
			created, modified int64
		}
		states := []map[string]held{1: {}} // by revision
		keys := rapid.SampledFrom([]string{"/a", "/a/1", "/b", "/c"})
		read := func(revision int64) (map[string]held, error) {
			_, kvs, err := db.List(background, "/", "0", 0, revision, false)
			state := map[string]held{}
			for _, kv := range kvs {
				state[kv.Key] = held{string(kv.Value), kv.CreateRevision, kv.ModRevision}
			}
			return state, err
		}

		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), rapid.StringN(0, 8, -1).Draw(t, "value")
				state, next := maps.Clone(states[len(states)-1]), int64(len(states))
				var revision int64
				if old, ok := state[key]; ok {
					revision, _, _, err = db.Update(background, key, []byte(value), old.modified, 0)
					state[key] = held{value, old.created, next}
				} else {
					revision, err = db.Create(background, key, []byte(value), 0)
					state[key] = held{value, next, next}
				}
				require.NoError(t, err)
				require.Equal(t, next, revision)
				states = append(states, state)
			},
			"delete": func(t *rapid.T) {
				key, state := keys.Draw(t, "key"), maps.Clone(states[len(states)-1])
				_, existed := state[key]
				_, _, deleted, err := db.Delete(background, key, 0)
				require.NoError(t, err)
				require.Equal(t, existed, deleted)
				if delete(state, key); existed {
					states = append(states, state)
				}
			},
			"reopen": func(t *rapid.T) {
				require.NoError(t, db.Close())
				db = start(t, options)
			},
			"read the past": func(t *rapid.T) {
				last := int64(len(states) - 1)
				revision := rapid.Int64Range(1, last).Draw(t, "revision")
				state, err := read(revision)
				events, changesErr := db.Changes(background, "/", "0", revision+1, last)
				if err != nil || changesErr != nil {
					require.ErrorIs(t, changesErr, kine.ErrCompacted)
					compacted, _ := db.index.bounds()
					require.Less(t, revision, max(compacted, db.writer.compacting.Load()))
					return
				}
				require.Equal(t, states[revision], state)
				for _, event := range events {
					if old, existed := state[event.KV.Key]; assert.Equal(t, existed, !event.Create) && existed {
						require.Equal(t, old.value, string(event.PrevKV.Value))
					}
					if state[event.KV.Key] = (held{string(event.KV.Value), event.KV.CreateRevision, event.KV.ModRevision}); event.Delete {
						delete(state, event.KV.Key)
					}
				}
				require.Equal(t, states[last], state, "the past and its changes make the present")
			},
			"": func(t *rapid.T) {
				state, err := read(0)
				require.NoError(t, err)
				require.Equal(t, states[len(states)-1], state)
			},
		})
	})
}

func TestWritesInOneCommitSeeEachOther(t *testing.T) {
	writes := []*write{
		{key: "a", expected: 7, value: []byte("first")},
		{key: "a", expected: 7, value: []byte("second")},
		{key: "a", expected: 11, delete: true},
		{key: "a", expected: anyRevision, delete: true},
		{key: "a", value: []byte("again")},
	}
	rows := applyWrites(writes, map[string]row{"a": {revision: 7, key: "a", created: 3}}, 10)
	assert.Equal(t, []row{
		{revision: 11, key: "a", created: 3, value: []byte("first")},
		{revision: 12, key: "a"},
		{revision: 13, key: "a", created: 13, value: []byte("again")},
	}, rows)
	assert.False(t, writes[1].applied)
	assert.Equal(t, "first", string(writes[1].held().Value))
}

func TestWaitingWritesShareACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, err := Open(background, Options{Path: filepath.Join(t.TempDir(), "hub.db")})
		require.NoError(t, err)
		defer db.Close()
		var group sync.WaitGroup
		for writer := range 64 {
			group.Go(func() { rewrite(t, db, fmt.Sprint("/", writer), 10, 0) })
		}
		synctest.Wait()
		db.Run(func(kine.EventBatch) {})
		group.Wait()
		assert.EqualValues(t, 64, metric(t, db, "writes_total"))
		assert.EqualValues(t, 1, metric(t, db, "commit_duration_seconds"))
	})
}

func TestFilesLevelOffUnderWritersAndReaders(t *testing.T) {
	db := temporary(t, Options{Disposable: true, HistoryBytes: 1 << 20})
	var writers, readers sync.WaitGroup
	var finished atomic.Bool
	var largest [3]int64
	for reader := range largest {
		readers.Go(func() {
			for !finished.Load() {
				_, _, err := db.List(background, "/", "0", 0, 0, false)
				assert.NoError(t, err)
				size, _ := db.DbSize(background)
				largest[reader] = max(largest[reader], size)
			}
		})
	}
	// 80 MB in all.
	for writer := range 20 {
		writers.Go(func() { rewrite(t, db, fmt.Sprint("/", writer), 10_000, 400) })
	}
	writers.Wait()
	finished.Store(true)
	readers.Wait()
	assert.Less(t, slices.Max(largest[:]), int64(16<<20))
}

func TestAMassDeleteGivesSpaceBack(t *testing.T) {
	db := temporary(t, Options{Disposable: true, HistoryAge: 50 * time.Millisecond})
	for i := range 300 {
		rewrite(t, db, fmt.Sprint("/", i), 100_000, 0)
	}
	require.Greater(t, metric(t, db, "database_bytes"), 20e6)
	for i := range 300 {
		_, _, _, err := db.Delete(background, fmt.Sprint("/", i), 0)
		require.NoError(t, err)
	}
	assert.Eventually(t, func() bool { return metric(t, db, "database_bytes") < 2e6 }, patience, 10*time.Millisecond)
	assert.LessOrEqual(t, metric(t, db, "wal_bytes"), float64(8<<20))
}

func TestAFailedCompactionShowsItsLagAndCatchesUp(t *testing.T) {
	db := temporary(t, Options{Disposable: true, HistoryAge: 20 * time.Millisecond})
	require.NoError(t, execute(background, db.options.Path, `CREATE TRIGGER jam BEFORE DELETE ON log BEGIN SELECT raise(ABORT, 'jammed'); END`))
	revision := rewrite(t, db, "/a", 10, 3*revisionsPerStep)
	require.Eventually(t, func() bool {
		return metric(t, db, "failures_total") > 0 && metric(t, db, "compaction_lag_revisions") > 2*revisionsPerStep
	}, patience, 10*time.Millisecond)

	require.NoError(t, execute(background, db.options.Path, `DROP TRIGGER jam`))
	require.Eventually(t, func() bool { return metric(t, db, "compacted_revision") == float64(revision) }, patience, 10*time.Millisecond)
	assert.Zero(t, metric(t, db, "compaction_lag_revisions"))
	var rows int
	require.NoError(t, db.readers.QueryRow(`SELECT count(*) FROM log`).Scan(&rows))
	assert.Equal(t, 1, rows)
}

func TestAnIdleDatabaseAsksForNoWork(t *testing.T) {
	db, err := Open(background, Options{Path: filepath.Join(t.TempDir(), "hub.db")})
	require.NoError(t, err)
	defer db.Close()
	db.writer.publish = func(kine.EventBatch) {}
	require.NoError(t, db.writer.commit([]*write{{key: "/a"}}))

	now := time.Now()
	next, ok := db.writer.maintain(now)
	require.True(t, ok)
	assert.Greater(t, next.Sub(now), 5*time.Minute)
	for steps := 0; ok; steps++ {
		require.Less(t, steps, 5)
		next, ok = db.writer.maintain(next)
	}
	assert.EqualValues(t, 2, db.index.compacted)
}

func TestDamageIsNamedAndLeftAlone(t *testing.T) {
	sound := filepath.Join(t.TempDir(), "hub.db")
	db := start(t, Options{Path: sound, Disposable: true})
	for i := range 50 {
		rewrite(t, db, fmt.Sprint("/", i), 1000, 0)
	}
	require.NoError(t, db.Close())
	original, err := os.ReadFile(sound)
	require.NoError(t, err)

	tests := map[string]struct {
		change    func([]byte) []byte
		statement string
	}{
		"emptied":         {change: func([]byte) []byte { return nil }},
		"cut short":       {change: func(b []byte) []byte { return b[:len(b)/2] }},
		"not a database":  {change: func([]byte) []byte { return bytes.Repeat([]byte("text\n"), 1000) }},
		"a page of zeros": {change: func(b []byte) []byte { clear(b[6*pageSize : 7*pageSize]); return b }},
		"one flipped bit": {change: func(b []byte) []byte { b[bytes.LastIndex(b, []byte("xxxx"))] ^= 1; return b }},
		"a lost row":      {statement: `DELETE FROM log WHERE revision = 9`},
		"a foreign table": {statement: `CREATE TABLE other (x)`},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			path, content := filepath.Join(t.TempDir(), "hub.db"), slices.Clone(original)
			if tt.change != nil {
				content = tt.change(content)
			}
			require.NoError(t, os.WriteFile(path, content, 0o600))
			if tt.statement != "" {
				require.NoError(t, execute(background, path, tt.statement))
			}
			before, err := os.ReadFile(path)
			require.NoError(t, err)

			_, err = Open(background, Options{Path: path})
			assert.ErrorContains(t, err, "database "+path+" is damaged")
			assert.ErrorContains(t, err, "flotilla restore")
			err = Snapshot(background, path, filepath.Join(t.TempDir(), "copy.db"))
			if tt.statement == "" {
				assert.ErrorContains(t, err, "database "+path+" is damaged", "a backup must not hide it")
			}
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(before, after), "the file was changed")
		})
	}
}

// BenchmarkOpen checks and indexes about what 10,000 propagated Deployments take.
func BenchmarkOpen(b *testing.B) {
	options := Options{Path: filepath.Join(b.TempDir(), "hub.db"), Disposable: true}
	db, value := start(b, options), make([]byte, 3000)
	for i := range 40_000 {
		_, err := db.Create(background, fmt.Sprint("/registry/things/default/thing-", i), value, 0)
		require.NoError(b, err)
	}
	require.NoError(b, db.Close())
	for b.Loop() {
		require.NoError(b, start(b, options).Close())
	}
}
