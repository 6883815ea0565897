package embed_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/embed"
)

func TestReadCRDs(t *testing.T) {
	const two = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: a.example.com}
---
# Only a comment.
---
apiVersion: v1
kind: ConfigMap
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: b.example.com}
`
	dir := t.TempDir()
	for name, text := range map[string]string{
		"clean.yaml": two, "windows.yml": "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"),
		"kustomization.yaml": "resources: []", "notes.txt": "a: b: c",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}

	crds, err := embed.ReadCRDs(dir)
	require.NoError(t, err)
	require.Len(t, crds, 4)
	assert.Equal(t, "b.example.com", crds[1].Name)
	assert.Equal(t, crds[:2], crds[2:])

	for _, bad := range []string{"kustomization.yaml", "notes.txt", "missing"} {
		_, err := embed.ReadCRDs(dir, filepath.Join(dir, bad))
		assert.ErrorContains(t, err, bad)
	}
}
