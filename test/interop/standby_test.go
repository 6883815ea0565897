package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// A standbyHub is one of several that share a datastore.
type standbyHub struct {
	*stock.Process
	up      stock.Command
	address string
	kube    kubernetes.Interface
}

// standbyNew reaches the hub with credentials that another hub issued.
func standbyNew(t *testing.T, dir, url string, credentials *rest.Config) *standbyHub {
	port, err := stock.FreePort(nil)
	require.NoError(t, err)
	h := &standbyHub{address: fmt.Sprint("127.0.0.1:", port)}
	h.up = stock.Command{Program: fleet.Binary(t), Args: []string{"up", "--data-dir", dir, "--listen", h.address}, Env: []string{"FLOTILLA_DATASTORE=" + url}}
	config := rest.CopyConfig(credentials)
	config.Host = "https://" + h.address
	h.kube = kubernetes.NewForConfigOrDie(config)
	return h
}

func (h *standbyHub) standBy(t *testing.T) {
	h.Process = h.up.Background(t)
	diskAwaitLog(t, h.Process, "Standing by")
	_, err := net.Dial("tcp", h.address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED, "so that clients go on to the next address")
}

func standbyVersions(t *testing.T, kube kubernetes.Interface, version func(metav1.ObjectMeta) string) map[string]string {
	list, err := kube.CoreV1().ConfigMaps(ledgerNamespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	versions := map[string]string{}
	for _, item := range list.Items {
		if item.DeletionTimestamp == nil {
			versions[item.Name] = version(item.ObjectMeta)
		}
	}
	return versions
}

func TestStandbyHubsOnADatastore(t *testing.T) {
	for name, start := range datastoreServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // Much of it is waiting for leases.
			ctx, root, datastore := t.Context(), t.TempDir(), start(t)
			in := func(name ...string) string { return filepath.Join(root, filepath.Join(name...)) }
			uid := func(meta metav1.ObjectMeta) string { return string(meta.UID) }
			resourceVersion := func(meta metav1.ObjectMeta) string { return meta.ResourceVersion }

			// A hub on SQLite outgrows it.
			small := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
			member := stock.TestCluster(t, stock.ClusterOptions{})
			small.Join("oslo", member).Must(t)
			ledger := newLedger(t, small, 1)
			wait := ledger.write(ctx, small.Kube)
			ledger.await(t, 60)
			require.NoError(t, small.Stop())
			wait()
			require.NoError(t, small.Start(ctx))
			ledger.audit(t, small.Kube)
			ledger.converged(t, member)
			sources, copies := standbyVersions(t, small.Kube, uid), standbyVersions(t, member.Kube, resourceVersion)
			require.NoError(t, small.Stop())
			small.Flotilla("backup", in("hub.tar.gz")).Must(t)
			small.Flotilla("restore", in("hub.tar.gz"), "--data-dir", in("first"), "--datastore", datastore.url).Must(t)

			first, second := standbyNew(t, in("first"), datastore.url, small.Config), standbyNew(t, in("second"), datastore.url, small.Config)
			assert.Contains(t, first.up.With("--sandbox", "1").Fails(t), "sandbox")
			first.Process = first.up.Background(t)
			require.NoError(t, first.AwaitOutput(ctx, "flotilla is ready"))
			assert.Equal(t, sources, standbyVersions(t, first.kube, uid))
			require.NoError(t, first.AwaitOutput(ctx, "These members are paused, and get no writes: oslo."))
			resume := stock.Command{Program: fleet.Binary(t), Args: []string{"resume", "--all", "--data-dir", in("first")}}
			assert.Contains(t, resume.Must(t), "No copy will change there.")

			require.NoError(t, os.MkdirAll(in("second", "pki"), 0o700))
			assert.Contains(t, second.up.Fails(t), "belongs to hubs with other keys")
			require.NoError(t, os.RemoveAll(in("second", "pki")))
			require.NoError(t, os.CopyFS(in("second", "pki"), os.DirFS(in("first", "pki"))))
			second.standBy(t)

			datastore.stop()
			datastore.start()
			require.Eventually(t, func() bool { return diskWrite(ctx, first.kube, "after-restart", 1) == nil }, stock.Patience, 100*time.Millisecond)
			standbyAwaitDelivery(t, first.kube, member)
			assert.Equal(t, copies, standbyVersions(t, member.Kube, resourceVersion), "neither the move nor the restart rewrote a copy")
			assert.Empty(t, second.Stdout(), "the standby did not take over")

			wait = ledger.write(ctx, first.kube)
			ledger.await(t, 100)
			first.Kill()
			killed := time.Now()
			wait()
			require.NoError(t, second.AwaitOutput(ctx, "flotilla is ready"))
			t.Logf("the standby was ready %s after the kill", time.Since(killed).Round(100*time.Millisecond))
			assert.NotContains(t, second.Stdout(), "paused")
			ledger.audit(t, second.kube)
			ledger.converged(t, member)

			// A hub that was frozen while another took over stops when it wakes.
			first.standBy(t)
			datastore.duringAWrite(func() { require.NoError(t, second.Signal(syscall.SIGSTOP)) })
			require.NoError(t, first.AwaitOutput(ctx, "flotilla is ready"))
			require.NoError(t, second.Signal(syscall.SIGCONT))
			assert.ErrorContains(t, second.Wait(ctx), "exit status 1")
			assert.Contains(t, second.Stderr(), "lost the lease")
			ledger.audit(t, first.kube)

			second.standBy(t)
			assert.NoError(t, second.Stop(), "a standby stops cleanly")
			assert.NoError(t, first.Stop())
			assert.NotContains(t, first.Stdout()+first.Stderr()+second.Stderr(), "s3cret")
		})
	}
}

// standbyAwaitDelivery shows that the hub's controllers work, with a Secret so as to leave the ConfigMaps alone.
func standbyAwaitDelivery(t *testing.T, hub kubernetes.Interface, member *stock.Cluster) {
	_, err := hub.CoreV1().Secrets(ledgerNamespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "probe", Labels: map[string]string{"kubeadmiral.io/propagation-policy-name": "everywhere"}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NoError(t, member.APIServer.Await(t.Context(), func(ctx context.Context) error {
		_, err := member.Kube.CoreV1().Secrets(ledgerNamespace).Get(ctx, "probe", metav1.GetOptions{})
		return err
	}))
}
