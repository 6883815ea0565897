package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"golang.org/x/sync/errgroup"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
	"github.com/flotilla-sh/flotilla/storage/postgres"
	"github.com/flotilla-sh/flotilla/storage/sqlite"
)

const (
	// Parallel writes share their syncs, in all three kinds of store.
	copyWorkers = 32
	copyTimeout = time.Minute // for each request
	// copiedEventTTL is how long a key that was to expire, an Event, lives after a copy.
	copiedEventTTL = time.Hour
	// maxEtcdAdvance bounds the writes made only to raise etcd's revision, which takes no other setting.
	maxEtcdAdvance = 2_000_000
)

// exportDatastore copies one revision of a datastore's objects to a new SQLite file, and returns their format.
func exportDatastore(ctx context.Context, url, file string) (format int, err error) {
	from, err := Open(ctx, Config{URL: url, Used: true})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	now, err := from.client.Get(ctx, formatKey, kubernetes.GetOptions{})
	if err != nil {
		return 0, err
	}
	if err := sqlite.Advance(ctx, file, now.Revision); err != nil {
		return 0, err
	}
	if err := withFile(ctx, file, func(to *Store) error { return copyObjects(ctx, from, to) }); err != nil {
		return 0, err
	}
	return from.datastoreFormat(ctx)
}

// importDatastore copies a SQLite file's objects to an empty datastore. It
// first raises the datastore's revision: by revisionAfter if it can, and otherwise
// past needed. stale says that it could do neither.
func importDatastore(ctx context.Context, file, url string, taken time.Time, needed int64) (stale bool, err error) {
	where, err := parseURL(url)
	if err != nil {
		return false, err
	}
	if err := withDatastore(ctx, url, func(s *Store) error { return s.beginRestore(ctx) }); err != nil {
		return false, err
	}
	if where.postgres != "" {
		if err := postgres.Advance(ctx, where.postgres, revisionAfter(needed, time.Since(taken))); err != nil {
			return false, fmt.Errorf("raise the revision of datastore %s: %w", where.name, err)
		}
	}
	err = withDatastore(ctx, url, func(to *Store) error {
		var err error
		if stale, err = to.advanceRevision(ctx, needed); err != nil {
			return err
		}
		if err := withFile(ctx, file, func(from *Store) error { return copyObjects(ctx, from, to) }); err != nil {
			return err
		}
		if err := to.markRestored(ctx, taken); err != nil {
			return err
		}
		_, err = to.client.Put(ctx, formatKey, strconv.Itoa(Format))
		return err
	})
	return stale, err
}

func withFile(ctx context.Context, file string, use func(*Store) error) error {
	s, err := Open(ctx, Config{File: file, Disposable: true})
	if err != nil {
		return err
	}
	return errors.Join(use(s), s.Close())
}

// withDatastore, unlike Open, takes a datastore that is half restored.
func withDatastore(ctx context.Context, url string, use func(*Store) error) error {
	logfilter.SilenceKine()
	s := &Store{}
	err := s.openDatastore(ctx, Config{URL: url})
	if err == nil {
		err = use(s)
	}
	return errors.Join(err, s.Close())
}

// beginRestore marks the datastore as being restored, which keeps hubs off it.
// It clears what an interrupted restore left, and refuses anything else.
func (s *Store) beginRestore(ctx context.Context) error {
	format, err := s.client.Get(ctx, formatKey, kubernetes.GetOptions{})
	if err != nil {
		return err
	}
	if string(format.KV.GetValue()) == restoringFormat {
		return s.eachObject(ctx, func(ctx context.Context, kv *mvccpb.KeyValue) error {
			_, err := s.client.OptimisticDelete(ctx, string(kv.Key), kv.ModRevision, kubernetes.DeleteOptions{GetOnFailure: true})
			return err
		})
	}

	inUse := withHint("Restore into a new PostgreSQL database or etcd cluster.", "datastore %s is not empty", s.name)
	if format.KV != nil {
		return inUse
	}
	if err := s.eachObject(ctx, func(context.Context, *mvccpb.KeyValue) error { return inUse }); err != nil {
		return err
	}
	claimed, err := s.setOnce(ctx, "format", restoringFormat)
	if err == nil && claimed != restoringFormat {
		return inUse
	}
	return err
}

// advanceRevision writes until the store's revision is past revision, unless that would take too long.
func (s *Store) advanceRevision(ctx context.Context, revision int64) (tooFar bool, err error) {
	now, err := s.client.Get(ctx, formatKey, kubernetes.GetOptions{})
	if err != nil || now.Revision > revision {
		return false, err
	}
	if revision-now.Revision > maxEtcdAdvance {
		return true, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	for range 8 * copyWorkers {
		group.Go(func() error {
			for {
				request, cancel := context.WithTimeout(ctx, copyTimeout)
				response, err := s.client.Put(request, formatKey, restoringFormat)
				cancel()
				if err != nil || response.Header.Revision > revision {
					return err
				}
			}
		})
	}
	return false, group.Wait()
}

func copyObjects(ctx context.Context, from, to *Store) error {
	expiry, err := to.client.Grant(ctx, int64(copiedEventTTL.Seconds()))
	if err != nil {
		return err
	}
	return from.eachObject(ctx, func(ctx context.Context, kv *mvccpb.KeyValue) error {
		options := kubernetes.PutOptions{LeaseID: clientv3.NoLease, GetOnFailure: true}
		if kv.Lease != 0 {
			options.LeaseID = expiry.ID
		}
		response, err := to.client.OptimisticPut(ctx, string(kv.Key), kv.Value, 0, options)
		if err == nil && !response.Succeeded {
			err = errors.New("something else has written it meanwhile")
		}
		if err != nil {
			return fmt.Errorf("copy %s (%d bytes): %w", kv.Key, len(kv.Value), err)
		}
		return nil
	})
}

// eachObject calls visit, several at a time, with every object of one revision.
func (s *Store) eachObject(ctx context.Context, visit func(context.Context, *mvccpb.KeyValue) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(copyWorkers)
	for options := (kubernetes.ListOptions{Limit: 500}); ; {
		request, cancel := context.WithTimeout(ctx, copyTimeout)
		page, err := s.client.List(request, objectsPrefix, options)
		cancel()
		if err != nil {
			return cmp.Or(group.Wait(), err)
		}
		for _, kv := range page.Kvs {
			// kine writes this one itself.
			if string(kv.Key) != kine.HealthKey {
				group.Go(func() error {
					ctx, cancel := context.WithTimeout(ctx, copyTimeout)
					defer cancel()
					return visit(ctx, kv)
				})
			}
		}
		if int64(len(page.Kvs)) >= page.Count {
			return group.Wait()
		}
		options.Revision = cmp.Or(options.Revision, page.Revision)
		options.Continue = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}
