package override

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	pod = "/spec/template/spec"
	web = pod + "/containers/0"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), value))
	return value
}

func deployment(t *testing.T) *unstructured.Unstructured {
	return parse[unstructured.Unstructured](t, `
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: web, labels: {app.kubernetes.io/name: web}}
spec:
  replicas: 9007199254740993
  template:
    spec:
      initContainers: [{name: setup, image: busybox}]
      containers:
      - name: web
        image: registry.example:5000/shop/web:v1
        args: [-v, --port=80, -v]
        env: [{name: MODE, value: test}]`)
}

func policy(t *testing.T, name, rules string) Policy {
	return Policy{Kind: "OverridePolicy", Name: name, Spec: parse[corev1alpha1.OverridePolicySpec](t, "overrideRules: ["+rules+"]")}
}

func oslo() *corev1alpha1.FederatedCluster {
	return &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "oslo", Labels: map[string]string{"tier": "prod"}}}
}

func valueAt(t *testing.T, object *unstructured.Unstructured, path string) string {
	text, err := json.Marshal(lookup(object.Object, path))
	require.NoError(t, err)
	return string(text)
}

func TestOverriders(t *testing.T) {
	digest := "sha256:" + strings.Repeat("ab", 32)
	tests := map[string]struct {
		overriders, path, want string
		note, err              string
	}{
		"an image's registry, in init containers too": {
			overriders: `image: [{operations: [{imageComponent: Registry, value: mirror.example}]}]`,
			path:       pod + "/initContainers/0/image", want: `"mirror.example/busybox"`,
		},
		"only named containers": {
			overriders: `image: [{containerNames: [web, other], operations: [{imageComponent: Tag, value: v2}]}]`,
			path:       pod + "/initContainers/0/image", want: `"busybox"`, note: `no container "other"`,
		},
		"every part of an image": {
			overriders: `image: [{containerNames: [web], operations: [{imageComponent: Registry, operator: delete}, {imageComponent: Repository, value: a/b},
				{imageComponent: Tag, operator: addIfAbsent, value: v9}, {imageComponent: Digest, operator: addIfAbsent, value: "` + digest + `"}]}]`,
			path: web + "/image", want: `"a/b:v1@` + digest + `"`,
		},
		"imagePath wins over names": {
			overriders: `image: [{imagePath: ` + web + `/image, containerNames: [setup], operations: [{imageComponent: Tag, operator: delete}]}]`,
			path:       web + "/image", want: `"registry.example:5000/shop/web"`,
		},
		"imagePath must lead to a string": {overriders: `image: [{imagePath: /spec/image, operations: []}]`, err: "no image at /spec/image"},
		"a tag must be valid":             {overriders: `image: [{operations: [{imageComponent: Tag, value: "v 2"}]}]`, err: "is not a tag"},
		"a digest must be valid":          {overriders: `image: [{operations: [{imageComponent: Digest, value: abc}]}]`, err: "is not a digest"},
		"an image needs a repository":     {overriders: `image: [{operations: [{imageComponent: Repository, operator: delete}]}]`, err: "no repository"},
		"command is overwritten by default": {
			overriders: `command: [{containerName: web, value: [serve]}]`, path: web + "/command", want: `["serve"]`,
		},
		"args lose every equal item, then gain one": {
			overriders: `args: [{containerName: web, operator: delete, value: [-v]}, {containerName: web, operator: append, value: [-q]}]`,
			path:       web + "/args", want: `["--port=80","-q"]`,
		},
		"addIfAbsent leaves a present variable": {
			overriders: `envs: [{containerName: web, operator: addIfAbsent, value: [{name: MODE, value: x}, {name: NEW, value: "1"}]}]`,
			path:       web + "/env", want: `[{"name":"MODE","value":"test"},{"name":"NEW","value":"1"}]`,
		},
		"overwrite adds no variable": {
			overriders: `envs: [{containerName: web, value: [{name: MODE, value: live}, {name: NEW}]}]`,
			path:       web + "/env", want: `[{"name":"MODE","value":"live"}]`, note: "no variable NEW",
		},
		"a variable is deleted by name": {
			overriders: `envs: [{containerName: web, operator: delete, value: [{name: MODE}]}]`, path: web + "/env", want: `[]`,
		},
		"the first annotation, with characters that a pointer escapes": {
			overriders: `annotations: [{operator: addIfAbsent, value: {a/b~c: x}}]`, path: "/metadata/annotations", want: `{"a/b~c":"x"}`,
		},
		"overwrite adds no label": {
			overriders: `labels: [{value: {app.kubernetes.io/name: shop, new: x}}]`,
			path:       "/metadata/labels", want: `{"app.kubernetes.io/name":"shop"}`, note: "no key new",
		},
		"the last label is deleted": {
			overriders: `labels: [{operator: delete, value: {app.kubernetes.io/name: "", other: ""}}]`, path: "/metadata/labels", want: `null`,
		},
		"jsonpatch runs last": {
			overriders: `jsonpatch: [{operator: add, path: ` + web + `/command/-, value: b}], command: [{containerName: web, value: [a]}]`,
			path:       web + "/command", want: `["a","b"]`,
		},
		"replace creates a missing key": {overriders: `jsonpatch: [{path: /spec/paused, value: true}]`, path: "/spec/paused", want: `true`},
		"large numbers survive":         {overriders: `jsonpatch: [{path: /spec/paused, value: true}]`, path: "/spec/replicas", want: `9007199254740993`},
		"replace in a list inserts nothing": {
			overriders: `jsonpatch: [{path: ` + web + `/args/0, value: -q}]`, path: web + "/args", want: `["-q","--port=80","-v"]`,
		},
		"finalizers start empty and hold no duplicates": {
			overriders: `jsonpatch: [{operator: add, path: /metadata/finalizers/-, value: a/b}, {operator: add, path: /metadata/finalizers/-, value: a/b}]`,
			path:       "/metadata/finalizers", want: `["a/b"]`,
		},
		"a missing parent": {
			overriders: `jsonpatch: [{path: /spec/paused, value: true}, {path: /spec/a/b, value: 1}]`,
			err:        "OverridePolicy p, overrideRules[0].overriders.jsonpatch[1]: cannot replace /spec/a/b: the object has no map or list at /spec/a",
		},
		"past the end of a list":  {overriders: `jsonpatch: [{path: ` + web + `/args/3, value: x}]`, err: "nothing there"},
		"a failed test":           {overriders: `jsonpatch: [{operator: test, path: /spec/replicas, value: 1}]`, err: "another value"},
		"a label that is no text": {overriders: `jsonpatch: [{path: /metadata/labels/n, value: 1}]`, err: "map of strings"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			object := deployment(t)
			result, err := Patches(object, []Policy{policy(t, "p", "{overriders: {"+strings.ReplaceAll(tt.overriders, "\t", " ")+"}}")}, oslo())
			require.Equal(t, deployment(t), object, "the template was changed")
			if tt.err != "" {
				require.ErrorContains(t, err, tt.err)
				return
			}
			require.NoError(t, err)
			require.NoError(t, Apply(object, result.Patches))
			assert.Equal(t, tt.want, valueAt(t, object, tt.path))
			assert.Equal(t, tt.note == "", len(result.Notes) == 0, result.Notes)
			assert.Contains(t, strings.Join(result.Notes, "\n"), tt.note)
		})
	}
}

