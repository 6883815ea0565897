package main

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is wrong, then members, workloads and services",
		Example: `  flotilla status
  flotilla status -n shop --watch
  flotilla status -o json | jq .problems`,
		Args: cobra.NoArgs,
	}
	flags, format := addClientFlags(cmd), addOutputFlag(cmd)
	cmd.Flag("namespace").Usage = "show only this namespace (default all)"
	watch := cmd.Flags().BoolP("watch", "w", false, "show it again whenever it changes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hub, err := flags.view()
		if err != nil {
			return err
		}
		if *watch {
			live, err := hub.Watch(cmd.Context(), flags.onlyNamespace())
			if err != nil {
				return err
			}
			return followStatus(cmd.Context(), live, format, cmd.OutOrStdout(), cmd.ErrOrStderr())
		}
		fleet, err := hub.Fleet(cmd.Context(), flags.onlyNamespace())
		if err != nil {
			return err
		}
		return printStatus(cmd.OutOrStdout(), format, fleet)
	}
	return cmd
}

func printStatus(out io.Writer, format *outputFormat, fleet *view.Fleet) error {
	return format.print(out, fleet, func() error {
		_, err := io.WriteString(out, fleet.Text(time.Now()))
		return err
	})
}

func followStatus(ctx context.Context, live *view.Live, format *outputFormat, out, errOut io.Writer) error {
	between := map[outputFormat]string{"": "\n", "yaml": "---\n"}[*format]
	if *format == "" && printers.IsTerminal(out) {
		between = "\x1b[H\x1b[2J" // start the screen afresh
	}
	var shown *view.Fleet
	away := false
	for {
		fleet, outdated := live.Fleet()
		switch err := live.Err(); {
		case err != nil && !away:
			fmt.Fprintf(errOut, "The hub cannot be reached, so the above is stale: %s\n", view.Plain(err.Error()))
			away = true
		case err == nil && (away || !reflect.DeepEqual(fleet, shown)):
			if shown != nil {
				fmt.Fprint(out, between)
			}
			if err := printStatus(out, format, fleet); err != nil {
				return err
			}
			shown, away = fleet, false
		}
		select {
		case <-ctx.Done():
			return nil
		case <-outdated:
		}
	}
}
