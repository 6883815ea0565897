package catalog

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Object is a source or a copy of any kind. It is kept as JSON, which takes a tenth of the room of the
// decoded form, beside the few fields that are read often. Its ObjectMeta has no labels, annotations or owners.
type Object struct {
	metav1.ObjectMeta
	Ref resource.Ref
	// MetadataDigest covers the metadata that no generation counts.
	MetadataDigest string
	// Leaders are the objects that a source names and goes along with.
	Leaders []resource.Ref
	// StatusVersions are the versions of a CRD that have a status subresource.
	StatusVersions []string
	// OnlyVersion is set for a CRD whose objects the hub cannot convert.
	OnlyVersion string
	// SourceUID and Managed are set for copies. Managed says that this hub wrote it, and nothing in the member owns it.
	SourceUID types.UID
	Managed   bool
	raw       []byte
}

// Encode returns the form in which an object is kept. It takes over its argument.
func Encode(full *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) *Object {
	object := &Object{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: full.GetNamespace(), Name: full.GetName(), UID: full.GetUID(), ResourceVersion: full.GetResourceVersion(),
			Generation: full.GetGeneration(), CreationTimestamp: full.GetCreationTimestamp(), DeletionTimestamp: full.GetDeletionTimestamp(), Finalizers: full.GetFinalizers(),
		},
		Ref: resource.RefOf(full), MetadataDigest: MetadataDigest(full),
		Leaders: resource.ReferencedLeaders(full, config), StatusVersions: resource.StatusVersions(full), OnlyVersion: resource.OnlyVersion(full.Object),
	}
	// A Service's managed fields tell the ports that the user chose from those that the hub allocated.
	if object.Ref.GroupKind != resource.ServiceKind {
		full.SetManagedFields(nil)
	}
	object.raw, _ = json.Marshal(full.Object) // It was decoded from JSON.
	return object
}

// Decode returns the whole object, for the caller to keep. It is nil for nil.
func (o *Object) Decode() *unstructured.Unstructured {
	if o == nil {
		return nil
	}
	object := &unstructured.Unstructured{}
	_ = utiljson.Unmarshal(o.raw, &object.Object) // Encode made it.
	return object
}

// MetadataDigest fingerprints an object's labels, annotations and finalizers.
func MetadataDigest(object metav1.Object) string {
	return resource.Digest(object.GetLabels(), object.GetAnnotations(), object.GetFinalizers())
}
