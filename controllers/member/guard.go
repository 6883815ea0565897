package member

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// maxReplyBytes bounds one reply, or one watch event, once decompressed, so
// that no member can exhaust the hub's memory with a single answer.
const maxReplyBytes = 128 << 20

// guardedTransport refuses a member's redirects, and bounds the size of its replies.
type guardedTransport struct {
	next          http.RoundTripper
	limit         int64
	requestFailed func()
}

func (g *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err != nil {
		if request.Context().Err() == nil && !errors.Is(err, ErrPaused) {
			g.requestFailed()
		}
		return nil, err
	}
	// Following one would hand the member's token to whatever address it names.
	if response.StatusCode/100 == 3 && response.Header.Get("Location") != "" {
		return nil, errors.Join(fmt.Errorf("the member answered %s, and redirects are not followed", response.Status), response.Body.Close())
	}
	watching := response.StatusCode == http.StatusOK && request.URL.Query().Get("watch") == "true"
	if watching && strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		return response, nil // Its frames state their length, which client-go bounds.
	}
	response.Body = &boundedBody{ReadCloser: response.Body, limit: g.limit, perLine: watching}
	return response, nil
}

type boundedBody struct {
	io.ReadCloser
	limit, read int64
	// perLine restarts the count at each event of a JSON watch.
	perLine bool
}

func (b *boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	if b.perLine {
		if end := bytes.LastIndexByte(p[:n], '\n'); end >= 0 {
			b.read = int64(n - end - 1)
		}
	}
	if b.read > b.limit {
		return 0, fmt.Errorf("%w: the limit is %d MiB", watch.ErrReplyTooLarge, b.limit>>20)
	}
	return n, err
}
