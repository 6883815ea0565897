package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/pods"
)

func podsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pods [KIND/NAME]",
		Short: "List pods across the fleet",
		Example: `  flotilla pods -A
  flotilla pods deployment/web -n shop`,
		Args: cobra.MaximumNArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	selector := cmd.Flags().StringP("selector", "l", "", "only pods with these `labels`")
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "look in every namespace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		members, query, err := podQuery(cmd.Context(), flags, args)
		if err != nil {
			return err
		}
		if query.Labels = *selector; *everywhere && len(args) == 0 {
			query.Namespace = ""
		}
		listing, err := pods.List(cmd.Context(), members, query)
		if err != nil {
			return err
		}
		for _, member := range slices.Sorted(maps.Keys(listing.Silent)) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s is left out: %s\n", member, printers.EscapeTerminal(listing.Silent[member]))
		}
		err = output.print(cmd.OutOrStdout(), listing, func() error { return printPods(cmd.OutOrStdout(), listing.Pods) })
		if err == nil && len(members) > 0 && len(listing.Silent) == len(members) {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

// podQuery reaches every joined member through the hub, and finds the object that args name, if any.
func podQuery(ctx context.Context, flags *clientFlags, args []string) (members pods.Members, query pods.Query, err error) {
	hub, err := flags.client()
	if err != nil {
		return nil, query, err
	}
	if query.Namespace, err = flags.namespace(); err != nil {
		return nil, query, err
	}
	if len(args) > 0 {
		if query.Owner, err = findSource(flags, hub, args[0]); err != nil {
			return nil, query, err
		}
	}
	config, err := flags.restConfig()
	if err != nil {
		return nil, query, err
	}
	var clusters corev1alpha1.FederatedClusterList
	if err := hub.List(ctx, &clusters); err != nil {
		return nil, query, err
	}
	members = pods.Members{}
	for _, cluster := range clusters.Items {
		if !cluster.IsJoined() {
			continue
		}
		if members[cluster.Name], err = kubernetes.NewForConfig(memberConfig(config, cluster.Name)); err != nil {
			return nil, query, err
		}
	}
	return members, query, nil
}

func printPods(out io.Writer, found []pods.Pod) error {
	if len(found) == 0 {
		_, err := fmt.Fprintln(out, "No member has such pods.")
		return err
	}
	table := printers.GetNewTabWriter(out)
	fmt.Fprintln(table, "MEMBER\tNAMESPACE\tNAME\tREADY\tSTATUS\tRESTARTS\tAGE")
	for _, pod := range found {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d/%d\t%s\t%d\t%s\n", pod.Member, printers.EscapeTerminal(pod.Namespace), printers.EscapeTerminal(pod.Name),
			pod.Ready, len(pod.Containers), printers.EscapeTerminal(pod.Status), pod.Restarts, duration.HumanDuration(time.Since(pod.Created.Time)))
	}
	return table.Flush()
}
