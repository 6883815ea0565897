package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"syscall"

	"k8s.io/streaming/pkg/httpstream"
)

// errPlaneClosed reads to client-go as a server that has gone, which it takes quietly.
var errPlaneClosed = fmt.Errorf("the API server is closed: %w", syscall.ECONNREFUSED)

// localTransport hands the administrator's requests straight to the handler.
// They pass every filter, and skip only TLS, HTTP/2 and the kernel.
type localTransport struct {
	frontend *frontend
	network  http.RoundTripper
}

// WrappedRoundTripper lets client-go find the TLS settings for an upgrade.
func (t *localTransport) WrappedRoundTripper() http.RoundTripper { return t.network }

func (t *localTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	f := t.frontend
	if request.URL.Host != f.address || request.Header.Get("Authorization") != "Bearer "+f.token || httpstream.IsUpgradeRequest(request) {
		return t.network.RoundTrip(request)
	}
	caller := request.Context()
	select {
	case <-f.assembled:
	case <-f.open.Done():
	case <-caller.Done():
	}
	err := caller.Err()
	if err == nil && f.open.Err() != nil {
		err = errPlaneClosed
	}
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}

	// The caller's values must not travel: it may itself be serving some user.
	ctx, cancel := context.WithCancel(f.open)
	w := &localResponse{ctx: ctx, cancel: cancel, request: request, header: http.Header{}, ready: make(chan *http.Response, 1)}
	go func() {
		defer cancel()
		defer context.AfterFunc(caller, cancel)()
		w.serve(f, asServerRequest(ctx, request))
	}()
	select {
	case response := <-w.ready:
		if response == nil {
			return nil, w.interrupted()
		}
		return response, nil
	case <-caller.Done():
		return nil, caller.Err()
	case <-f.open.Done():
		return nil, errPlaneClosed
	}
}

// asServerRequest returns the request as a server would have read it.
func asServerRequest(ctx context.Context, request *http.Request) *http.Request {
	r := request.Clone(ctx)
	r.Host, r.RemoteAddr, r.RequestURI = r.URL.Host, "127.0.0.1:0", r.URL.RequestURI()
	r.URL.Scheme, r.URL.Host = "", ""
	if r.Body == nil {
		r.Body = http.NoBody
	}
	return r
}

// localBuffer is how much of a reply is held before the handler has to wait for
// its reader.
const localBuffer = 64 << 10

// localResponse holds a short reply whole, and turns into a pipe when the
// handler flushes or writes much.
type localResponse struct {
	ctx     context.Context
	cancel  context.CancelFunc
	request *http.Request
	// ready gets the response once its head is known, or nil if there is none.
	ready chan *http.Response

	header   http.Header
	response *http.Response
	buffer   bytes.Buffer
	pipe     *io.PipeWriter
}

func (w *localResponse) serve(f *frontend, r *http.Request) {
	defer r.Body.Close()
	defer func() {
		// As under http.Server, a panic ends one request. The filters have logged it.
		if recover() == nil {
			return
		}
		if w.pipe != nil {
			w.pipe.CloseWithError(w.interrupted())
		} else {
			w.ready <- nil
		}
	}()
	f.ServeHTTP(w, r)

	w.WriteHeader(http.StatusOK)
	if w.pipe != nil {
		w.Flush()
		if w.ctx.Err() != nil {
			w.pipe.CloseWithError(w.interrupted())
		}
		_ = w.pipe.Close()
		return
	}
	w.response.ContentLength, w.response.Body = int64(w.buffer.Len()), io.NopCloser(&w.buffer)
	w.ready <- w.response
}

// interrupted says why a reply stopped short, as the network would.
func (w *localResponse) interrupted() error {
	if err := w.request.Context().Err(); err != nil {
		return err
	}
	return io.ErrUnexpectedEOF
}

func (w *localResponse) Header() http.Header { return w.header }

func (w *localResponse) WriteHeader(code int) {
	if w.response != nil || code < http.StatusOK {
		return
	}
	w.response = &http.Response{
		Status: strconv.Itoa(code) + " " + http.StatusText(code), StatusCode: code,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header.Clone(), ContentLength: -1, Request: w.request,
	}
}

func (w *localResponse) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	if w.response == nil && w.header.Get("Content-Type") == "" {
		w.header.Set("Content-Type", http.DetectContentType(data))
	}
	w.WriteHeader(http.StatusOK)
	if w.buffer.Len()+len(data) <= localBuffer {
		return w.buffer.Write(data)
	}
	w.Flush()
	return w.pipe.Write(data)
}

func (w *localResponse) Flush() {
	w.WriteHeader(http.StatusOK)
	if w.pipe == nil {
		reader, writer := io.Pipe()
		w.pipe, w.response.Body = writer, localBody{reader, w.cancel}
		// A pipe keeps its first error, so this is without effect after a clean end.
		context.AfterFunc(w.ctx, func() { writer.CloseWithError(w.interrupted()) })
		w.ready <- w.response
	}
	// A failure means that the context has ended, which the next Write reports.
	_, _ = w.buffer.WriteTo(w.pipe)
	w.buffer.Reset()
}

// CloseNotify is here because the API server's wrappers pass Flush on only from
// writers that have both.
func (w *localResponse) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { closed <- true })
	return closed
}

type localBody struct {
	io.Reader
	cancel context.CancelFunc
}

// Close ends the handler, and with it any read under way.
func (b localBody) Close() error {
	b.cancel()
	return nil
}
