package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/flotilla-sh/flotilla/storage/durable"
)

// Format is the layout of data directories, backups and datastores that this
// version writes. It reads every format up to this one.
//
// Format 2 has the layout of format 1. A hub that knows only format 1 would
// misread its objects: it would remove unbound copies, write to paused members, and drop removals and owed Jobs.
const Format = 2

// What a data directory holds, beside the kubeconfigs.
const (
	// HubDatabase is the hub's SQLite file.
	HubDatabase = "hub.db"
	// Keys is the directory of a control plane's certificate authority and keys.
	Keys = "pki"
	// Sandboxes holds a directory for each sandbox, with SandboxDatabase and Keys in it.
	Sandboxes = "sandboxes"
	// SandboxDatabase is a sandbox's SQLite file.
	SandboxDatabase = "plane.db"

	formatFile = "format"
	lockFile   = "lock"
	// storeFile says where the hub's objects were at its last start.
	storeFile = "store"
	// restoringFile is there from the start of a restore until its end.
	restoringFile = "restoring"
)

// Dir is a data directory that no other hub can open until it is closed.
type Dir struct {
	path string
	lock *flock.Flock
}

// OpenDir creates the data directory if need be, and locks it. A directory of
// a newer format is refused untouched, and one of an older is marked with this one.
func OpenDir(path string) (*Dir, error) {
	d, err := lockDir(path)
	if err != nil {
		return nil, err
	}
	if exists(d.Path(restoringFile)) {
		return nil, errors.Join(withHint(`Run "flotilla restore" again.`, "a restore into data directory %s was interrupted", path), d.Close())
	}
	if format, _ := readFormat(path); format != Format { // lockDir has refused all but a missing file.
		if err := d.recordFormat(); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func lockDir(path string) (*Dir, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", path, err)
	}
	if err := os.MkdirAll(absolute, 0o700); err != nil {
		return nil, withHint("Choose a directory that you can write to with --data-dir.", "create data directory: %w", err)
	}
	if _, err := readFormat(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}

	d := &Dir{path: absolute, lock: flock.New(filepath.Join(absolute, lockFile), flock.SetPermissions(0o600))}
	locked, err := d.lock.TryLock()
	if err != nil {
		return nil, withHint("Choose a directory that you can write to with --data-dir.", "lock data directory %s: %w", path, err)
	}
	if !locked {
		holder := ""
		if text, err := os.ReadFile(d.Path(lockFile)); err == nil && len(text) > 0 {
			holder = fmt.Sprintf(" (pid %s)", strings.TrimSpace(string(text)))
		}
		return nil, withHint("Stop that process, or choose another directory with --data-dir.",
			"data directory %s is in use by another flotilla%s", path, holder)
	}
	// The pid only improves a message, and a full disk must not keep the hub from starting.
	_ = os.WriteFile(d.Path(lockFile), fmt.Appendln(nil, os.Getpid()), 0o600)
	return d, nil
}

func (d *Dir) recordFormat() error {
	if err := durable.WriteFile(d.Path(formatFile), fmt.Appendln(nil, Format)); err != nil {
		return fmt.Errorf("record the data directory's format: %w", err)
	}
	// The directory itself may be new.
	_ = durable.Sync(filepath.Dir(d.path))
	return nil
}

// readFormat fails for a format that this version cannot read.
func readFormat(dir string) (int, error) {
	file := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	format, ok := parseFormat(text)
	if !ok {
		return 0, withHint("If this is a hub's data directory, restore it from a backup; if not, choose another with --data-dir.",
			"%s does not hold a format version", file)
	}
	return format, checkNotNewer("data directory "+dir, format)
}

func parseFormat(text []byte) (int, bool) {
	format, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")))
	return format, err == nil && format >= 1
}

func checkNotNewer(what string, format int) error {
	if format > Format {
		return withHint("It was left untouched. Use the newer flotilla that wrote it.",
			"%s has format %d, and this flotilla reads only up to format %d", what, format, Format)
	}
	return nil
}

// Path joins elem to the directory's absolute path.
func (d *Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{d.path}, elem...)...)
}

// Close releases the lock. The lock file stays: removing it would let two
// processes lock two different files of the same name.
func (d *Dir) Close() error { return d.lock.Close() }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// withHint returns an error with a second line that tells the user what to do.
func withHint(hint, format string, args ...any) error {
	return fmt.Errorf("%w\n%s", fmt.Errorf(format, args...), hint)
}
