// Package sqlite is a kine backend on one SQLite file. It acknowledges a write
// only once that is committed, and compacts its own history.
//
// The file holds a log of revisions, each with a checksum, and no index: keys
// are found through an index in memory that Open builds while it checks the
// log. One goroutine does all the writing, so nobody meets a lock, and writes
// that arrive together share one commit.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	kine "github.com/k3s-io/kine/pkg/server"
)

// Options configure Open. Only Path is required.
type Options struct {
	Path string
	// Disposable lets a power cut lose the latest commits. The file stays sound.
	Disposable bool
	// HistoryAge and HistoryBytes bound the past that is kept for watches and
	// paged lists: 5 minutes and 64 MiB of writes unless set.
	HistoryAge   time.Duration
	HistoryBytes int64
	Log          logr.Logger
}

// DB is an open database. It is safe for concurrent use.
type DB struct {
	options Options
	index   *index
	metrics *metrics

	readers  *sql.DB
	readRows *sql.Stmt
	reading  sync.RWMutex // shared by every query, so that a checkpoint can wait them out

	writer  *writer
	writes  chan *write
	stop    context.CancelFunc
	stopped chan struct{}
}

// Open checks the database at options.Path, creating it if there is none. A
// file that fails the check is left as it is, and the error is a *DamagedError.
func Open(ctx context.Context, options Options) (_ *DB, err error) {
	if options.HistoryAge == 0 {
		options.HistoryAge = 5 * time.Minute
	}
	if options.HistoryBytes == 0 {
		options.HistoryBytes = 64 << 20
	}
	db := &DB{options: options, writes: make(chan *write), stopped: make(chan struct{})}
	defer func() {
		if err != nil {
			err = errors.Join(describeError(options.Path, err), db.closeFiles())
		}
	}()

	if err := createIfAbsent(ctx, options.Path); err != nil {
		return nil, err
	}
	// The check is made read-only, so that it cannot add to any damage.
	if db.readers, err = connect(options.Path, readOnly); err != nil {
		return nil, err
	}
	db.readers.SetMaxOpenConns(4)
	db.readers.SetMaxIdleConns(4)
	if db.index, err = load(ctx, db.readers); err != nil {
		return nil, err
	}
	if db.readRows, err = db.readers.PrepareContext(ctx, selectRows); err != nil {
		return nil, err
	}
	db.metrics = newMetrics(db)
	if db.writer, err = newWriter(ctx, db); err != nil {
		return nil, err
	}
	return db, nil
}

// Run starts accepting writes. Each commit is passed to publish, in order,
// before it is acknowledged; publish must not block.
func (db *DB) Run(publish func(kine.EventBatch)) {
	ctx, stop := context.WithCancel(context.Background())
	db.stop = stop
	go func() {
		defer close(db.stopped)
		db.writer.run(ctx, publish)
	}()
}

// Close finishes the commit in progress and folds the write-ahead log into the file.
func (db *DB) Close() error {
	if db.stop != nil {
		db.stop()
		<-db.stopped
	}
	if err := db.closeFiles(); err != nil {
		return fmt.Errorf("close %s: %w", db.options.Path, err)
	}
	return nil
}

// closeFiles closes the writer last: only it can remove the write-ahead log.
func (db *DB) closeFiles() error {
	db.reading.Lock()
	defer db.reading.Unlock()
	var err error
	if db.readers != nil {
		err = db.readers.Close()
	}
	if db.writer != nil {
		err = errors.Join(err, db.writer.close())
	}
	return err
}
