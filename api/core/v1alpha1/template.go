package v1alpha1

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

// MaxTemplateBytes is the most that a template may come to, as it is stored and, if it is compressed, also before that.
const MaxTemplateBytes = 2560 << 10

// compressedPrefix begins the data of a compressed template. That is a string where the kind has a map,
// so a reader that does not know this form gets an error, and not an object without data.
const compressedPrefix = "cbor+gzip+base64,"

// CanCompress reports whether a template is of a kind that has a compressed form.
func CanCompress(template *unstructured.Unstructured) bool {
	return template.GetAPIVersion() == "v1" && (template.GetKind() == "ConfigMap" || template.GetKind() == "Secret")
}

// CompressTemplate returns the compressed form of a ConfigMap or Secret. In JSON one byte of text can take six,
// and in this form it takes at most four thirds. Only the kind, name, generation and labels stay readable.
func CompressTemplate(template *unstructured.Unstructured) (apiextensionsv1.JSON, error) {
	whole, err := cbor.Marshal(template.Object)
	if err != nil {
		return apiextensionsv1.JSON{}, err
	}
	if !CanCompress(template) || len(whole) > MaxTemplateBytes {
		return apiextensionsv1.JSON{}, fmt.Errorf("only a ConfigMap or Secret of up to %d KiB can be compressed", MaxTemplateBytes>>10)
	}
	var compressed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed) // The level is valid.
	if _, err := writer.Write(whole); err != nil {
		return apiextensionsv1.JSON{}, err
	}
	if err := writer.Close(); err != nil {
		return apiextensionsv1.JSON{}, err
	}

	head := &unstructured.Unstructured{Object: map[string]any{"data": compressedPrefix + base64.StdEncoding.EncodeToString(compressed.Bytes())}}
	head.SetGroupVersionKind(template.GroupVersionKind())
	head.SetNamespace(template.GetNamespace())
	head.SetName(template.GetName())
	head.SetGeneration(template.GetGeneration())
	head.SetLabels(template.GetLabels())
	raw, err := json.Marshal(head.Object)
	return apiextensionsv1.JSON{Raw: raw}, err
}

// DecodeTemplate reads a stored template, compressed or not.
func DecodeTemplate(stored apiextensionsv1.JSON) (*unstructured.Unstructured, error) {
	head := &unstructured.Unstructured{}
	if err := head.UnmarshalJSON(stored.Raw); err != nil {
		return nil, err
	}
	data, _ := head.Object["data"].(string)
	data, compressed := strings.CutPrefix(data, compressedPrefix)
	if !compressed || !CanCompress(head) {
		return head, nil
	}

	template, err := decompress(data)
	if err != nil {
		return nil, fmt.Errorf("decompress its data: %w", err)
	}
	// Admission and the choice of a client go by what is readable.
	if template.GroupVersionKind() != head.GroupVersionKind() || template.GetNamespace() != head.GetNamespace() || template.GetName() != head.GetName() {
		return nil, errors.New("its compressed data holds another object")
	}
	return template, nil
}

func decompress(data string) (*unstructured.Unstructured, error) {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)))
	if err != nil {
		return nil, err
	}
	whole, err := io.ReadAll(io.LimitReader(reader, MaxTemplateBytes+1))
	if err != nil {
		return nil, err
	}
	if len(whole) > MaxTemplateBytes {
		return nil, fmt.Errorf("it comes to more than %d KiB", MaxTemplateBytes>>10)
	}
	template := &unstructured.Unstructured{}
	return template, cbor.Unmarshal(whole, &template.Object)
}
