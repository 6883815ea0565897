package stock

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Must runs the command, fails the test unless it exits 0, and returns its standard output.
func (c Command) Must(t testing.TB) string {
	t.Helper()
	result, err := c.Run(t.Context())
	require.NoError(t, err)
	return result.Stdout
}

// Fails runs the command, fails the test unless it exits 1, and returns its standard error.
func (c Command) Fails(t testing.TB) string {
	t.Helper()
	result, err := c.Run(t.Context())
	require.Equal(t, 1, result.ExitCode, "%s should exit 1: %v\n%s", c, err, result.Stdout)
	return result.Stderr
}

// Background starts the command, and kills it when the test ends.
func (c Command) Background(t testing.TB) *Process {
	t.Helper()
	process, err := c.Start(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { finish(t, process) })
	return process
}

func finish(t testing.TB, process *Process) {
	process.Kill()
	if t.Failed() {
		t.Logf("the end of %s's log:\n%s", process.name, process.Tail())
	}
}

// TestCluster starts a cluster that ends with the test.
func TestCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	cluster, err := StartCluster(t.Context(), t.TempDir(), options)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// TestHub starts a hub that ends with the test.
func TestHub(t testing.TB, options HubOptions) *Hub {
	t.Helper()
	hub, err := StartHub(t.Context(), t.TempDir(), options)
	require.NoError(t, err)
	t.Cleanup(func() { finish(t, hub.Process) })
	return hub
}

// TestNamespace makes a network namespace that ends with the test.
func TestNamespace(t testing.TB) *Namespace {
	t.Helper()
	namespace, err := NewNamespace(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, namespace.Close()) })
	return namespace
}

// TestLink connects two namespaces for as long as they last.
func TestLink(t testing.TB, a, b *Namespace) *Link {
	t.Helper()
	link, err := Connect(t.Context(), a, b)
	require.NoError(t, err)
	return link
}
