package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain KIND/NAME",
		Short: "Say where an object runs, why there, and what holds it up",
		Example: `  flotilla explain deployment/checkout -n shop
  flotilla explain placement/edge
  flotilla explain mci/storefront -n shop
  flotilla explain member/oslo`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags, format := addClientFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		ref, err := hub.FindRef(strings.Join(args, "/"), hub.namespace)
		if err != nil {
			return err
		}
		explanation, err := view.Explain(ctx, hub.Client, ref)
		if err != nil {
			return err
		}
		return format.print(cmd.OutOrStdout(), explanation, explanation.Text())
	})
	return cmd
}
