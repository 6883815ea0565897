package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/rollout"
)

func rolloutApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve KIND/NAME",
		Short: "Let the stage that waits for an approval start",
		Long: `An approval is for one stage and one revision, so a newer change waits for its own.
With --revision, nothing is approved if a newer one has come since you looked.`,
		Example: `  flotilla rollout approve deployment/web -n shop
  flotilla rollout approve deployment/web -n shop --revision 7 --stage rest`,
	}
	stage := cmd.Flags().String("stage", "", "approve the stage of this `name`, also ahead of its turn (default the one that waits)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("stage", func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return complete(func(ctx context.Context, hub connection) []string {
			found, err := findRollout(ctx, hub, rollout.FindAtOnce, args, io.Discard)
			if err != nil {
				return nil
			}
			return rollout.StageNames(found)
		})(cmd, args, typed)
	}))
	return revisionCommand(cmd, func(ctx context.Context, hub connection, stored *fleetv1alpha1.FleetRollout) rollout.Order {
		return rollout.Approve(*stage, rollout.GatedStages(ctx, hub, stored))
	})
}

func rolloutPauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause KIND/NAME",
		Short: "Let no further member have a revision",
		Long: `Holds this revision and any newer one until "flotilla rollout resume". Members keep
what they have, and are still repaired and scaled. An undo is not held.`,
		Example: `  flotilla rollout pause deployment/web -n shop`,
	}
	return steeringCommand(cmd, func(ctx context.Context, hub connection, steering rollout.Steering, args []string) (rollout.Result, error) {
		stored, err := findRollout(ctx, hub, rollout.FindAtOnce, args, io.Discard)
		if err != nil {
			return rollout.Result{}, err
		}
		return steering.Give(ctx, stored, 0, rollout.Pause)
	})
}

func rolloutResumeCommand() *cobra.Command {
	return revisionCommand(&cobra.Command{
		Use:   "resume KIND/NAME",
		Short: "Lift a pause, and try a failed or rolled-back revision again",
		Long: `Lifts a pause. If the latest revision has failed, or was rolled back or undone, it is
also tried again. A corrected version needs no resume, unless the rollout is paused.`,
		Example: `  flotilla rollout resume deployment/web -n shop`,
	}, func(context.Context, connection, *fleetv1alpha1.FleetRollout) rollout.Order { return rollout.Resume })
}

func rolloutUndoCommand() *cobra.Command {
	return revisionCommand(&cobra.Command{
		Use:   "undo KIND/NAME",
		Short: "Put the last good revision back, in every member at once",
		Long: `Puts the last good revision back wherever the latest one went, and cancels the Jobs
that are still owed. After a complete rollout it goes to the revision before.
Claims, volumes, CRDs and namespaces stay as they are, and so do the objects on the hub:
correct those before the next change, which would take the undone one along.`,
		Example: `  flotilla rollout undo deployment/web -n shop`,
	}, func(context.Context, connection, *fleetv1alpha1.FleetRollout) rollout.Order { return rollout.Undo })
}

// revisionCommand completes a command whose order is for one revision: --revision, or the latest as the command finds it.
func revisionCommand(cmd *cobra.Command, order func(context.Context, connection, *fleetv1alpha1.FleetRollout) rollout.Order) *cobra.Command {
	revision := cmd.Flags().Int64("revision", 0, "do nothing unless the latest revision has this `number`")
	return steeringCommand(cmd, func(ctx context.Context, hub connection, steering rollout.Steering, args []string) (rollout.Result, error) {
		if cmd.Flag("revision").Changed && *revision < 1 {
			return rollout.Result{}, errors.New("--revision must be 1 or more\n\"flotilla rollout history\" lists the revisions.")
		}
		stored, err := findRollout(ctx, hub, rollout.Find, args, cmd.ErrOrStderr())
		if err == nil {
			stored, err = steering.Latest(ctx, stored)
		}
		if err != nil {
			return rollout.Result{}, err
		}
		return steering.Give(ctx, stored, cmp.Or(*revision, stored.Status.Revision), order(ctx, hub, stored))
	})
}

// steeringCommand completes a command that changes a rollout's spec.
func steeringCommand(cmd *cobra.Command, steer func(context.Context, connection, rollout.Steering, []string) (rollout.Result, error)) *cobra.Command {
	flags, format := rolloutSubcommand(cmd)
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait for the hub to act")
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if *timeout <= 0 {
			return errTimeout
		}
		result, err := steer(ctx, hub, rollout.Steering{Hub: hub, Timeout: *timeout}, args)
		if err != nil {
			return err
		}
		return format.print(cmd.OutOrStdout(), result, result.Text())
	})
	return cmd
}