func TestTargets(t *testing.T) {
	for target, want := range map[string]bool{
		`{}`:                       true,
		`{clusters: [lima, oslo]}`: true,
		`{clusters: [lima]}`:       false,
		`{clusters: [oslo], clusterSelector: {tier: dev}}`:                                                     false,
		`{clusterSelector: {tier: prod}, clusterAffinity: [{matchExpressions: [{key: a, operator: Exists}]}]}`: false,
		`{clusterAffinity: [{matchExpressions: [{key: tier, operator: Exists}]}]}`:                             true,
	} {
		rule := `{targetClusters: ` + target + `, overriders: {jsonpatch: [{path: /spec/replicas, value: 1}]}}`
		result, err := Patches(deployment(t), []Policy{policy(t, "p", rule)}, oslo())
		require.NoError(t, err)
		assert.Equal(t, want, len(result.Patches) == 1, target)
	}
}

func TestLaterPoliciesSeeEarlierResults(t *testing.T) {
	object := deployment(t)
	result, err := Patches(object, []Policy{
		policy(t, "first", `{}, {overriders: {labels: [{operator: addIfAbsent, value: {site: any}}]}}`),
		policy(t, "second", `{overriders: {labels: [{value: {site: oslo}}]}}`),
	}, oslo())
	require.NoError(t, err)
	assert.Equal(t, []Applied{
		{PolicyKind: "OverridePolicy", PolicyName: "first", Rule: 1, Overrider: "labels", Path: "/metadata/labels/site"},
		{PolicyKind: "OverridePolicy", PolicyName: "second", Rule: 0, Overrider: "labels", Path: "/metadata/labels/site"},
	}, result.Applied)
	require.NoError(t, Apply(object, result.Patches))
	assert.Equal(t, "oslo", object.GetLabels()["site"])
}

