package storage_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"

	"github.com/flotilla-sh/flotilla/storage"
)

func anyKeys(string) error { return nil }

func openHub(t *testing.T, path string) (*storage.Dir, *storage.Store) {
	t.Helper()
	dir, err := storage.OpenDir(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	store, err := dir.OpenHub(t.Context(), storage.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return dir, store
}

func newHub(t *testing.T) (*storage.Dir, *storage.Store) {
	dir, store := openHub(t, filepath.Join(t.TempDir(), "my hub?#"))
	write(t, dir.Path(storage.Keys, "ca.key"), []byte("the hub's key"))
	return dir, store
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func backUp(t *testing.T, dir *storage.Dir) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "hub.tar.gz")
	_, err := storage.Backup(t.Context(), dir.Path(), "", file)
	require.NoError(t, err)
	return file
}

func restore(t *testing.T, file string) (*storage.Dir, *storage.Store) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "restored hub?#")
	_, err := storage.Restore(t.Context(), file, path, "", anyKeys)
	require.NoError(t, err)
	return openHub(t, path)
}

func TestABackupUnderLoadIsOneMomentOfTheHub(t *testing.T) {
	dir, store := newHub(t)
	sandbox := filepath.Join(storage.Sandboxes, "0b5f-uid")
	put(t, open(t, dir.Path(sandbox, storage.SandboxDatabase)), "/registry/pod", "running", 0)
	write(t, dir.Path(sandbox, storage.Keys, "ca.key"), []byte("the sandbox's key"))
	_, err := store.Client().OptimisticDelete(t.Context(), "/registry/secret", put(t, store, "/registry/secret", "since deleted", 0), kubernetes.DeleteOptions{GetOnFailure: true})
	require.NoError(t, err)

	put(t, store, "/registry/0", "", 0)
	var finished atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 1; !finished.Load(); i++ {
			put(t, store, fmt.Sprint("/registry/", i), strings.Repeat("x", 2000), 0)
		}
	})
	file := backUp(t, dir)
	finished.Store(true)
	writer.Wait()

	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assert.Equal(t, []string{"hub.tar.gz"}, names(t, filepath.Dir(file)))
	for _, entry := range entriesOf(t, read(t, file)) {
		assert.NotContains(t, string(entry.content), "since deleted")
	}

	restoredDir, restored := restore(t, file)
	objects := contents(t, restored)
	require.NotEmpty(t, objects)
	for i := range len(objects) {
		require.Contains(t, objects, fmt.Sprint("/registry/", i), "keys were written in order")
	}
	assert.Equal(t, "the hub's key", string(read(t, restoredDir.Path(storage.Keys, "ca.key"))))
	assert.Equal(t, "the sandbox's key", string(read(t, restoredDir.Path(sandbox, storage.Keys, "ca.key"))))
	assert.Equal(t, map[string]string{"/registry/pod": "running"}, contents(t, open(t, restoredDir.Path(sandbox, storage.SandboxDatabase))))

	_, err = storage.Restore(t.Context(), file, filepath.Join(t.TempDir(), "hub"), "http://127.0.0.1:1", anyKeys)
	assert.ErrorContains(t, err, "the backup holds sandboxes")
}

func TestWatchersFromBeforeARestoreListAgain(t *testing.T) {
	dir, store := newHub(t)
	kept := put(t, store, "/registry/kept", "", 0)
	file := backUp(t, dir)
	lost := put(t, store, "/registry/lost", "", 0)

	_, restored := restore(t, file)
	for _, seen := range []int64{kept, lost} {
		response := next(t, restored.Client().Watch(t.Context(), "/registry/", clientv3.WithPrefix(), clientv3.WithRev(seen+1)))
		assert.ErrorIs(t, response.Err(), rpctypes.ErrCompacted)
	}
	assert.Greater(t, put(t, restored, "/registry/kept", "changed", kept), lost)
}

func TestAFailedBackupLeavesTheLastOne(t *testing.T) {
	dir, store := newHub(t)
	require.NoError(t, store.Close())
	file := backUp(t, dir)
	_, err := storage.Backup(t.Context(), dir.Path(), "", file)
	require.NoError(t, err, "a backup replaces a backup")
	last := read(t, file)

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = storage.Backup(interrupted, dir.Path(), "", file)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, last, read(t, file))
	assert.Equal(t, []string{"hub.tar.gz"}, names(t, filepath.Dir(file)))

	for target, want := range map[string]string{
		dir.Path(storage.HubDatabase):           "is not a backup",
		t.TempDir():                             "is not a backup",
		filepath.Join(t.TempDir(), "no", "dir"): "no such file or directory",
	} {
		_, err = storage.Backup(t.Context(), dir.Path(), "", target)
		assert.ErrorContains(t, err, want)
	}
	_, err = storage.Backup(t.Context(), t.TempDir(), "", file)
	assert.ErrorContains(t, err, "there is no hub in")
}

