package tunnel

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// Connect asks the peer, which must be serving Relay, for a TCP connection to address.
func (s *Server) Connect(ctx context.Context, address string) (net.Conn, error) {
	conn, err := s.DialContext(ctx, "", "")
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reader, err := connect(conn, address)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &bufferedConn{Conn: conn, reader: reader}, nil
}

func connect(conn net.Conn, address string) (io.Reader, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: conn, N: 4 << 10}
	reader := bufio.NewReader(limited)
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body) // Whatever arrived is all there is to say.
		return nil, fmt.Errorf("the agent did not connect to %s: %s", address, strings.TrimSpace(string(reason)))
	}
	// A server that speaks first may have sent data along with the answer.
	return io.MultiReader(io.LimitReader(reader, int64(reader.Buffered())), conn), nil
}

// Relay answers Connect with the connections that dial is willing to make.
func Relay(dial func(ctx context.Context, address string) (net.Conn, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		backend, err := dial(r.Context(), r.Host)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer backend.Close()
		client, err := hijack(w, "200 OK")
		if err != nil {
			return
		}
		defer client.Close()

		done := make(chan error, 2)
		pump := func(to, from net.Conn) {
			_, err := io.Copy(to, from)
			done <- errors.Join(err, CloseWrite(to))
		}
		go pump(backend, client)
		go pump(client, backend)
		if <-done == nil {
			<-done
		}
	})
}
