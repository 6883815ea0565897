package fleet

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

// Bare returns the administrator of an API server with stock admission and no
// workload controllers, on loopback and joined to no hub. It is closed with the test.
func Bare(t testing.TB) *rest.Config {
	t.Helper()
	dir, log := t.TempDir(), logger().WithName(t.Name()).WithName("bare")
	store, err := storage.Open(t.Context(), storage.Config{File: filepath.Join(dir, storage.SandboxDatabase), Disposable: true, Log: log})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	authority, err := pki.Open(filepath.Join(dir, storage.Keys))
	require.NoError(t, err)
	admin, err := authority.IssueClient("admin", []string{user.SystemPrivilegedGroup}, pki.Forever)
	require.NoError(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	plane, err := server.Start(t.Context(), server.Config{
		Name: "bare", Role: server.Sandbox, Store: store, Authority: authority, Listener: listener, ServiceCIDR: "10.112.0.0/16", Log: log,
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })

	return &rest.Config{
		Host:            "https://" + listener.Addr().String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: authority.CertPEM(), CertData: admin.CertPEM, KeyData: admin.KeyPEM},
		QPS:             -1,
	}
}
