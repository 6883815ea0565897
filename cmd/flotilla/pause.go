package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// pauseReport is what "flotilla pause -o json" prints.
type pauseReport struct {
	Member string `json:"member"`
	*corev1alpha1.Pause
}

func pauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause MEMBER",
		Short: "Stop every write to a member",
		Long: `Stops every write to the member, and returns when those under way have ended.
What runs there keeps running, and the hub still shows it. Changes wait for
"flotilla resume", and the member does not fail over meanwhile.`,
		Example: `  flotilla pause oslo --message "etcd upgrade until 14:00"`,
		Args:    oneMember,
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	message := cmd.Flags().String("message", "", `why, for "flotilla status" to show`)
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait for the writes under way")
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if *timeout <= 0 {
			return errTimeout
		}
		name := args[0]
		err := editMember(ctx, hub, name, func(member *corev1alpha1.FederatedCluster) bool {
			// A pause that the hub has made keeps its reason.
			if pause := member.Spec.Pause; pause == nil || (pause.Reason == corev1alpha1.PauseRequested && *message != "") {
				member.Spec.Pause = &corev1alpha1.Pause{Reason: corev1alpha1.PauseRequested, Message: *message}
			}
			return true
		})
		if err != nil {
			return err
		}
		member, err := awaitMember(ctx, hub, name, *timeout, func(member *corev1alpha1.FederatedCluster) bool {
			paused := member.Condition(corev1alpha1.ClusterPaused)
			return member.Spec.Pause == nil || (paused != nil && paused.Status == corev1.ConditionTrue)
		})
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("%s is paused, but after %s a write to it has yet to end\nRun the same command to wait again.", name, *timeout)
		case err != nil:
			return err
		case member.Spec.Pause == nil:
			return fmt.Errorf("%s is not paused: it was resumed meanwhile, or the hub is older than this command", name)
		}
		return output.print(cmd.OutOrStdout(), pauseReport{name, member.Spec.Pause}, fmt.Sprintf(
			"%s is paused: the hub writes nothing to it, and it does not fail over. To see what waits, and let it through:\n  flotilla resume %[1]s --dry-run\n  flotilla resume %[1]s\n", name))
	})
	return cmd
}

// editMember stores what edit makes of a member, unless edit says that there is nothing to write.
func editMember(ctx context.Context, hub connection, name string, edit func(*corev1alpha1.FederatedCluster) (write bool)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		member, err := hub.FindMember(ctx, name)
		if err != nil || !edit(member) {
			return err
		}
		return hub.Update(ctx, member)
	})
}

// awaitMember returns the member once done accepts it.
func awaitMember(ctx context.Context, hub connection, name string, timeout time.Duration, done func(*corev1alpha1.FederatedCluster) bool) (*corev1alpha1.FederatedCluster, error) {
	var member *corev1alpha1.FederatedCluster
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		member = &corev1alpha1.FederatedCluster{}
		err := hub.Get(ctx, client.ObjectKey{Name: name}, member)
		return err == nil && done(member), err
	})
	return member, err
}
