package sqlite

import (
	"context"
	"errors"
	"fmt"
)

// Check reads all of the database at path, changes nothing, and returns its revision.
func Check(ctx context.Context, path string) (int64, error) {
	db, err := connect(path, readWrite+"&_pragma=query_only(on)")
	if err != nil {
		return 0, describeError(path, err)
	}
	index, err := load(ctx, db)
	if err = errors.Join(err, db.Close()); err != nil {
		return 0, describeError(path, err)
	}
	return index.revision, nil
}

// Snapshot writes the present state of the database at from, without its
// history, to a new file, and checks it. from may be in use by a hub.
func Snapshot(ctx context.Context, from, to string) error {
	if err := createIfAbsent(ctx, to); err != nil {
		return describeError(to, err)
	}
	err := copyCurrentRows(ctx, from, to)
	if err == nil {
		_, err = Check(ctx, to)
	}
	if err == nil {
		return nil
	}
	// Damage in the copy came from the original; a full disk is the copy's.
	if damaged, ok := errors.AsType[*DamagedError](err); ok {
		return &DamagedError{Path: from, Reason: damaged.Reason}
	}
	return fmt.Errorf("copy %s: %w", from, err)
}

func copyCurrentRows(ctx context.Context, from, to string) error {
	if fileSize(from) == 0 {
		return describeError(from, damageError("the file is empty or missing"))
	}
	source, err := uri(from, "mode=ro")
	if err != nil {
		return err
	}
	db, err := connect(to, readWrite+"&_pragma=journal_mode(off)&_pragma=synchronous(off)")
	if err != nil {
		return describeError(to, err)
	}
	// One transaction, so both statements see the same moment.
	_, err = db.ExecContext(ctx, `
		ATTACH ?1 AS source;
		BEGIN;
		INSERT INTO log SELECT * FROM source.log WHERE created <> 0 AND revision IN (SELECT max(revision) FROM source.log GROUP BY key);
		UPDATE state SET compacted = max((SELECT compacted FROM source.state), (SELECT coalesce(max(revision), 0) FROM source.log));
		COMMIT`, source)
	if err = errors.Join(err, db.Close()); err != nil {
		return describeError(to, err)
	}
	return nil
}

// Advance drops the history of a database that nobody has open, creating it if
// need be, and makes revision, which must be ahead, its current and oldest one.
func Advance(ctx context.Context, path string, revision int64) error {
	err := createIfAbsent(ctx, path)
	if err == nil {
		err = execute(ctx, path,
			`BEGIN`,
			`DELETE FROM log WHERE created = 0 OR revision NOT IN (SELECT max(revision) FROM log GROUP BY key)`,
			fmt.Sprintf(`UPDATE state SET compacted = %d`, revision),
			`COMMIT`)
	}
	if err != nil {
		return describeError(path, err)
	}
	return nil
}
