package sqlite

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	modernc "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

var errClosed = errors.New("the database is closed")

// DamagedError says that a database cannot be trusted.
type DamagedError struct {
	Path   string
	Reason string
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("database %s is damaged: %s\n"+
		"It was left as it is. Move the data directory aside and run \"flotilla restore\" with your latest backup.", e.Path, e.Reason)
}

// damageError is a DamagedError without its path, which describeError adds.
type damageError string

func (d damageError) Error() string { return string(d) }

// describeError names the file and the way out in an error from SQLite.
func describeError(path string, err error) error {
	code := 0
	if failure, ok := errors.AsType[*modernc.Error](err); ok {
		code = failure.Code()
	}
	_, damaged := errors.AsType[damageError](err)
	switch {
	case damaged || code&0xff == codes.SQLITE_CORRUPT || code&0xff == codes.SQLITE_NOTADB:
		return &DamagedError{Path: path, Reason: strings.Join(strings.Fields(err.Error()), " ")}
	case code == codes.SQLITE_FULL || code == codes.SQLITE_IOERR_SHMSIZE || errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("the disk that holds %s is full; free some space there and try again", filepath.Dir(path))
	default:
		return fmt.Errorf("database %s: %w", path, err)
	}
}
