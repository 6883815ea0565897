package sqlite

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	modernc "modernc.org/sqlite"

	"github.com/flotilla-sh/flotilla/storage/durable"
)

// schema is part of format 1. Open compares it with the file's, text for text.
var schema = []string{
	`CREATE TABLE log (revision INTEGER PRIMARY KEY, key BLOB NOT NULL, created INTEGER NOT NULL, ttl INTEGER NOT NULL, checksum INTEGER NOT NULL, value BLOB) STRICT`,
	`CREATE TABLE state (compacted INTEGER NOT NULL) STRICT`,
}

const (
	columns    = `revision, key, created, ttl, checksum, value`
	selectRows = `SELECT ` + columns + ` FROM log WHERE revision IN (SELECT value FROM json_each(?))`
)

// A row is one revision of one key.
type row struct {
	revision int64
	key      string
	created  int64 // the revision that created the key; 0 in a row that deletes it
	ttl      int64 // seconds; 0 for a key that does not expire
	value    []byte
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum catches what SQLite does not: flash that returns other bytes than it was given.
func (r *row) checksum() int64 {
	head := make([]byte, 0, 32+len(r.key))
	for _, n := range [...]int64{r.revision, r.created, r.ttl, int64(len(r.key))} {
		head = binary.BigEndian.AppendUint64(head, uint64(n))
	}
	head = append(head, r.key...)
	return int64(crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, r.value))
}

// scan passes each row of a query for columns to visit.
func scan(rows *sql.Rows, visit func(row)) error {
	defer rows.Close()
	for rows.Next() {
		var r row
		var checksum int64
		if err := rows.Scan(&r.revision, &r.key, &r.created, &r.ttl, &checksum, &r.value); err != nil {
			return damageError(err.Error())
		}
		if checksum != r.checksum() {
			return damageError(fmt.Sprintf("revision %d does not match its checksum", r.revision))
		}
		visit(r)
	}
	return rows.Err()
}

const (
	readOnly  = "mode=ro&_pragma=cache_size(-512)"
	readWrite = "mode=rw&_pragma=wal_autocheckpoint(0)&_pragma=journal_size_limit(8388608)"
)

// connect never creates a file, and never needs a temporary directory. The
// busy timeout is for another process: a backup that is opening the same file.
func connect(path, parameters string) (*sql.DB, error) {
	location, err := uri(path, parameters+"&_pragma=busy_timeout(30000)&_pragma=temp_store(memory)&_pragma=trusted_schema(off)")
	if err != nil {
		return nil, err
	}
	connector, err := modernc.NewConnector(location)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func uri(path, parameters string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: parameters}).String(), nil
}

// createIfAbsent gives a new database its name only once it is complete, so
// an empty or partial file under that name always means damage.
func createIfAbsent(ctx context.Context, path string) error {
	switch info, err := os.Stat(path); {
	case err == nil && info.Size() == 0:
		return damageError("the file is empty")
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if info, err := os.Stat(path + "-wal"); err == nil && info.Size() > 0 {
		return damageError("the file is missing, but its write-ahead log is there")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}

	draft := path + ".new"
	defer os.Remove(draft)
	// SQLite gives the write-ahead log the mode of the database.
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	// Revision 1 is the empty store, as in etcd: the API server takes 0 for "any".
	statements := slices.Concat(
		[]string{`PRAGMA journal_mode = OFF`, `PRAGMA synchronous = OFF`, `PRAGMA auto_vacuum = INCREMENTAL`},
		schema,
		[]string{`INSERT INTO state VALUES (1)`, `PRAGMA journal_mode = WAL`},
	)
	if err := execute(ctx, draft, statements...); err != nil {
		return err
	}
	return durable.Rename(draft, path)
}

// execute runs statements on one connection to a database that nobody has open.
func execute(ctx context.Context, path string, statements ...string) error {
	db, err := connect(path, readWrite)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1)
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return errors.Join(err, db.Close())
		}
	}
	return db.Close()
}

// load checks the whole database and indexes its log.
func load(ctx context.Context, db *sql.DB) (*index, error) {
	var verdict, tables string
	// The tables come first: a check of somebody else's would run their expressions.
	if err := db.QueryRowContext(ctx, `SELECT coalesce(group_concat(sql, ';' ORDER BY name), '') FROM sqlite_schema`).Scan(&tables); err != nil {
		return nil, err
	}
	if tables != schema[0]+";"+schema[1] {
		return nil, damageError("its tables are not flotilla's")
	}
	if err := db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict); err != nil {
		return nil, err
	}
	if verdict != "ok" {
		return nil, damageError(verdict)
	}
	var compacted int64
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(compacted), 0) FROM state`).Scan(&compacted); err != nil {
		return nil, err
	}
	if compacted < 1 {
		return nil, damageError("it does not say how far it was compacted")
	}

	rows, err := db.QueryContext(ctx, `SELECT `+columns+` FROM log ORDER BY revision`)
	if err != nil {
		return nil, err
	}
	index := newIndex(compacted)
	if err := scan(rows, func(r row) { index.add(r) }); err != nil {
		return nil, err
	}
	if missing := index.revision - compacted - int64(len(index.recent)); missing != 0 {
		return nil, damageError(fmt.Sprintf("%d revisions are missing from its log", missing))
	}
	return index, nil
}
