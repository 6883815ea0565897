package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestARefusedWriteOfAMemberIsItsProblem(t *testing.T) {
	ctx, site, f := t.Context(), newJoinSite(t), fleet.Start(t, embed.Options{})
	refuse := func(condition string) (allow func()) {
		f.Apply(t, "", denialPolicy("freeze", `apiGroups: [core.kubeadmiral.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [federatedclusters]`,
			"object.metadata.name != 'canary' && !("+condition+")", "frozen"))
		canary := func() error {
			return f.Client.Create(ctx, &corev1alpha1.FederatedCluster{
				ObjectMeta: metav1.ObjectMeta{Name: "canary"}, Spec: corev1alpha1.FederatedClusterSpec{Connection: corev1alpha1.ConnectionAgent},
			}, client.DryRunAll)
		}
		fleet.Eventually(t, func(c *assert.CollectT) { assert.ErrorContains(c, canary(), "frozen") })
		return func() {
			require.NoError(t, f.Client.Delete(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "freeze"}}))
			fleet.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, canary()) })
		}
	}
	hasProblems := func(reasons ...string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			var events corev1.EventList
			require.NoError(c, f.Client.List(ctx, &events, client.HasLabels{resource.ProblemLabel}, client.MatchingFields{"involvedObject.name": "oslo"}))
			var found []string
			for _, event := range events.Items {
				found = append(found, event.Reason)
				assert.Contains(c, event.Message, "frozen")
			}
			assert.Equal(c, reasons, found)
		})
	}

	allow := refuse("request.operation == 'UPDATE'")
	joinByHand(t, f, "oslo", site.config)
	hasProblems("UpdateFailed")
	allow()
	cluster := joinAwait(t, f, "oslo", corev1alpha1.ClusterReadyReason, "")
	hasProblems()

	allow = refuse("!has(object.metadata.finalizers)")
	require.NoError(t, f.Client.Delete(ctx, cluster))
	hasProblems("RemovalFailed")
	allow()
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.True(c, apierrors.IsNotFound(f.Client.Get(ctx, client.ObjectKeyFromObject(cluster), cluster)))
	})
	hasProblems()
}
