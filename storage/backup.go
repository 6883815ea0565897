package storage

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/flotilla-sh/flotilla/storage/durable"
	"github.com/flotilla-sh/flotilla/storage/sqlite"
)

// Summary describes a backup that was written or restored.
type Summary struct {
	Taken     time.Time
	Sandboxes int
	// StaleWatchers is set when a restore could not move the datastore's
	// revision past the backup's, so that clients that were watching the old
	// hub may not notice the change.
	StaleWatchers bool
}

// Backup writes the hub in dir, running or stopped, to file: a gzipped tar
// laid out like a data directory. url is the hub's datastore, if it has one.
// An earlier backup under that name is replaced only by a complete one.
func Backup(ctx context.Context, dir, url, file string) (Summary, error) {
	if _, err := readFormat(dir); errors.Is(err, fs.ErrNotExist) {
		return Summary{}, withHint("Name the hub's data directory with --data-dir.", "there is no hub in %s", dir)
	} else if err != nil {
		return Summary{}, err
	}
	if exists(filepath.Join(dir, restoringFile)) {
		return Summary{}, withHint(`Let "flotilla restore" finish, or run it again.`, "a restore into %s has not finished", dir)
	}
	if err := errors.Join(checkStore(dir, url), checkReplaceable(file)); err != nil {
		return Summary{}, err
	}

	// Beside the archive, so that the rename is atomic and the hub's own disk may be full.
	scratch, err := os.MkdirTemp(filepath.Dir(file), ".flotilla-backup-")
	if err != nil {
		return Summary{}, withHint("Choose a directory that exists and that you can write to.", "write %s: %w", file, errors.Unwrap(err))
	}
	defer os.RemoveAll(scratch)
	draft, err := os.OpenFile(filepath.Join(scratch, "archive"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return Summary{}, err
	}
	compressed := gzip.NewWriter(draft)
	b := backup{dir: dir, url: url, scratch: scratch, archive: tar.NewWriter(compressed), Summary: Summary{Taken: time.Now()}}
	if err = b.write(ctx); err == nil {
		err = errors.Join(b.archive.Close(), compressed.Close())
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return Summary{}, err
	}
	return b.Summary, durable.Rename(draft.Name(), file)
}

// checkReplaceable keeps a mistyped path from overwriting anything but a backup.
func checkReplaceable(file string) error {
	info, err := os.Stat(file)
	if err != nil || info.Mode().IsRegular() && info.Size() == 0 {
		return nil // What is wrong with the path shows when it is written.
	}
	if info.Mode().IsRegular() {
		existing, err := os.Open(file)
		if err != nil {
			return err
		}
		defer existing.Close()
		if unzipped, err := gzip.NewReader(existing); err == nil {
			if first, err := tar.NewReader(unzipped).Next(); err == nil && first.Name == formatFile {
				return nil
			}
		}
	}
	return withHint("Name a new file, such as hub.tar.gz.", "%s exists and is not a backup", file)
}

type backup struct {
	Summary
	dir, url, scratch string
	archive           *tar.Writer
}

// write takes the hub first. Sandboxes are then a little ahead of it, as real members are.
func (b *backup) write(ctx context.Context) error {
	format, err := b.snapshotHub(ctx)
	if err != nil {
		return err
	}
	text := fmt.Appendln(nil, format)
	if err := b.add(formatFile, int64(len(text)), bytes.NewReader(text)); err != nil {
		return err
	}
	if err := b.addSnapshot(ctx, HubDatabase); err != nil {
		return err
	}
	if err := b.addKeys(Keys); err != nil {
		return fmt.Errorf("read the hub's keys: %w", err)
	}

	sandboxes, err := os.ReadDir(filepath.Join(b.dir, Sandboxes))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, sandbox := range sandboxes {
		home := path.Join(Sandboxes, sandbox.Name())
		database := path.Join(home, SandboxDatabase)
		if !sandbox.IsDir() || !exists(filepath.Join(b.dir, database)) {
			continue
		}
		err := b.addKeys(path.Join(home, Keys))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = b.addDatabase(ctx, database)
		}
		switch {
		case err == nil:
			b.Sandboxes++
		case exists(filepath.Join(b.dir, database)): // Otherwise it was deleted meanwhile.
			return err
		}
	}
	return nil
}

func (b *backup) snapshotFile() string { return filepath.Join(b.scratch, "snapshot.db") }

// snapshotHub returns the format that the hub has, so that the version which runs it can restore the backup.
// That is read after the snapshot, in case an upgrade comes between the two.
func (b *backup) snapshotHub(ctx context.Context) (format int, err error) {
	if b.url != "" {
		return exportDatastore(ctx, b.url, b.snapshotFile())
	}
	if err := sqlite.Snapshot(ctx, filepath.Join(b.dir, HubDatabase), b.snapshotFile()); err != nil {
		return 0, err
	}
	return readFormat(b.dir)
}

func (b *backup) addDatabase(ctx context.Context, name string) error {
	if err := sqlite.Snapshot(ctx, filepath.Join(b.dir, name), b.snapshotFile()); err != nil {
		return errors.Join(err, os.RemoveAll(b.snapshotFile()))
	}
	return b.addSnapshot(ctx, name)
}

// addSnapshot moves the snapshot into the archive.
func (b *backup) addSnapshot(ctx context.Context, name string) error {
	snapshot := b.snapshotFile()
	defer os.Remove(snapshot)
	file, err := os.Open(snapshot)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return b.add(name, info.Size(), contextReader{ctx, file})
}

func (b *backup) addKeys(dir string) error {
	entries, err := os.ReadDir(filepath.Join(b.dir, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() || !keyName.MatchString(entry.Name()) || path.Ext(name) == ".new" {
			continue
		}
		content, err := os.ReadFile(filepath.Join(b.dir, name))
		if err != nil {
			return err
		}
		if len(content) > maxKeyBytes {
			return withHint("Move it out of that directory.", "%s is too large to be a key", filepath.Join(b.dir, name))
		}
		if err := b.add(name, int64(len(content)), bytes.NewReader(content)); err != nil {
			return err
		}
	}
	return nil
}

func (b *backup) add(name string, size int64, content io.Reader) error {
	if err := b.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: b.Taken.Truncate(time.Second)}); err != nil {
		return err
	}
	_, err := io.Copy(b.archive, content)
	return err
}

// contextReader ends a long copy when its context does.
type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.reader.Read(p)
}
