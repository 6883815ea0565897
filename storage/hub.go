package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/flotilla-sh/flotilla/storage/durable"
)

// What storeFile can say.
const (
	inSQLite    = "sqlite"
	inDatastore = "datastore"
)

// OpenHub opens the hub's store: config.URL if that is set, and otherwise the
// directory's own database. It refuses to put an empty store in the place of
// the one that the directory was last used with.
func (d *Dir) OpenHub(ctx context.Context, config Config) (*Store, error) {
	if err := checkStore(d.path, config.URL); err != nil {
		return nil, err
	}
	kind := inDatastore
	if config.URL == "" {
		kind, config.File = inSQLite, d.Path(HubDatabase)
	}
	recorded := recordedStore(d.path)
	config.Used = recorded == inDatastore
	store, err := Open(ctx, config)
	if err != nil {
		return nil, err
	}
	if err = d.checkKeys(recorded != "" || store.usedBefore); err == nil && recorded != kind {
		err = d.recordStore(kind)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return store, nil
}

// checkKeys keeps a hub that has lost its keys from making others, which nobody trusts.
func (d *Dir) checkKeys(used bool) error {
	if used && !exists(d.Path(Keys)) {
		return withHint("Copy it from a backup or from another hub on the datastore. To have other keys made, which no existing kubeconfig or agent trusts, create it empty.",
			"the hub's keys, %s, are missing", d.Path(Keys))
	}
	return os.MkdirAll(d.Path(Keys), 0o700)
}

// CheckSharedKeys refuses a hub whose keys are not those of the datastore's first
// hub. On the day that it took over, no kubeconfig or agent would trust it.
func (d *Dir) CheckSharedKeys(ctx context.Context, store *Store, fingerprint string) error {
	first, err := store.setOnce(ctx, "keys", fingerprint)
	if err != nil || first == fingerprint {
		return err
	}
	return withHint(fmt.Sprintf("Replace %s with a copy from one of them, or choose another datastore.", d.Path(Keys)), "the datastore belongs to hubs with other keys")
}

func checkStore(dir, url string) error {
	recorded, hasDatabase := recordedStore(dir), exists(filepath.Join(dir, HubDatabase))
	switch {
	case url != "" && hasDatabase:
		return withHint(`To move it, run "flotilla backup FILE" without --datastore, then "flotilla restore FILE --datastore URL" with a new data directory.`,
			"the hub in %s keeps its objects in SQLite, not in a datastore", dir)
	case url == "" && recorded == inDatastore:
		return withHint("Give its URL with --datastore or in FLOTILLA_DATASTORE.", "the hub in %s keeps its objects in a datastore", dir)
	case url == "" && recorded == inSQLite && !hasDatabase:
		return withHint(`Move the data directory aside, then run "flotilla restore" with your latest backup, or "flotilla up" to start afresh.`,
			"database %s is missing from %s", HubDatabase, dir)
	}
	return nil
}

// recordedStore is empty for a directory that no hub has used yet.
func recordedStore(dir string) string {
	text, _ := os.ReadFile(filepath.Join(dir, storeFile))
	return strings.TrimSpace(string(text))
}

func (d *Dir) recordStore(kind string) error {
	if err := durable.WriteFile(d.Path(storeFile), fmt.Appendln(nil, kind)); err != nil {
		return fmt.Errorf("record where the hub's objects are: %w", err)
	}
	return nil
}
