package storage

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
)

// restoredKey holds the time of the backup, from a restore until a hub has acted on it.
// It is in the store, since any hub on a datastore may be the first to start.
const restoredKey = ownPrefix + "restored"

// markRestored keeps the mark of a hub that was backed up before it had ever started.
func (s *Store) markRestored(ctx context.Context, taken time.Time) error {
	_, err := s.setOnce(ctx, "restored", taken.UTC().Format(time.RFC3339))
	return err
}

// AfterRestore calls act, with the time of the backup, if the store has been restored and no such call has succeeded since.
func (s *Store) AfterRestore(ctx context.Context, act func(taken time.Time) error) error {
	mark, err := s.client.Get(ctx, restoredKey, kubernetes.GetOptions{})
	if err != nil {
		return fmt.Errorf("find out whether the hub was restored: %w", err)
	} else if mark.KV == nil {
		return nil
	}
	taken, _ := time.Parse(time.RFC3339, string(mark.KV.Value)) // The time is only for messages.
	if err := act(taken); err != nil {
		return err
	}
	if _, err := s.client.OptimisticDelete(ctx, restoredKey, mark.KV.ModRevision, kubernetes.DeleteOptions{GetOnFailure: true}); err != nil {
		return fmt.Errorf("record the end of the restore: %w", err)
	}
	return nil
}
