package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/hashicorp/yamux"
)

// Open asks the Server at url for a tunnel, and returns the streams that the
// server opens over it. Accept fails once the tunnel has ended. The transport
// must speak HTTP/1.1 and report a refusal as an error. ctx bounds the opening only.
// relays tells the server whether Connect is worth trying.
func Open(ctx context.Context, transport http.RoundTripper, url string, relays bool) (net.Listener, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)
	request.Header.Set(relayHeader, strconv.FormatBool(relays))
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	conn, ok := response.Body.(io.ReadWriteCloser)
	if !ok || response.StatusCode != http.StatusSwitchingProtocols {
		return nil, errors.Join(fmt.Errorf("%s answered %q instead of opening a tunnel", url, response.Status), response.Body.Close())
	}
	tunnel, err := yamux.Server(conn, settings())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return listener{tunnel}, nil
}

type listener struct{ *yamux.Session }

func (l listener) Accept() (net.Conn, error) {
	s, err := l.AcceptStream()
	if err != nil {
		// Not wrapped: http.Server would retry for ever on what looks temporary.
		return nil, errors.New("the tunnel ended: " + err.Error())
	}
	return &stream{Stream: s}, nil
}
