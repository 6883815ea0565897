package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

func TestAWithdrawalThatWaitsDeletesAnyAccountButTheDefault(t *testing.T) {
	accounts := &corev1alpha1.FederatedTypeConfig{Spec: corev1alpha1.FederatedTypeConfigSpec{SourceType: corev1alpha1.APIResource{Version: "v1", Kind: "ServiceAccount", Scope: "Namespaced"}}}
	for name, want := range map[string]Action{"app": Delete, "default": Change} {
		federated := &corev1alpha1.FederatedObject{}
		federated.Namespace = "shop"
		federated.Spec.Template.Raw = []byte(`{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "` + name + `"}, "imagePullSecrets": [{"name": "registry"}]}`)
		delivery := decide.Delivery{Federated: federated, Type: accounts, Member: "oslo", HubID: "this-hub"}
		live, err := delivery.Copy(nil)
		require.NoError(t, err)

		effect := pendingRemoval(delivery, live)
		assert.Equal(t, want, effect.Action, name)
		assert.Contains(t, effect.Diff, "-- name: registry", name)
	}
}
