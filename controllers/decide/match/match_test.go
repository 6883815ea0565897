package match

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func terms(t *testing.T, text string) (parsed []corev1alpha1.ClusterSelectorTerm) {
	require.NoError(t, yaml.UnmarshalStrict([]byte("["+text+"]"), &parsed))
	return parsed
}

func labels(requirements string) string { return "{matchExpressions: [" + requirements + "]}" }
func fields(requirements string) string { return "{matchFields: [" + requirements + "]}" }

func TestTerms(t *testing.T) {
	oslo := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "oslo", Labels: map[string]string{"tier": "prod", "nodes": "12"}}}
	for _, tt := range []struct{ terms, want string }{
		{"", ""},
		{"{}", "cannot fit an empty term"},
		{labels(`{key: tier, operator: In, values: [dev, prod]}, {key: zone, operator: NotIn, values: [a]}, {key: nodes, operator: Gt, values: ["9"]}`), ""},
		{labels(`{key: tier, operator: NotIn, values: [prod]}`), "has tier=prod, policy wants tier not in (prod)"},
		{labels(`{key: zone, operator: In, values: [""]}`), "has no label zone, policy wants zone in ()"},
		{labels(`{key: tier, operator: DoesNotExist}`), "has tier=prod, policy wants no label tier"},
		{labels(`{key: nodes, operator: Lt, values: ["12"]}`), "has nodes=12, policy wants nodes below 12"},
		{labels(`{key: tier, operator: Gt, values: ["-1"]}`), "has tier=prod, policy wants tier above -1"},
		{fields(`{key: metadata.name, operator: NotIn, values: [oslo]}`), "is named oslo, policy wants metadata.name not in (oslo)"},
		{"{}, " + fields(`{key: metadata.name, operator: In, values: [oslo]}`), ""},
		{"{}, {}", "fits none of 2 affinity terms; for the first it cannot fit an empty term"},
		{labels(`{key: tier, operator: In}`) + ", " + labels(`{key: tier, operator: Exists}`),
			"a term is malformed: clusterAffinity[0].matchExpressions[0].values: Required value: In needs at least one value"},
	} {
		assert.Equal(t, tt.want, Terms(terms(t, tt.terms), oslo), tt.terms)
	}
	assert.Empty(t, Selector(map[string]string{"tier": "prod"}, oslo))
	assert.Equal(t, "has no label zone, policy wants zone=", Selector(map[string]string{"zone": ""}, oslo))
}

func TestValidate(t *testing.T) {
	for _, tt := range []struct{ term, want string }{
		{labels(`{key: a, operator: Exists, values: []}`), ""},
		{labels(`{key: a, operator: Exists, values: [b]}`), "t[0].matchExpressions[0].values"},
		{labels(`{key: "a b", operator: Exists}`), "t[0].matchExpressions[0].key"},
		{labels(`{key: a, operator: In, values: [ok, "not ok"]}`), "t[0].matchExpressions[0].values[1]"},
		{labels(`{key: a, operator: Gt, values: [many]}`), "t[0].matchExpressions[0].values[0]"},
		{labels(`{key: a, operator: Lt}`), "t[0].matchExpressions[0].values"},
		{labels(`{key: a, operator: Like}`), "t[0].matchExpressions[0].operator"},
		{fields(`{key: metadata.name, operator: In, values: [a, b]}`), "t[0].matchFields[0].values"},
		{fields(`{key: metadata.name, operator: Gt, values: [a]}`), "t[0].matchFields[0].operator"},
	} {
		var got string
		for _, err := range Validate(terms(t, tt.term), field.NewPath("t")) {
			got += err.Field
		}
		assert.Equal(t, tt.want, got, tt.term)
	}
}
