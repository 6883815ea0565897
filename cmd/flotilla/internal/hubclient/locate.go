package hubclient

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

// probeTimeout bounds the question to a cluster of whether it is a hub.
const probeTimeout = 5 * time.Second

// Search is what the user has said about which hub a command is for.
type Search struct {
	// Kubeconfig, Context and Namespace are the flags of those names.
	Kubeconfig, Context, Namespace string
	// DataDir is empty if there is not even a default. Named says that the user chose it.
	DataDir string
	Named   bool
	// Unsure is told of a cluster that neither answers nor looks like a hub, and the search then passes over it.
	// If it is nil, such a cluster fails the search.
	Unsure func(error)
}

// Route is the way to one hub. Its current context leads there.
type Route struct {
	clientcmd.ClientConfig
	// DataDir is set if the hub was chosen by its data directory.
	DataDir string
}

// Find takes the first of: --kubeconfig, a named data directory, a KUBECONFIG that leads to a hub,
// the default data directory, and kubectl's other rules. A hub that is missing or down is never passed over.
func (s Search) Find(ctx context.Context) (*Route, error) {
	switch {
	case s.Kubeconfig != "":
		return s.likeKubectl(ctx)
	case s.Named:
		return s.inDataDir()
	}
	if route, err := s.exported(ctx); route != nil || err != nil {
		return route, err
	}
	if s.DataDir != "" && CheckDataDir(s.DataDir) == nil {
		return s.inDataDir()
	}
	// A KUBECONFIG has been asked already.
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return s.asWritten(loadingRules("")), nil
	}
	return s.likeKubectl(ctx)
}

// FindDataDir is Find for a command that reads the hub's files.
func (s Search) FindDataDir(ctx context.Context) (string, error) {
	if s.Named {
		return s.DataDir, nil
	}
	route, err := s.exported(ctx)
	if route == nil || err != nil {
		return s.DataDir, err
	}
	config, err := route.RawConfig()
	if err != nil {
		return "", err
	}
	_, hub := currentOf(&config)
	for _, dir := range []string{filepath.Dir(hub.LocationOfOrigin), s.DataDir} {
		own, err := clientcmd.LoadFromFile(filepath.Join(dir, kubeconfig.AdminFile))
		if _, noKeys := os.Stat(filepath.Join(dir, storage.Keys)); err == nil && noKeys == nil && sameAuthority(kubeconfig.HubCluster(own), hub) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("KUBECONFIG leads to the hub at %s, whose data is not in %s\nName the hub's data directory with --data-dir.", hub.Server, s.DataDir)
}

// CheckDataDir fails if no hub has been started in dir.
func CheckDataDir(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, kubeconfig.AdminFile)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no hub in %s\nStart one with \"flotilla up\", or correct --data-dir or FLOTILLA_DATA_DIR.", dir)
	}
	return nil
}

func loadingRules(file string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// The default rules would rename old files in ~/.kube.
	rules.MigrationRules, rules.ExplicitPath, rules.WarnIfAllMissing = nil, file, false
	return rules
}

func load(rules *clientcmd.ClientConfigLoadingRules) (*clientcmdapi.Config, error) {
	config, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("read the hub's kubeconfig: %w\nRepair it, or name another with --kubeconfig or --data-dir.", err)
	}
	return config, nil
}

func (s Search) overrides() *clientcmd.ConfigOverrides {
	return &clientcmd.ConfigOverrides{CurrentContext: s.Context, Context: clientcmdapi.Context{Namespace: s.Namespace}}
}

// asWritten goes where kubectl would, in a pod too, whether or not a hub is there.
func (s Search) asWritten(rules *clientcmd.ClientConfigLoadingRules) *Route {
	return &Route{ClientConfig: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, s.overrides())}
}

func (s Search) route(config *clientcmdapi.Config, rules *clientcmd.ClientConfigLoadingRules) *Route {
	return &Route{ClientConfig: clientcmd.NewNonInteractiveClientConfig(*config, s.Context, s.overrides(), rules)}
}

