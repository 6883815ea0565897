package storage_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/storage"
)

func TestFormat1IsMarked2OnlyByWhatStoresInIt(t *testing.T) {
	dir, store := newHub(t)
	put(t, store, "/registry/kept", "precious", 0)
	require.NoError(t, errors.Join(store.Close(), dir.Close()))
	write(t, dir.Path("format"), []byte("1\n"))

	file := backUp(t, dir)
	assert.Equal(t, "1\n", string(read(t, dir.Path("format"))), "a backup only reads")
	assert.Equal(t, "1\n", string(entriesOf(t, read(t, file))[0].content), "the version that runs the hub can restore its backup")

	restored := filepath.Join(t.TempDir(), "restored")
	_, err := storage.Restore(t.Context(), file, restored, "", anyKeys)
	require.NoError(t, err)
	assert.Equal(t, "2\n", string(read(t, filepath.Join(restored, "format"))), "an older hub would not pause the members")

	_, store = openHub(t, dir.Path())
	assert.Equal(t, "2\n", string(read(t, dir.Path("format"))))
	assert.Equal(t, map[string]string{"/registry/kept": "precious"}, contents(t, store))
}

func TestARestoreIsToldUntilAHubHasActedOnIt(t *testing.T) {
	dir, original := newHub(t)
	unexpected := func(time.Time) error { return errors.New("told of a restore") }
	_, restored := restore(t, backUp(t, dir))
	assert.NoError(t, original.AfterRestore(t.Context(), unexpected))

	require.Error(t, restored.AfterRestore(t.Context(), unexpected))
	var taken time.Time
	require.NoError(t, restored.AfterRestore(t.Context(), func(at time.Time) error {
		taken = at
		return nil
	}))
	assert.WithinDuration(t, time.Now(), taken, time.Hour)
	assert.NoError(t, restored.AfterRestore(t.Context(), unexpected))
}
