package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/controllers/member/join"
)

func unjoinCommand() *cobra.Command {
	var how join.UnjoinOptions
	cmd := &cobra.Command{
		Use:   "unjoin NAME",
		Short: "Remove a member, leaving its copies running",
		Example: `  flotilla unjoin oslo                   # its copies keep running
  flotilla unjoin oslo --delete-copies
  flotilla unjoin oslo --force           # it is gone for good`,
		Args: oneMember,
	}
	cmd.Flags().BoolVar(&how.DeleteCopies, "delete-copies", false, "delete what the hub has placed in the member, except volume claims and volumes")
	cmd.Flags().BoolVar(&how.Force, "force", false, fmt.Sprintf("give up on cleaning the member after %s, and list what is left in it", join.ForceTimeout))
	cmd.Flags().BoolVar(&how.IgnoreNotFound, "ignore-not-found", false, "succeed if there is no such member, even if the name is near a member's")
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait; the hub carries on afterwards")
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *timeout <= 0 {
			return errTimeout
		}
		hub, err := flags.connect()
		if err != nil {
			return err
		}
		if how.Name = args[0]; how.Force {
			*timeout += join.ForceTimeout
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		left, err := join.Unjoin(ctx, hub.joinClient(), how)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), left, describeUnjoined(left, how))
	}
	return cmd
}

func describeUnjoined(left join.UnjoinResult, how join.UnjoinOptions) string {
	var text strings.Builder
	switch {
	case !left.WasMember:
		fmt.Fprintf(&text, "%s is not a member of this hub, so there is nothing to do.\n", left.Name)
	case len(left.Access) > 0:
		fmt.Fprintf(&text, "%s has been removed from the hub, but was not cleaned. These may be left in it:\n", left.Name)
		for _, object := range slices.Concat(left.Access, left.Copies, left.Kept) {
			fmt.Fprintf(&text, "  %s\n", object)
		}
	case len(left.Kept) > 0:
		fmt.Fprintf(&text, "%s has left, and its copies are deleted. These stay in it, since they hold data, are in use there or were to be orphaned:\n", left.Name)
		for _, object := range left.Kept {
			fmt.Fprintf(&text, "  %s\n", object)
		}
		fmt.Fprintln(&text, "Delete them there when you no longer need them.")
	case how.DeleteCopies && len(left.Copies) == 0:
		fmt.Fprintf(&text, "%s has left, and its copies are deleted.\n", left.Name)
	case len(left.Copies) > 0:
		fmt.Fprintf(&text, "%s has left. Its copies (%d) keep running, and the hub no longer manages them.\n", left.Name, len(left.Copies))
	default:
		fmt.Fprintf(&text, "%s has left.\n", left.Name)
	}
	if left.Note != "" {
		fmt.Fprintln(&text, left.Note)
	}
	return text.String()
}
