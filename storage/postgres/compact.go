package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

const revisionsPerStep = 1000

// kine keeps the compacted revision in the prev_revision of this row.
const isCompactionRow = `name = 'compact_rev_key'`

func (db *DB) compacted(ctx context.Context) (revision int64, err error) {
	err = db.pool.QueryRow(ctx, `SELECT prev_revision FROM kine WHERE `+isCompactionRow).Scan(&revision)
	return revision, err
}

// Compact drops the history before target in short transactions, and returns
// how far it got. Several hubs may call it at once.
func (db *DB) Compact(ctx context.Context, target int64) (int64, error) {
	for {
		from, err := db.compacted(ctx)
		if err != nil || from >= target {
			return from, err
		}
		// The row at the new boundary stays even if it is a deletion: the
		// highest id in the table is the current revision.
		if _, err := db.pool.Exec(ctx, `
			WITH claimed AS (UPDATE kine SET prev_revision = $2 WHERE `+isCompactionRow+` AND prev_revision = $1 RETURNING id)
			DELETE FROM kine WHERE EXISTS (SELECT FROM claimed) AND id = ANY (ARRAY(
				SELECT prev_revision FROM kine WHERE id > $1 AND id <= $2 AND NOT (`+isCompactionRow+`)
				UNION ALL
				SELECT id FROM kine WHERE id >= $1 AND id < $2 AND deleted <> 0))`,
			from, min(target, from+revisionsPerStep)); err != nil {
			return from, err
		}
	}
}

// Advance makes revision the current and the oldest one, if it is ahead.
// Nobody may have the database open: kine would fill the gap row by row.
func Advance(ctx context.Context, url string, revision int64) error {
	pool, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// kine passes over rows named gap-N.
		added, err := tx.Exec(ctx, `
			INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease)
			SELECT $1::bigint, $2, 0, 1, 0, 0, 0 WHERE $1::bigint > (SELECT max(id) FROM kine)`, revision, fmt.Sprint("gap-", revision))
		if err != nil || added.RowsAffected() == 0 {
			return err
		}
		// Compaction will never visit the revisions that are skipped over.
		if _, err := tx.Exec(ctx, `
			DELETE FROM kine WHERE id < $1 AND (deleted <> 0 OR id NOT IN (SELECT max(id) FROM kine GROUP BY name))`, revision); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE kine SET prev_revision = $1 WHERE `+isCompactionRow, revision); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `SELECT setval(pg_get_serial_sequence('kine', 'id'), $1)`, revision)
		return err
	})
}
