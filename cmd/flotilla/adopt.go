package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/adopt"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt -n NAMESPACE",
		Short: "Let a namespace's objects take over those that members have already",
		Long: `Each object in the namespace takes over the one of its name in the members that
it is placed in, such as KubeAdmiral's copy. An object is left as it is if that
would restart or stop a pod, or change a Service's address, and the command then
fails. It acts once: what turns up in a member later is not taken over. The
member's namespace itself stays the member's own.`,
		Example: `  flotilla adopt -n shop --dry-run    # see what would be taken over
  flotilla adopt -n shop --member oslo`,
		Args: cobra.NoArgs,
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	var options adopt.Options
	cmd.Flags().StringVar(&options.Member, "member", "", "adopt only in this `member` (default all)")
	cmd.Flags().StringVar(&options.FromHub, "from-hub", "", "also adopt the copies of the earlier hub with this `ID`")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "say what would happen, and change nothing")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 2*time.Minute, "how long to wait for the hub, before the takeover and after it")
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, _ []string) error {
		if options.Namespace = flags.onlyNamespace(); options.Namespace == "" {
			return errors.New("no namespace is named\nGive one with -n.")
		}
		// An unset shell variable must not turn one member into all.
		if cmd.Flags().Changed("member") {
			if _, err := hub.FindMember(ctx, options.Member); err != nil {
				return err
			}
		}
		report, err := adopt.Run(ctx, hub.Client, options)
		if err != nil {
			return err
		}
		if report.Count(adopt.NotAdopted)+report.Count(adopt.Unconfirmed) > 0 {
			err = errors.New("not everything could be adopted\nMend what is listed, and run the command again.")
		}
		return cmp.Or(output.print(cmd.OutOrStdout(), report, describeAdoption(report)), err)
	})
	return cmd
}

func describeAdoption(report adopt.Report) string {
	if len(report.Items) == 0 {
		return fmt.Sprintf("There is nothing to adopt in namespace %s: its objects have no counterpart that the hub does not manage.\n", report.Namespace)
	}
	verb, done := "Adopted", adopt.Adopted
	if report.DryRun {
		verb, done = "Would adopt", adopt.WouldAdopt
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %d of %d in namespace %s.\n\n", verb, report.Count(done), len(report.Items), report.Namespace)
	rows := [][]string{{"MEMBER", "OBJECT", "RESULT", "NOTE"}}
	for _, item := range report.Items {
		rows = append(rows, []string{item.Member, item.Object, string(item.Result), item.Message})
	}
	return text.String() + view.Table(rows)
}
