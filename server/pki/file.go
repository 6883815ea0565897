package pki

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// readOrCreate returns the file's content, first writing what create returns if
// there is no such file. A power cut leaves the file whole or absent.
func readOrCreate(path string, create func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		// An editor's byte order mark would hide the first PEM block.
		return bytes.TrimPrefix(data, []byte("\ufeff")), err
	}
	if data, err = create(); err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return nil, err
	}
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(draft.Name()))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return data, errors.Join(dir.Sync(), dir.Close())
}
