package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func TestAHubOnADatastoreRunsNoSandboxesAndErasesNone(t *testing.T) {
	database, err := stock.StartPostgres(t.Context())
	require.NoError(t, err)
	t.Cleanup(database.Close)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--datastore", database.URL}})
	earlier := filepath.Join(hub.DataDir, "sandboxes", "7b3e1c52-0000-4000-8000-000000000000")
	require.NoError(t, os.MkdirAll(earlier, 0o700))
	require.NoError(t, hub.Stop())
	require.NoError(t, hub.Start(t.Context()))

	applied, err := hub.Kubectl("apply", "-f", "../../examples/sandbox").Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, applied.Stderr, "Warning: A hub on PostgreSQL or etcd runs no sandboxes")
	hub.Kubectl("wait", "kinkcluster/oslo", "--timeout", stock.Patience.String(),
		`--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=StartFailed`).Must(t)
	hub.Kubectl("delete", "-f", "../../examples/sandbox", "--timeout", stock.Patience.String()).Must(t)
	assert.DirExists(t, earlier)
}
