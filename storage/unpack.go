package storage

import (
	"archive/tar"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"time"
)

// Limits on an archive, far above real ones, so that a hostile one cannot fill the disk unnoticed.
const (
	maxEntries      = 10_000
	maxKeyBytes     = 1 << 20
	maxArchiveBytes = 64 << 30
)

const plainName = `[A-Za-z0-9][A-Za-z0-9._-]{0,99}`

// Nothing but these names is ever written, so no entry can reach outside the data directory.
var (
	keyName      = regexp.MustCompile(`^` + plainName + `$`)
	keyPath      = regexp.MustCompile(`^(sandboxes/` + plainName + `/)?pki/` + plainName + `$`)
	databasePath = regexp.MustCompile(`^(hub\.db|sandboxes/` + plainName + `/plane\.db)$`)
)

// archiveError is what is wrong with an archive, as opposed to with the disk or the datastore.
type archiveError string

func (f archiveError) Error() string { return string(f) }

// archiveContents is what an archive held.
type archiveContents struct {
	taken     time.Time
	databases []string // the hub's among them
	hasKeys   bool
}

// unpack writes the archive's files into dir, synced, and reads on to its checksum.
func unpack(ctx context.Context, archive io.Reader, dir string) (archiveContents, error) {
	var found archiveContents
	unzipped, err := gzip.NewReader(contextReader{ctx, archive})
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.EOF) {
		return found, archiveError("it is not a gzipped tar archive")
	} else if err != nil {
		return found, asArchiveError(err)
	}

	entries := tar.NewReader(unzipped)
	var total int64
	for count := 0; ; count++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return found, asArchiveError(err)
		}
		if total += min(header.Size, maxArchiveBytes+1); count >= maxEntries || total > maxArchiveBytes {
			return found, archiveError(fmt.Sprintf("it holds more than %d files or %d GiB", maxEntries, maxArchiveBytes>>30))
		}
		if err := found.extract(header, entries, dir); err != nil {
			return found, err
		}
	}
	if rest, err := io.Copy(io.Discard, io.LimitReader(unzipped, maxKeyBytes)); err != nil {
		return found, asArchiveError(err)
	} else if rest == maxKeyBytes {
		return found, archiveError("it goes on after its end")
	}

	switch {
	case !exists(filepath.Join(dir, formatFile)):
		return found, archiveError("it does not say what format it has")
	case !exists(filepath.Join(dir, HubDatabase)):
		return found, archiveError("it holds no " + HubDatabase)
	case !found.hasKeys:
		return found, archiveError("it holds no keys")
	}
	return found, nil
}

func (u *archiveContents) extract(header *tar.Header, content io.Reader, dir string) error {
	name := path.Clean(header.Name)
	switch {
	case header.Typeflag == tar.TypeDir:
		return nil
	case header.Typeflag != tar.TypeReg:
		return archiveError(fmt.Sprintf("%.100q in it is not a plain file", header.Name))
	case databasePath.MatchString(name):
		u.databases = append(u.databases, name)
	case name != formatFile && !keyPath.MatchString(name):
		return archiveError(fmt.Sprintf("%.100q in it is no part of a hub", header.Name))
	case header.Size > maxKeyBytes:
		return archiveError(fmt.Sprintf("%s in it is larger than %d MiB", name, maxKeyBytes>>20))
	}

	if name == formatFile {
		// Checked before it is written: a directory of a newer format could not be cleaned up.
		text, err := io.ReadAll(content)
		if err != nil {
			return asArchiveError(err)
		}
		format, ok := parseFormat(text)
		if !ok {
			return archiveError("it does not say what format it has")
		}
		if err := checkNotNewer("the backup", format); err != nil {
			return err
		}
		u.taken, content = header.ModTime, bytes.NewReader(text)
	}
	u.hasKeys = u.hasKeys || path.Dir(name) == Keys

	target := filepath.Join(dir, filepath.FromSlash(name))
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return archiveError("it holds " + name + " twice")
	} else if err != nil {
		return err
	}
	if _, err := io.Copy(file, content); err != nil {
		return errors.Join(asArchiveError(err), file.Close())
	}
	return errors.Join(file.Sync(), file.Close())
}

func asArchiveError(err error) error {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return archiveError("it is cut short")
	case corrupt || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) || errors.Is(err, tar.ErrHeader):
		return archiveError("it is damaged (" + err.Error() + ")")
	}
	return err
}
