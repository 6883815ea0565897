package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestARefusedWriteOfASandboxIsItsProblem(t *testing.T) {
	ctx, f := t.Context(), fleet.Start(t, embed.Options{})
	f.Apply(t, "", denialPolicy("freeze", `apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]`, "false", "frozen"))
	oslo := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "oslo"}
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, f.Client.Create(ctx, &corev1.Secret{ObjectMeta: oslo}, client.DryRunAll), "frozen")
	})
	problems := func(c *assert.CollectT) []corev1.Event {
		var events corev1.EventList
		require.NoError(c, f.Client.List(ctx, &events, client.HasLabels{resource.ProblemLabel}, client.MatchingFields{"involvedObject.kind": "KinkCluster"}))
		return events.Items
	}

	require.NoError(t, f.Client.Create(ctx, &infrav1.KinkCluster{ObjectMeta: oslo}))
	fleet.Eventually(t, func(c *assert.CollectT) {
		events := problems(c)
		require.Len(c, events, 1)
		assert.Equal(c, "ReconcileFailed", events[0].Reason)
		assert.Contains(c, events[0].Message, "frozen")
	})

	require.NoError(t, f.Client.Delete(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "freeze"}}))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, problems(c)) })
}
