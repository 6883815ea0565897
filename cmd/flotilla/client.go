package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
)

const adminKubeconfig = "admin.kubeconfig"

// clientFlags say which hub a command talks to.
type clientFlags struct {
	cmd        *cobra.Command
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

// addClientFlags gives cmd --kubeconfig, --context and --namespace.
func addClientFlags(cmd *cobra.Command) *clientFlags {
	f := &clientFlags{cmd: cmd}
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the hub's kubeconfig `file` (default the data directory's admin.kubeconfig, else as for kubectl)")
	cmd.Flags().StringVar(&f.overrides.CurrentContext, "context", "", "the kubeconfig context to use")
	cmd.Flags().StringVarP(&f.overrides.Context.Namespace, "namespace", "n", "", "the namespace (default the context's)")
	return f
}

// loader finds --kubeconfig, else the data directory's admin file, else what kubectl would.
func (f *clientFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// Moving old files about in ~/.kube is kubectl's business.
	rules.MigrationRules = nil
	rules.ExplicitPath = f.kubeconfig
	if dir, err := dataDir(f.cmd); err == nil && f.kubeconfig == "" {
		if _, err := os.Stat(filepath.Join(dir, adminKubeconfig)); !errors.Is(err, fs.ErrNotExist) {
			rules.ExplicitPath = filepath.Join(dir, adminKubeconfig)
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
		return nil, fmt.Errorf("read the hub's kubeconfig: %w\nCheck --kubeconfig and --context.", err)
	}
	config.QPS = -1
	config.WarningHandler = rest.NewWarningWriter(f.cmd.ErrOrStderr(), rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// namespace is -n, else the context's, else default.
func (f *clientFlags) namespace() (string, error) {
	namespace, _, err := f.loader().Namespace()
	return namespace, err
}

// client returns a client once it has seen that a hub answers.
func (f *clientFlags) client() (client.WithWatch, error) {
	config, err := f.restConfig()
	if err != nil {
		return nil, err
	}
	c, err := client.NewWithWatch(config, client.Options{Scheme: embed.Scheme()})
	if err != nil {
		return nil, fmt.Errorf("read the hub's kubeconfig: %w\nCheck --kubeconfig and --context.", err)
	}
	// Discovery takes no context, and Ctrl-C must not wait for it.
	answered := make(chan error, 1)
	go func() {
		_, err := c.RESTMapper().RESTMapping(corev1alpha1.Kind("FederatedCluster"))
		answered <- err
	}()
	select {
	case <-f.cmd.Context().Done():
		return nil, f.cmd.Context().Err()
	case err = <-answered:
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("%s is a Kubernetes cluster, but not a hub\nName the hub with --data-dir, --kubeconfig or --context.", config.Host)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the hub at %s: %w\nStart it with \"flotilla up\", or name another with --data-dir or --kubeconfig.", config.Host, err)
	}
	return c, nil
}
