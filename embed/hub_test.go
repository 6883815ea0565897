package embed_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func clientOf(t *testing.T, hub *embed.Hub) client.Client {
	t.Helper()
	c, err := client.New(hub.RESTConfig(), client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	return c
}

func TestHubsRunSideBySide(t *testing.T) {
	var (
		hubs     [2]*embed.Hub
		errs     [2]error
		starting sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	for i := range hubs {
		starting.Go(func() { hubs[i], errs[i] = embed.Start(ctx, embed.Options{Sandboxes: 1}) })
	}
	starting.Wait()
	cancel() // It bounded the start only.
	for i, hub := range hubs {
		require.NoError(t, errs[i])
		t.Cleanup(func() { assert.NoError(t, hub.Close()) })
	}

	first, second := clientOf(t, hubs[0]), clientOf(t, hubs[1])
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}
	require.NoError(t, first.Create(t.Context(), namespace))
	assert.True(t, apierrors.IsNotFound(second.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace)))

	require.NoError(t, hubs[0].Close())
	<-hubs[0].Done()
	require.NoError(t, hubs[0].Err())
	require.Error(t, hubs[0].StopSandbox(t.Context(), "member-1"))

	namespace = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}
	require.NoError(t, second.Create(t.Context(), namespace))
	assert.NoError(t, hubs[1].WaitDelivered(patiently(t), namespace, "member-1"))
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), fleet.Patience)
	t.Cleanup(cancel)
	return ctx
}

func widgets(versions ...string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "example.com", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Widget", Plural: "widgets"},
		},
	}
	for i, name := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
		})
	}
	return crd
}

func TestARestartUpgradesOnlyWhatChanged(t *testing.T) {
	var mu sync.Mutex
	var logged []string
	log := funcr.New(func(_, line string) {
		mu.Lock()
		defer mu.Unlock()
		logged = append(logged, line)
	}, funcr.Options{})
	f := fleet.Start(t, embed.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{widgets("v1")}, Logger: log})
	versions := func() map[string]string {
		var list apiextensionsv1.CustomResourceDefinitionList
		require.NoError(t, f.Client.List(t.Context(), &list))
		all := map[string]string{}
		for _, crd := range list.Items {
			all[crd.Name] = crd.ResourceVersion
		}
		delete(all, widgets().Name)
		return all
	}
	crdsBefore := versions()
	assert.Len(t, crdsBefore, 29)
	fileBefore, err := os.Stat(f.Hub.Kubeconfig())
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), fileBefore.Mode().Perm())

	f.Options.CRDs = []*apiextensionsv1.CustomResourceDefinition{widgets("v1", "v2")}
	f.Restart(t)

	_, err = f.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: "example.com", Kind: "Widget"}, "v2")
	require.NoError(t, err, "the new version is served as soon as Start returns")
	assert.Equal(t, crdsBefore, versions())
	fileAfter, err := os.Stat(f.Hub.Kubeconfig())
	require.NoError(t, err)
	assert.Equal(t, fileBefore.ModTime(), fileAfter.ModTime(), "the kubeconfig was rewritten")

	lists, err := discovery.NewDiscoveryClientForConfigOrDie(f.Hub.RESTConfig()).ServerPreferredResources()
	require.NoError(t, err)
	scheme := embed.Scheme()
	for _, list := range lists {
		for _, resource := range list.APIResources {
			kind := schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind)
			assert.Equal(t, kind.Kind != "Widget", scheme.Recognizes(kind), "whether Scheme knows %s", kind)
		}
	}

	require.NoError(t, f.Hub.Close())
	mu.Lock()
	defer mu.Unlock()
	for _, line := range logged {
		assert.NotContains(t, line, `"error"=`, "a healthy start and stop log no error")
	}
}

func TestAFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	twin := widgets("v1")
	twin.Name, twin.Spec.Names.Plural = "gadgets.example.com", "gadgets"

	tests := map[string]struct {
		options embed.Options
		want    string
	}{
		"a port in use":          {embed.Options{Listen: taken.Addr().String()}, "address already in use"},
		"a gateway port in use":  {embed.Options{Gateway: taken.Addr().String(), DataDir: "hub"}, "--gateway"},
		"a CRD with no version":  {embed.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{widgets()}}, "install CRD widgets.example.com"},
		"two CRDs with one kind": {embed.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{widgets("v1"), twin}}, "already in use"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			temporary := t.TempDir()
			t.Setenv("TMPDIR", temporary)
			if tt.options.DataDir != "" {
				tt.options.DataDir = filepath.Join(temporary, tt.options.DataDir)
			}
			_, err := embed.Start(patiently(t), tt.options)
			require.ErrorContains(t, err, tt.want)
			assertEmpty(t, temporary)
		})
	}
}

func TestWaitDelivered(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	require.NoError(t, f.Hub.AddSandbox(patiently(t), "oslo", map[string]string{"region": "eu"}))
	f.Apply(t, "default", `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all}
spec: {schedulingMode: Duplicate}`)
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"}}
	require.NoError(t, f.Client.Create(t.Context(), settings))

	edit := func(policy, value string) {
		require.NoError(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(settings), settings))
		old := client.MergeFrom(settings.DeepCopy())
		settings.Labels, settings.Data = map[string]string{corev1alpha1.PropagationPolicyNameLabel: policy}, map[string]string{"value": value}
		require.NoError(t, f.Client.Patch(t.Context(), settings, old))
	}
	valueIn := func(member string) string {
		var copied corev1.ConfigMap
		require.NoError(t, f.Member(t, member).Get(t.Context(), client.ObjectKeyFromObject(settings), &copied))
		return copied.Data["value"]
	}
	givesUpSaying := func(want string, members ...string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			err := f.Hub.WaitDelivered(ctx, settings, members...)
			if err == nil {
				t.Errorf("the wait ended, and should have said %q", want)
				return
			}
			assert.ErrorIs(c, err, context.DeadlineExceeded)
			assert.ErrorContains(c, err, want)
		})
	}

	givesUpSaying("no policy")
	for _, value := range []string{"1", "2", "3"} {
		edit("all", value)
		require.NoError(t, f.Hub.WaitDelivered(patiently(t), settings))
		assert.Equal(t, value, valueIn("oslo"))
		assert.Equal(t, value, valueIn("member-1"))
	}
	givesUpSaying("not placed in lima", "lima")
	edit("mistyped", "3")
	givesUpSaying("mistyped")

	require.NoError(t, f.Hub.StopSandbox(patiently(t), "oslo"))
	edit("all", "4")
	require.NoError(t, f.Hub.WaitDelivered(patiently(t), settings, "member-1"))
	assert.Equal(t, "4", valueIn("member-1"))
	givesUpSaying("oslo", "oslo")
	require.NoError(t, f.Hub.ResumeSandbox(patiently(t), "oslo"))
	require.NoError(t, f.Hub.WaitDelivered(patiently(t), settings))
	assert.Equal(t, "4", valueIn("oslo"))

	t.Run("a kind that is never sent is refused at once", func(t *testing.T) {
		assert.ErrorContains(t, f.Hub.WaitDelivered(t.Context(), &corev1.Node{}), "no FederatedTypeConfig")
	})
	t.Run("adding a sandbox again adds to its labels", func(t *testing.T) {
		require.NoError(t, f.Hub.AddSandbox(patiently(t), "oslo", map[string]string{"tier": "prod"}))
		var member corev1alpha1.FederatedCluster
		require.NoError(t, f.Client.Get(t.Context(), client.ObjectKey{Name: "oslo"}, &member))
		assert.Subset(t, member.Labels, map[string]string{"region": "eu", "tier": "prod"})
	})
	t.Run("a sandbox under a member's name is refused and removed", func(t *testing.T) {
		f.Apply(t, "", `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: FederatedCluster
metadata: {name: lima}
spec: {connection: Agent}`)
		require.ErrorContains(t, f.Hub.AddSandbox(patiently(t), "lima", nil), infrav1.NameConflictReason)
		require.ErrorContains(t, f.Hub.StopSandbox(t.Context(), "lima"), "not a sandbox")
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.True(c, apierrors.IsNotFound(f.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "lima"}, &infrav1.KinkCluster{})))
		})
	})
}
