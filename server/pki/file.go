package pki

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/flotilla-sh/flotilla/storage/durable"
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
	return data, durable.WriteFile(path, data)
}
