package resource

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

// Names are stored, so the values here must never change.
func TestObjectName(t *testing.T) {
	for name, tt := range map[string]struct{ source, typeConfig, want string }{
		"a legal name is kept":       {"web", "deployments.apps", "web-deployments.apps"},
		"dots are legal":             {"kube-root-ca.crt", "configmaps", "kube-root-ca.crt-configmaps"},
		"a colon becomes a dot":      {"system:reader", "roles", "system.reader-roles-2813459021"},
		"capitals are lowered":       {"Web", "roles", "web-roles-1175873637"},
		"no dot stays beside a dash": {"a:-b:", "roles", "a-b-roles-397720373"},
		"nothing legal":              {"::", "roles", "roles-393650437"},
		"a long name is cut":         {strings.Repeat("a", 253), "roles", strings.Repeat("a", 242) + "-4243274086"},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, ObjectName(tt.source, tt.typeConfig)) })
	}
}

func TestObjectNamesAreLegalAndKeepSourcesApart(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		prefix := strings.Repeat("a", rapid.SampledFrom([]int{0, 238, 250}).Draw(t, "prefix"))
		sources := rapid.SliceOfNDistinct(rapid.StringMatching(`[aA1:._é-]{1,8}`), 2, 2, rapid.ID).Draw(t, "sources")
		first, second := ObjectName(prefix+sources[0], "roles.example.com"), ObjectName(prefix+sources[1], "roles.example.com")
		assert.Empty(t, validation.IsDNS1123Subdomain(first), first)
		assert.NotEqual(t, first, second)
	})
}

func TestDigest(t *testing.T) {
	// Digests are stored, so a new encoding would rewrite every copy. This is half the SHA-256 of `["a",1]` and a newline.
	assert.Equal(t, "91c73bd50b44138b0efd3d799afe0874", Digest("a", 1))
	assert.Equal(t, Digest(map[string]int{"a": 1, "b": 2}), Digest(map[string]any{"b": int64(2), "a": 1.0}))
	for name, pair := range map[string][2]string{
		"order":      {Digest("a", "b"), Digest("b", "a")},
		"boundaries": {Digest("ab", "c"), Digest("a", "bc")},
		"types":      {Digest("1"), Digest(1)},
	} {
		assert.NotEqual(t, pair[0], pair[1], name)
	}
}
