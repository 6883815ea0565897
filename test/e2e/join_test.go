package e2e

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// A joinSite is a cluster that has not joined, behind a front that a test can break.
type joinSite struct {
	// config and kube go around the front.
	config *rest.Config
	kube   kubernetes.Interface
	front  *httptest.Server
	// fault, if set, may answer a request instead of the cluster.
	fault atomic.Pointer[func(http.ResponseWriter, *http.Request) (answered bool)]
}

// joinAdminToken is what the front takes for the administrator's certificate.
const joinAdminToken = "the-users-own-token"

func newJoinSite(t *testing.T) *joinSite {
	s := &joinSite{config: fleet.Bare(t)}
	s.kube = kubernetes.NewForConfigOrDie(s.config)
	target, err := url.Parse(s.config.Host)
	require.NoError(t, err)
	via := func(config *rest.Config) http.Handler {
		forward := httputil.NewSingleHostReverseProxy(target)
		forward.Transport, err = rest.TransportFor(config)
		require.NoError(t, err)
		forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
		return forward
	}
	asAdmin, asCaller := via(s.config), via(rest.AnonymousClientConfig(s.config))
	s.front = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := s.fault.Load(); fault != nil && (*fault)(w, r) {
			return
		}
		if r.Header.Get("Authorization") == "Bearer "+joinAdminToken {
			r.Header.Del("Authorization")
			asAdmin.ServeHTTP(w, r)
			return
		}
		asCaller.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { _ = s.front.Config.Close() })
	return s
}

// breakWith also drops the open connections. A nil fault mends the front.
func (s *joinSite) breakWith(fault func(http.ResponseWriter, *http.Request) bool) {
	if fault == nil {
		s.fault.Store(nil)
	} else {
		s.fault.Store(&fault)
	}
	s.front.CloseClientConnections()
}

func joinDown(w http.ResponseWriter, _ *http.Request) bool {
	http.Error(w, "the site is down", http.StatusBadGateway)
	return true
}

func (s *joinSite) frontConfig() *rest.Config {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.front.Certificate().Raw})
	return &rest.Config{Host: s.front.URL, BearerToken: joinAdminToken, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

// untouched checks that no hub's claim or rights are in the cluster.
func (s *joinSite) untouched(t *testing.T) {
	t.Helper()
	_, err := s.kube.CoreV1().Namespaces().Get(t.Context(), corev1alpha1.SystemNamespace, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "the system namespace: %v", err)
	_, err = s.kube.RbacV1().ClusterRoleBindings().Get(t.Context(), corev1alpha1.MemberClusterRoleName, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "the hub's binding: %v", err)
}

func joinKubeconfig(t *testing.T, config *rest.Config) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}},
		Contexts:  map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c"}},
	}, path))
	return path
}

func joinCLI(t *testing.T, f *fleet.Fleet, args ...string) stock.Command {
	return stock.Command{Program: fleet.Binary(t), Args: args, Env: []string{"FLOTILLA_DATA_DIR=" + filepath.Dir(f.Hub.Kubeconfig())}}
}

func joinCommand(t *testing.T, f *fleet.Fleet, name string, config *rest.Config) stock.Command {
	return joinCLI(t, f, "join", name, "--member-kubeconfig", joinKubeconfig(t, config))
}

