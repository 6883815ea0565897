package view

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

func parse[T any](t *testing.T, text string) *T {
	object := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

// nothingElse is a hub that holds no more than was loaded from it.
type nothingElse struct{ client.Reader }

func (nothingElse) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func TestAnObjectThatAwaitsItsDecisionIsBoundAsTheHubBindsIt(t *testing.T) {
	contents := snapshot.New()
	for _, object := range []client.Object{
		parse[corev1alpha1.FederatedTypeConfig](t, `{metadata: {name: deployments.apps}, spec: {sourceType: {group: apps, version: v1, kind: Deployment, scope: Namespaced}}}`),
		parse[corev1.Namespace](t, `{metadata: {name: shop, labels: {`+corev1alpha1.DefaultPropagationPolicyLabel+`: everywhere}}}`),
		parse[corev1alpha1.ClusterPropagationPolicy](t, `{metadata: {name: everywhere}}`),
	} {
		require.NoError(t, contents.Set(object, true))
	}
	source := parse[unstructured.Unstructured](t, `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: api}}`)

	e := state{overview.NewState(contents, overview.Polled{}, nil)}.explainUnpropagated(t.Context(), nothingElse{}, overview.Ref{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "api"}, source, nil)
	assert.Equal(t, []Note{{"Binding", []string{"ClusterPropagationPolicy everywhere is the default of namespace shop."}}}, e.Notes)
}

func TestACopyThatAwaitsItsTurnSaysForWhat(t *testing.T) {
	federated := parse[corev1alpha1.FederatedObject](t, `{
		spec: {placements: [{controller: other, placement: [{cluster: oslo}]}]},
		status: {clusters: [{cluster: oslo, status: WaitingForTurn, message: It waits for job/migrate.}]}}`)
	o := &overview.Object{Federated: federated, Spec: &federated.Spec}
	assert.Equal(t, "placed by other; the member is catching up: It waits for job/migrate.", state{}.verdict(o, overview.Workload{}, "oslo").Why)
}
