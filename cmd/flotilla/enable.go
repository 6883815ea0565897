package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/enable"
)

func enableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enable [KIND...]",
		Short: "Let objects of other kinds be propagated",
		Long: `Writes a FederatedTypeConfig for each kind. A custom resource with a scale
subresource can then be divided among members like a Deployment, and one with
pod templates takes along what its pods use.

For a kind that is enabled already, it adds the pod templates that its type
config lacks. It checks every kind before it changes anything.`,
		Example: `  flotilla enable widgets.example.com gadgets.example.com
  flotilla enable --group monitoring.coreos.com
  flotilla enable --group cert-manager.io --from oslo    # import the CRDs from a member first`,
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	var request enable.Request
	cmd.Flags().StringVar(&request.From, "from", "", "the `member` to import the kinds' CRDs from")
	cmd.Flags().StringSliceVar(&request.Groups, "group", nil, "an API `group`, to enable every kind that its CRDs define; may be repeated")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 && len(request.Groups) == 0 {
			return errors.New("name a kind, or a group with --group\nSee \"flotilla enable --help\".")
		}
		return nil
	}

	cmd.RunE = flags.connected(func(ctx context.Context, hub connection, args []string) error {
		for _, arg := range args {
			request.Kinds = append(request.Kinds, strings.Split(arg, ",")...)
		}
		enabled, err := enable.Run(ctx, hub.Client, request)
		if len(enabled) == 0 {
			return err
		}
		text, list := "", &corev1alpha1.FederatedTypeConfigList{}
		list.SetGroupVersionKind(corev1alpha1.GroupVersion.WithKind("FederatedTypeConfigList"))
		for _, kind := range enabled {
			kind.Config.SetGroupVersionKind(corev1alpha1.GroupVersion.WithKind("FederatedTypeConfig"))
			text, list.Items = text+kind.String(), append(list.Items, *kind.Config)
			for _, mistake := range kind.Mistakes {
				cmd.PrintErrln("Warning:", mistake)
			}
		}
		if len(request.Kinds) == 1 && len(request.Groups) == 0 {
			return output.print(cmd.OutOrStdout(), enabled[0].Config, text)
		}
		return errors.Join(output.print(cmd.OutOrStdout(), list, text), err)
	})
	return cmd
}
