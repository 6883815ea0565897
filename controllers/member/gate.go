package member

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// ErrPaused is what every write to a paused member fails with. The writer need not try
// again: a member that has refused a write gets a new session when it is resumed.
var ErrPaused = errors.New("the member is paused")

// IgnorePaused returns nil for ErrPaused, and any other error as it is.
func IgnorePaused(err error) error {
	if errors.Is(err, ErrPaused) {
		return nil
	}
	return err
}

// tokenPath is where the hub renews its token. That stores nothing in the member, and a long pause would lock the hub out without it.
const tokenPath = "/api/v1/namespaces/" + access.Namespace + "/serviceaccounts/" + access.AccountName + "/token"

// A gate counts the writes on their way to one member, and lets none start while it is paused.
type gate struct {
	paused func() bool
	// drained is called when the last write to a paused member has ended.
	drained func()

	mu       sync.Mutex
	inFlight int
	// refused keeps the gate shut after a pause, until the writers that it turned away have been told to start again.
	refused bool
}

// enter returns ErrPaused, or admits a write, which must then call leave.
func (g *gate) enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.refused = g.refused || g.paused(); g.refused {
		return ErrPaused
	}
	g.inFlight++
	return nil
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inFlight--; g.inFlight == 0 && g.paused() {
		g.drained()
	}
}

func (g *gate) idle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inFlight == 0
}

// reopen reports whether a pause has ended during which writes were refused. The caller must have them made again.
func (g *gate) reopen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.refused || g.paused() {
		return false
	}
	g.refused = false
	return true
}

// gatedTransport carries all of the hub's own requests to a member, so that no writer can forget the gate.
type gatedTransport struct {
	next http.RoundTripper
	gate *gate
	// beforeWrite may be nil. Its error stops the write.
	beforeWrite func(context.Context) error
	// written may be nil. It is set when the member accepts a write.
	written *atomic.Bool
}

func (t *gatedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || strings.HasSuffix(request.URL.Path, tokenPath) {
		return t.next.RoundTrip(request)
	}
	// A dry run stores nothing, so it needs no run recorded. A pause still keeps it from the member's webhooks.
	if request.URL.Query().Has("dryRun") && !t.gate.paused() {
		return t.next.RoundTrip(request)
	}
	var err error
	if t.beforeWrite != nil && !t.gate.paused() {
		err = t.beforeWrite(request.Context())
	}
	if err == nil {
		err = t.gate.enter()
	}
	if err != nil {
		return nil, refuse(request, err)
	}
	defer t.gate.leave()
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode/100 == 2 && t.written != nil {
		t.written.Store(true)
	}
	return response, err
}

// refuse closes the body of a request that is not sent, as a RoundTripper must.
func refuse(request *http.Request, cause error) error {
	if request.Body != nil {
		_ = request.Body.Close() // It is in memory.
	}
	return cause
}
