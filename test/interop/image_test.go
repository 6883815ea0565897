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

// The root, user, environment and commands here are the Dockerfile's.
func TestTheProgramRunsInAnEmptyRoot(t *testing.T) {
	const user = 65532
	root := t.TempDir()
	require.NoError(t, os.Chmod(root, 0o755))
	stock.Command{Program: "install", Args: []string{fleet.Binary(t), filepath.Join(root, "flotilla")}}.Must(t)
	for _, dir := range []string{"data", "tmp"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, dir), 0o755))
		require.NoError(t, os.Chown(filepath.Join(root, dir), user, user))
	}
	flotilla := stock.Command{Namespace: stock.TestNamespace(t), Program: "sh", Args: []string{
		"-c", `exec env -i FLOTILLA_DATA_DIR=/data "$(command -v chroot)" --userspec=65532:65532 "$0" /flotilla "$@"`, root,
	}}

	hub := flotilla.With("up", "--listen", ":7443").Background(t)
	require.NoError(t, hub.AwaitOutput(t.Context(), "flotilla is ready"))
	flotilla.With("status").Must(t)
	require.NoError(t, hub.Stop())
	assert.NotRegexp(t, `level=(WARN|ERROR)`, hub.Stderr())
	assert.Contains(t, flotilla.With("status").Fails(t), "connection refused", "the health check must be able to fail")

	assert.Contains(t, flotilla.With("demo").Must(t), "Done in")
}
