package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/rebalance"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var (
	policyKind        = corev1alpha1.Kind("PropagationPolicy")
	clusterPolicyKind = corev1alpha1.Kind("ClusterPropagationPolicy")
)

func rebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebalance (KIND/NAME | --policy NAME)",
		Short: "Choose the members of an object, a policy or a Placement anew",
		Long: `Replicas normally stay where they run, even when weights change or members
join. This decides once as if nothing ran yet. It lets in the members that wait
for it, and leaves those whose labels no longer match. Replicas that move keep
running until their replacements are ready.

--policy covers every object that a policy binds, so that an application moves
as one. It takes the namespace's PropagationPolicy or a ClusterPropagationPolicy,
which -n narrows to one namespace. A Placement, its namespace or an object that
it binds has the Placement choose its member anew.

It exits with 1 if a problem keeps something where it is.`,
		Example: `  flotilla rebalance deployment/web -n shop
  flotilla rebalance --policy storefront -n shop
  flotilla rebalance placement/europe`,
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	policy := cmd.Flags().String("policy", "", "rebalance every object that the policy of this `name` binds")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("policy", complete(policyNames)))
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 || (len(args) == 1) == (*policy != "") {
			return fmt.Errorf("rebalance takes either one KIND/NAME or --policy NAME\nSee \"%s --help\".", cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		if *policy != "" {
			found, err := findPolicy(ctx, hub, *policy, flags.onlyNamespace() != "")
			if err != nil {
				return err
			}
			return rebalancePolicy(ctx, hub, found, flags.onlyNamespace(), output, cmd.OutOrStdout())
		}
		source, err := hub.FindSource(ctx, args[0], hub.namespace)
		if err != nil {
			return err
		}
		if ref := resource.RefOf(source); ref.GroupKind == policyKind || ref.GroupKind == clusterPolicyKind {
			return rebalancePolicy(ctx, hub, ref, flags.onlyNamespace(), output, cmd.OutOrStdout())
		}
		// What an upgrade has left waiting is a matter of this object, and no reason to move a whole Placement.
		if !awaitsRebalance(source) {
			if placements, err := placementsFor(ctx, hub, source); err != nil {
				return err
			} else if len(placements) > 0 {
				return rebalancePlacements(ctx, hub, placements, output, cmd.OutOrStdout())
			}
		}
		if err := rebalanceObject(ctx, hub, source, output, cmd.OutOrStdout()); err != nil {
			return fmt.Errorf("rebalance %s: %w", args[0], err)
		}
		return nil
	})
	return cmd
}

func awaitsRebalance(source *unstructured.Unstructured) bool {
	return len(corev1alpha1.AwaitingRebalance(source.GetAnnotations())) > 0
}

func policyNames(ctx context.Context, hub connection) []string {
	return slices.Concat(hub.Names(ctx, policyKind, hub.namespace), hub.Names(ctx, clusterPolicyKind, ""))
}

// findPolicy looks in the namespace and among the cluster-wide policies. If both have the name, only -n says which is meant.
func findPolicy(ctx context.Context, hub connection, name string, namespaceNamed bool) (resource.Ref, error) {
	own, shared := resource.Ref{GroupKind: policyKind, Namespace: hub.namespace, Name: name}, resource.Ref{GroupKind: clusterPolicyKind, Name: name}
	_, ownErr := hub.Source(ctx, own)
	_, sharedErr := hub.Source(ctx, shared)
	switch {
	case ownErr == nil && sharedErr == nil && !namespaceNamed:
		return own, fmt.Errorf("both a PropagationPolicy in namespace %s and a ClusterPropagationPolicy are named %s\n"+
			"Add -n %[1]s for the first, or run \"flotilla rebalance clusterpropagationpolicy/%[2]s\".", hub.namespace, name)
	case client.IgnoreNotFound(ownErr) != nil || ownErr == nil:
		return own, ownErr
	case sharedErr == nil:
		return shared, nil
	}
	if hint := message.Hint(name, policyNames(ctx, hub)); hint != "" {
		return own, fmt.Errorf("there is no policy %q.%s", name, hint)
	}
	return own, hub.NotFound(ctx, own)
}

var errBlocked = errors.New("a problem keeps copies where they are\nSee \"flotilla status\".")

// rebalancePolicy covers the policy's objects in one namespace, or in all if that is empty.
func rebalancePolicy(ctx context.Context, hub connection, policy resource.Ref, namespace string, output *outputFormat, out io.Writer) error {
	namespace, name := cmp.Or(policy.Namespace, namespace), policy.Kind+" "+policy.Key()
	all, err := rebalance.Load(ctx, hub, namespace)
	if err != nil {
		return err
	}
	before := rebalance.BoundTo(all, corev1alpha1.PolicyReference{Kind: policy.Kind, Namespace: policy.Namespace, Name: policy.Name}, namespace)
	narrowed := namespace != policy.Namespace
	if narrowed && len(before) == 0 {
		return fmt.Errorf("%s binds nothing in namespace %s\nCheck -n, or leave it out to cover every namespace.", name, namespace)
	}
	after, err := rebalance.Run(ctx, hub.Client, namespace, before)
	if err != nil {
		return fmt.Errorf("rebalance %s: %w", name, err)
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(after)), rebalance.Blocked) {
		err = fmt.Errorf("rebalance %s: %w", name, errBlocked)
	}
	if narrowed {
		name = fmt.Sprintf("In namespace %s, %s", namespace, name)
	}
	changes := rebalance.Changes(before, after)
	return cmp.Or(output.print(out, changes, rebalance.DescribeChanges(name, changes)), err)
}

func rebalanceObject(ctx context.Context, hub connection, source *unstructured.Unstructured, output *outputFormat, out io.Writer) error {
	ref := resource.RefOf(source)
	typed := ref.KindName()
	all, err := rebalance.Load(ctx, hub, ref.Namespace)
	if err != nil {
		return err
	}
	if all[ref] == nil || (all[ref].GetSpec().Decision == nil && !awaitsRebalance(source)) {
		if policy := source.GetLabels()[corev1alpha1.DefaultPropagationPolicyLabel]; policy != "" && ref.GroupKind == resource.NamespaceKind {
			return fmt.Errorf("a policy places its contents\nRun %q.", schedule.RebalanceCommand(ref.Name, policy))
		}
		return fmt.Errorf("no policy has placed it\nSee \"flotilla explain %s\".", typed)
	}
	after, err := rebalance.Run(ctx, hub.Client, ref.Namespace, rebalance.Objects{ref: all[ref]})
	if err != nil {
		return err
	}
	spec, leftOut := &corev1alpha1.GenericFederatedObjectSpec{}, ""
	if federated := after[ref]; federated != nil {
		spec, leftOut = federated.GetSpec(), rebalance.DescribeLeftOut(all, federated)
		if rebalance.Blocked(federated) {
			err = errBlocked
		}
	}
	return cmp.Or(output.print(out, spec.Decision, rebalance.DescribeSplit(typed, spec)+leftOut), err)
}
