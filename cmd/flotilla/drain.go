package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/drain"
)

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NAME",
		Short: "Move work off a member, and wait until it runs elsewhere",
		Long: `Taints the member NoExecute. Replicas leave it as their replacements become
ready. What tolerates the taint or is sticky stays, and so do claims and
finished Jobs. It fails if something has nowhere to go.`,
		Example: `  flotilla plan --drain oslo    # see what would move
  flotilla drain oslo`,
		Args: cobra.ExactArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait; the drain goes on afterwards")
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		name, out := args[0], cmd.OutOrStdout()
		if err := setDrained(ctx, hub, name, true); err != nil {
			return err
		}
		progress := out
		if *output != "" {
			progress = cmd.ErrOrStderr()
		}
		left, err := awaitDrain(ctx, hub, name, *timeout, progress)
		if err != nil {
			return err
		}

		report := drain.Report{Member: name, Remaining: left}
		if slices.ContainsFunc(left, func(item drain.Item) bool { return item.State == drain.Stuck }) {
			return cmp.Or(output.print(out, report, ""),
				fmt.Errorf("some work has nowhere to go, and keeps running in %s\nAdd a member or widen its policy, or run \"flotilla uncordon %[1]s\".", name))
		}
		return output.print(out, report, fmt.Sprintf("%s is drained. To use it again:\n  flotilla uncordon %[1]s\n", name))
	})
	return cmd
}

// awaitDrain prints each object's state as it changes, and returns those that will not move.
func awaitDrain(ctx context.Context, hub client.Client, member string, timeout time.Duration, progress io.Writer) (left []drain.Item, err error) {
	printed := map[string]string{}
	printChange := func(object, text string) {
		if printed[object] != text {
			printed[object] = text
			fmt.Fprintf(progress, "%s: %s\n", object, text)
		}
	}
	err = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		before := left
		if left, err = drain.Remaining(ctx, hub, member); err != nil {
			return false, err
		}
		for _, item := range before {
			if !slices.ContainsFunc(left, func(other drain.Item) bool { return other.Object == item.Object }) {
				printChange(item.Object, "moved")
			}
		}
		for _, item := range left {
			printChange(item.Object, item.Message)
		}
		return !slices.ContainsFunc(left, func(item drain.Item) bool { return item.State == drain.Moving }), nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%s is not drained after %s, and goes on draining\nSee \"flotilla status\" for what holds it.", member, timeout)
	}
	return left, err
}

func uncordonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "uncordon NAME",
		Short:   "Let a drained member take work again",
		Example: `  flotilla uncordon oslo`,
		Args:    cobra.ExactArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if err := setDrained(ctx, hub, args[0], false); err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), drain.Report{Member: args[0]},
			args[0]+" takes work again. Divided replicas stay where they run; to spread them anew:\n  flotilla rebalance KIND/NAME\n")
	})
	return cmd
}

func setDrained(ctx context.Context, hub connection, name string, drained bool) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		member, err := hub.FindMember(ctx, name)
		if err != nil || !markDrained(member, drained) {
			return err
		}
		return hub.Update(ctx, member)
	})
}

func markDrained(member *corev1alpha1.FederatedCluster, drained bool) (changed bool) {
	isDrain := func(taint corev1.Taint) bool { return taint.Key == corev1alpha1.DrainTaint }
	if slices.ContainsFunc(member.Spec.Taints, isDrain) == drained {
		return false
	}
	member.Spec.Taints = slices.DeleteFunc(member.Spec.Taints, isDrain)
	if drained {
		member.Spec.Taints = append(member.Spec.Taints, corev1.Taint{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())})
	}
	return true
}
