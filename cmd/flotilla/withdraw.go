package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/withdraw"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func withdrawCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "withdraw KIND/NAME",
		Short: "Remove the copies of what nothing binds any more",
		Long: `An object that loses its policy label, its namespace's label or its Placement
keeps its copies. This removes them, and leaves the object on the hub. For a
namespace it covers everything in it that has lost its binding. What is still
bound stays, and so do volume claims. An object that has lost one binding and
still has another, such as its namespace's policy, is left to that one.`,
		Example: `  flotilla withdraw deployment/web -n shop
  flotilla withdraw namespace/shop`,
		Args: cobra.ExactArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait; the removal goes on afterwards")
	// The hub would warn that an object which has just lost its binding still has one.
	flags.quiet = true
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if *timeout <= 0 {
			return errTimeout
		}
		source, err := hub.FindSource(ctx, args[0], hub.namespace)
		if err != nil {
			return err
		}
		target := resource.RefOf(source)
		unbound, err := withdraw.Unbound(ctx, hub, target, true)
		if err != nil {
			return err
		}
		if len(unbound) == 0 {
			if err := checkNotBound(ctx, hub, target, args[0]); err != nil {
				return err
			}
			return output.print(cmd.OutOrStdout(), []withdraw.Copy{}, args[0]+" has no unbound copies, so there is nothing to do.\n")
		}

		waiting, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		if err := orderWithdrawal(waiting, hub, source); err != nil {
			return fmt.Errorf("withdraw %s: %w", args[0], err)
		}
		var copies []withdraw.Copy
		err = wait.PollUntilContextCancel(waiting, 250*time.Millisecond, true, func(context.Context) (done bool, err error) {
			copies, err = withdraw.Progress(ctx, hub, target.Namespace, unbound)
			return !slices.ContainsFunc(copies, func(c withdraw.Copy) bool { return c.State == withdraw.Removing }), err
		})
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("some copies are still there after %s, and their removal goes on\nSee \"flotilla explain %s\".", *timeout, args[0])
		} else if err != nil {
			return err
		}
		rows := [][]string{{"OBJECT", "MEMBER", "COPY"}}
		for _, c := range copies {
			rows = append(rows, []string{c.Object, c.Member, c.Message})
		}
		return cmp.Or(output.print(cmd.OutOrStdout(), copies, view.Table(rows)), err)
	})
	return cmd
}

// checkNotBound fails if a withdrawal would leave copies that the user has asked to remove.
func checkNotBound(ctx context.Context, hub client.Reader, target resource.Ref, typed string) error {
	bound, err := withdraw.Bound(ctx, hub, target)
	if err != nil || bound == "" {
		return err
	}
	return fmt.Errorf("%s is still bound, so nothing was withdrawn: %s\nTake that away first, or delete the object on the hub.", typed, bound)
}

// orderWithdrawal annotates a source until the hub has stored the orders.
// Left in place, the annotation would turn the next lost label into a removal.
func orderWithdrawal(ctx context.Context, hub client.Client, source *unstructured.Unstructured) (err error) {
	annotate := func(ctx context.Context, value string) error {
		return hub.Patch(ctx, source, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, corev1alpha1.WithdrawAnnotation, value)))
	}
	if !corev1alpha1.AnnotationIsTrue(source.GetAnnotations(), corev1alpha1.WithdrawAnnotation) {
		if err := annotate(ctx, `"true"`); err != nil {
			return err
		}
		defer func() {
			cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			if failure := client.IgnoreNotFound(annotate(cleanup, "null")); failure != nil {
				err = errors.Join(err, fmt.Errorf("take annotation %s off again: %w", corev1alpha1.WithdrawAnnotation, failure))
			}
		}()
	}
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		unbound, err := withdraw.Unbound(ctx, hub, resource.RefOf(source), false)
		return len(unbound) == 0, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the hub has not acted on all of it in time\nSee \"flotilla status\", and run this again.")
	}
	return err
}
