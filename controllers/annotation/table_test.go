package annotation

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/seed"
)

func with(key Key, value string) Metadata {
	if key.Label {
		return Metadata{Labels: map[string]string{key.Name: value}}
	}
	return Metadata{Annotations: map[string]string{key.Name: value}}
}

func unreadable(name, value string) []BadValue {
	return Unreadable(rules[name].only, with(Key{name, rules[name].label}, value))
}

func TestEveryExampleCanBeRead(t *testing.T) {
	for name, r := range rules {
		assert.Empty(t, unreadable(name, r.example), name)
	}
}

func TestWhatCannotBeRead(t *testing.T) {
	const required = `{"clusterAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":`
	// Each value has a word of its cause, or "" if it can be read.
	for name, values := range map[string]map[string]string{
		corev1alpha1.NoFederatedResourceAnnotation: {"1": "", "TRUE": "", "fAlSe": "", "yes": "true or false", "": "true or false"},
		corev1alpha1.CascadingDeleteAnnotation:     {"": "", "False": "", "no": "true or false"},
		corev1alpha1.OrphanAnnotation:              {"adopted": "", "true": "all or adopted", "": "all or adopted"},
		corev1alpha1.HPAModeLabel:                  {"": "", "centralized": "", "centralised": "distributed or centralized"},
		corev1alpha1.ScaleTargetRefPathAnnotation:  {".spec.target": "dots", "/spec/target": "dots", "": "dots"},
		corev1alpha1.MaxClustersAnnotation:         {"0": "", "-1": "whole number", "two": "whole number"},
		corev1alpha1.PlacementsAnnotation: {
			"member-1": "not JSON", "": "empty", "null": "null", "[]": "every member", `["oslo"]`: "unexpected JSON string", "[null]": "no cluster",
			`[{"clsuter":"oslo"}]`: `unknown field "clsuter"`, `[{"cluster":"oslo","weight":1}]`: `unknown field "weight"`, `[{"cluster":"oslo"}]]`: "goes on",
			`[{"cluster":"oslo","preferences":{"weight":-1}}]`: "negative", `[{"cluster":"oslo","preferences":{"maxReplicas":null}}]`: "",
		},
		corev1alpha1.ClusterSelectorAnnotation: {"{}": "every member", "tier=prod": "not JSON", `{"matchLabels":{"a":"b"}}`: "unexpected JSON object", `{"a b":"c"}`: "not a label"},
		corev1alpha1.TolerationsAnnotation:     {"[]": "", "[{}]": "needs operator Exists", `[{"key":"a","operator":"exists"}]`: "operator", `[{"key":"a","effect":"NoExec"}]`: "effect"},
		corev1alpha1.AffinityAnnotation: {
			"{}": "every member", required + `{"clusterSelectorTerms":[]}}}`: "every member", required + `{"nodeSelectorTerms":[]}}}`: "unknown field",
			required + `{"clusterSelectorTerms":[{"matchExpressions":[{"key":"a","operator":"In"}]}]}}}`: "at least one value",
		},
		corev1alpha1.FollowersAnnotation: {
			"[]": "", `[{"group":"keda.sh","kind":"ScaledObject","name":"a"}]`: "", `[{"kind":"Service"}]`: "a kind and a name",
			`[{"kind":"Servcie","name":"a"}]`: `"kind":"Service"`, `[{"kind":"Ingress","name":"a"}]`: `"group":"networking.k8s.io"`,
			`[{"group":"apps","kind":"Deployment","name":"a"}]`: "label of its own",
		},
		corev1alpha1.ClustersToAdoptAnnotation:        {`{"regexp":".*"}`: "", `{"regexp":"("}`: "missing closing", `{"cluster":["a"]}`: "unknown field"},
		corev1alpha1.MigrationConfigurationAnnotation: {"{}": "", `{"replicaMigrations":[]}`: "unknown field"},
	} {
		for value, cause := range values {
			if found := unreadable(name, value); cause == "" {
				assert.Empty(t, found, "%s: %s", name, value)
			} else if assert.Len(t, found, 1, "%s: %s", name, value) {
				assert.ErrorContains(t, found[0].Cause, cause, "%s: %s", name, value)
			}
		}
	}
}

