package gateway

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flotilla-sh/flotilla/server/tunnel"
)

// This file ends transfers that stop moving. One that keeps moving may last for
// ever. Setting a deadline fails only on a closed connection, which the read or
// write that follows reports.

var errBadUpload = errors.New("the request body could not be read")

// upload is a request body that must keep arriving.
type upload struct {
	body   io.Reader
	writer http.ResponseWriter
	http1  bool
	stall  time.Duration

	begun, complete, broken atomic.Bool

	mu       sync.Mutex
	finished bool // the transport can read on after the handler has returned
}

func newUpload(w http.ResponseWriter, r *http.Request, limits Limits) *upload {
	u := &upload{body: r.Body, writer: w, http1: r.ProtoMajor == 1, stall: limits.Idle}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		u.stall = limits.StreamIdle
	}
	// An endpoint may answer while it still reads.
	_ = http.NewResponseController(w).EnableFullDuplex()
	u.extend()
	return u
}

func (u *upload) extend() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.finished {
		_ = http.NewResponseController(u.writer).SetReadDeadline(time.Now().Add(u.stall))
	}
	return !u.finished
}

func (u *upload) Read(p []byte) (int, error) {
	// Once the body is read, the server reads on to notice a client that leaves. A deadline would end that read.
	if u.complete.Load() {
		return 0, io.EOF
	}
	if !u.extend() {
		return 0, http.ErrBodyReadAfterClose
	}
	u.begun.Store(true)
	n, err := u.body.Read(p)
	if errors.Is(err, io.EOF) {
		u.complete.Store(true)
	} else if err != nil {
		u.broken.Store(true)
	}
	return n, err
}

// Close leaves the body open for the next endpoint. The server closes it.
func (u *upload) Close() error { return nil }

// closeIfIncomplete must be called before the response's headers are written. If the body has
// not all arrived, nobody can tell where the next request would start, so the connection must end.
func (u *upload) closeIfIncomplete() {
	if u.http1 && !u.complete.Load() {
		u.writer.Header().Set("Connection", "close")
	}
}

func (u *upload) finish() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.finished = true
}

// streamWriter gives up on an HTTP/2 client that keeps its connection alive but
// leaves one stream unread.
type streamWriter struct {
	http.ResponseWriter
	stall time.Duration
}

func (w *streamWriter) Write(p []byte) (int, error) {
	defer w.deadline()()
	return w.ResponseWriter.Write(p)
}

func (w *streamWriter) FlushError() error {
	defer w.deadline()()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// deadline sets a write deadline. Call lift afterwards, or it resets the stream even with no write pending.
func (w *streamWriter) deadline() (lift func()) {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(w.stall))
	return func() { _ = control.SetWriteDeadline(time.Time{}) }
}

// idleStream closes itself when no byte has passed either way for a while.
type idleStream struct {
	stream io.ReadWriteCloser
	limit  time.Duration
	timer  *time.Timer
	// expired is closed at the timeout, for a relay that is blocked on the client and not on this stream.
	expired chan struct{}
}

func closeWhenIdle(stream io.ReadWriteCloser, limit time.Duration) *idleStream {
	s := &idleStream{stream: stream, limit: limit, expired: make(chan struct{})}
	s.timer = time.AfterFunc(limit, sync.OnceFunc(func() {
		close(s.expired)
		_ = stream.Close()
	}))
	return s
}

func (s *idleStream) Read(p []byte) (int, error)  { return s.resetIfProgress(s.stream.Read(p)) }
func (s *idleStream) Write(p []byte) (int, error) { return s.resetIfProgress(s.stream.Write(p)) }
func (s *idleStream) CloseWrite() error           { return tunnel.CloseWrite(s.stream) }

func (s *idleStream) resetIfProgress(n int, err error) (int, error) {
	if n > 0 {
		s.timer.Reset(s.limit)
	}
	return n, err
}

func (s *idleStream) Close() error {
	s.timer.Stop()
	return s.stream.Close()
}
