package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/embed"
)

// seeGroup holds the commands that change nothing.
const seeGroup = "See the fleet"

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "flotilla",
		Short: "One binary that is the whole control plane for a fleet of Kubernetes clusters",
		Example: `  flotilla demo              # a throwaway fleet and an application, start to end
  flotilla up --sandbox 3    # a hub with three simulated members, for kubectl and Helm`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().String("data-dir", "",
		"the hub's `directory` (default $FLOTILLA_DATA_DIR, else $XDG_DATA_HOME/flotilla, else ~/.local/share/flotilla)")
	verbosity := root.PersistentFlags().Uint8P("v", "v", 0, "log `level`: 1 adds each step, 2 the Kubernetes libraries")
	// Commands find the logger in their context.
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		log := logr.FromSlogHandler(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: -slog.Level(*verbosity)}))
		embed.SetLibraryLogger(log)
		cmd.SetContext(logr.NewContext(cmd.Context(), log))
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee \"%s --help\".", err, cmd.CommandPath())
	})

	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run a hub", demoCommand(), upCommand(), kubeconfigCommand())
	group("Add and remove members", joinCommand(), agentCommand(), unjoinCommand())
	group(seeGroup, statusCommand(), explainCommand(), dashboardCommand(), planCommand(), podsCommand(), logsCommand())
	group("Steer work", rolloutCommand(), enableCommand(), adoptCommand(), drainCommand(), uncordonCommand(), rebalanceCommand(), withdrawCommand(), retryCommand(), skipCommand())
	group("Keep the data safe", pauseCommand(), resumeCommand(), backupCommand(), restoreCommand())
	root.AddCommand(versionCommand())
	addCompletions(root)
	return root
}

// namedDataDir returns the directory that the user has chosen, if any.
func namedDataDir(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("data-dir").Value.String(), os.Getenv("FLOTILLA_DATA_DIR"))
}

// errEmptyDataDir is what a script gets from a variable that it forgot to set.
var errEmptyDataDir = errors.New("--data-dir is empty\nGive it a directory, or leave it out.")

// dataDir returns the directory that --data-dir or the environment names, or else the default.
func dataDir(cmd *cobra.Command) (string, error) {
	if flag := cmd.Flag("data-dir"); flag.Changed && flag.Value.String() == "" {
		return "", errEmptyDataDir
	}
	if dir := namedDataDir(cmd); dir != "" {
		return dir, nil
	}
	if dir := os.Getenv("XDG_DATA_HOME"); dir != "" {
		return filepath.Join(dir, "flotilla"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home directory to keep the hub's data in\nChoose a directory with --data-dir or FLOTILLA_DATA_DIR.")
	}
	return filepath.Join(home, ".local", "share", "flotilla"), nil
}
