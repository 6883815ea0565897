package e2e

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/member/join"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// siteSpot is an app's namespace in a site, reached without the hub.
func (a app) siteSpot(site *joinSite) spot {
	direct, err := client.New(site.config, client.Options{Scheme: embed.Scheme()})
	require.NoError(a.t, err)
	return spot{a.t, direct, a.namespace}
}

func awaitSettings(s spot, value string) {
	s.t.Helper()
	awaitObject(s, "settings", func(c *assert.CollectT, settings *corev1.ConfigMap) { assert.Equal(c, value, settings.Data["value"]) })
}

// markMember gives a member a label and a taint, and returns the check that it is still that member, and Ready.
func (a app) markMember(name string) (isKept func() *corev1alpha1.FederatedCluster) {
	taints := []corev1.Taint{{Key: "small", Effect: corev1.TaintEffectPreferNoSchedule}}
	editObject(a.clusterWide(), name, func(cluster *corev1alpha1.FederatedCluster) {
		metav1.SetMetaDataLabel(&cluster.ObjectMeta, "region", "eu")
		cluster.Spec.Taints = taints
	})
	marked := joinAwait(a.t, a.fleet, name, corev1alpha1.ClusterReadyReason, "")
	return func() *corev1alpha1.FederatedCluster {
		a.t.Helper()
		now := joinAwait(a.t, a.fleet, name, corev1alpha1.ClusterReadyReason, "")
		assert.Equal(a.t, marked.UID, now.UID)
		assert.Equal(a.t, marked.Labels, now.Labels)
		require.Len(a.t, now.Spec.Taints, 1)
		assert.Equal(a.t, "small", now.Spec.Taints[0].Key)
		return now
	}
}

// standsFor checks that the hub ties a member to a site's cluster.
func standsFor(t *testing.T, cluster *corev1alpha1.FederatedCluster, site *joinSite) {
	t.Helper()
	id, err := access.ClusterID(t.Context(), site.kube)
	require.NoError(t, err)
	assert.Equal(t, id, cluster.Annotations[access.ClusterIDAnnotation])
}

func TestAClusterAtAMembersAddressGetsNothingUntilItReplacesTheOld(t *testing.T) {
	t.Parallel()
	old, rebuilt := newJoinSite(t), newJoinSite(t)
	f := fleet.Start(t, embed.Options{})
	a := newApp(t, f)
	joinCommand(t, f, "oslo", old.frontConfig()).Must(t)
	isKept := a.markMember("oslo")
	a.apply(appPolicy("Duplicate"), appConfigMap("settings", "first"))
	awaitSettings(a.siteSpot(old), "first")
	a.awaitAllPropagated()

	t.Log("the swap breaks no connection and no watch, and the new cluster takes any credentials")
	target, err := url.Parse(rebuilt.config.Host)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(rebuilt.config)
	require.NoError(t, err)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var writes atomic.Int64
	swapped := func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet {
			writes.Add(1)
		}
		r.Header.Del("Authorization")
		forward.ServeHTTP(w, r)
		return true
	}
	old.fault.Store(&swapped)
	assert.Error(t, f.Member(t, "oslo").Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "through-the-proxy"}}))
	a.apply(appConfigMap("settings", "second"), appConfigMap("added", "second"))
	joinAwait(t, f, "oslo", member.ReasonIdentityChanged, "flotilla join oslo --replace")
	editObject(a.clusterWide(), "oslo", func(cluster *corev1alpha1.FederatedCluster) { delete(cluster.Annotations, access.ClusterIDAnnotation) })
	awaitObject(a.clusterWide(), "oslo", func(c *assert.CollectT, cluster *corev1alpha1.FederatedCluster) {
		assert.NotEmpty(c, cluster.Annotations[access.ClusterIDAnnotation])
	})
	assert.Zero(t, writes.Load())

	t.Log("a mistake changes nothing")
	assert.Contains(t, joinCommand(t, f, "oslo", rebuilt.config).Fails(t), "flotilla join oslo --replace")
	assert.Contains(t, joinCommand(t, f, "olso", rebuilt.config).With("--replace").Fails(t), `there is no member "olso" to replace. Did you mean "oslo"?`)
	rebuilt.untouched(t)

	t.Log("a replacement that the hub cannot use is undone")
	old.breakWith(nil)
	rebuilt.breakWith(func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/healthz" && joinDown(w, r) })
	replace := joinCommand(t, f, "oslo", rebuilt.frontConfig()).With("--replace")
	assert.Contains(t, replace.Fails(t), "The join was undone")
	rebuilt.untouched(t)
	standsFor(t, isKept(), old)
	awaitSettings(a.siteSpot(old), "second")

	t.Log("one that is killed after the switch goes on across a restart, and the same command tidies up")
	reached, markReached := context.WithCancel(t.Context())
	defer markReached()
	rebuilt.breakWith(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/healthz" {
			return false
		}
		markReached()
		<-r.Context().Done()
		return true
	})
	killed := replace.Background(t)
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Error(c, reached.Err()) })
	killed.Kill()
	waiting := awaitObject[corev1alpha1.FederatedCluster](a.clusterWide(), "oslo")
	assert.False(t, waiting.IsReady())
	assert.Empty(t, waiting.Status.KnownRuns)
	require.NoError(t, f.Hub.Close())
	rebuilt.breakWith(nil)
	f.Restart(t)
	standsFor(t, isKept(), rebuilt)
	awaitSettings(a.siteSpot(rebuilt), "second")
	awaitObject[corev1.ConfigMap](a.siteSpot(rebuilt), "added")
	assert.Contains(t, replace.Must(t), "oslo is ready")
	_, secrets := joinRecords(t, f)
	assert.Len(t, secrets, 1, "the hub keeps no token for the old cluster")

	t.Log("the old cluster keeps its copies, and is free to join under another name")
	a.apply(appConfigMap("settings", "third"))
	awaitSettings(a.siteSpot(rebuilt), "third")
	awaitSettings(a.siteSpot(old), "second")
	joinCommand(t, f, "spare", old.config).Must(t)
	awaitSettings(a.siteSpot(old), "third")
	assert.Contains(t, joinCommand(t, f, "oslo", old.config).With("--replace").Fails(t), "already joined as spare")
	assert.Nil(t, isKept().Spec.Pause)
}