// inDataDir goes to the directory's own hub, wherever the current context has been pointed.
func (s Search) inDataDir() (*Route, error) {
	if err := CheckDataDir(s.DataDir); err != nil {
		return nil, err
	}
	rules := loadingRules(filepath.Join(s.DataDir, kubeconfig.AdminFile))
	config, err := load(rules)
	if err != nil {
		return nil, err
	}
	switch {
	case s.Context != "":
		if !leadsToOwnHub(config, s.Context) {
			return nil, fmt.Errorf("context %q does not lead to the hub in %s\nLeave out --context, or name its file with --kubeconfig.", s.Context, s.DataDir)
		}
	case leadsToOwnHub(config, config.CurrentContext):
		leaveProxy(config)
	default:
		useOwnHub(config)
	}
	route := s.route(config, rules)
	route.DataDir = s.DataDir
	return route, nil
}

// likeKubectl reads --kubeconfig, or else kubectl's default file.
func (s Search) likeKubectl(ctx context.Context) (*Route, error) {
	rules := loadingRules(s.Kubeconfig)
	config, err := load(rules)
	if err != nil {
		return nil, err
	}
	// Without a proxy to leave or a hub's entries to turn to, there is nothing to ask the current context's cluster.
	if s.Context != "" || (!isProxied(config) && kubeconfig.HubCluster(config) == nil) {
		return s.asWritten(rules), nil
	}
	if _, err := s.aimAtHub(ctx, config, rules); err != nil {
		return nil, err
	}
	return s.route(config, rules), nil
}

// exported returns nil unless KUBECONFIG leads to a hub.
func (s Search) exported(ctx context.Context) (*Route, error) {
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		return nil, nil
	}
	rules := loadingRules("")
	config, err := load(rules)
	if err != nil {
		return nil, err
	}
	var found bool
	if config.Contexts[s.Context] != nil {
		config.CurrentContext = s.Context
		found, err = s.currentIsHub(ctx, config, rules)
	} else {
		found, err = s.aimAtHub(ctx, config, rules)
	}
	if err != nil {
		return nil, err
	} else if found {
		return s.route(config, rules), nil
	}
	// kubectl skips a file that is missing, as after a hub's directory is moved or a demo ends.
	for _, file := range rules.Precedence {
		if filepath.Base(file) == kubeconfig.AdminFile && CheckDataDir(filepath.Dir(file)) != nil {
			return nil, fmt.Errorf("there is no hub in %s, where KUBECONFIG points\nStart one with \"flotilla up\", or correct or unset KUBECONFIG.", filepath.Dir(file))
		}
	}
	return nil, nil
}

// aimAtHub makes the current context lead to a hub: the one that it leads to or through, else the one whose
// administrator's entries config holds. It reports false if there is neither.
func (s Search) aimAtHub(ctx context.Context, config *clientcmdapi.Config, rules *clientcmd.ClientConfigLoadingRules) (bool, error) {
	found, err := s.currentIsHub(ctx, config, rules)
	switch {
	case found:
		leaveProxy(config)
	case err == nil && kubeconfig.HubCluster(config) != nil:
		useOwnHub(config)
		return true, nil
	}
	return found, err
}

// currentIsHub reports whether the current context leads to or through a hub, which may be down.
func (s Search) currentIsHub(ctx context.Context, config *clientcmdapi.Config, rules *clientcmd.ClientConfigLoadingRules) (bool, error) {
	current, cluster := currentOf(config)
	if cluster == nil {
		return false, nil
	}
	if isProxied(config) || leadsToOwnHub(config, config.CurrentContext) {
		return true, nil
	}
	client, err := clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err == nil {
		err = probe(ctx, client)
	}
	switch {
	case err == nil || apierrors.IsNotFound(err):
		return err == nil, nil
	case ctx.Err() != nil:
		return false, ctx.Err()
	case current.AuthInfo == kubeconfig.AdminUser || pki.IsGenerated(authorityOf(cluster)):
		return true, nil
	}
	err = fmt.Errorf("cannot tell whether context %q of %s leads to a hub: %w", config.CurrentContext, current.LocationOfOrigin, err)
	if s.Unsure == nil {
		return false, fmt.Errorf("%w\nName the hub with --data-dir, or switch to its context.", err)
	}
	s.Unsure(err)
	return false, nil
}

// probe fails with NotFound if the cluster is not a hub.
func probe(ctx context.Context, config *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return client.RESTClient().Get().AbsPath("/apis", corev1alpha1.SchemeGroupVersion.String()).Do(ctx).Error()
}
