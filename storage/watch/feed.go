// Package watch serves etcd's watch protocol from one ordered feed of changes.
//
// A write wakes only the watches whose keys it touches, and nothing runs while
// nothing is written.
package watch

import (
	"context"
	"sync"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// progressDelay is how long after a write the watches that it did not touch
// learn the new revision. The API server's bookmarks come from this.
const progressDelay = 5 * time.Second

// History supplies the changes that a watch starting in the past has to catch up on.
type History interface {
	// Changes returns the changes from key up to end (or to key alone, if end
	// is empty) at revisions first to last, in order. It fails with
	// kine.ErrCompacted if some of them are no longer known.
	Changes(ctx context.Context, key, end string, first, last int64) ([]*kine.Event, error)
}

// Feed hands a store's changes to its watches.
type Feed struct {
	pb.UnimplementedWatchServer
	history History

	mu       sync.Mutex
	revision int64
	streams  map[*stream]struct{}
	progress *time.Timer // set while a progress report is due
	closed   bool
}

// NewFeed returns a feed that is to be told of every change after revision.
func NewFeed(history History, revision int64) *Feed {
	return &Feed{history: history, revision: revision, streams: map[*stream]struct{}{}}
}

// Publish passes on the next changes. It never waits for a watcher.
func (f *Feed) Publish(batch kine.EventBatch) {
	events := convert(batch.Events)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || batch.CurrentRev <= f.revision {
		return
	}
	f.revision = batch.CurrentRev
	for s := range f.streams {
		for _, w := range s.watches {
			switch matching := w.match(events); {
			case len(matching) == 0:
			case w.catchingUp:
				w.held = append(w.held, matching...)
			default:
				s.deliver(w, f.revision, matching)
			}
		}
	}
	if f.progress == nil {
		f.progress = time.AfterFunc(progressDelay, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.progress = nil
			f.report(func(*watcher) bool { return true })
		})
	}
}

// Report tells the watches on prefix the current revision at once.
func (f *Feed) Report(prefix string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.report(func(w *watcher) bool { return w.key == prefix })
}

func (f *Feed) report(wanted func(*watcher) bool) {
	for s := range f.streams {
		for _, w := range s.watches {
			if w.wantsProgress && !w.catchingUp && w.next <= f.revision && wanted(w) {
				s.deliver(w, f.revision, nil)
			}
		}
	}
}

// Skip moves on to revision although the changes before it were never
// published. Watchers reconnect, and catch up from the history or list again.
func (f *Feed) Skip(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.revision = max(f.revision, revision)
	for s := range f.streams {
		s.end(errReconnect)
	}
}

// Close ends every watch.
func (f *Feed) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.progress != nil {
		f.progress.Stop()
	}
	for s := range f.streams {
		s.end(rpctypes.ErrGRPCWatchCanceled)
	}
}

func convert(changes []*kine.Event) []*mvccpb.Event {
	events := make([]*mvccpb.Event, len(changes))
	for i, change := range changes {
		event := &mvccpb.Event{Kv: keyValue(change.KV)}
		if change.Delete {
			event.Type = mvccpb.DELETE
		}
		if !change.Create && change.PrevKV != nil {
			event.PrevKv = keyValue(change.PrevKV)
		}
		events[i] = event
	}
	return events
}

func keyValue(kv *kine.KeyValue) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{
		Key:            []byte(kv.Key),
		Value:          kv.Value,
		CreateRevision: kv.CreateRevision,
		ModRevision:    kv.ModRevision,
		Lease:          kv.Lease,
	}
}