func TestContainerOverridersNeedAKnownKind(t *testing.T) {
	policies := []Policy{policy(t, "p", `{overriders: {image: [{operations: [{imageComponent: Tag, value: v2}]}]}}`)}
	cron := parse[unstructured.Unstructured](t, `{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: c, image: localhost/a}]}}}}}}`)
	result, err := Patches(cron, policies, oslo())
	require.NoError(t, err)
	require.NoError(t, Apply(cron, result.Patches))
	assert.Equal(t, `"localhost/a:v2"`, valueAt(t, cron, "/spec/jobTemplate"+web+"/image"))

	_, err = Patches(parse[unstructured.Unstructured](t, `{apiVersion: v1, kind: ConfigMap}`), policies, oslo())
	assert.ErrorContains(t, err, "a ConfigMap has no containers")
}

func TestApplyKeepsTheObjectsIdentity(t *testing.T) {
	for _, patch := range []string{
		`{path: /kind, value: Secret}`,
		`{path: /apiVersion, value: v1}`,
		`{path: /metadata/name, value: other}`,
		`{path: /metadata/generateName, value: other}`,
		`{op: remove, path: /metadata/namespace}`,
		`{path: /metadata, value: {name: web, namespace: other}}`,
		`{op: remove, path: /metadata}`,
		`{path: "", value: {apiVersion: v1, kind: Secret, metadata: {name: web, namespace: shop}}}`,
		`{path: "", value: []}`,
		`{path: "", value: null}`,
		`{op: remove, path: ""}`,
		`{op: move, path: /spec/x}`,
		`{path: x/metadata/name, value: other}`,
	} {
		object := deployment(t)
		require.Error(t, Apply(object, *parse[[]corev1alpha1.OverridePatch](t, `[{path: /spec/replicas, value: 1}, `+patch+`]`)), patch)
		assert.Equal(t, deployment(t), object, patch)
	}
}

func TestValidate(t *testing.T) {
	for rules, want := range map[string]string{
		`{}, {overriders: {command: [{containerName: c, value: []}], jsonpatch: [{operator: test, path: /kind, value: Pod}]}}`: "",
		`{targetClusters: {clusterAffinity: [{matchFields: [{key: name, operator: In, values: [a]}]}]}}`:                       "[0].targetClusters.clusterAffinity[0].matchFields[0].key",
		`{overriders: {image: [{operations: [{imageComponent: Tag, value: "a:b"}]}]}}`:                                         "[0].overriders.image[0].operations[0].value",
		`{overriders: {args: [{containerName: c, operator: append, value: []}]}}`:                                              "[0].overriders.args[0].value",
		`{overriders: {labels: [{operator: addIfAbsent, value: {}}]}}`:                                                         "[0].overriders.labels[0].value",
		`{overriders: {jsonpatch: [{operator: copy, path: /a}]}}`:                                                              "[0].overriders.jsonpatch[0].operator",
		`{overriders: {jsonpatch: [{path: spec.replicas}]}}`:                                                                   "[0].overriders.jsonpatch[0].path",
		`{}, {overriders: {jsonpatch: [{path: /metadata/name}]}}`:                                                              "[1].overriders.jsonpatch[0].path",
		`{overriders: {jsonpatch: [` + strings.Repeat("{path: /a},", MaxOverriders+1) + `]}}`:                                  "[0].overriders",
	} {
		var got string
		for _, err := range Validate(policy(t, "p", rules).Spec, field.NewPath("spec")) {
			got += strings.TrimPrefix(err.Field, "spec.overrideRules")
		}
		assert.Equal(t, want, got)
	}
	assert.Empty(t, Validate(policy(t, "p", strings.Repeat("{},", MaxRules)).Spec, field.NewPath("spec")))
	assert.Len(t, Validate(policy(t, "p", strings.Repeat("{},", MaxRules+1)).Spec, field.NewPath("spec")), 1)
}
