package sqlite

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	commits  prometheus.Histogram
	writes   prometheus.Counter
	failures *prometheus.CounterVec
	all      []prometheus.Collector
}

func newMetrics(db *DB) *metrics {
	const prefix = "flotilla_storage_"
	gauge := func(name, help string, read func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 { return float64(read()) })
	}
	m := &metrics{
		commits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    prefix + "commit_duration_seconds",
			Help:    "Time taken to commit and sync a batch of writes.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 10),
		}),
		writes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "writes_total",
			Help: "Objects created, changed or deleted.",
		}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "failures_total",
			Help: "Commits and steps of upkeep that failed.",
		}, []string{"operation"}),
	}
	m.all = []prometheus.Collector{
		m.commits, m.writes, m.failures,
		gauge("database_bytes", "Size of the database file.", func() int64 { return fileSize(db.options.Path) }),
		gauge("wal_bytes", "Size of the write-ahead log.", func() int64 { return fileSize(db.options.Path + "-wal") }),
		gauge("revision", "The latest revision.", func() int64 {
			_, current := db.index.bounds()
			return current
		}),
		gauge("compacted_revision", "The oldest revision that can be read.", func() int64 {
			compacted, _ := db.index.bounds()
			return compacted
		}),
		gauge("compaction_lag_revisions", "Revisions that are due for compaction and not yet compacted.", func() int64 {
			due := db.index.overdue(time.Now(), db.options.HistoryAge, db.options.HistoryBytes)
			compacted, _ := db.index.bounds()
			return max(0, due-compacted)
		}),
		gauge("failing", "1 if the latest commit failed, as it does on a full disk.", func() int64 {
			if db.writer.failing.Load() {
				return 1
			}
			return 0
		}),
	}
	return m
}

// Collectors returns the database's metrics.
func (db *DB) Collectors() []prometheus.Collector { return db.metrics.all }

// DbSize returns the bytes that the database and its write-ahead log take.
func (db *DB) DbSize(context.Context) (int64, error) {
	return fileSize(db.options.Path) + fileSize(db.options.Path+"-wal"), nil
}

func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
