package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/snapshot"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func rebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebalance KIND/NAME",
		Short: "Redo one object's split from its policy",
		Long: `Replicas normally stay where they run, even when weights change or members
join. This decides once as if nothing ran yet. Replicas that move keep running
until their replacements are ready.`,
		Example: `  flotilla rebalance deployment/web -n shop`,
		Args:    cobra.ExactArgs(1),
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		source, err := hub.FindSource(ctx, args[0], hub.namespace)
		if err != nil {
			return err
		}
		if placements, err := placementsFor(ctx, hub, source); err != nil {
			return err
		} else if len(placements) > 0 {
			return rebalancePlacements(ctx, hub, placements, output, cmd.OutOrStdout())
		}
		spec, err := rebalance(ctx, hub, source)
		if err != nil {
			return fmt.Errorf("rebalance %s: %w", args[0], err)
		}
		return output.print(cmd.OutOrStdout(), spec.Decision, describeSplit(spec))
	})
	return cmd
}

// rebalance asks for a new decision, and returns the federated object's spec once it has been made.
func rebalance(ctx context.Context, hub client.Client, source *unstructured.Unstructured) (*corev1alpha1.GenericFederatedObjectSpec, error) {
	ref := resource.RefOf(source)
	var kind client.ObjectList = &corev1alpha1.FederatedObjectList{}
	if ref.Namespace == "" {
		kind = &corev1alpha1.ClusterFederatedObjectList{}
	}
	contents, err := snapshot.Load(ctx, hub, ref.Namespace, kind)
	if err != nil {
		return nil, err
	}
	federated := contents.Objects[ref]
	if federated == nil || federated.GetSpec().Decision == nil {
		return nil, fmt.Errorf("no policy has placed it\nSee \"flotilla explain %s/%s\".", strings.ToLower(ref.Kind), ref.Name)
	}

	request, before := time.Now().UTC().Format(time.RFC3339Nano), source.DeepCopy()
	if err := unstructured.SetNestedField(source.Object, request, "metadata", "annotations", corev1alpha1.RebalanceAnnotation); err != nil {
		return nil, err
	}
	if err := hub.Patch(ctx, source, client.MergeFrom(before)); err != nil {
		return nil, err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		next := resource.NewFederated(federated.GetNamespace(), federated.GetName())
		err := hub.Get(ctx, client.ObjectKeyFromObject(next), next)
		federated = next
		return next.GetAnnotations()[corev1alpha1.RebalanceAnnotation] == request, err
	})
	return federated.GetSpec(), err
}

func describeSplit(spec *corev1alpha1.GenericFederatedObjectSpec) string {
	rows := [][]string{{"MEMBER", "REPLICAS", "WHY"}}
	for _, member := range cmp.Or(spec.Decision, &corev1alpha1.Decision{}).Members {
		replicas := ""
		if member.Chosen && member.Replicas != nil {
			replicas = fmt.Sprint(*member.Replicas)
		} else if member.Chosen {
			replicas = "all"
		}
		rows = append(rows, []string{member.Cluster, replicas, member.Message})
	}
	text := view.Table(rows)
	if len(spec.Held) > 0 {
		text += "\n"
	}
	for _, held := range spec.Held {
		text += held.Cluster + " keeps its replicas until their replacements are ready.\n"
	}
	for _, problem := range spec.Problems {
		text += "\n" + view.Plain(problem.Message) + "\n"
	}
	return text
}
