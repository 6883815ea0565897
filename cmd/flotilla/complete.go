package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/rollout"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// A shell must not hang on a hub that is away.
const completionTimeout = 15 * time.Second

type nameLister func(ctx context.Context, hub connection) []string

// addCompletions completes members' and objects' names wherever a command's usage line or flags take one.
func addCompletions(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		addCompletions(cmd)
		switch {
		case cmd.ValidArgsFunction != nil:
		case strings.Contains(cmd.Use, "KIND/NAME"):
			cmd.ValidArgsFunction = firstArgument(complete(objectNames))
		case strings.Contains(cmd.Use, "job/NAME"):
			cmd.ValidArgsFunction = firstArgument(complete(owedJobNames))
		case slices.Contains([]string{"drain", "uncordon", "pause", "resume", "unjoin"}, cmd.Name()):
			cmd.ValidArgsFunction = firstArgument(complete(memberNames))
		}
		for _, flag := range []string{"member", "from", "drain"} {
			if cmd.Flags().Lookup(flag) != nil {
				cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete(memberNames)))
			}
		}
	}
}

func firstArgument(completion cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completion(cmd, args, typed)
	}
}

func complete(list nameLister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		cmd.SetContext(ctx)
		value := func(flag string) string {
			text, _ := cmd.Flags().GetString(flag) // A command may lack it.
			return text
		}
		flags := &clientFlags{cmd: cmd, kubeconfig: value("kubeconfig")}
		flags.overrides.CurrentContext, flags.overrides.Context.Namespace = value("context"), value("namespace")

		hub, err := flags.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return slices.DeleteFunc(list(ctx, hub), func(name string) bool { return !strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveNoFileComp
	}
}

func memberNames(ctx context.Context, hub connection) []string {
	return hub.Names(ctx, corev1alpha1.Kind("FederatedCluster"), "")
}

// rolloutNames offers each rollout's policy, and the objects in its unit if the user may see which those are.
func rolloutNames(ctx context.Context, hub connection) (names []string) {
	contents, _ := snapshot.Load(ctx, hub, hub.namespace, &corev1alpha1.FederatedObjectList{}) // Without them, the policies are left.
	for ref, federated := range contents.Objects {
		if _, staged := resource.UnitOf(federated); staged {
			names = append(names, ref.KindName())
		}
	}
	for _, found := range rollout.List(ctx, hub, hub.namespace) {
		names = append(names, found.Argument(), found.Policy.Argument())
	}
	slices.Sort(names)
	return names
}

func objectNames(ctx context.Context, hub connection) (names []string) {
	contents, _ := snapshot.Load(ctx, hub, hub.namespace, &corev1alpha1.FederatedObjectList{}) // Without them, nothing is offered.
	for ref := range contents.Objects {
		names = append(names, ref.KindName())
	}
	slices.Sort(names)
	return names
}
