package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/join"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join NAME --member-kubeconfig FILE",
		Short: "Add a cluster that the hub can dial",
		Long: `Add a cluster that the hub can dial, and wait until it is ready.

Your credentials are used on this machine only, to give the hub a service account
of its own. Run it again to update a member's address or credentials in place.
For a cluster that the hub cannot dial, see "flotilla agent".

With --replace, the cluster takes the place of the member's old one, and gets
all of its objects. The member keeps its name, labels and taints. The hub stops
using the old cluster, and removes nothing from it.`,
		Example: `  flotilla join oslo --member-kubeconfig ~/.kube/config --member-context prod-oslo --label region=eu
  flotilla join oslo --replace --member-kubeconfig rebuilt.kubeconfig`,
		Args: oneMember,
	}
	kubeconfig := cmd.Flags().String("member-kubeconfig", "", "an administrator's kubeconfig `file` for the cluster")
	memberContext := cmd.Flags().String("member-context", "", "the context to use in that file (default its current one)")
	labels := cmd.Flags().StringSlice("label", nil, "a `key=value` label for policies to select; may be repeated")
	replace := cmd.Flags().Bool("replace", false, "put the cluster in the place of an existing member's")
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to try before undoing the join")
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *kubeconfig == "" {
			return errors.New("join needs the cluster's kubeconfig\nName it with --member-kubeconfig.")
		}
		if *timeout <= 0 {
			return errTimeout
		}
		request := join.Request{Name: args[0], Replace: *replace}
		if request.Labels, err = parseLabels(*labels); err != nil {
			return err
		}
		if request.Cluster, err = access.ReadKubeconfig(*kubeconfig, *memberContext); err != nil {
			return err
		}
		hub, err := flags.connect()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		joined, err := join.Join(ctx, hub.joinClient(), request)
		if err != nil {
			return err
		}
		joined.Cluster.ManagedFields = nil
		joined.Cluster.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("FederatedCluster"))
		return output.print(cmd.OutOrStdout(), joined.Cluster, describeJoined(joined))
	}
	return cmd
}

var errTimeout = errors.New("--timeout is out of range\nGive it more than 0.")

func describeJoined(joined join.Result) string {
	cluster := joined.Cluster
	if joined.Replaced != nil {
		return describeReplaced(joined.Replaced, cluster)
	}
	if health.LacksReadyNodes(cluster) {
		return fmt.Sprintf(`%s has joined, but none of its nodes is ready: Kubernetes %s at %s.

Until one is, it counts as failed, so replicas and traffic go to other members.
It still gets the objects of every Duplicate policy that it fits, such as a
network plugin. To see what its nodes wait for:
  kubectl --context %[1]s describe nodes
`, cluster.Name, cluster.Status.KubernetesVersion, cluster.Spec.APIEndpoint)
	}
	if joined.Updated {
		return fmt.Sprintf("%s is ready, with its address (%s) and credentials updated.\n", cluster.Name, cluster.Spec.APIEndpoint)
	}
	return fmt.Sprintf(`%s has joined and is ready: Kubernetes %s at %s.

It gets the objects of every policy that it fits, unless the policy has
rescheduleWhen.clusterJoined: false. Divided replicas reach it with the next
scale-up or "flotilla rebalance --policy NAME". To look inside:
  kubectl --context %[1]s get nodes
`, cluster.Name, cluster.Status.KubernetesVersion, cluster.Spec.APIEndpoint)
}

func describeReplaced(before, cluster *corev1alpha1.FederatedCluster) string {
	text := fmt.Sprintf("%s has a new cluster: Kubernetes %s at %s.\n\n", cluster.Name, cluster.Status.KubernetesVersion, cluster.Spec.APIEndpoint)
	switch {
	case cluster.Spec.Pause != nil:
		text += fmt.Sprintf("It is still paused, and gets the member's objects after \"flotilla resume %s\".\n", cluster.Name)
	case resource.Drained(cluster):
		text += fmt.Sprintf("It is still drained, and gets work after \"flotilla uncordon %s\".\n", cluster.Name)
	default:
		text += "It keeps its labels and taints, and gets the member's objects.\n"
	}
	if health.LacksReadyNodes(cluster) {
		text += "None of its nodes is ready, so it counts as failed until one is.\n"
	}
	if before.IsReady() {
		return text + "The old cluster was still ready. It is cut off now, and its copies keep running.\n"
	}
	return text + "The hub no longer uses the old cluster, and has removed nothing from it.\n"
}

// oneMember is the argument check of a command that takes a member's name.
func oneMember(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one member's name\nSee \"%s --help\".", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

// parseLabels takes the values of --label.
func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--label %q has no value\nWrite it as key=value.", pair)
		}
		labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return labels, member.ValidateLabels(labels)
}

func (c connection) joinClient() join.Client {
	return join.Client{WithWatch: c.WithWatch, Address: c.Config.Host}
}
