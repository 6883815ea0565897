package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain KIND/NAME",
		Short: "Say where an object runs, why there, and what holds it up",
		Example: `  flotilla explain deployment/checkout -n shop
  flotilla explain placement/edge
  flotilla explain mci/storefront -n shop
  flotilla explain member/oslo`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags, format := addClientFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hub, err := flags.view()
		if err != nil {
			return err
		}
		ref, err := findRef(flags, strings.Join(args, "/"))
		if err != nil {
			return err
		}
		explanation, err := hub.Explain(cmd.Context(), ref)
		if err != nil {
			return err
		}
		return format.print(cmd.OutOrStdout(), explanation, func() error {
			_, err := io.WriteString(cmd.OutOrStdout(), explanation.Text())
			return err
		})
	}
	return cmd
}

// findRef resolves KIND/NAME, whether or not there is such an object.
func findRef(flags *clientFlags, typed string) (view.Ref, error) {
	kind, name, _ := strings.Cut(typed, "/")
	if kind == "" || name == "" {
		return view.Ref{}, fmt.Errorf("%q is not KIND/NAME\nWrite it like deployment/web.", typed)
	}
	if kind == "member" {
		kind = "federatedcluster"
	}
	config, err := flags.restConfig()
	if err != nil {
		return view.Ref{}, err
	}
	mapping, err := findKind(config, kind)
	if err != nil {
		return view.Ref{}, err
	}
	ref := view.Ref{Group: mapping.GroupVersionKind.Group, Kind: mapping.GroupVersionKind.Kind, Name: name}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		ref.Namespace, err = flags.namespace()
	}
	return ref, err
}
