package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/plan"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// resumeReport is what "flotilla resume -o json" prints.
type resumeReport struct {
	DryRun  bool         `json:"dryRun,omitempty"`
	Members []resumption `json:"members"`
}

// resumption is what resuming one member lets through.
type resumption struct {
	Member string `json:"member"`
	// Pause is the one that ends. It is nil if the member was not paused.
	Pause *corev1alpha1.Pause `json:"pause,omitempty"`
	*plan.Pending
	// NoPreview says why Pending is nil for a paused member.
	NoPreview string `json:"noPreview,omitempty"`
}

func resumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume (MEMBER | --all)",
		Short: "Show what will change in a paused member, and let it through",
		Long: `Prints what the hub will create, change and delete in the member, and ends its
pause. A Secret's values are never shown. If another hub with the same identity
writes to the member, as the original of a restored hub does, that one stops.`,
		Example: `  flotilla resume oslo --dry-run    # only look
  flotilla resume oslo
  flotilla resume --all             # after a restore`,
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	all := cmd.Flags().Bool("all", false, "resume every paused member")
	dryRun := cmd.Flags().Bool("dry-run", false, "print what would change, and resume nothing")
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait for the hub to take each member back")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 || *all == (len(args) == 1) {
			return fmt.Errorf("resume takes one member's name, or --all\nSee \"%s --help\".", cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if *timeout <= 0 {
			return errTimeout
		}
		members, err := membersToResume(ctx, hub, args)
		if err != nil {
			return err
		}
		report := resumeReport{DryRun: *dryRun, Members: previewResumptions(ctx, hub, members)}
		if err := output.print(cmd.OutOrStdout(), report, printers.EscapeTerminal(report.String())); err != nil {
			return err
		}
		members = slices.DeleteFunc(members, func(member *corev1alpha1.FederatedCluster) bool { return member.Spec.Pause == nil })
		if len(members) == 0 {
			return nil
		}
		outcome := "This was a dry run, so nothing is resumed."
		if !*dryRun {
			if outcome, err = resume(ctx, hub, members, *timeout); err != nil {
				return err
			}
		}
		if *output == "" {
			fmt.Fprintln(cmd.OutOrStdout(), outcome)
		}
		return nil
	})
	return cmd
}

// membersToResume returns the named member or, with no name, all that are paused.
func membersToResume(ctx context.Context, hub connection, names []string) (members []*corev1alpha1.FederatedCluster, err error) {
	if len(names) > 0 {
		member, err := hub.FindMember(ctx, names[0])
		return []*corev1alpha1.FederatedCluster{member}, err
	}
	return pausedMembers(ctx, hub)
}

func pausedMembers(ctx context.Context, hub client.Reader) (paused []*corev1alpha1.FederatedCluster, err error) {
	var list corev1alpha1.FederatedClusterList
	if err := hub.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("list the members: %w", err)
	}
	for i := range list.Items {
		if list.Items[i].Spec.Pause != nil {
			paused = append(paused, &list.Items[i])
		}
	}
	return paused, nil
}

// previewResumptions does not fail, since a member that cannot be read can still be resumed.
func previewResumptions(ctx context.Context, hub connection, members []*corev1alpha1.FederatedCluster) []resumption {
	load := sync.OnceValues(func() (*plan.Decided, error) { return plan.LoadDecided(ctx, hub) })
	preview := func(member *corev1alpha1.FederatedCluster) (*plan.Pending, error) {
		if !health.MemberReady(member) {
			return nil, errors.New("it is not ready")
		}
		decided, err := load()
		if err != nil {
			return nil, err
		}
		config := hub.MemberConfig(member.Name)
		config.WarningHandler = rest.NoWarnings{} // They would be about kinds that the user has not named.
		remote, err := dynamic.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return decided.PendingIn(ctx, member, remote)
	}

	resumptions := make([]resumption, len(members))
	var previews errgroup.Group
	previews.SetLimit(8)
	for i, member := range members {
		if resumptions[i] = (resumption{Member: member.Name, Pause: member.Spec.Pause}); member.Spec.Pause == nil {
			continue
		}
		previews.Go(func() (err error) {
			if resumptions[i].Pending, err = preview(member); err != nil {
				resumptions[i].NoPreview = err.Error()
			}
			return nil
		})
	}
	_ = previews.Wait() // None fails.
	return resumptions
}

func endPause(member *corev1alpha1.FederatedCluster) (write bool) {
	member.Spec.Pause = nil
	return true
}

// resume ends the pauses, and returns when the hub writes to those members that are Ready, and no other hub does.
func resume(ctx context.Context, hub connection, members []*corev1alpha1.FederatedCluster, timeout time.Duration) (outcome string, err error) {
	var names []string
	for _, member := range members {
		if err := editMember(ctx, hub, member.Name, endPause); err != nil {
			return "", fmt.Errorf("resume %s: %w", member.Name, err)
		}
		names = append(names, member.Name)
	}
	for _, name := range names {
		member, err := awaitMember(ctx, hub, name, timeout, func(member *corev1alpha1.FederatedCluster) bool {
			takingOver := member.Status.TakeOver && health.MemberReady(member) && member.DeletionTimestamp == nil
			return member.Spec.Pause != nil || (!member.IsPaused() && !takingOver)
		})
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return "", fmt.Errorf("%s is resumed, but the hub has not reached it in %s, and goes on trying\nSee \"flotilla status\".", name, timeout)
		case client.IgnoreNotFound(err) != nil: // A member that was leaving may have left.
			return "", err
		case member.Spec.Pause != nil:
			return "", fmt.Errorf("%s has been paused again\nSee \"flotilla status\" for why.", name)
		}
	}
	return fmt.Sprintf("Resumed %s.", strings.Join(names, ", ")), nil
}

// String is the report for a terminal.
func (r resumeReport) String() string {
	if len(r.Members) == 0 {
		return "No member is paused.\n"
	}
	var text strings.Builder
	for _, m := range r.Members {
		if m.Pause == nil {
			fmt.Fprintf(&text, "%s is not paused.\n", m.Member)
			continue
		}
		fmt.Fprintln(&text, strings.TrimSpace(fmt.Sprintf("%s is paused (%s). %s", m.Member, m.Pause.Reason, m.Pause.Message)))
		switch {
		case m.Pending == nil:
			fmt.Fprintf(&text, "Cannot preview what will change there: %s.\n", m.NoPreview)
		case len(m.Objects) == 0:
			fmt.Fprintln(&text, "No copy will change there.")
		default:
			text.WriteString(m.String())
		}
		if m.Pending != nil && len(m.Unknown) > 0 {
			fmt.Fprintln(&text, "\nThe hub has no record of these copies, and leaves them alone:")
			for _, ref := range m.Unknown {
				fmt.Fprintln(&text, strings.TrimSuffix(fmt.Sprintf("  %s in %s", ref.Argument(), ref.Namespace), " in "))
			}
		}
		text.WriteString("\n")
	}
	return text.String()
}