func TestAnAgentReplacesAMemberOnce(t *testing.T) {
	t.Parallel()
	ctx, first, second := t.Context(), newJoinSite(t), newJoinSite(t)
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	a := newApp(t, f)
	const name = "member-1"
	isKept := a.markMember(name)
	a.apply(appPolicy("Duplicate"), appConfigMap("settings", "first"))
	awaitSettings(a.in(1), "first")
	newFile := func() string {
		path := filepath.Join(t.TempDir(), "join.kubeconfig")
		result, err := joinCLI(t, f, "kubeconfig", "--join", "--replace", name).Run(ctx)
		require.NoError(t, err)
		assert.Contains(t, result.Stderr, "Warning: member-1 is ready")
		require.NoError(t, os.WriteFile(path, []byte(result.Stdout), 0o600))
		return path
	}
	agent := func(join string, site *joinSite) stock.Command {
		return joinCLI(t, f, "agent", "--join", join, "--member-kubeconfig", joinKubeconfig(t, site.config))
	}

	t.Log("a mistake changes nothing")
	assert.Contains(t, joinCLI(t, f, "kubeconfig", "--join", "--replace", "membr-1").Fails(t), `Did you mean "member-1"?`)
	assert.Contains(t, joinCLI(t, f, "kubeconfig", "--replace", name).Fails(t), "Add --join")
	used, spare := newFile(), newFile()
	assert.Contains(t, agent(used, first).With("--name", "other").Fails(t), "replaces member member-1, and cannot be used for other")
	token, err := access.ReadKubeconfig(used, "")
	require.NoError(t, err)
	_, csr := agentKey(t)
	_, err = agentAsk(ctx, token, enroll.RegisterPath, enroll.Request{Name: "other", CSR: csr})
	assert.True(t, apierrors.IsForbidden(err), err)
	first.untouched(t)

	t.Log("a sandbox gives way to an agent, and does not ask for the name back")
	running := agent(used, first).Background(t)
	awaitSettings(a.siteSpot(first), "first")
	replaced := isKept()
	standsFor(t, replaced, first)
	assert.False(t, health.IsSandbox(replaced) || replaced.Status.Simulated)
	assert.Zero(t, ptr.Deref(replaced.Status.Resources.SchedulableNodes, -1), "the sandbox's nodes are forgotten")
	awaitObject(spot{t, f.Client, metav1.NamespaceDefault}, name, func(c *assert.CollectT, sandbox *infrav1.KinkCluster) {
		assert.Equal(c, new(false), sandbox.Spec.Join)
	})

	t.Log("every kubeconfig from before is used up, but the agent goes on with its own")
	editObject(a.clusterWide(), name, func(cluster *corev1alpha1.FederatedCluster) {
		delete(cluster.Annotations, health.IncarnationAnnotation)
	})
	for _, file := range []string{used, spare} {
		assert.Contains(t, agent(file, second).Fails(t), "each replaces it only once")
	}
	second.untouched(t)
	require.NoError(t, running.Stop())
	running = agent(used, first).Background(t)
	require.NoError(t, running.AwaitOutput(ctx, "member-1 is connected"))
	assert.Equal(t, health.Incarnation(replaced), health.Incarnation(isKept()))

	t.Log("the next agent cuts it off, though its cluster was restored with the old identity")
	identity := awaitObject[corev1.Secret](spot{t, a.siteSpot(first).client, access.Namespace}, access.AgentName)
	identity.ObjectMeta = metav1.ObjectMeta{Namespace: access.Namespace, Name: access.AgentName}
	require.NoError(t, a.siteSpot(second).client.Create(ctx, access.NewNamespace()))
	require.NoError(t, a.siteSpot(second).client.Create(ctx, identity))
	successor := agent(newFile(), second).Background(t)
	require.NoError(t, running.Wait(ctx))
	assert.Contains(t, running.Stdout(), "The member has been replaced")
	assert.Contains(t, agent(used, first).Fails(t), "member member-1 has been replaced")
	assert.Contains(t, agent(filepath.Join(f.Options.DataDir, "join.kubeconfig"), first).Fails(t), "the name member-1 is taken")
	a.apply(appConfigMap("settings", "second"))
	awaitSettings(a.siteSpot(second), "second")
	standsFor(t, isKept(), second)

	t.Log("a direct join gives the member its earlier cluster back, and keeps a pause")
	joinCLI(t, f, "pause", name).Must(t)
	joined, err := joinCommand(t, f, name, first.config).With("--replace").Run(ctx)
	require.NoError(t, err)
	assert.Contains(t, joined.Stdout, "It is still paused")
	assert.Empty(t, joined.Stderr)
	require.NoError(t, successor.Wait(ctx))
	awaitAbsent[corev1.Secret](spot{t, a.siteSpot(first).client, access.Namespace}, access.AgentName)
	awaitSettings(a.siteSpot(first), "first")
	editObject(a.clusterWide(), name, func(cluster *corev1alpha1.FederatedCluster) { cluster.Spec.Pause = nil })
	awaitSettings(a.siteSpot(first), "second")
	direct := isKept()
	assert.Nil(t, direct.Spec.Pause, "the run in its claim is no other hub's")

	t.Log("the same cluster changes to an agent, and the hub keeps no credential for it")
	agent(newFile(), first).Background(t)
	awaitObject(a.clusterWide(), name, func(c *assert.CollectT, cluster *corev1alpha1.FederatedCluster) {
		assert.Equal(c, corev1alpha1.ConnectionAgent, cluster.Spec.Connection)
	})
	a.apply(appConfigMap("settings", "third"))
	awaitSettings(a.siteSpot(first), "third")
	assert.Equal(t, direct.Condition(corev1alpha1.ClusterReady), isKept().Condition(corev1alpha1.ClusterReady))
	_, secrets := joinRecords(t, f)
	assert.Empty(t, secrets)
}

