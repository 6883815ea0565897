package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/cli-runtime/pkg/printers"
	cliresource "k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/plan"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan (-f FILE | -k DIRECTORY | --drain MEMBER)",
		Short: "Show what a change would do in each member, without making it",
		Long: `Prints what "kubectl apply" of the same files would create, change, move and
delete in each member, once every move has finished. Under a policy with a
rollout it also prints the order in which members would get the change. Nothing
is written.

The exit status is 0 for no change, 1 for changes and 2 for failure.`,
		Example: `  flotilla plan -f app/ -n shop
  helm template web ./web | flotilla plan -f -
  flotilla plan --delete -f policy.yaml
  flotilla plan --drain oslo`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{failureStatus: "2"},
	}
	flags, output := addClientFlags(cmd), addOutputFlag(cmd)
	// The hub would warn of each file alone. The plan tells the problems that remain after all of them.
	flags.quiet = true
	var files cliresource.FilenameOptions
	cmd.Flags().StringSliceVarP(&files.Filenames, "filename", "f", nil, "a `file` or directory of manifests, or - for standard input")
	cmd.Flags().StringVarP(&files.Kustomize, "kustomize", "k", "", "a kustomization `directory`")
	cmd.Flags().BoolVarP(&files.Recursive, "recursive", "R", false, "read the directories under those named too")
	serverSide := cmd.Flags().Bool("server-side", false, `merge as "kubectl apply --server-side" does`)
	force := cmd.Flags().Bool("force-conflicts", false, "with --server-side, take over the fields that others manage")
	deleting := cmd.Flags().Bool("delete", false, `plan "kubectl delete" of the files instead`)
	drained := cmd.Flags().String("drain", "", "plan the draining of this `member`")
	leaveData := cmd.Flags().Bool("leave-data", false, `with --drain, plan "flotilla drain --leave-data"`)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx := cmd.Context()
		if *leaveData && *drained == "" {
			return errors.New("--leave-data is about a drain\nGive --drain too.")
		}
		if *force && !*serverSide {
			return errors.New("--force-conflicts is about a server-side apply\nGive --server-side too.")
		}
		var manifests []*cliresource.Info
		if len(files.Filenames) > 0 || files.Kustomize != "" {
			if manifests, err = cliresource.NewLocalBuilder().Unstructured().FilenameParam(false, &files).Flatten().Do().Infos(); len(manifests) == 0 || err != nil {
				return cmp.Or(redact.Error(err), errors.New("the files hold no objects"))
			}
		} else if *drained == "" {
			return errors.New("there is nothing to plan\nGive -f, -k or --drain.")
		}
		for _, manifest := range manifests {
			object := manifest.Object.(*unstructured.Unstructured)
			for _, typo := range annotation.Typos(object.GroupVersionKind().GroupKind(), annotation.Of(object)) {
				fmt.Fprintln(cmd.ErrOrStderr(), printers.EscapeTerminal(fmt.Sprintf("Warning: %s: %s", describeManifest(manifest), typo)))
			}
		}
		hub, err := flags.connect()
		if err != nil {
			return err
		}
		kubectl := plan.Kubectl{Client: hub.Client, Namespace: hub.namespace, OnlyNamespace: flags.onlyNamespace() != "", ServerSide: *serverSide, ForceConflicts: *force}
		if kubectl.Contents, err = snapshot.LoadAll(ctx, hub); err != nil {
			return err
		}

		step := kubectl.Apply
		if *deleting {
			step = kubectl.Delete
		}
		result, err := plan.Make(ctx, kubectl.Contents, time.Now(), lookInMembers(ctx, hub), func() error {
			for _, manifest := range manifests {
				if err := step(ctx, manifest.Object.(*unstructured.Unstructured)); err != nil {
					return fmt.Errorf("%s: %w", describeManifest(manifest), err)
				}
			}
			return planDrain(ctx, hub, kubectl.Contents, *drained, *leaveData)
		})
		if err != nil {
			return err
		}
		if !*deleting {
			warnOfEmptyStages(cmd.ErrOrStderr(), kubectl.Contents, manifests)
		}
		err = output.print(cmd.OutOrStdout(), result, printers.EscapeTerminal(result.String()))
		if err == nil && result.Changes() {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

// warnOfEmptyStages gives admission's warnings about the policies among the manifests, for the fleet as they leave it.
func warnOfEmptyStages(to io.Writer, contents *snapshot.Contents, manifests []*cliresource.Info) {
	for _, manifest := range manifests {
		ref := resource.RefOf(manifest.Object.(*unstructured.Unstructured))
		policy := contents.PropagationPolicy(ref.Namespace, ref.Name)
		if policy == nil || ref.Group != corev1alpha1.GroupName || !strings.HasSuffix(ref.Kind, "PropagationPolicy") {
			continue
		}
		for _, text := range stages.Warnings(policy, contents.Clusters, field.NewPath("spec", "rollout")) {
			fmt.Fprintln(to, printers.EscapeTerminal(fmt.Sprintf("Warning: %s: %s", describeManifest(manifest), text)))
		}
	}
}

// describeManifest tells which of a file's objects is meant.
func describeManifest(manifest *cliresource.Info) string {
	return fmt.Sprintf("%s: %s %q", manifest.Source, manifest.Object.GetObjectKind().GroupVersionKind().Kind, manifest.Name)
}

func planDrain(ctx context.Context, hub connection, contents *snapshot.Contents, name string, leaveData bool) error {
	if name == "" {
		return nil
	}
	member, err := hub.FindMember(ctx, name)
	if err != nil {
		return err
	}
	markDrained(member, true, leaveData)
	return contents.Set(member, true)
}

// lookInMembers asks through the hub's proxy, and gives up on a member that does not answer.
func lookInMembers(ctx context.Context, hub connection) plan.Lookup {
	unreachable := sets.New[string]()
	return func(member string, config *corev1alpha1.FederatedTypeConfig, ref resource.Ref) *unstructured.Unstructured {
		remote, err := dynamic.NewForConfig(hub.MemberConfig(member))
		if err != nil || unreachable.Has(member) {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		live, err := remote.Resource(config.GVR()).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			unreachable.Insert(member)
		}
		if err != nil {
			return nil
		}
		return live
	}
}
