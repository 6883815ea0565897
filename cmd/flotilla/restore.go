package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a hub from a backup, in an empty data directory",
		Long: `Check a backup, and make a hub from it in an empty data directory. The old hub's
kubeconfigs and agents trust the new one. It starts with its members paused,
sandboxes aside, and writes to none until "flotilla resume".

With --datastore the objects go to an empty PostgreSQL database or etcd cluster,
which is how a hub moves there from SQLite.`,
		Example: `  flotilla restore hub.tar.gz
  flotilla restore hub.tar.gz --data-dir ./moved --datastore postgres://flotilla@db.example.com/flotilla`,
		Args: oneArchive,
	}
	datastore := addDatastoreFlag(cmd, "restore the objects to the datastore at this `URL`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := dataDir(cmd)
		if err != nil {
			return err
		}
		summary, err := storage.Restore(cmd.Context(), args[0], dir, datastore(), checkRestoredKeys)
		if err != nil {
			return err
		}
		if summary.StaleWatchers {
			fmt.Fprintln(cmd.ErrOrStderr(), "Warning: etcd's revision is far below the backup's. Restart the programs that were watching the old hub, or they will miss changes.")
		}
		up := "flotilla up --data-dir " + view.ShellWords(dir)
		if datastore() != "" {
			up = "FLOTILLA_DATASTORE=URL " + up
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Restored %s as of %s.\n\nStart it, with the flags that it had before:\n  %s\n\n"+
			"It starts with its members paused, sandboxes aside, since they may hold later changes.\n%s",
			hubWithSandboxes(summary), summary.Taken.UTC().Format("2006-01-02 15:04:05 UTC"), up, resumeAdvice(" --data-dir "+view.ShellWords(dir)))
		return nil
	}
	return cmd
}

// resumeAdvice gives the commands that end every pause, each with these flags.
func resumeAdvice(flags string) string {
	return fmt.Sprintf("To see what would change in them, and let it through:\n  flotilla resume --all --dry-run%s\n  flotilla resume --all%[1]s\n", flags)
}

// checkRestoredKeys fails if the backup lacks a key. pki.Open would make a new one, which no client trusts.
func checkRestoredKeys(dir string) error {
	before, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if _, err := pki.Open(dir); err != nil {
		return err
	}
	after, err := os.ReadDir(dir)
	if err == nil && len(after) > len(before) {
		return errors.New("some are missing")
	}
	return err
}
