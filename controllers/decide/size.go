package decide

import (
	"bytes"
	"encoding/json"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	// maxContentBytes is the most that the templates and patches in one federated object may come to.
	// That takes two versions of a full Secret, and leaves 256 KiB of the API server's limit of 3 MiB for the rest.
	maxContentBytes = 2816 << 10
	// compressAboveBytes keeps the template of any full ConfigMap within etcd's default limit of 1.5 MiB.
	compressAboveBytes = 1280 << 10
)

// EncodeTemplate returns the form in which a template is stored: JSON, unless it is large and the compressed form is smaller.
// One that is stored as JSON already stays so, since another form would have another hash.
func EncodeTemplate(template *unstructured.Unstructured, stored apiextensionsv1.JSON) (apiextensionsv1.JSON, error) {
	plain, err := json.Marshal(template.Object)
	if len(plain) > compressAboveBytes && corev1alpha1.CanCompress(template) && !bytes.Equal(plain, stored.Raw) {
		// What is too large to compress is also too large as JSON, and is refused as that.
		if compressed, err := corev1alpha1.CompressTemplate(template); err == nil && len(compressed.Raw) < len(plain) {
			return compressed, nil
		}
	}
	return apiextensionsv1.JSON{Raw: plain}, err
}

// patchBytes is the room that members' patches take in a federated object.
func patchBytes(entries ...corev1alpha1.ClusterReferenceWithPatches) (size int) {
	for _, entry := range entries {
		text, _ := json.Marshal(entry) // The values were decoded from JSON.
		size += len(text)
	}
	return size
}
