// Package durable gives a file its final name only once all of it would survive
// a power cut.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// Rename gives the finished file or directory at draft its final name. What a
// directory holds must have been synced already.
func Rename(draft, final string) error {
	if err := Sync(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, final); err != nil {
		return err
	}
	return Sync(filepath.Dir(final))
}

// WriteFile replaces path with a file that only its owner can read.
func WriteFile(path string, data []byte) error {
	draft := path + ".new"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return Rename(draft, path)
}

// Sync flushes a file, or the names in a directory. It must not be given a
// database that this process has open: closing any handle drops SQLite's locks.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
