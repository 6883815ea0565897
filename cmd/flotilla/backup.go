package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/storage"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a running or stopped hub to one archive",
		Long: `Write the hub in the data directory, running or stopped, to one archive: its
objects, keys and sandboxes. Whoever can read the archive can administer the hub
and its members, so it gets mode 0600.

An earlier backup of the same name is replaced only by a complete one.`,
		Example: "  flotilla backup /mnt/usb/hub.tar.gz",
		Args:    oneArchive,
	}
	datastore := addDatastoreFlag(cmd, "the `URL` of the hub's datastore, if it has one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := hubDataDir(cmd, true)
		if err != nil {
			return err
		}
		summary, err := storage.Backup(cmd.Context(), dir, datastore(), args[0])
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Backed up %s to %s.\nIt holds the hub's keys: keep it private.\n", hubWithSandboxes(summary), args[0])
		return nil
	}
	return cmd
}

func oneArchive(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" || args[0] == "-" {
		return fmt.Errorf("%s takes the name of one file\nFor example: %s hub.tar.gz", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

// addDatastoreFlag reads the environment late, so that --help never shows a password.
func addDatastoreFlag(cmd *cobra.Command, usage string) (url func() string) {
	flag := cmd.Flags().String("datastore", "", usage+" (default $FLOTILLA_DATASTORE)")
	return func() string { return cmp.Or(*flag, os.Getenv("FLOTILLA_DATASTORE")) }
}

func hubWithSandboxes(summary storage.Summary) string {
	switch summary.Sandboxes {
	case 0:
		return "the hub"
	case 1:
		return "the hub and 1 sandbox"
	}
	return fmt.Sprintf("the hub and %d sandboxes", summary.Sandboxes)
}
