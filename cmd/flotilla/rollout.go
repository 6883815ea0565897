package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/rollout"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

func rolloutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Follow and steer a change that goes through the members in stages",
		Long: `A policy with spec.rollout sends each change to its members in stages. Name a rollout
by its policy, by its FleetRollout, or by any object that the policy sends.
Looking takes the view role in the namespace, and steering takes edit.`,
		Example: `  flotilla rollout status deployment/web -n shop --watch
  flotilla rollout approve propagationpolicy/staged -n shop`,
		// Without these, cobra answers a mistyped subcommand with the help and success.
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			var known []string
			for _, sub := range cmd.Commands() {
				known = append(known, sub.Name())
			}
			return fmt.Errorf("rollout has no command %q.%s\nIts commands are %s.", args[0], message.Hint(args[0], known), strings.Join(known, ", "))
		},
		RunE:               func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
	}
	cmd.AddCommand(rolloutStatusCommand(), rolloutHistoryCommand(), rolloutApproveCommand(), rolloutPauseCommand(), rolloutResumeCommand(), rolloutUndoCommand())
	return cmd
}

// rolloutSubcommand gives cmd what all of them have.
func rolloutSubcommand(cmd *cobra.Command) (*clientFlags, *outputFormat) {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 || (len(args) == 2 && !strings.Contains(args[0]+args[1], "/")) {
			return nil
		}
		return fmt.Errorf("rollout %s takes one policy, or one object that a policy sends\nFor example: %s deployment/web -n shop", cmd.Name(), cmd.CommandPath())
	}
	cmd.ValidArgsFunction = firstArgument(complete(rolloutNames))
	return addClientFlags(cmd), addOutputFlag(cmd)
}

// findRollout returns the rollout that the arguments mean, and warns if its status may lack earlier edits.
func findRollout(ctx context.Context, hub connection, find rollout.Finder, args []string, errOut io.Writer) (*fleetv1alpha1.FleetRollout, error) {
	ref, err := hub.FindRef(strings.Join(args, "/"), hub.namespace)
	if err != nil {
		return nil, err
	}
	found, err := find(ctx, hub.Client, ref, hub.namespace)
	if err == nil && found.Lagging {
		fmt.Fprintf(errOut, "Warning: the hub may not have seen the latest edits in namespace %s yet.\n", found.Namespace)
	}
	return found.FleetRollout, err
}

func rolloutStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status KIND/NAME",
		Short: "Show each stage, member and revision, and what the rollout waits for",
		Long: `Shows the rollout as it stands after every edit that was made before this command.
With --watch it waits through soaks, approvals, pauses and restarts of the hub, ends
with the rollout, and exits 1 unless that is Complete.`,
		Example: `  flotilla rollout status deployment/web -n shop
  kubectl apply -f web.yaml && flotilla rollout status deployment/web -n shop --watch
  flotilla rollout status propagationpolicy/staged -n shop -o json | jq -r .phase`,
	}
	flags, format := rolloutSubcommand(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "follow the rollout to its end")
	timeout := cmd.Flags().Duration("timeout", 0, "with --watch, how long to follow it (default no limit)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *timeout < 0 {
			return errTimeout
		} else if *timeout > 0 && !*watch {
			return errors.New("--timeout limits --watch\nAdd --watch, or leave it out.")
		}
		return nil
	}
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		find := rollout.Find
		if *watch {
			find = rollout.FindToFollow
		}
		stored, err := findRollout(ctx, hub, find, args, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		if *watch {
			return followRollout(ctx, cmd, hub, stored, format, *timeout)
		}
		status := rollout.StatusOf(stored)
		return format.print(cmd.OutOrStdout(), status, status.Text())
	})
	return cmd
}

// followRollout prints the whole status first and last, and between them what changes. As JSON or YAML each version is whole.
func followRollout(ctx context.Context, cmd *cobra.Command, hub connection, first *fleetv1alpha1.FleetRollout, format *outputFormat, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	out := cmd.OutOrStdout()
	var shown *rollout.Status
	show := func(stored *fleetv1alpha1.FleetRollout) error {
		status, earlier := rollout.StatusOf(stored), shown
		shown = &status
		switch {
		case earlier == nil && rollout.Ended(stored):
			return format.print(out, status, status.Text())
		case earlier == nil && status.Collecting:
			// The stages are still those of the revision before.
			return format.print(out, status, status.Headline()+"\n")
		case earlier == nil:
			return format.print(out, status, status.Text()+"\n")
		case reflect.DeepEqual(status, *earlier) && !rollout.Ended(stored):
			return nil
		case *format == "yaml":
			fmt.Fprintln(out, "---")
		}
		if rollout.Ended(stored) {
			return format.print(out, status, "\n"+status.Text())
		}
		return format.print(out, status, status.Progress(*earlier))
	}
	last, err := rollout.Follow(ctx, hub, first, show, func(why error) {
		fmt.Fprintf(cmd.ErrOrStderr(), "The hub cannot be reached, and is tried again until it can: %s\n", view.Plain(why.Error()))
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the rollout has not ended after %s, and goes on\n%s", timeout, shown.Headline())
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted before the rollout ended; it goes on")
	case err == nil && last.Status.Phase != fleetv1alpha1.RolloutComplete:
		return fmt.Errorf("the rollout of revision %d ended as %s", last.Status.Revision, last.Status.Phase)
	}
	return err
}

func rolloutHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history KIND/NAME",
		Short:   "List the revisions that are kept, what each changed, and who has it",
		Example: `  flotilla rollout history deployment/web -n shop`,
	}
	flags, format := rolloutSubcommand(cmd)
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		stored, err := findRollout(ctx, hub, rollout.Find, args, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		if stored.Status.Collecting {
			fmt.Fprintln(cmd.ErrOrStderr(), "The latest edits are in no revision yet.")
		}
		history := rollout.HistoryOf(stored)
		return format.print(cmd.OutOrStdout(), history, history.Text(time.Now()))
	})
	return cmd
}
