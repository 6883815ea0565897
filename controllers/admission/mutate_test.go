package admission

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestFinalizers(t *testing.T) {
	bound := configMap("BOUND", "")
	typeConfig, federated := core("FederatedTypeConfig", ""), core("FederatedObject", template)
	for name, tt := range map[string]struct {
		given             func(*testHub)
		object, old, want string
	}{
		"a bound source":                        {object: bound},
		"a source that an earlier release held": {object: bound, old: withMetadata(bound, "finalizers: ["+corev1alpha1.FederateFinalizer+"]")},
		"a namespace":                           {object: `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`},
		"a type config while starting":          {given: starting, object: typeConfig, want: kinds.Finalizer},
		"a terminating type config":             {object: typeConfig, old: withMetadata(typeConfig, terminating)},
		"a federated object by hand":            {object: federated, want: corev1alpha1.SyncFinalizer},
		"a terminating federated object":        {object: federated, old: withMetadata(federated, terminating)},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub()
			if tt.given != nil {
				tt.given(h)
			}
			admitted, _, _ := h.write(t, tt.object, tt.old)
			if tt.want == "" {
				assert.Empty(t, admitted.GetFinalizers())
			} else {
				assert.Equal(t, []string{tt.want}, admitted.GetFinalizers())
			}
		})
	}
}

func TestAnEditOfPlacementsRecordsWithdrawals(t *testing.T) {
	placed := func(clusters, more string) string {
		return core("FederatedObject", template+", placements: [{controller: mine, placement: ["+clusters+"]}], "+more)
	}
	const lima, both, osloWithdrawn = "{cluster: lima}", "{cluster: lima}, {cluster: oslo}", "withdrawn: [{cluster: oslo}]"
	for name, tt := range map[string]struct {
		old, object string
		want        []string
	}{
		"a member is dropped":              {placed(both, ""), placed(lima, ""), []string{"oslo"}},
		"a client omits the field":         {placed(lima, osloWithdrawn), placed(lima, ""), []string{"oslo"}},
		"a client cannot add to the field": {placed(lima, ""), placed(lima, osloWithdrawn), nil},
		"the member is placed again":       {placed(lima, osloWithdrawn), placed(both, osloWithdrawn), nil},
	} {
		t.Run(name, func(t *testing.T) {
			admitted, _, err := newHub().write(t, tt.object, tt.old)
			require.NoError(t, err)
			var withdrawn []string
			for _, entry := range resource.ListAt(admitted.Object, "spec", "withdrawn") {
				withdrawn = append(withdrawn, resource.StringAt(entry, "cluster"))
			}
			assert.Equal(t, tt.want, withdrawn)
		})
	}
}

func TestAnEditOfAGeneratedObjectKeepsTheHubsDecision(t *testing.T) {
	generated := func(spec string) string {
		return withMetadata(core("FederatedObject", template+", "+spec), "annotations: {flotilla.sh/source-uid: web}")
	}
	const scheduled, lost = "{controller: kubeadmiral.io/global-scheduler, placement: [{cluster: lima}]}", "lostBinding: {via: Label}"
	admitted, _, err := newHub().write(t, generated("placements: []"), generated("placements: ["+scheduled+", {controller: mine, placement: [{cluster: oslo}]}], "+lost))
	require.NoError(t, err)
	want, _, err := newHub().write(t, generated("placements: ["+scheduled+"], withdrawn: [{cluster: oslo}], "+lost), "")
	require.NoError(t, err)
	assert.Equal(t, want.Object["spec"], admitted.Object["spec"])
}

func TestOnlyTheHubsOwnRecordsGoWithoutManagedFields(t *testing.T) {
	manifest, h := withMetadata(core("FederatedObject", template), "managedFields: [{manager: someone}]"), newHub()
	admitted, _, _ := h.write(t, manifest, "")
	assert.Len(t, admitted.GetManagedFields(), 1)
	asHub(h)
	admitted, _, _ = h.write(t, manifest, "")
	assert.Empty(t, admitted.GetManagedFields())
}
