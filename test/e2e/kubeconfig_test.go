package e2e

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// editKubeconfig writes a file as "kubectl config" does, and tries again if the hub has the lock.
func editKubeconfig(t *testing.T, path string, change func(*clientcmdapi.Config)) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		access := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
		config, err := access.GetStartingConfig()
		require.NoError(c, err)
		change(config)
		require.NoError(c, clientcmd.ModifyConfig(access, *config, false))
	})
}

// addSilentMember makes a member that never joins, since its Secret is missing.
func addSilentMember(t *testing.T, f *fleet.Fleet, name string) {
	f.Apply(t, "", `{"apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": "FederatedCluster", "metadata": {"name": "`+name+`"},
		"spec": {"apiEndpoint": "`+f.Hub.RESTConfig().Host+`", "secretRef": {"name": "absent"}}}`)
}

func TestAdminKubeconfigKeepsWhatItsUserChose(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{DataDir: t.TempDir()})
	path := f.Hub.Kubeconfig()
	awaitContext := func(name string, present bool) (config *clientcmdapi.Config) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			var err error
			config, err = clientcmd.LoadFromFile(path)
			require.NoError(c, err)
			assert.Equal(c, present, config.Contexts[name] != nil)
		})
		return config
	}
	addSilentMember(t, f, "edge-1")
	awaitContext("edge-1", true)
	editKubeconfig(t, path, func(c *clientcmdapi.Config) {
		c.CurrentContext, c.Contexts["edge-1"].Namespace = "edge-1", "kube-public"
		c.Contexts["mine"] = &clientcmdapi.Context{Cluster: "hub", AuthInfo: "flotilla-admin", Namespace: "shop"}
	})

	addSilentMember(t, f, "edge-2")
	config := awaitContext("edge-2", true)
	assert.Equal(t, "edge-1", config.CurrentContext)
	assert.Equal(t, "shop", config.Contexts["mine"].Namespace)

	t.Log("commands reach the hub, in the namespace that kubectl uses")
	assert.Contains(t, joinCLI(t, f, "rebalance", "configmap/absent").Fails(t), "kube-public/absent is not on the hub")
	printed, err := clientcmd.RESTConfigFromKubeConfig([]byte(joinCLI(t, f, "kubeconfig").Must(t)))
	require.NoError(t, err)
	assert.Equal(t, f.Hub.RESTConfig().Host, printed.Host)

	t.Log("unjoin tells a typo from a repeat")
	assert.Contains(t, joinCLI(t, f, "unjoin", "egde-1").Fails(t), `Did you mean "edge-1"?`)
	assert.Contains(t, joinCLI(t, f, "unjoin", "edge-3").Fails(t), "--ignore-not-found")
	assert.Contains(t, joinCLI(t, f, "unjoin", "edge-3", "--ignore-not-found").Must(t), "nothing to do")
	assert.Contains(t, joinCLI(t, f, "unjoin", "warehouse").Must(t), "nothing to do")
	joinCLI(t, f, "unjoin", "edge-1", "--force").Must(t)
	assert.Contains(t, joinCLI(t, f, "unjoin", "edge-1").Must(t), "nothing to do")
	joinCLI(t, f, "unjoin", "edge-2", "--force").Must(t)
	awaitContext("edge-2", false)

	t.Log("with its member gone, the current context leads kubectl nowhere, after a restart too")
	f.Restart(t)
	assert.Equal(t, "edge-1", awaitContext("mine", true).CurrentContext)
	current, err := clientcmd.BuildConfigFromFlags("", path)
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(current).CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
	joinCLI(t, f, "status").Must(t)
}