func TestRestoreNeedsAnEmptyDirectory(t *testing.T) {
	dir, store := newHub(t)
	file := backUp(t, dir)
	restoreInto := func(path string) error {
		_, err := storage.Restore(t.Context(), file, path, "", anyKeys)
		return err
	}
	assert.ErrorContains(t, restoreInto(dir.Path()), "is in use by another flotilla")
	require.NoError(t, errors.Join(store.Close(), dir.Close()))
	assert.ErrorContains(t, restoreInto(dir.Path()), "is not empty")
	assert.FileExists(t, dir.Path(storage.HubDatabase))

	other := filepath.Dir(write(t, filepath.Join(t.TempDir(), "notes"), nil))
	assert.ErrorContains(t, restoreInto(other), "is not empty: it holds notes")
	assert.Equal(t, []string{"notes"}, names(t, other))

	newDisk := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(newDisk, "lost+found"), 0o700))
	assert.NoError(t, restoreInto(newDisk))

	write(t, filepath.Join(newDisk, "restoring"), nil)
	_, err := storage.OpenDir(newDisk)
	assert.ErrorContains(t, err, "was interrupted")
	assert.NoError(t, restoreInto(newDisk), "what an interrupted restore left is cleared")
}

type entry struct {
	tar.Header
	content []byte
}

func entriesOf(t *testing.T, archive []byte) (entries []entry) {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	require.NoError(t, err)
	for reader := tar.NewReader(unzipped); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		entries = append(entries, entry{*header, content})
	}
}

func pack(t *testing.T, entries ...entry) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	for _, entry := range entries {
		entry.Size = max(entry.Size, int64(len(entry.content)))
		require.NoError(t, writer.WriteHeader(&entry.Header))
		_, err := writer.Write(entry.content)
		require.NoError(t, err)
	}
	_ = writer.Close() // It objects to an entry that claims more than it has.
	require.NoError(t, zipped.Close())
	return archive.Bytes()
}

func TestABadArchiveRestoresNothing(t *testing.T) {
	dir, store := newHub(t)
	put(t, store, "/registry/a", "precious", 0)
	sound := read(t, backUp(t, dir))
	parts := entriesOf(t, sound)
	format, database, key := parts[0], parts[1], parts[2]
	file := func(name, content string) entry { return entry{tar.Header{Name: name}, []byte(content)} }
	with := func(extra ...entry) []byte { return pack(t, slices.Concat(parts, extra)...) }
	flipped := slices.Clone(sound)
	flipped[len(flipped)-6] ^= 1

	tests := map[string]struct {
		archive []byte
		want    string
	}{
		"empty":                 {nil, "not a gzipped tar archive"},
		"something else":        {database.content, "not a gzipped tar archive"},
		"cut in half":           {sound[:len(sound)/2], "cut short"},
		"without its last byte": {sound[:len(sound)-1], "cut short"},
		"a wrong checksum":      {flipped, "is damaged"},
		"a newer format":        {pack(t, file("format", "3\n"), file("new-thing", "")), "has format 3"},
		"no format":             {pack(t, database, key), "what format"},
		"no database":           {pack(t, format, key), "no hub.db"},
		"no keys":               {pack(t, format, database), "no keys"},
		"an empty database":     {pack(t, format, file("hub.db", ""), key), "hub.db in it is damaged"},
		"a changed value":       {pack(t, format, file("hub.db", strings.Replace(string(database.content), "precious", "spurious", 1)), key), "hub.db in it is damaged"},
		"a file twice":          {with(database), "hub.db twice"},
		"a parent directory":    {with(file("pki/../../outside", "x")), "no part of a hub"},
		"a symbolic link":       {with(entry{Header: tar.Header{Name: "pki/link", Typeflag: tar.TypeSymlink, Linkname: "../../outside"}}), "not a plain file"},
		"an enormous key":       {with(file("pki/big", strings.Repeat("x", 1<<20+1))), "larger than 1 MiB"},
		"an enormous database":  {pack(t, format, entry{Header: tar.Header{Name: "hub.db", Size: 1 << 40}}), "64 GiB"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			parent := t.TempDir()
			_, err := storage.Restore(t.Context(), write(t, filepath.Join(t.TempDir(), "backup"), tt.archive), filepath.Join(parent, "hub"), "", anyKeys)
			assert.ErrorContains(t, err, tt.want)
			assert.Empty(t, names(t, parent))
		})
	}

	t.Run("an absolute path", func(t *testing.T) {
		parent := t.TempDir()
		archive := write(t, filepath.Join(t.TempDir(), "backup"), with(file(filepath.Join(parent, "outside"), "x")))
		_, err := storage.Restore(t.Context(), archive, filepath.Join(parent, "hub"), "", anyKeys)
		assert.ErrorContains(t, err, "no part of a hub")
		assert.Empty(t, names(t, parent))
	})

	t.Run("but one that tar has packed again is good", func(t *testing.T) {
		_, restored := restore(t, write(t, filepath.Join(t.TempDir(), "backup"), pack(t,
			entry{Header: tar.Header{Name: "./pki/", Typeflag: tar.TypeDir}}, file("./pki/ca.key", "key"),
			file("./hub.db", string(database.content)), file("./format", "1\r\n"))))
		assert.Equal(t, map[string]string{"/registry/a": "precious"}, contents(t, restored))
	})
}
