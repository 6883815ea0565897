package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/agent"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
)

func kubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig for the hub, for a member, or for joining",
		Example: `  flotilla kubeconfig > hub.kubeconfig
  flotilla kubeconfig --member edge-1 > edge-1.kubeconfig   # your credentials, through the hub
  flotilla kubeconfig --join --ttl 1h > site.kubeconfig     # for flotilla agent
  flotilla kubeconfig --join --replace edge-1 > site.kubeconfig   # for the agent of edge-1's new cluster`,
		Args: cobra.NoArgs,
	}
	name := cmd.Flags().String("member", "", "reach the member of this `name` through the hub")
	join := cmd.Flags().Bool("join", false, "make a new token that can register members and nothing else")
	replace := cmd.Flags().String("replace", "", "make that token good only for giving the member of this `name` a new cluster, once")
	ttl := cmd.Flags().Duration("ttl", enroll.DefaultTokenLife, "how long that token lasts")
	cmd.MarkFlagsMutuallyExclusive("member", "join")
	hub := addClientFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var config *clientcmdapi.Config
		switch {
		case cmd.Flags().Changed("ttl") && !*join:
			return errors.New("only a join token has a time to live\nAdd --join, or leave out --ttl.")
		case cmd.Flags().Changed("replace") && !*join:
			return errors.New("only a join kubeconfig can replace a member\nAdd --join, or leave out --replace.")
		case cmd.Flags().Changed("replace"):
			config, err = hub.joinConfig(*ttl, replace)
		case *join:
			config, err = hub.joinConfig(*ttl, nil)
		case cmd.Flags().Changed("member"):
			config, err = hub.memberConfig(*name)
		default:
			config, err = hub.ownConfig()
		}
		if err != nil {
			return err
		}
		text, err := clientcmd.Write(*config)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}

func (f *clientFlags) ownConfig() (*clientcmdapi.Config, error) {
	if _, err := f.restConfig(); err != nil {
		return nil, err
	}
	config, err := f.route.RawConfig()
	if err != nil {
		return nil, err
	}
	if name := f.overrides.CurrentContext; name != "" {
		config.CurrentContext = name
	}
	// The file may be kubectl's own, with credentials for unrelated clusters.
	if err := clientcmdapi.MinifyConfig(&config); err != nil {
		return nil, err
	}
	return &config, clientcmdapi.FlattenConfig(&config)
}

func (f *clientFlags) memberConfig(name string) (*clientcmdapi.Config, error) {
	c, err := f.connect()
	if err != nil {
		return nil, err
	}
	// Someone who may use the proxy need not be allowed to read the member's record.
	if _, err := c.FindMember(f.cmd.Context(), name); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	config, err := f.ownConfig()
	if err != nil {
		return nil, err
	}
	own, context := config.Contexts[config.CurrentContext], member.Context(name)
	cluster := config.Clusters[own.Cluster]
	cluster.Server = strings.TrimSuffix(cluster.Server, "/") + proxy.Path(name)
	config.Clusters = map[string]*clientcmdapi.Cluster{context: cluster}
	config.Contexts = map[string]*clientcmdapi.Context{context: {Cluster: context, AuthInfo: own.AuthInfo, Namespace: f.overrides.Context.Namespace}}
	config.CurrentContext = context
	return config, nil
}

// joinConfig takes the name of the member to replace, or nil.
func (f *clientFlags) joinConfig(ttl time.Duration, replace *string) (*clientcmdapi.Config, error) {
	if ttl < time.Second {
		return nil, errors.New("--ttl is out of range\nGive it 1s or more.")
	}
	hub, err := f.connect()
	if err != nil {
		return nil, err
	}
	config := hub.Config
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	if len(config.CAData) == 0 {
		return nil, errors.New("the hub's kubeconfig has no certificate authority, which an agent needs in order to trust the hub\nUse admin.kubeconfig.")
	}
	var replaced *corev1alpha1.FederatedCluster
	if replace != nil {
		if replaced, err = hub.FindMember(f.cmd.Context(), *replace); err != nil {
			return nil, err
		}
		if replaced.DeletionTimestamp != nil {
			return nil, fmt.Errorf("member %s is leaving, so it cannot be replaced\nFinish that with \"flotilla unjoin %[1]s\", and leave out --replace.", replaced.Name)
		}
	}
	token, err := enroll.NewToken(f.cmd.Context(), hub.Kube, ttl, replaced)
	if err != nil {
		return nil, err
	}

	address, notes := f.advertised(config), f.cmd.ErrOrStderr()
	if replaced != nil {
		fmt.Fprintf(notes, "The first agent to start with this kubeconfig makes its cluster the member %s. Until then nothing changes.\n", replaced.Name)
		if replaced.IsReady() {
			fmt.Fprintf(notes, "Warning: %s is ready. Its present cluster will be cut off, with its copies still running.\n", replaced.Name)
		}
	}
	fmt.Fprintf(notes, "The token lasts until %s. To revoke it:\n  kubectl -n kube-system delete secret %s\n", token.Expires.Format(time.RFC3339), token.Secret())
	if enroll.IsLoopback(address) {
		fmt.Fprintf(notes, "This kubeconfig names %s, which works only on the hub's machine.\nFor agents elsewhere, run the hub with --listen and --advertise.\n", address)
	}
	return token.Kubeconfig(address, config.CAData), nil
}

// advertised is the address at which members reach the hub. On the hub's own machine config
// may name loopback, so the hub's join kubeconfig is preferred if there is one.
func (f *clientFlags) advertised(config *rest.Config) string {
	dir, _ := dataDir(f.cmd)
	for _, dir := range []string{filepath.Dir(f.route.ConfigAccess().GetDefaultFilename()), dir} {
		if join, err := agent.ReadJoinKubeconfig(filepath.Join(dir, kubeconfig.JoinFile)); err == nil && string(join.CAData) == string(config.CAData) {
			return join.Host
		}
	}
	return config.Host
}
