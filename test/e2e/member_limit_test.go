package e2e

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// A validating policy runs after the hub's own admission, so it refuses creates that have been given a place.
var refuseSomeMembers = denialPolicy("refuse", `apiGroups: [core.kubeadmiral.io], apiVersions: ["*"], operations: [CREATE], resources: [federatedclusters]`,
	"!object.metadata.name.startsWith('refused')", "refused by policy")

func TestTheMemberLimitHoldsUnderConcurrentCreates(t *testing.T) {
	ctx, f := t.Context(), fleet.Start(t, embed.Options{})
	// Without its Secret, a member is never dialled.
	spec := corev1alpha1.FederatedClusterSpec{APIEndpoint: f.Hub.RESTConfig().Host, SecretRef: corev1alpha1.LocalSecretReference{Name: "absent"}}
	create := func(name string, options ...client.CreateOption) error {
		return f.Client.Create(ctx, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, options...)
	}
	f.Apply(t, "", refuseSomeMembers)
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, create("refused", client.DryRunAll), "refused by policy")
	})
	for i := range 495 {
		require.NoError(t, create(fmt.Sprint("early-", i)))
	}

	for i := range 5 {
		require.NoError(t, create(fmt.Sprint("dry-", i), client.DryRunAll))
		require.ErrorContains(t, create(fmt.Sprint("refused-", i)), "refused by policy")
		require.True(t, apierrors.IsAlreadyExists(create(fmt.Sprint("early-", i))))
	}

	joinToken, err := clientcmd.BuildConfigFromFlags("", filepath.Join(f.Options.DataDir, "join.kubeconfig"))
	require.NoError(t, err)
	_, csr := agentKey(t)
	routes := []func(name string) error{
		func(name string) error { return create(name) },
		func(name string) error {
			return f.Client.Create(ctx, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{GenerateName: name}, Spec: spec})
		},
		func(name string) error {
			applied := fmt.Appendf(nil, `{"apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": "FederatedCluster", "metadata": {"name": %q}, "spec": {"connection": %q}}`,
				name, corev1alpha1.ConnectionAgent)
			return f.Client.Patch(ctx, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}, client.RawPatch(types.ApplyPatchType, applied), client.FieldOwner("test"))
		},
		func(name string) error {
			_, err := agentAsk(ctx, joinToken, enroll.RegisterPath, enroll.Request{Name: name, CSR: csr, Cluster: access.Identity{ClusterID: name}})
			return err
		},
	}
	var creating sync.WaitGroup
	for i := range 16 {
		creating.Go(func() {
			if err := routes[i%len(routes)](fmt.Sprint("late-", i)); err != nil {
				assert.ErrorContains(t, err, "limit of 500 members")
			}
		})
	}
	creating.Wait()
	members, _ := joinRecords(t, f)
	require.Equal(t, 500, len(members))
	assert.ErrorContains(t, create("dry", client.DryRunAll), "limit of 500 members")

	require.NoError(t, f.Client.Delete(ctx, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "early-0"}}))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, create("successor")) })
}
