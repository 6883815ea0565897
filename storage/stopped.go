package storage

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Stopped reports whether a hub has run in a data directory, or in the one that it was copied from, and none runs there now.
// It takes the directory's lock for a moment, which would fail a hub that starts just then.
func Stopped(dir string) bool {
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && free
}