func joinByHand(t *testing.T, f *fleet.Fleet, name string, config *rest.Config) {
	t.Helper()
	f.Apply(t, corev1alpha1.SystemNamespace, fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: %[1]s}
stringData: {certificate-authority-data: %[3]q, bootstrap-token-data: %[4]q, client-certificate-data: %[5]q, client-key-data: %[6]q}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: FederatedCluster
metadata: {name: %[1]s}
spec: {apiEndpoint: %[2]q, secretRef: {name: %[1]s}, useServiceAccount: true}
`, name, config.Host, config.CAData, config.BearerToken, config.CertData, config.KeyData))
}

// joinAwait returns the member once its Ready condition has that reason and text.
func joinAwait(t *testing.T, f *fleet.Fleet, name, reason, text string) *corev1alpha1.FederatedCluster {
	t.Helper()
	cluster := &corev1alpha1.FederatedCluster{}
	fleet.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Name: name}, cluster))
		ready := cluster.Condition(corev1alpha1.ClusterReady)
		require.NotNil(c, ready)
		assert.Equal(c, reason, ready.Reason, ready.Message)
		assert.Contains(c, ready.Message, text)
	})
	return cluster
}

// joinRecords names the members and the Secrets that the hub holds for them.
func joinRecords(t *testing.T, f *fleet.Fleet) (members, secrets []string) {
	var clusters corev1alpha1.FederatedClusterList
	require.NoError(t, f.Client.List(t.Context(), &clusters))
	for _, cluster := range clusters.Items {
		members = append(members, cluster.Name)
	}
	var stored corev1.SecretList
	require.NoError(t, f.Client.List(t.Context(), &stored, client.InNamespace(corev1alpha1.SystemNamespace)))
	for _, secret := range stored.Items {
		secrets = append(secrets, secret.Name)
	}
	return members, secrets
}

func TestJoinIsExclusiveRepeatableAndAllOrNothing(t *testing.T) {
	ctx := t.Context()
	oslo, lima := newJoinSite(t), newJoinSite(t)
	f, second := fleet.Start(t, embed.Options{}), fleet.Start(t, embed.Options{})
	only := func(want ...string) {
		t.Helper()
		members, secrets := joinRecords(t, f)
		assert.Equal(t, want, members)
		assert.Len(t, secrets, len(want))
	}
	hubCannotDial := func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/healthz" && joinDown(w, r) }

	t.Log("bad input leaves nothing")
	for refusal, command := range map[string]stock.Command{
		"cannot name a member":     joinCommand(t, f, "Oslo_1", oslo.config),
		"hub's own kubeconfig":     joinCommand(t, f, "hub", oslo.config),
		"Write it as key=value":    joinCommand(t, f, "oslo", oslo.config).With("--label", "eu"),
		"cannot read kubeconfig":   joinCLI(t, f, "join", "oslo", "--member-kubeconfig", filepath.Join(t.TempDir(), "absent")),
		"cannot reach the cluster": joinCommand(t, f, "oslo", &rest.Config{Host: "https://127.0.0.1:1", BearerToken: "x"}),
		"is the hub itself":        joinCommand(t, f, "oslo", f.Hub.RESTConfig()),
	} {
		assert.Contains(t, command.Fails(t), refusal)
	}
	oslo.breakWith(hubCannotDial)
	assert.Regexp(t, `(?s)the hub cannot use it.*the site is down.*undone`, joinCommand(t, f, "oslo", oslo.frontConfig()).Fails(t))
	only()
	oslo.untouched(t)

	t.Log("a join killed halfway completes")
	reached := make(chan struct{})
	oslo.breakWith(func(_ http.ResponseWriter, r *http.Request) bool {
		if filepath.Base(r.URL.Path) != "token" {
			return false
		}
		close(reached)
		_, _ = io.Copy(io.Discard, r.Body) // Only then is a dropped connection noticed.
		<-r.Context().Done()
		return true
	})
	join := joinCommand(t, f, "oslo", oslo.frontConfig())
	killed := join.Background(t)
	require.NoError(t, killed.Await(ctx, func(context.Context) error {
		select {
		case <-reached:
			return nil
		default:
			return assert.AnError
		}
	}))
	killed.Kill()
	oslo.breakWith(nil)
	assert.Contains(t, join.With("--label", "region=eu").Must(t), "oslo has joined")
	only("oslo")
	joined := joinAwait(t, f, "oslo", corev1alpha1.ClusterReadyReason, "")

	t.Log("a cluster has one name, and a name one cluster")
	assert.Contains(t, joinCommand(t, f, "twin", oslo.config).Fails(t), "already joined as oslo")
	assert.Contains(t, joinCommand(t, f, "oslo", lima.config).Fails(t), "the name oslo is taken")
	only("oslo")
	lima.untouched(t)

	t.Log("a second hub is refused, and takes nothing from the first")
	first := "belongs to the hub at " + f.Hub.Address()
	assert.Contains(t, joinCommand(t, second, "oslo", oslo.config).Fails(t), first)
	assert.Contains(t, joinCLI(t, second, "agent", "--name", "oslo", "--member-kubeconfig", joinKubeconfig(t, oslo.config),
		"--join", filepath.Join(second.Options.DataDir, "join.kubeconfig")).Fails(t), first)
	joinByHand(t, second, "oslo", oslo.config)
	assert.False(t, joinAwait(t, second, "oslo", corev1alpha1.ClusterUnjoinableReason, first).IsJoined())
	joinCLI(t, second, "unjoin", "oslo").Must(t)

	var system corev1.Namespace
	require.NoError(t, f.Member(t, "oslo").Get(ctx, client.ObjectKey{Name: corev1alpha1.SystemNamespace}, &system))
	assert.EqualValues(t, joined.UID, system.Annotations[corev1alpha1.FederatedClusterUIDAnnotation])

	t.Log("a new address is taken in place, and a bad one taken back")
	assert.Contains(t, joinCommand(t, f, "oslo", oslo.config).Must(t), "updated")
	oslo.breakWith(hubCannotDial)
	assert.Contains(t, joinCommand(t, f, "oslo", oslo.frontConfig()).Fails(t), "undone")
	now := joinAwait(t, f, "oslo", corev1alpha1.ClusterReadyReason, "")
	assert.Equal(t, oslo.config.Host, now.Spec.APIEndpoint)
	assert.Equal(t, joined.UID, now.UID)
	assert.Equal(t, "eu", now.Labels["region"])
	assert.Equal(t, joined.Condition(corev1alpha1.ClusterReady), now.Condition(corev1alpha1.ClusterReady))
	only("oslo")

	t.Log("an unjoin killed halfway completes, and the name can be used again")
	oslo.breakWith(nil)
	joinCommand(t, f, "oslo", oslo.frontConfig()).Must(t)
	var deleting atomic.Bool
	oslo.breakWith(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodDelete {
			return false
		}
		deleting.Store(true)
		_, _ = io.Copy(io.Discard, r.Body) // Only then is a dropped connection noticed.
		<-r.Context().Done()
		return true
	})
	killed = joinCLI(t, f, "unjoin", "oslo").Background(t)
	require.Eventually(t, deleting.Load, fleet.Patience, 10*time.Millisecond)
	killed.Kill()
	oslo.breakWith(nil)
	joinCLI(t, f, "unjoin", "oslo").Must(t)
	assert.Contains(t, joinCLI(t, f, "unjoin", "oslo").Must(t), "nothing to do")
	only()
	oslo.untouched(t)
	joinCommand(t, f, "oslo", lima.config).Must(t)
	joinCommand(t, second, "oslo", oslo.config).Must(t)
}
