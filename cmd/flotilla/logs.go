package main

import (
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/pods"
)

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs KIND/NAME",
		Short: "Merge the logs of an object's pods in every member",
		Example: `  flotilla logs deployment/web -n shop -f
  flotilla logs job/migrate --tail 20`,
		Args: cobra.ExactArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	var options corev1.PodLogOptions
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on, taking in new pods, until interrupted")
	cmd.Flags().StringVarP(&options.Container, "container", "c", "", "only the container with this `name`")
	cmd.Flags().BoolVar(&options.Timestamps, "timestamps", false, "begin each line with its time")
	tail := cmd.Flags().Int64("tail", -1, "how many recent `lines` of each container to show; -1 is all")
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		members, query, err := podQuery(ctx, hub, args)
		if err != nil {
			return err
		}
		if *tail >= 0 {
			options.TailLines = tail
		}
		var outcome error
		err = pods.Logs(ctx, members, query, options, func(line pods.Line) {
			out := cmd.OutOrStdout()
			if line.Failed {
				out, outcome = cmd.ErrOrStderr(), exitStatus(1)
			}
			if *output == "yaml" {
				fmt.Fprintln(out, "---")
			}
			text := printers.EscapeTerminal(fmt.Sprintf("[%s] %s\n", path.Join(line.Member, line.Pod, line.Container), line.Text))
			if err := output.print(out, line, text); err != nil {
				outcome = err
			}
		})
		if err != nil || options.Follow {
			return err
		}
		return outcome
	})
	return cmd
}
