package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/storage"
)

const badKubeconfig = "read the hub's kubeconfig: %w\nCheck --kubeconfig and --context."

// clientFlags say which hub a command talks to.
type clientFlags struct {
	cmd        *cobra.Command
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	// quiet drops the hub's warnings.
	quiet bool
	// route is where the first search led, so that one command never speaks to two hubs.
	route *hubclient.Route
}

// addClientFlags gives cmd --kubeconfig, --context and --namespace.
func addClientFlags(cmd *cobra.Command) *clientFlags {
	f := &clientFlags{cmd: cmd}
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the hub's kubeconfig `file` (default a named data directory's, else $KUBECONFIG if it leads to a hub, else the default directory's)")
	cmd.Flags().StringVar(&f.overrides.CurrentContext, "context", "", "the kubeconfig context to use")
	cmd.Flags().StringVarP(&f.overrides.Context.Namespace, "namespace", "n", "", "the namespace (default the context's)")
	return f
}

// onlyNamespace is -n, for the commands that show every namespace without it.
func (f *clientFlags) onlyNamespace() string { return f.overrides.Context.Namespace }

// hubSearch says where the data directory is. A command that only reads passes over a cluster that may or may not be a hub.
func hubSearch(cmd *cobra.Command, onlyReads bool) (hubclient.Search, error) {
	dir, err := dataDir(cmd)
	search := hubclient.Search{DataDir: dir, Named: namedDataDir(cmd) != ""}
	if onlyReads {
		search.Unsure = func(why error) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Warning: %v. It is taken for a plain cluster.\n", why)
		}
	}
	return search, err
}

// hubDataDir returns the data directory of the hub that the other commands would reach.
func hubDataDir(cmd *cobra.Command, onlyReads bool) (string, error) {
	search, err := hubSearch(cmd, onlyReads)
	if err != nil {
		return "", err
	}
	return search.FindDataDir(cmd.Context())
}

// findHub sets f.route.
func (f *clientFlags) findHub() error {
	if f.route != nil {
		return nil
	}
	// Without a home directory, a kubeconfig may still lead to a hub.
	search, err := hubSearch(f.cmd, f.cmd.GroupID == seeGroup)
	if errors.Is(err, errEmptyDataDir) {
		return err
	}
	// --kubeconfig overrules the environment's directory, but does not excuse a mistyped flag.
	if f.cmd.Flag("data-dir").Changed {
		if err := hubclient.CheckDataDir(search.DataDir); err != nil {
			return err
		}
	}
	search.Kubeconfig, search.Context, search.Namespace = f.kubeconfig, f.overrides.CurrentContext, f.overrides.Context.Namespace
	f.route, err = search.Find(f.cmd.Context())
	return err
}

// restConfig has no rate limit, and prints the hub's warnings as kubectl does.
func (f *clientFlags) restConfig() (*rest.Config, error) {
	if err := f.findHub(); err != nil {
		return nil, err
	}
	config, err := f.route.ClientConfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no hub is configured\nStart one with \"flotilla up\", or name one with --data-dir or --kubeconfig.")
	} else if err != nil {
		return nil, fmt.Errorf(badKubeconfig, err)
	}
	config.QPS = -1
	config.WarningHandler = rest.NewWarningWriter(f.cmd.ErrOrStderr(), rest.WarningWriterOptions{Deduplicate: true})
	if f.quiet {
		config.WarningHandler = rest.NoWarnings{}
	}
	return config, nil
}

// connection is a hub that has answered.
type connection struct {
	*hubclient.Client
	// namespace is -n, else the context's, else default.
	namespace string
}

// connected makes a command's RunE from a function that needs the hub.
func (f *clientFlags) connected(run func(ctx context.Context, hub connection, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		hub, err := f.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), hub, args)
	}
}

// connect checks that a hub answers.
func (f *clientFlags) connect() (hub connection, err error) {
	config, err := f.restConfig()
	if err != nil {
		return hub, err
	}
	if hub.Client, err = hubclient.New(config); err == nil {
		hub.namespace, _, err = f.route.Namespace()
	}
	if err != nil {
		return hub, fmt.Errorf(badKubeconfig, err)
	}
	// Discovery takes no context, and Ctrl-C must not wait for it.
	answered := make(chan error, 1)
	go func() {
		_, err := hub.RESTMapper().RESTMapping(corev1alpha1.Kind("FederatedCluster"))
		answered <- err
	}()
	select {
	case <-f.cmd.Context().Done():
		return hub, f.cmd.Context().Err()
	case err = <-answered:
	}
	if meta.IsNoMatchError(err) {
		return hub, fmt.Errorf("%s is a Kubernetes cluster, but not a hub\nName the hub with --data-dir, --kubeconfig or --context.", config.Host)
	} else if err != nil {
		return hub, fmt.Errorf("cannot use the hub at %s: %w\nStart it with \"flotilla up\", or name another with --data-dir or --kubeconfig.", config.Host, err)
	}
	// A copied directory has the address and the keys of the original.
	if dir := f.route.DataDir; dir != "" && storage.Stopped(dir) {
		return hub, fmt.Errorf("the hub in %s is not running, and another answers at its address, %s\nStart it with \"flotilla up\", or name the other with --data-dir or --kubeconfig.", dir, config.Host)
	}
	return hub, nil
}
