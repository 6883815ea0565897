package resource

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// parse reads YAML as the API machinery reads JSON, with whole numbers as int64.
func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	value := new(T)
	require.NoError(t, json.Unmarshal(raw, value))
	return value
}

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	return &unstructured.Unstructured{Object: *parse[map[string]any](t, text)}
}

func TestAFieldOfAnotherTypeReadsAsZero(t *testing.T) {
	source := object(t, `spec: {count: 3, text: a, object: {a: b}, list: [{a: b}, c, null], "null": null}`)
	type fields = map[string]any
	for path, want := range map[string]struct {
		count  int64
		text   string
		object fields
		list   []fields
	}{
		"count":  {count: 3},
		"text":   {text: "a"},
		"object": {object: fields{"a": "b"}},
		"list":   {list: []fields{{"a": "b"}}},
		"null":   {},
		"absent": {},
	} {
		assert.Equal(t, want.count, CountAt(source, "spec."+path), path)
		assert.Equal(t, want.text, StringAt(source.Object, "spec", path), path)
		assert.Equal(t, want.object, ObjectAt(source.Object, "spec", path), path)
		assert.Equal(t, want.list, ListAt(source.Object, "spec", path), path)
		assert.Nil(t, ValueAt(source.Object, "spec", path, "deeper"), path)
	}
}

func TestPodSelector(t *testing.T) {
	for selector, found := range map[string]bool{
		`{app: web}`:                true,
		`{matchLabels: {app: web}}`: true,
		`{matchExpressions: [{key: app, operator: In, values: [web]}]}`: true,
		`{matchExpressions: [{key: app, operator: Resembles}]}`:         false,
		`{matchLabels: [web]}`: false,
		`{}`:                   false,
		`null`:                 false,
		`app=web`:              false,
	} {
		selects, ok := PodSelector(object(t, "spec: {selector: "+selector+"}"), "spec.selector")
		assert.Equal(t, found, ok, selector)
		assert.Equal(t, found, selects.Matches(labels.Set{"app": "web"}), selector)
		assert.False(t, selects.Matches(labels.Set{"app": "db"}), selector)
	}
}
