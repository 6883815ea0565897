package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/flotilla-sh/flotilla/storage/durable"
	"github.com/flotilla-sh/flotilla/storage/sqlite"
)

// maxRevision leaves room to count on from a restored revision.
const maxRevision = 1 << 60

// Restore makes a hub in dir, which must be empty, from a backup. With a url
// the objects go to that datastore, which must be empty too, and dir gets the
// keys. checkKeys is given the directory of the hub's keys. If anything fails,
// dir is left as it was.
func Restore(ctx context.Context, file, dir, url string, checkKeys func(dir string) error) (_ Summary, err error) {
	if url != "" {
		if _, err := parseURL(url); err != nil {
			return Summary{}, err
		}
	}
	archive, err := os.Open(file)
	if err != nil {
		return Summary{}, withHint(`Name a file that "flotilla backup" wrote.`, "%w", err)
	}
	defer archive.Close()

	created := !exists(dir)
	d, err := beginRestore(dir)
	if err != nil {
		return Summary{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.abortRestore(created))
		}
		err = errors.Join(err, d.Close())
	}()

	var summary Summary
	found, err := unpack(ctx, archive, d.path)
	if err == nil {
		if err = checkKeys(d.Path(Keys)); err != nil {
			err = archiveError("its keys are unusable: " + err.Error())
		}
	}
	if err == nil {
		summary, err = d.restoreDatabases(ctx, found, url)
	}
	if problem, ok := errors.AsType[archiveError](err); ok {
		return Summary{}, withHint("Nothing was restored. Try another copy, or an earlier backup.", "%s is not a usable backup: %w", file, problem)
	} else if err != nil {
		return Summary{}, err
	}
	return summary, d.finishRestore()
}

// beginRestore locks dir and marks it as being restored. What an interrupted restore left counts as nothing.
func beginRestore(dir string) (*Dir, error) {
	// Not even a lock file goes into a directory that is somebody else's.
	if !exists(filepath.Join(dir, lockFile)) {
		if err := checkEmpty(dir); err != nil {
			return nil, err
		}
	}
	d, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	if !exists(d.Path(restoringFile)) {
		err = checkEmpty(dir)
	}
	if err == nil {
		err = durable.WriteFile(d.Path(restoringFile), nil)
	}
	if err == nil {
		err = d.removeRestored()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		// The first two are what a start that failed leaves; the last is on every new disk.
		ours := exists(filepath.Join(dir, lockFile)) && slices.Contains([]string{lockFile, formatFile}, entry.Name())
		if !ours && entry.Name() != "lost+found" {
			return withHint("Move it aside, or choose another directory with --data-dir.", "data directory %s is not empty: it holds %s", dir, entry.Name())
		}
	}
	return nil
}

func (d *Dir) removeRestored() error {
	var err error
	for _, name := range []string{formatFile, storeFile, Keys, Sandboxes, HubDatabase, HubDatabase + "-wal", HubDatabase + "-shm", HubDatabase + "-journal"} {
		err = errors.Join(err, os.RemoveAll(d.Path(name)))
	}
	return err
}

func (d *Dir) abortRestore(created bool) error {
	if err := d.removeRestored(); err != nil {
		return err
	}
	err := errors.Join(os.RemoveAll(d.Path(restoringFile)), os.Remove(d.Path(lockFile)))
	if err == nil && created {
		err = os.Remove(d.path)
	}
	return err
}

// restoreDatabases checks every database before it changes any, or the datastore.
func (d *Dir) restoreDatabases(ctx context.Context, found archiveContents, url string) (Summary, error) {
	summary := Summary{Taken: found.taken, Sandboxes: len(found.databases) - 1}
	if url != "" && summary.Sandboxes > 0 {
		return summary, withHint("Delete its KinkClusters and take a new backup, or restore without --datastore.",
			"the backup holds sandboxes, which live in one hub's data directory where a standby hub could not reach them")
	}
	revisions := map[string]int64{}
	for _, name := range found.databases {
		revision, err := sqlite.Check(ctx, d.Path(name))
		if damaged, ok := errors.AsType[*sqlite.DamagedError](err); ok {
			return summary, archiveError(fmt.Sprintf("%s in it is damaged: %s", name, damaged.Reason))
		} else if err != nil {
			return summary, err
		} else if revision > maxRevision {
			return summary, archiveError(name + " in it has an impossible revision")
		}
		revisions[name] = revision
	}

	if url != "" {
		var err error
		summary.StaleWatchers, err = importDatastore(ctx, d.Path(HubDatabase), url, found.taken, revisions[HubDatabase])
		if err != nil {
			return summary, err
		}
		return summary, errors.Join(os.Remove(d.Path(HubDatabase)), d.recordStore(inDatastore))
	}
	// Advance syncs the mark to disk.
	if err := withFile(ctx, d.Path(HubDatabase), func(s *Store) error { return s.markRestored(ctx, found.taken) }); err != nil {
		return summary, err
	}
	for name, revision := range revisions {
		if err := sqlite.Advance(ctx, d.Path(name), revisionAfter(revision, time.Since(found.taken))); err != nil {
			return summary, err
		}
	}
	return summary, d.recordStore(inSQLite)
}

// revisionAfter is beyond any revision that the old hub can have reached since
// its backup, so every watcher from before is told to list again. It grows
// with the backup's age, to get past an earlier restore of the same file too.
func revisionAfter(revision int64, age time.Duration) int64 {
	return revision + 1_000_000_000 + max(0, age.Microseconds()/100)
}

func (d *Dir) finishRestore() error {
	// Whatever the backup's format, only this one's hubs know the mark of a restore.
	if err := d.recordFormat(); err != nil {
		return err
	}
	err := filepath.WalkDir(d.path, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case entry != nil && entry.Name() == "lost+found":
			return fs.SkipDir
		case err != nil || !entry.IsDir():
			return err
		}
		return durable.Sync(path)
	})
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(d.Path(restoringFile)), durable.Sync(d.path))
}
