package watch

import (
	"context"
	"errors"
	"slices"

	kine "github.com/k3s-io/kine/pkg/server"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxQueued bounds the responses kept for a client that has stopped reading.
const maxQueued = 10_000

// errReconnect has the code on which etcd's client resumes its watches from
// the last revision that each one saw.
var errReconnect = status.Error(codes.Unavailable, "the watch fell behind")

// A stream is one client's connection, which carries many watches. The feed's
// mutex guards it, so responses are queued in the order of their revisions.
type stream struct {
	watches []*watcher
	lastID  int64
	queue   []*pb.WatchResponse
	wake    chan struct{}
	end     context.CancelCauseFunc
}

type watcher struct {
	id            int64
	key, end      string
	next          int64 // the first revision that the client has not been told of
	wantsProgress bool
	catchingUp    bool
	held          []*mvccpb.Event // what was published while catching up
}

func (w *watcher) match(events []*mvccpb.Event) []*mvccpb.Event {
	var matching []*mvccpb.Event
	for _, event := range events {
		key := event.Kv.Key
		if event.Kv.ModRevision >= w.next && (string(key) == w.key || string(key) > w.key && string(key) < w.end) {
			matching = append(matching, event)
		}
	}
	return matching
}

// deliver tells w everything up to revision. With no events, that is a progress report.
func (s *stream) deliver(w *watcher, revision int64, events []*mvccpb.Event) {
	w.next = revision + 1
	s.send(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: revision}, WatchId: w.id, Events: events})
}

func (s *stream) send(response *pb.WatchResponse) {
	if len(s.queue) >= maxQueued {
		// The queue stays full from here on, so nothing follows the gap.
		s.end(errReconnect)
		return
	}
	s.queue = append(s.queue, response)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Watch serves one client's stream of watches.
func (f *Feed) Watch(connection pb.Watch_WatchServer) error {
	ctx, end := context.WithCancelCause(connection.Context())
	defer end(nil)
	s := &stream{wake: make(chan struct{}, 1), end: end}

	f.mu.Lock()
	if f.closed {
		f.mu.Unlock()
		return rpctypes.ErrGRPCWatchCanceled
	}
	f.streams[s] = struct{}{}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.streams, s)
	}()

	// Returning from this method is what makes Recv fail.
	go func() { end(f.receive(ctx, s, connection)) }()

	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
		f.mu.Lock()
		if ctx.Err() != nil {
			f.mu.Unlock()
			return context.Cause(ctx)
		}
		responses := s.queue
		s.queue = nil
		f.mu.Unlock()
		for _, response := range responses {
			if err := connection.Send(response); err != nil {
				return err
			}
		}
	}
}

// receive handles requests one at a time, so no watch of the stream is still
// catching up when a request for progress is answered.
func (f *Feed) receive(ctx context.Context, s *stream, connection pb.Watch_WatchServer) error {
	for {
		request, err := connection.Recv()
		if err != nil {
			return err
		}
		switch request := request.RequestUnion.(type) {
		case *pb.WatchRequest_CreateRequest:
			if err := f.create(ctx, s, request.CreateRequest); err != nil {
				return err
			}
		case *pb.WatchRequest_CancelRequest:
			f.cancel(s, request.CancelRequest.WatchId, 0)
		case *pb.WatchRequest_ProgressRequest:
			f.answerProgress(s)
		}
	}
}

func (f *Feed) create(ctx context.Context, s *stream, request *pb.WatchCreateRequest) error {
	f.mu.Lock()
	s.lastID++
	w := &watcher{
		id:            s.lastID,
		key:           string(request.Key),
		end:           string(request.RangeEnd),
		next:          request.StartRevision,
		wantsProgress: request.ProgressNotify,
	}
	last := f.revision
	if w.next == 0 {
		w.next = last + 1
	}
	first, behind := w.next, w.next <= last
	w.catchingUp = behind
	s.watches = append(s.watches, w)
	s.send(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: last}, WatchId: w.id, Created: true})
	f.mu.Unlock()
	if !behind {
		return nil
	}

	changes, err := f.history.Changes(ctx, w.key, w.end, first, last)
	if errors.Is(err, kine.ErrCompacted) {
		f.cancel(s, w.id, last)
		return nil
	}
	if err != nil {
		return status.Errorf(codes.Aborted, "read past changes: %v", err)
	}
	missed := convert(changes)

	f.mu.Lock()
	defer f.mu.Unlock()
	missed = append(missed, w.held...)
	w.catchingUp, w.held = false, nil
	if len(missed) > 0 {
		s.deliver(w, f.revision, missed)
	}
	return nil
}

// cancel ends a watch. If compacted is not zero, the client takes it for a
// revision from which a watch would still work.
func (f *Feed) cancel(s *stream, id, compacted int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(s.watches, func(w *watcher) bool { return w.id == id })
	if i < 0 {
		return
	}
	s.watches = slices.Delete(s.watches, i, i+1)
	s.send(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: f.revision}, WatchId: id, Canceled: true, CompactRevision: compacted})
}

func (f *Feed) answerProgress(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The answer goes to every watch of the stream, and would take one that
	// starts in the future backwards. Those that it can help are told singly.
	if slices.ContainsFunc(s.watches, func(w *watcher) bool { return w.next > f.revision+1 }) {
		for _, w := range s.watches {
			if w.next <= f.revision+1 {
				s.deliver(w, f.revision, nil)
			}
		}
		return
	}
	for _, w := range s.watches {
		w.next = f.revision + 1
	}
	s.send(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: f.revision}, WatchId: clientv3.InvalidWatchID})
}
