package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
)

const badKubeconfig = "read the hub's kubeconfig: %w\nCheck --kubeconfig and --context."

// clientFlags say which hub a command talks to.
type clientFlags struct {
	cmd        *cobra.Command
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	// quiet drops the hub's warnings.
	quiet bool
}

// addClientFlags gives cmd --kubeconfig, --context and --namespace.
func addClientFlags(cmd *cobra.Command) *clientFlags {
	f := &clientFlags{cmd: cmd}
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the hub's kubeconfig `file` (default the data directory's admin.kubeconfig, else as for kubectl)")
	cmd.Flags().StringVar(&f.overrides.CurrentContext, "context", "", "the kubeconfig context to use")
	cmd.Flags().StringVarP(&f.overrides.Context.Namespace, "namespace", "n", "", "the namespace (default the context's)")
	return f
}

// onlyNamespace is -n, for the commands that show every namespace without it.
func (f *clientFlags) onlyNamespace() string { return f.overrides.Context.Namespace }

// loader finds --kubeconfig, else the data directory's admin file, else what kubectl would.
func (f *clientFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// The default rules would rename old files in ~/.kube.
	rules.MigrationRules = nil
	rules.ExplicitPath = f.kubeconfig
	if dir, err := dataDir(f.cmd); err == nil && f.kubeconfig == "" {
		if _, err := os.Stat(filepath.Join(dir, kubeconfig.AdminFile)); !errors.Is(err, fs.ErrNotExist) {
			rules.ExplicitPath = filepath.Join(dir, kubeconfig.AdminFile)
		}
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &f.overrides)
}

// restConfig has no rate limit, and prints the hub's warnings as kubectl does.
func (f *clientFlags) restConfig() (*rest.Config, error) {
	config, err := f.loader().ClientConfig()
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
		hub.namespace, _, err = f.loader().Namespace()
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
	return hub, nil
}
