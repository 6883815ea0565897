// Package storage keeps a control plane's objects. It has the data directory
// with its lock and format, the store itself, backups, and the lease that picks
// one active hub among several.
//
// A Store speaks etcd's protocol whatever stands behind it: a SQLite file or
// PostgreSQL through kine, or etcd itself. The first two are served inside the
// process, with no socket that another user could reach. Every store compacts
// its own history, so the API server's compactor should be off.
package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	kine "github.com/k3s-io/kine/pkg/server"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
	"github.com/flotilla-sh/flotilla/storage/sqlite"
	"github.com/flotilla-sh/flotilla/storage/watch"
)

// Config says where a store is: exactly one of File and URL.
type Config struct {
	// File is a SQLite database. It is created if it does not exist.
	File string
	// URL is a PostgreSQL database (postgres://) or an etcd cluster (http:// or https://).
	URL string
	// Used refuses a datastore at URL that no hub has used.
	Used bool
	// Disposable lets a power cut lose the latest writes to File, which saves a sync on each.
	Disposable bool
	Log        logr.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Store is an open store.
type Store struct {
	transport  storagebackend.TransportConfig
	client     *kubernetes.Client
	log        logr.Logger
	name       string // of a datastore, without its password
	usedBefore bool   // a datastore that some hub had used before

	progressOnRead bool

	closers []func() error
	once    sync.Once
	closed  error
}

// Open connects to the store. ctx bounds the opening only.
func Open(ctx context.Context, config Config) (*Store, error) {
	logfilter.SilenceKine()
	s := &Store{log: config.Log}
	var err error
	switch {
	case (config.File == "") == (config.URL == ""):
		err = errors.New("a store needs either a file or a URL")
	case config.File != "":
		err = s.openSQLite(ctx, config)
	default:
		if err = s.openDatastore(ctx, config); err == nil {
			err = s.checkDatastore(ctx, config.Used)
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) openSQLite(ctx context.Context, config Config) error {
	db, err := sqlite.Open(ctx, sqlite.Options{Path: config.File, Disposable: config.Disposable, Log: config.Log})
	if err != nil {
		return err
	}
	s.onClose(db.Close)
	if err := s.register(config.Metrics, db.Collectors()...); err != nil {
		return err
	}
	revision, err := db.CurrentRevision(ctx)
	if err != nil {
		return err
	}
	feed := watch.NewFeed(db, revision)
	db.Run(feed.Publish)
	return s.serve(sqliteBackend{DB: db}, feed)
}

// sqliteBackend leaves out the methods of kine's interface that only its own
// start-up, watch server and streamed ranges call: none of those is used here.
type sqliteBackend struct {
	*sqlite.DB
	unused
}

type unused struct{ kine.Backend }

func (s *Store) register(registry prometheus.Registerer, collectors ...prometheus.Collector) error {
	if registry == nil {
		return nil
	}
	for _, collector := range collectors {
		if err := registry.Register(collector); err != nil {
			return fmt.Errorf("register storage metrics: %w", err)
		}
		s.onClose(func() error {
			registry.Unregister(collector)
			return nil
		})
	}
	return nil
}

// Transport is for the API server's stock etcd3 factory. Its EgressLookup
// must be kept: for SQLite and PostgreSQL it is the only way in.
func (s *Store) Transport() storagebackend.TransportConfig { return s.transport }

// Client returns the one shared client, which Close closes. For SQLite and
// PostgreSQL its reads, writes and watches are plain function calls.
func (s *Store) Client() *kubernetes.Client { return s.client }

// SendsProgressOnRead says whether reading the current revision at a prefix also sends
// a progress event to the watches on that prefix, and to no others. etcd does not.
func (s *Store) SendsProgressOnRead() bool { return s.progressOnRead }

func (s *Store) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// background runs task until the store is closed.
func (s *Store) background(task func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	s.onClose(func() error {
		stop()
		running.Wait()
		return nil
	})
}

// Close releases everything that the store holds. It may be called twice.
func (s *Store) Close() error {
	s.once.Do(func() {
		for _, closer := range slices.Backward(s.closers) {
			s.closed = errors.Join(s.closed, closer())
		}
	})
	return s.closed
}