func TestCommandsReachTheHubThatTheUserMeans(t *testing.T) {
	t.Parallel()
	flotilla, home := upUser(t)
	usual := fleet.Start(t, embed.Options{DataDir: filepath.Join(home, ".local", "share", "flotilla")})
	addSilentMember(t, usual, "of-the-default")
	other := fleet.Start(t, embed.Options{DataDir: t.TempDir()})
	addSilentMember(t, other, "of-the-other")
	exporting := func(variable string, values ...string) stock.Command {
		command := flotilla
		command.Env = append(command.Env[:len(command.Env):len(command.Env)], variable+"="+strings.Join(values, string(os.PathListSeparator)))
		return command
	}
	save := func(text string) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	current := func(config *rest.Config) string {
		path := joinKubeconfig(t, config)
		editKubeconfig(t, path, func(c *clientcmdapi.Config) { c.CurrentContext = "c" })
		return path
	}
	admin, otherDir := other.Hub.Kubeconfig(), other.Options.DataDir
	plain, renamed := current(fleet.Bare(t)), current(other.Hub.RESTConfig())
	ofMember := save(flotilla.With("kubeconfig", "--data-dir", otherDir, "--member", "of-the-other").Must(t))
	broken := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	t.Cleanup(broken.Close)
	unclear := current(&rest.Config{Host: broken.URL, BearerToken: "token", TLSClientConfig: rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: broken.Certificate().Raw}),
	}})

	for name, tt := range map[string]struct {
		command stock.Command
		member  string
	}{
		"an exported hub":                    {exporting("KUBECONFIG", admin), "of-the-other"},
		"an exported hub under another name": {exporting("KUBECONFIG", renamed), "of-the-other"},
		"a member behind a hub":              {exporting("KUBECONFIG", ofMember), "of-the-other"},
		"a hub late in a list":               {exporting("KUBECONFIG", plain, admin), "of-the-other"},
		"a plain cluster":                    {exporting("KUBECONFIG", plain), "of-the-default"},
		"a named directory comes first":      {exporting("KUBECONFIG", admin).With("--data-dir", usual.Options.DataDir), "of-the-default"},
	} {
		assert.Equal(t, tt.member+"\n:4\n", tt.command.With("__complete", "unjoin", "").Must(t), name)
	}
	assert.Contains(t, exporting("KUBECONFIG", unclear).With("status").Must(t), "of-the-default")
	assert.Contains(t, exporting("KUBECONFIG", unclear).With("drain", "of-the-default").Fails(t), "cannot tell whether")

	t.Log("a directory with no hub leads nowhere")
	absent, archive := filepath.Join(home, "absent"), filepath.Join(t.TempDir(), "hub.tar.gz")
	exported := exporting("KUBECONFIG", admin)
	named := exported
	named.Env = append(named.Env, "FLOTILLA_DATA_DIR="+absent)
	for _, command := range []stock.Command{
		named.With("status"), named.With("backup", archive), exported.With("dashboard", "--data-dir", absent),
		exported.With("join", "oslo", "--member-kubeconfig", plain, "--data-dir", absent),
		exporting("KUBECONFIG", filepath.Join(absent, "admin.kubeconfig")).With("status"),
	} {
		assert.Contains(t, command.Fails(t), "there is no hub in "+absent)
	}
	assert.Contains(t, exported.With("status", "--data-dir", "").Fails(t), "--data-dir is empty")
	copied := t.TempDir()
	for _, file := range []string{"admin.kubeconfig", "lock"} {
		text, err := os.ReadFile(filepath.Join(otherDir, file))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(copied, file), text, 0o600))
	}
	assert.Contains(t, flotilla.With("status", "--data-dir", copied).Fails(t), "is not running")

	t.Log("backup takes the exported hub, or none")
	assert.Contains(t, exporting("KUBECONFIG", renamed).With("backup", archive).Fails(t), "whose data is not in")
	exported.With("backup", archive).Must(t)
	restored := filepath.Join(t.TempDir(), "restored")
	flotilla.With("restore", archive, "--data-dir", restored).Must(t)
	want, err := os.ReadFile(filepath.Join(otherDir, "pki", "ca.crt"))
	require.NoError(t, err)
	got, err := os.ReadFile(filepath.Join(restored, "pki", "ca.crt"))
	require.NoError(t, err)
	assert.Equal(t, want, got)

	t.Log("a hub that is down is not passed over")
	require.NoError(t, other.Hub.Close())
	for _, path := range []string{admin, renamed, ofMember} {
		assert.Contains(t, exporting("KUBECONFIG", path).With("status").Fails(t), "cannot use the hub at "+other.Hub.RESTConfig().Host)
	}
}
