package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// upUser runs flotilla as someone with an empty home directory.
func upUser(t *testing.T) (flotilla stock.Command, home string) {
	home = t.TempDir()
	return stock.Command{Program: fleet.Binary(t), Env: []string{
		"HOME=" + home, "TMPDIR=" + home, "XDG_DATA_HOME=", "FLOTILLA_DATA_DIR=", "FLOTILLA_DATASTORE=", "KUBECONFIG=", "KUBERNETES_SERVICE_HOST=",
	}}, home
}

func upAwaitReady(t *testing.T, up stock.Command) *stock.Process {
	t.Helper()
	hub := up.Background(t)
	require.NoError(t, hub.AwaitOutput(t.Context(), "flotilla join NAME"))
	require.True(t, strings.HasPrefix(hub.Stdout(), "flotilla is ready"), hub.Stdout())
	return hub
}

func upStopQuietly(t *testing.T, hub *stock.Process) {
	t.Helper()
	began := time.Now()
	require.NoError(t, hub.Stop())
	t.Log("stopped in", time.Since(began))
	assert.NotRegexp(t, `level=(WARN|ERROR)|(?m)^[WEF]\d{4} |goroutine \d+`, hub.Stderr())
}

func TestUpRunsInAnAwkwardDirectory(t *testing.T) {
	flotilla, home := upUser(t)
	dir := filepath.Join(t.TempDir(), "it's a hub? #1 100%"+strings.Repeat(" x", 100))
	up := flotilla.With("up", "--listen", "127.0.0.1:0", "--sandbox", "1", "--data-dir", dir)
	hub := upAwaitReady(t, up)
	assert.Contains(t, hub.Stdout(), "works only on this machine")

	// The suggested line must work as pasted.
	_, after, _ := strings.Cut(hub.Stdout(), "export KUBECONFIG=")
	word, _, _ := strings.Cut(after, "\n")
	kubeconfig := stock.Command{Program: "sh", Args: []string{"-c", "printf %s " + word}}.Must(t)
	require.Equal(t, filepath.Join(dir, "admin.kubeconfig"), kubeconfig)
	for _, name := range []string{"admin.kubeconfig", "join.kubeconfig"} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm(), name)
	}

	nodes := func(context string) int {
		config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
			&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
		require.NoError(t, err)
		list, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		return len(list.Items)
	}
	assert.Zero(t, nodes(""))
	assert.Equal(t, 2, nodes("member-1"))

	printed, err := clientcmd.RESTConfigFromKubeConfig([]byte(flotilla.With("kubeconfig", "--data-dir", dir).Must(t)))
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(printed).CoreV1().Namespaces().Get(t.Context(), "kube-admiral-system", metav1.GetOptions{})
	require.NoError(t, err)

	// With the port taken too, it is the directory that the user must hear of.
	refusal := up.With("--listen", strings.TrimPrefix(printed.Host, "https://")).Fails(t)
	assert.Contains(t, refusal, fmt.Sprintf("%s is in use by another flotilla (pid %d)", dir, hub.Pid()))

	upStopQuietly(t, hub)
	hub = upAwaitReady(t, up)
	assert.Equal(t, 2, nodes("member-1"))
	upStopQuietly(t, hub)
	assert.NoDirExists(t, filepath.Join(home, ".kube"))
}

func TestUpStopsCleanlyAtAnyMomentOfItsStart(t *testing.T) {
	for _, milestone := range []string{"lock", "hub.db", "pki", "sandboxes"} {
		t.Run("once it has made "+milestone, func(t *testing.T) {
			flotilla, home := upUser(t)
			up := flotilla.With("up", "--listen", "127.0.0.1:0", "--sandbox", "1")
			hub := up.Background(t)
			require.Eventually(t, func() bool {
				_, err := os.Stat(filepath.Join(home, ".local", "share", "flotilla", milestone))
				return err == nil
			}, fleet.Patience, time.Millisecond)
			upStopQuietly(t, hub)
			upStopQuietly(t, upAwaitReady(t, up))
		})
	}
}

func TestUpRefusesBadInputAndMakesNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	// Permissions do not stop root, but a file in the path does.
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))

	tests := map[string]struct {
		args            []string
		problem, wayOut string
	}{
		"a port in use":           {[]string{"--listen", taken.Addr().String()}, "address already in use", "--listen"},
		"a gateway port in use":   {[]string{"--gateway", taken.Addr().String()}, "address already in use", "--gateway"},
		"an unwritable directory": {[]string{"--data-dir", filepath.Join(file, "hub")}, file, "--data-dir"},
		"too many sandboxes":      {[]string{"--sandbox", "65"}, "65", "64"},
		"a negative wait":         {[]string{"--failover-after", "-1s"}, "out of range", "--failover-after"},
		"a mistyped flag":         {[]string{"--sandboxes", "1"}, "--sandboxes", "flotilla up --help"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			flotilla, home := upUser(t)
			lines := strings.Split(strings.TrimSpace(flotilla.With("up", "--listen", "127.0.0.1:0").With(tt.args...).Fails(t)), "\n")
			require.Len(t, lines, 2)
			assert.Contains(t, lines[0], tt.problem)
			assert.Contains(t, lines[1], tt.wayOut)
			made, err := os.ReadDir(home)
			require.NoError(t, err)
			assert.Empty(t, made)
		})
	}
}

func TestCommandsSayWhenThereIsNoHub(t *testing.T) {
	flotilla, _ := upUser(t)
	assert.Contains(t, flotilla.With("kubeconfig").Fails(t), `Start one with "flotilla up"`)
	assert.Contains(t, flotilla.With("kubeconfig", "--kubeconfig", "no-such-file").Fails(t), "no-such-file")
}

func TestVersionNamesTheKubernetesThatTheHubReports(t *testing.T) {
	flotilla, _ := upUser(t)
	var printed struct{ Version, Kubernetes string }
	require.NoError(t, json.Unmarshal([]byte(flotilla.With("version", "-o", "json").Must(t)), &printed))
	served, err := kubernetes.NewForConfigOrDie(fleet.Shared(t).Hub.RESTConfig()).Discovery().ServerVersion()
	require.NoError(t, err)
	assert.Equal(t, served.GitVersion, printed.Kubernetes)
	assert.NotEmpty(t, printed.Version)
}

func TestDemo(t *testing.T) {
	t.Run("converges, and keeps the fleet on request", func(t *testing.T) {
		flotilla, home := upUser(t)
		demo := flotilla.With("demo", "--keep").Background(t)
		require.NoError(t, demo.AwaitOutput(context.Background(), "flotilla explain"), demo.Stdout())
		assert.Regexp(t, `(?s)member-1 +3/3.*member-3 +1/1.*member-1 +6/6.*from 6 pods.*all answered:\s+member-1 +0 from.*does not answer.*member-2 +8/8.*member-2 +4/4`, demo.Stdout())
		assert.Regexp(t, `(?s)Revision 2 failed in member-3\..*cannot pull image nginx:missing.*canary +member-3 +yes +nginx:1.29 +2/2 +0\s+`+
			`rest +member-1 +no +nginx:1.29 +6/6 +0\s+rest +member-2 +no +nginx:1.29 +4/4 +0\s+[1-9]\d* requests to the gateway meanwhile, all answered`, demo.Stdout())

		dirs, err := filepath.Glob(filepath.Join(home, "*"))
		require.NoError(t, err)
		require.Len(t, dirs, 1)
		config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dirs[0], "admin.kubeconfig"))
		require.NoError(t, err)
		_, err = kubernetes.NewForConfigOrDie(config).AppsV1().Deployments("shop").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(t, err)

		upStopQuietly(t, demo)
		assert.NoDirExists(t, dirs[0])
	})
	t.Run("fails if the fleet does not converge in time", func(t *testing.T) {
		flotilla, _ := upUser(t)
		// The hub takes longer than this to notice an outage.
		assert.Contains(t, flotilla.With("demo", "--timeout", "1s").Fails(t), "did not settle within 1s")
	})
}
