package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestADiffShowsThatASecretChangesAndNotHow(t *testing.T) {
	const secret = `apiVersion: v1, kind: Secret, `
	for place, fields := range map[string]string{
		"data":                         secret + `data: {key: VALUE}`,
		"stringData":                   secret + `stringData: {key: VALUE}`,
		"a misspelt field":             secret + `strngData: {key: VALUE}`,
		"data that is no map":          secret + `data: VALUE`,
		"a value that is no string":    secret + `data: {key: [VALUE]}`,
		"an annotation":                secret + `metadata: {annotations: {tool/original: 'packed:VALUE'}}`,
		"a label that repeats data":    secret + `metadata: {labels: {copy: VALUE}}, stringData: {key: VALUE}`,
		"a Secret in another resource": `kind: Bundle, metadata: {annotations: {tool/original: VALUE}}, spec: {items: [{` + secret + `data: {key: VALUE}}]}`,
	} {
		t.Run(place, func(t *testing.T) {
			before, after := objectWith(t, fields, "hunter2"), objectWith(t, fields, "hunter3")
			changed := diff(before, after)
			assert.Regexp(t, `(?s)\n-[^\n]*'\*\*\* \(before\)'.*\n\+[^\n]*'\*\*\* \(after\)'`, changed)
			assert.NotContains(t, changed+diff(nil, after)+diff(before, nil), "hunter")
			assert.Empty(t, diff(before, before))
			assert.Equal(t, objectWith(t, fields, "hunter2"), before, "the copy is left as it was")
		})
	}
}

func TestADiffShowsWhatIsNoSecret(t *testing.T) {
	for _, fields := range []string{
		`apiVersion: v1, kind: Secret, type: VALUE`,
		`apiVersion: v1, kind: Secret, metadata: {labels: {tier: VALUE}}, stringData: {key: other}`,
		`apiVersion: v1, kind: ConfigMap, metadata: {annotations: {note: VALUE}}`,
		`apiVersion: v1, kind: ConfigMap, data: {key: VALUE}`,
	} {
		assert.Contains(t, diff(nil, objectWith(t, fields, "plain")), ": plain\n", fields)
	}
}

func TestADiffCutsLongLines(t *testing.T) {
	long := strings.Repeat("é", 100_000)
	configMap := func(data, value string) *unstructured.Unstructured {
		return objectWith(t, `apiVersion: v1, kind: ConfigMap, data: {`+data+`}`, value)
	}
	beside := diff(configMap("a: "+long+", b: VALUE", "one"), configMap("a: "+long+", b: VALUE", "two"))
	assert.Regexp(t, `\n   a: é{194}\.\.\. \(99806 more characters, digest \w+\)\n-  b: one\n\+  b: two\n`, beside)

	lines := strings.Split(diff(configMap("a: VALUE", long+"1"), configMap("a: VALUE", long+"2")), "\n")
	before, after := lines[3], lines[4]
	assert.Regexp(t, `^-  a: é+\.\.\. \(96007 more characters`, before)
	assert.NotEqual(t, before[1:], after[1:], "the change is past the cut")
}

func objectWith(t *testing.T, fields, value string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(fields, "VALUE", value)+"}"), &object.Object))
	return object
}
