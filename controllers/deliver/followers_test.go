package deliver

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// follower stores the federated object of a cluster-scoped source that follows another to oslo, and returns how to read its state there.
func (f *testFleet) follower(name, template string) func() CopyState {
	f.Create(fmt.Sprintf(`{kind: ClusterFederatedObject, metadata: {name: %s, annotations: {%s: uid}},
		spec: {placements: [{controller: %s, placement: [{cluster: oslo}]}], template: %s}}`,
		name, corev1alpha1.SourceUIDAnnotation, corev1alpha1.FollowerController, template))
	memory.Pass(time.Minute)
	return func() CopyState {
		federated := f.Catalog.FederatedNamed("", name)
		return f.deliverer.State("oslo", resource.SourceRef(federated), federated)
	}
}

func TestAPartOfAnAggregatedRoleWidensNoRoleOfTheMembersOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		theirs := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "auditor"}, AggregationRule: &rbacv1.AggregationRule{
			ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"part": "audit"}}},
		}}
		roles := oslo.Kube.RbacV1().ClusterRoles()
		_, err := roles.Create(t.Context(), theirs, metav1.CreateOptions{})
		require.NoError(t, err)
		const role = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s, labels: {part: %[1]s}}}`
		widening, harmless := f.follower("audit", fmt.Sprintf(role, "audit")), f.follower("other", fmt.Sprintf(role, "other"))

		assert.True(t, harmless().Current())
		assert.Contains(t, widening().Message, "add its rules to ClusterRole auditor")
		_, err = roles.Get(t.Context(), "audit", metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err), err)

		require.NoError(t, roles.Delete(t.Context(), theirs.Name, metav1.DeleteOptions{}))
		memory.Pass(2 * ownRolePoll)
		assert.True(t, widening().Current())
	})
}

func TestAMembersOwnCRDIsNotReadAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "herds.farm.example"
		const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ` + name + `}}`
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		oslo.Create(crd)
		state := f.follower("herds", crd)
		require.Contains(t, state().Message, "the member's own")

		var reads atomic.Int64
		oslo.Intercept(func(r memory.Request) error {
			if r.Name == name {
				reads.Add(1)
			}
			return nil
		})
		memory.Pass(10 * ownCRDPoll)
		assert.Zero(t, reads.Load())

		memory.Delete[apiextensionsv1.CustomResourceDefinition](oslo, name)
		f.apiChanges.Add(1)
		memory.Pass(2 * ownCRDPoll)
		assert.NotNil(t, memory.Get[apiextensionsv1.CustomResourceDefinition](oslo, name), "the hub's takes its place")
	})
}

func TestAMemberThatLacksABuiltInKindIsNotToldToInstallACRD(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		f.members["oslo"].Intercept(func(r memory.Request) error {
			if r.Resource == "endpointslices" {
				return apierrors.NewNotFound(schema.GroupResource{Resource: r.Resource}, "")
			}
			return nil
		})
		f.place("discovery.k8s.io/v1", "EndpointSlice", "vault")
		assert.Contains(t, f.state("oslo", "vault").Message, "does not serve endpointslices in discovery.k8s.io/v1. Upgrade the member's Kubernetes")
	})
}