func TestTypos(t *testing.T) {
	secret, namespace := resource.SecretKind, resource.NamespaceKind
	for _, tt := range []struct {
		kind    schema.GroupKind
		written Key
		want    string
	}{
		{secret, Key{"kubeadmiral.io/propegation-policy-name", true}, "Did you mean kubeadmiral.io/propagation-policy-name?"},
		{secret, Key{"kubeadmiral.io/propagation-policy-name", false}, "the label kubeadmiral.io/propagation-policy-name?"},
		{secret, Key{"propagation-policy-name", true}, "mean kubeadmiral.io/propagation-policy-name?"},
		{secret, Key{"flotilla.sh/propagation-policy", true}, "mean kubeadmiral.io/propagation-policy-name?"},
		{namespace, Key{"kubeadmiral.io/propagation-policy", true}, "mean flotilla.sh/propagation-policy?"},
		{namespace, Key{"flotilla.sh/propagation-policy-name", true}, "mean flotilla.sh/propagation-policy?"},
		{namespace, Key{"flotilla.io/override-policy", true}, "mean flotilla.sh/override-policy?"},
		{secret, Key{"kubeadmiral.io/orphan", true}, "the annotation kubeadmiral.io/orphan?"},
		{secret, Key{"kubeadmiral.io/placement", false}, "mean kubeadmiral.io/placements?"},
		{secret, Key{"kubeadmrial.io/placements", false}, "mean kubeadmiral.io/placements?"},
		{secret, Key{"kubeadmiral.io.placements", false}, "mean kubeadmiral.io/placements?"},
		{secret, Key{"kubeadmiral.io/max-clusters", false}, "mean kubeadmiral.io/maxClusters?"},
		{secret, Key{"kubeadmiral.io/withdraw", false}, "mean flotilla.sh/withdraw?"},
		{memberKind, Key{"kubeadmiral.io/cascade-delete", false}, "mean kubeadmiral.io/cascading-delete?"},
		{secret, Key{"kubeadmiral.io/cascading-delete", false}, "only on a FederatedCluster"},
	} {
		if found := Typos(tt.kind, with(tt.written, "x")); assert.Len(t, found, 1, tt.written.Name) {
			assert.Contains(t, found[0].String(), tt.want)
		}
	}
}

func TestOneSlipInAnyKeyIsFound(t *testing.T) {

	seed.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(rules))).Draw(t, "key")
		at := rapid.IntRange(0, len(name)-2).Draw(t, "at")
		slip := rapid.SampledFrom([]string{name[:at] + name[at+1:], name[:at] + "x" + name[at:], name[:at] + name[at+1:at+2] + name[at:at+1] + name[at+2:]}).Draw(t, "slip")
		if slip == name {
			return
		}
		r := rules[name]
		assert.Equal(t, []Typo{{Key{slip, r.label}, Key{name, r.label}}}, Typos(r.only, with(Key{slip, r.label}, "x")))
	})
}

func TestRealKeysAreNoTypos(t *testing.T) {
	keys := []string{
		"app", "affinity", "placements", "dry-run", "app.kubernetes.io/name", "kubefed.io/orphan", "propagationpolicy.karmada.io/name", "kubeadm.kubernetes.io/ready",
		"kubeadmiral.io/scheduling-triggers", "kubeadmiral.io/scheduling-deferred-reasons", "kubeadmiral.io/fed-hpa-enabled", "kubeadmiral.io/syncing",
		"internal.kubeadmiral.io/pod-unschedulable-threshold", "federate.controller.kubeadmiral.io/observed-annotations", "core.kubeadmiral.io/v1alpha1",
	}
	// And every key that the hub's own code spells out.
	literal := regexp.MustCompile(`(?:Annotation|Label) += "([a-z.]*(?:kubeadmiral\.io|flotilla\.sh)/[\w.-]+)"`)
	for _, dir := range []string{"..", "../../api"} {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") {
				return err
			}
			text, err := os.ReadFile(path)
			for _, match := range literal.FindAllSubmatch(text, -1) {
				keys = append(keys, string(match[1]))
			}
			return err
		}))
	}
	require.Contains(t, keys, corev1alpha1.SchedulingAnnotation)
	for _, name := range keys {
		for _, kind := range []schema.GroupKind{resource.SecretKind, resource.NamespaceKind, resource.PodKind, memberKind} {
			if r, ours := rules[name]; !ours || r.appliesTo(kind) {
				assert.Empty(t, Typos(kind, with(Key{name, r.label}, "x")), "%s on a %s", name, kind)
			}
		}
	}
}

func TestReinterpreted(t *testing.T) {
	assert.Equal(t, []string{corev1alpha1.DisableFollowingAnnotation, corev1alpha1.NoSchedulingAnnotation, corev1alpha1.StickyClusterAnnotation},
		Reinterpreted(resource.SecretKind, map[string]string{
			corev1alpha1.NoSchedulingAnnotation: "false", corev1alpha1.DisableFollowingAnnotation: "True", corev1alpha1.StickyClusterAnnotation: "False",
			corev1alpha1.NoFederatedResourceAnnotation: "1", corev1alpha1.RetainReplicasAnnotation: "False", corev1alpha1.NoAutoPropagationAnnotation: "True",
		}))
	assert.Empty(t, Reinterpreted(resource.SecretKind, map[string]string{corev1alpha1.NoFederatedResourceAnnotation: "no"}), "it stalls instead")
}

func BenchmarkAnOrdinaryObject(b *testing.B) {
	m := Metadata{
		Labels:      map[string]string{"app": "web", "app.kubernetes.io/name": "web", "helm.sh/chart": "web-1", corev1alpha1.PropagationPolicyNameLabel: "main"},
		Annotations: map[string]string{"kubectl.kubernetes.io/last-applied-configuration": "{}", corev1alpha1.SchedulingAnnotation: "{}"},
	}
	for b.Loop() {
		Unreadable(resource.SecretKind, m)
		Typos(resource.SecretKind, m)
	}
}
