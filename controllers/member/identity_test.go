package member

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

var errSwapped = errors.New("swapped")

func expectingOurs(next http.RoundTripper, address string) http.RoundTripper {
	return &identityTransport{next: next, address: address, clusterID: func() string { return "ours" }, swapped: func() error { return errSwapped }}
}

func TestWhichRequestsReachAnotherCluster(t *testing.T) {
	tests := map[string]struct {
		request string
		// id is the cluster's, and status is how it answers when asked for that.
		id     string
		status int
		sent   bool
		want   string
	}{
		"a write reaches the member's own":     {"POST /pods", "ours", 200, true, "200"},
		"and no other":                         {"POST /pods", "theirs", 200, false, "swapped"},
		"nor does a deletion":                  {"DELETE /pods/web", "theirs", 200, false, "swapped"},
		"or a dry run":                         {"POST /secrets?dryRun=All", "theirs", 200, false, "swapped"},
		"or an exec":                           {"GET /pods/web/exec", "theirs", 200, false, "swapped"},
		"another's list is not read":           {"GET /pods?limit=50", "theirs", 200, false, "swapped"},
		"nor its watch":                        {"GET /pods?watch=true", "theirs", 200, false, "swapped"},
		"a copy that it lacks has not gone":    {"GET /pods/absent", "theirs", 200, true, "swapped"},
		"one that the member lacks has":        {"GET /pods/absent", "ours", 200, true, "404"},
		"a probe is not held up":               {"GET /healthz", "theirs", 500, true, "200"},
		"rejected credentials show as such":    {"POST /pods", "ours", 401, false, "401"},
		"a cluster without an ID gets nothing": {"DELETE /pods/web", "", 404, false, "the answer was 404"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			sent := false
			cluster := roundTripFunc(func(r *http.Request) (*http.Response, error) {
				assert.Equal(t, "Bearer token", r.Header.Get("Authorization"))
				w := httptest.NewRecorder()
				if r.URL.Path == "/prefix/api/v1/namespaces/kube-system" {
					w.WriteHeader(tt.status)
					fmt.Fprintf(w, `{"metadata": {"uid": %q}}`, tt.id)
				} else if sent = true; strings.HasSuffix(r.URL.Path, "/absent") {
					w.WriteHeader(http.StatusNotFound)
				}
				return w.Result(), nil
			})
			method, path, _ := strings.Cut(tt.request, " ")
			request := httptest.NewRequest(method, "https://oslo.invalid/prefix"+path, nil)
			request.Header.Set("Authorization", "Bearer token")
			if strings.HasSuffix(path, "/exec") {
				request.Header.Set("Upgrade", "websocket")
			}
			if response, err := expectingOurs(cluster, "https://oslo.invalid/prefix/").RoundTrip(request); err != nil {
				assert.ErrorContains(t, err, tt.want)
			} else {
				assert.Equal(t, tt.want, fmt.Sprint(response.StatusCode))
			}
			assert.Equal(t, tt.sent, sent)
		})
	}
}

func TestAWriteTakesNoNewSocketAfterTheClusterHasShownItsID(t *testing.T) {
	var writes atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			writes.Add(1)
		}
		_, _ = io.WriteString(w, `{"metadata": {"uid": "ours"}}`)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	// Each transport has sockets of its own, so the second has none yet.
	newTransport := func() http.RoundTripper {
		c, err := newClients("oslo", settings{endpoint: server.URL, insecure: true, bootstrapToken: "token"}, nil, func() {})
		require.NoError(t, err)
		t.Cleanup(c.sockets.CloseAll)
		return c.upstream.Transport
	}
	write := func(forQuestion, forWrite http.RoundTripper) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodDelete, server.URL+"/pods/web", nil)
		require.NoError(t, err)
		response, err := expectingOurs(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodGet {
				return forQuestion.RoundTrip(r)
			}
			return forWrite.RoundTrip(r)
		}), server.URL).RoundTrip(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	kept := newTransport()
	require.ErrorIs(t, write(kept, newTransport()), errSocketLost)
	assert.Zero(t, writes.Load())
	require.NoError(t, write(kept, kept))
	assert.EqualValues(t, 1, writes.Load())
}
