package decide_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	full = corev1.MaxSecretSize
	// etcdLimit is the default of --max-request-bytes.
	etcdLimit = 1536 << 10
)

// noise is text that hardly compresses. Its bytes are below limit.
func noise(seed uint64, size, limit int) string {
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range text {
		text[i] = byte(random.IntN(limit))
	}
	return string(text)
}

func binaryNoise(seed uint64, size int) string {
	return base64.StdEncoding.EncodeToString([]byte(noise(seed, size, 256)))
}

func storedSize(t *testing.T, federated corev1alpha1.GenericFederatedObject) int {
	text, err := json.Marshal(federated)
	require.NoError(t, err)
	return len(text)
}

func TestAFullConfigMapOrSecretFitsInEtcdAndArrivesWhole(t *testing.T) {
	for name, tt := range map[string]struct{ kind, field, value, annotation string }{
		"markup":                  {kind: "ConfigMap", field: "data", value: strings.Repeat("<", full)},
		"line separators":         {kind: "ConfigMap", field: "data", value: strings.Repeat("\u2028", full/3)},
		"quotes":                  {kind: "ConfigMap", field: "data", value: strings.Repeat(`"`, full)},
		"control characters":      {kind: "ConfigMap", field: "data", value: noise(1, full, ' ')},
		"all of ASCII":            {kind: "ConfigMap", field: "data", value: noise(1, full, 128)},
		"binary data":             {kind: "ConfigMap", field: "binaryData", value: binaryNoise(1, full)},
		"a Secret":                {kind: "Secret", field: "data", value: binaryNoise(1, full)},
		"markup in an annotation": {kind: "Secret", field: "data", value: binaryNoise(1, full), annotation: strings.Repeat("<", 250<<10)},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			ref := h.add(fmt.Sprintf(`{apiVersion: v1, kind: %s, metadata: {name: big, labels: {%s}}}`, tt.kind, bound))
			h.set(ref, tt.value, tt.field, "value")
			h.set(ref, tt.annotation, "metadata", "annotations", "note")

			wanted := h.settle().copyIn(ref, "lima", nil)
			assert.Less(t, storedSize(t, h.Objects[ref]), etcdLimit)
			assert.Equal(t, ref, resource.SourceRef(h.Objects[ref]))
			// A diff of these would be too long to read.
			assert.True(t, resource.StringAt(wanted.Object, tt.field, "value") == tt.value, "the data has changed")
			assert.True(t, wanted.GetAnnotations()["note"] == tt.annotation, "the annotation has changed")
		})
	}
}

func TestATemplateThatIsStoredAsJSONKeepsItsHash(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	ref := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: big, labels: {` + bound + `}}}`)
	h.settle().set(ref, strings.Repeat("<", 400<<10), "data", "value")
	plain, err := json.Marshal(decide.Template(h.Sources[ref]).Object)
	require.NoError(t, err)
	h.spec(ref).Template.Raw = plain
	hash := h.delivery(ref, "lima").Hash()

	assert.Equal(t, hash, h.settle().delivery(ref, "lima").Hash())
	h.set(ref, "edited", "data", "other")
	assert.Less(t, len(h.settle().spec(ref).Template.Raw), 100<<10, "an edit is stored compressed")
}

func TestTwoVersionsOfAFullSecretAreStored(t *testing.T) {
	older, newer := binaryNoise(1, full), binaryNoise(2, full)
	h, web, secret := twoLeaders(t, older)
	h.Sources[web].SetLabels(nil)
	h.settle().set(secret, newer, "data", "key")

	assert.Empty(t, h.settle().problems(secret))
	assert.Less(t, storedSize(t, h.Objects[secret]), 3<<20)
	assert.True(t, resource.StringAt(h.copyIn(secret, "lima", nil).Object, "data", "key") == older, "the frozen copy has changed")
	assert.True(t, resource.StringAt(h.copyIn(secret, "oslo", nil).Object, "data", "key") == newer, "the edit has not arrived")
}

func TestOverridesThatDoNotFitHoldBackOnlyTheirMembers(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo", "pune")
	h.overrides("large", `overrideRules: [{overriders: {jsonpatch: [{path: /data/value, value: `+strings.Repeat("x", full)+`}]}}]`)
	ref := h.add(`{apiVersion: v1, kind: ConfigMap, data: {value: small}, metadata: {name: big, labels: {kubeadmiral.io/override-policy-name: large, ` + bound + `}}}`)

	assert.Len(t, resource.StringAt(h.settle().copyIn(ref, "oslo", nil).Object, "data", "value"), full)
	assert.Less(t, storedSize(t, h.Objects[ref]), 3<<20)
	_, err := h.delivery(ref, "pune").Copy(nil)
	assert.ErrorContains(t, err, "Overrides for pune are too large")
}
