package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/debts"
)

func retryCommand() *cobra.Command {
	return owedRunCommand(&cobra.Command{
		Use:   "retry job/NAME --member MEMBER",
		Short: "Run an owed Job again in the member where it failed",
		Long: `A member that was behind runs the Jobs that it missed. If one fails, the member's
workloads in that namespace stay as they were. This deletes the failed or stalled
Job in the member and runs it again, also if the Job is no longer on the hub.`,
		Example: `  flotilla retry job/migrate -n shop --member oslo`,
	}, debts.Retry, "%s runs %s again, as soon as it is ready and not paused. To follow it:\n  flotilla explain %[2]s -n %[3]s\n")
}

func skipCommand() *cobra.Command {
	return owedRunCommand(&cobra.Command{
		Use:   "skip job/NAME --member MEMBER",
		Short: "Let a member go on without a Job that it owes",
		Long: `Gives up a member's run of a Job that it missed, whether that has failed or has
yet to start. The workloads that waited for it are then updated without it. The
member may be away, and the Job may have left the hub. It cannot be undone.`,
		Example: `  flotilla skip job/migrate -n shop --member oslo`,
	}, debts.Skip, "%s no longer owes %s in namespace %s, and catches up without it.\n")
}

// owedRunCommand completes a command that acts on one member's run. done is a format for the member, the Job and its namespace.
func owedRunCommand(cmd *cobra.Command, act func(context.Context, debts.Hub, debts.Run) error, done string) *cobra.Command {
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	member := cmd.Flags().String("member", "", "the `member` that owes the run")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one Job\nFor example: %s job/migrate -n shop --member oslo", cmd.Name(), cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		typed := args[0]
		if typed != "" && !strings.Contains(typed, "/") {
			typed = "job/" + typed
		}
		ref, err := hub.FindRef(typed, hub.namespace)
		if err != nil {
			return err
		}
		run, err := debts.RunOf(ref, *member)
		if err != nil {
			return err
		}
		if err := act(ctx, hub, run); err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), run, fmt.Sprintf(done, run.Member, "job/"+run.Job, run.Namespace))
	})
	return cmd
}

func owedJobNames(ctx context.Context, hub connection) (names []string) {
	var list fleetv1alpha1.OwedJobList
	_ = hub.List(ctx, &list, client.InNamespace(hub.namespace)) // Without them, nothing is offered.
	for _, owed := range list.Items {
		names = append(names, "job/"+owed.Spec.Job.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
