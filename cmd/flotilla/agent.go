package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/agent"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
)

// agentFlags are shared by the agent and its manifest.
type agentFlags struct {
	join, name   string
	labels, hubs []string
	podTraffic   bool
}

func addAgentFlags(cmd *cobra.Command, joinDefault string) *agentFlags {
	f := &agentFlags{}
	cmd.Flags().StringVar(&f.join, "join", "", "the join kubeconfig `file`"+joinDefault)
	cmd.Flags().StringVar(&f.name, "name", "", "the member's name (default the one that --join replaces, else the name it joined under, else one made from the cluster's ID)")
	cmd.Flags().StringSliceVar(&f.labels, "label", nil, "a `key=value` label for a new member; may be repeated")
	cmd.Flags().StringSliceVar(&f.hubs, "hub", nil, "an `address` to try instead of the join kubeconfig's; repeat it for standby hubs")
	cmd.Flags().BoolVar(&f.podTraffic, "pod-traffic", false, "let the hub's gateway connect to the addresses in this cluster's EndpointSlices")
	return f
}

func (f *agentFlags) options() (options agent.Options, err error) {
	options = agent.Options{Name: f.name, PodTraffic: f.podTraffic}
	if f.name != "" {
		if err := member.ValidateName(f.name); err != nil {
			return options, err
		}
	}
	if options.Labels, err = parseLabels(f.labels); err != nil {
		return options, err
	}
	for _, address := range f.hubs {
		hub, err := agent.ParseHub(address)
		if err != nil {
			return options, err
		}
		options.Hubs = append(options.Hubs, hub)
	}
	if options.Join, err = agent.ReadJoinKubeconfig(f.join); err != nil {
		return options, err
	}
	file, err := agent.PortableJoinKubeconfig(f.join)
	if err != nil {
		return options, err
	}
	if replaced := enroll.ReplacedBy(file); replaced != "" {
		if f.name != "" && f.name != replaced {
			return options, enroll.OtherNameError(replaced, f.name)
		}
		options.Name, options.Replace = replaced, true
	}
	return options, nil
}

// args returns the flags as arguments for the agent in a pod, without --join.
func (f *agentFlags) args() (args []string) {
	if f.name != "" {
		args = append(args, "--name="+f.name)
	}
	for _, label := range f.labels {
		args = append(args, "--label="+label)
	}
	for _, hub := range f.hubs {
		args = append(args, "--hub="+hub)
	}
	if f.podTraffic {
		args = append(args, "--pod-traffic")
	}
	return args
}

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent --join FILE --name NAME",
		Short: "Join a cluster from its own side, and hold a tunnel to the hub",
		Long: `Run beside or inside a cluster that the hub cannot dial, until interrupted, unjoined or replaced.

The agent registers the cluster with the join kubeconfig, keeps its identity in a
Secret there, and holds a tunnel out to the hub, which stores no credential for the
cluster. It reconnects by itself and honours HTTPS_PROXY.`,
		Example: "  flotilla agent --join join.kubeconfig --name edge-1 --member-kubeconfig /etc/rancher/k3s/k3s.yaml",
		Args:    cobra.NoArgs,
	}
	flags := addAgentFlags(cmd, "")
	memberKubeconfig := cmd.Flags().String("member-kubeconfig", "", "an administrator's kubeconfig `file` for the cluster (default the pod's service account)")
	memberContext := cmd.Flags().String("member-context", "", "the context to use in that file (default its current one)")
	cmd.AddCommand(manifestCommand())

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.join == "" {
			return errors.New("the agent needs a join kubeconfig\nCopy join.kubeconfig from the hub's data directory, and name it with --join.")
		}
		options, err := flags.options()
		if err != nil {
			return err
		}
		if options.Cluster, err = agentCluster(*memberKubeconfig, *memberContext); err != nil {
			return err
		}
		options.Log = logr.FromContextOrDiscard(cmd.Context())
		options.Connected = func(name, hub string) {
			fmt.Fprintf(cmd.OutOrStdout(), "%s is connected to the hub at %s\n", name, hub)
		}
		if err = agent.Run(cmd.Context(), options); errors.Is(err, agent.ErrUnjoined) {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The member has been unjoined, so the agent stops.")
		} else if errors.Is(err, agent.ErrReplaced) {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The member has been replaced, so the agent stops.")
		}
		return err
	}
	return cmd
}

func agentCluster(path, context string) (*rest.Config, error) {
	if path != "" {
		return access.ReadKubeconfig(path, context)
	}
	config, err := rest.InClusterConfig()
	if context != "" || errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("the agent has no kubeconfig for its cluster\nName one with --member-kubeconfig, or run the agent in a pod with \"flotilla agent manifest\".")
	}
	return config, err
}

func manifestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "manifest --image IMAGE",
		Short:   "Print the objects that run an agent inside its cluster",
		Long:    "Print the objects that run an agent inside its cluster. They include the join token.",
		Example: "  flotilla agent manifest --image registry.example.com/flotilla:1 --name edge-1 | kubectl --context plant apply -f -",
		Args:    cobra.NoArgs,
	}
	flags := addAgentFlags(cmd, " (default the data directory's)")
	image := cmd.Flags().String("image", "", "an `image` whose entrypoint is flotilla")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := reference.ParseNormalizedNamed(*image); err != nil {
			return fmt.Errorf("%q is not an image\nBuild one with flotilla's Dockerfile, and name it with --image.", *image)
		}
		if flags.join == "" {
			dir, err := hubDataDir(cmd, false)
			if err != nil {
				return err
			}
			flags.join = filepath.Join(dir, kubeconfig.JoinFile)
		}
		options, err := flags.options()
		if err != nil {
			return err
		}
		hubs := options.Hubs
		if len(hubs) == 0 {
			hubs = []string{options.Join.Host}
		}
		if !slices.ContainsFunc(hubs, func(hub string) bool { return !enroll.IsLoopback(hub) }) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Warning: a pod cannot reach the hub at %s. Give another address with --hub.\n", strings.Join(hubs, " or "))
		}
		file, err := agent.PortableJoinKubeconfig(flags.join)
		if err != nil {
			return err
		}
		text, err := clientcmd.Write(*file)
		if err != nil {
			return err
		}
		printer := &printers.YAMLPrinter{}
		for _, object := range agent.Manifest(*image, text, flags.args()) {
			if err := printer.PrintObj(object, cmd.OutOrStdout()); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
