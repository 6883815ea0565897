package storage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/storage"
)

func names(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var found []string
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}

func TestADirectoryHasOneUser(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "hub")
	dir, err := storage.OpenDir(path)
	require.NoError(t, err)

	_, err = storage.OpenDir(path)
	assert.EqualError(t, err, fmt.Sprintf("data directory %s is in use by another flotilla (pid %d)\n"+
		"Stop that process, or choose another directory with --data-dir.", path, os.Getpid()))

	require.NoError(t, dir.Close())
	dir, err = storage.OpenDir(path)
	require.NoError(t, err)
	assert.NoError(t, dir.Close())
	format, err := os.ReadFile(filepath.Join(path, "format"))
	require.NoError(t, err)
	assert.Equal(t, "2\n", string(format))
}

func TestAnUnknownFormatIsRefusedUntouched(t *testing.T) {
	for format, want := range map[string]string{
		"3\n":         "has format 3, and this flotilla reads only up to format 2",
		"\ufeff3\r\n": "has format 3",
		"":            "does not hold a format version",
		"-1":          "does not hold a format version",
	} {
		path := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(path, "format"), []byte(format), 0o600))
		_, err := storage.OpenDir(path)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, []string{"format"}, names(t, path))
	}
}

func TestAHubsStoreIsNeverSwappedForAnEmptyOne(t *testing.T) {
	dir, store := newHub(t)
	require.NoError(t, store.Close())

	_, err := dir.OpenHub(t.Context(), storage.Config{URL: "http://127.0.0.1:1"})
	assert.ErrorContains(t, err, "keeps its objects in SQLite")

	require.NoError(t, os.RemoveAll(dir.Path(storage.Keys)))
	_, err = dir.OpenHub(t.Context(), storage.Config{})
	assert.ErrorContains(t, err, "pki, are missing")
	assert.NoDirExists(t, dir.Path(storage.Keys))

	require.NoError(t, os.Remove(dir.Path(storage.HubDatabase)))
	_, err = dir.OpenHub(t.Context(), storage.Config{})
	assert.ErrorContains(t, err, "database hub.db is missing")
	assert.NoFileExists(t, dir.Path(storage.HubDatabase))
}
