package v1alpha1

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestDecodeTemplate(t *testing.T) {
	template := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "immutable": true, "data": map[string]any{"key": "<\x00\u2028", "empty": ""},
		"metadata": map[string]any{"name": "settings", "namespace": "shop", "generation": int64(2), "annotations": map[string]any{"a": "b"}},
	}}
	compressed, err := CompressTemplate(template)
	require.NoError(t, err)
	decoded, err := DecodeTemplate(compressed)
	require.NoError(t, err)
	assert.Equal(t, template, decoded)

	var zeros bytes.Buffer
	writer := gzip.NewWriter(&zeros)
	_, err = writer.Write(make([]byte, MaxTemplateBytes+1))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	holding := func(apiVersion, data string) string {
		return fmt.Sprintf(`{"apiVersion":%q,"kind":"ConfigMap","data":%q}`, apiVersion, compressedPrefix+data)
	}
	for name, tt := range map[string]struct{ stored, refusal string }{
		"damaged data":                  {holding("v1", "AAAA"), "decompress its data"},
		"data past the limit":           {holding("v1", base64.StdEncoding.EncodeToString(zeros.Bytes())), "more than 2560 KiB"},
		"another object than it names":  {strings.Replace(string(compressed.Raw), `"settings"`, `"other"`, 1), "holds another object"},
		"a custom kind's data is plain": {holding("example.com/v1", "AAAA"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := DecodeTemplate(apiextensionsv1.JSON{Raw: []byte(tt.stored)})
			if tt.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tt.refusal)
			}
		})
	}
}
