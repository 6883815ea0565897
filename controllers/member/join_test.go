package member

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAFailedTokenRenewalIsTheMembersProblem(t *testing.T) {
	var refusing atomic.Bool
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case !strings.Contains(r.URL.Path, "/secrets/"):
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "any", "uid": "cluster"}}`)
		case refusing.Load():
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer cluster.Close()
	claims := fmt.Appendf(nil, `{"iat": %d, "exp": %d}`, time.Now().Unix(), time.Now().Add(24*time.Hour).Unix())
	expiring := settings{endpoint: cluster.URL, useAccount: true, accountToken: "header." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"}

	m, problems := startMonitor(t), problem.NewRecorder(t.Context())
	m.fleet.options.HubID, m.fleet.options.Problems = "hub", problems
	problemAfterJoin := func(s settings) string {
		clients, err := newClients(m.name, s, nil, func() {})
		require.NoError(t, err)
		stored, err := (&connection{clients: clients, monitor: m, settings: s}).join(t.Context())
		require.NoError(t, err, "the present token still works")
		assert.False(t, stored)
		return problems.Get(resource.Ref{GroupKind: clusterKind.GroupKind(), Name: m.name}, tokenReporter).Reason
	}

	refusing.Store(true)
	assert.Equal(t, "TokenRenewalFailed", problemAfterJoin(expiring))
	assert.Empty(t, problemAfterJoin(settings{endpoint: cluster.URL, bootstrapToken: "token"}), "the hub's token is no longer used")
	assert.Equal(t, "TokenRenewalFailed", problemAfterJoin(expiring))
	refusing.Store(false)
	assert.Empty(t, problemAfterJoin(expiring))
}