func TestAnAgentOutlastsAReplacementThatIsUndone(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), newJoinSite(t)
	f := fleet.Start(t, embed.Options{UnreadyAfter: 2 * time.Second})
	a := newApp(t, f)
	inSite := spot{t, a.siteSpot(site).client, access.Namespace}
	account, _, _ := access.NewAccount()
	require.NoError(t, inSite.client.Create(ctx, access.NewNamespace()))
	require.NoError(t, inSite.client.Create(ctx, account))
	agent := joinCLI(t, f, "agent", "--join", filepath.Join(f.Options.DataDir, "join.kubeconfig"), "--name", "oslo", "--member-kubeconfig", joinKubeconfig(t, site.config)).Background(t)
	awaitObject(a.clusterWide(), "oslo", func(c *assert.CollectT, cluster *corev1alpha1.FederatedCluster) {
		assert.True(c, cluster.IsReady())
		assert.NotEmpty(c, cluster.Annotations[access.ClusterIDAnnotation])
	})
	replace := func() error {
		_, err := join.Join(ctx, join.Client{WithWatch: f.Client}, join.Request{Name: "oslo", Cluster: site.frontConfig(), Replace: true})
		return err
	}

	t.Log("the hub cannot dial the cluster, and the agent carries on")
	site.breakWith(func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/healthz" && joinDown(w, r) })
	require.ErrorContains(t, replace(), "The join was undone")
	a.apply(appPolicy("Duplicate"), appConfigMap("settings", "first"))
	awaitSettings(a.siteSpot(site), "first")
	assert.Equal(t, account.UID, awaitObject[corev1.ServiceAccount](inSite, access.AccountName).UID, "a new account would void the token of an agent's pod")

	t.Log("once the hub can, the agent stops")
	site.breakWith(nil)
	require.NoError(t, replace())
	require.NoError(t, agent.Wait(ctx))
	assert.Contains(t, agent.Stdout(), "The member has been replaced")
}
