package decide

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Ordered returns a member's entry in a Removal as the withdrawal of the deleted object, so that one set of rules removes every copy.
// It needs no type config, which may have gone.
func Ordered(removal *fleetv1alpha1.Removal, entry fleetv1alpha1.RemovalMember, hubID string) Delivery {
	object := removal.Spec.Object
	config := &corev1alpha1.FederatedTypeConfig{}
	config.Spec.SourceType = corev1alpha1.APIResource{
		Group: object.Group, Version: object.Version, Kind: object.Kind, PluralName: object.Resource, Scope: apiextensionsv1.NamespaceScoped,
	}
	if object.Namespace == "" {
		config.Spec.SourceType.Scope = apiextensionsv1.ClusterScoped
	}

	annotations := map[string]string{corev1alpha1.SourceUIDAnnotation: string(object.UID)}
	if removal.Spec.ReleaseAdopted {
		annotations[corev1alpha1.OrphanAnnotation] = corev1alpha1.OrphanAdopted
	}
	federated := resource.NewFederated(object.Namespace, removal.Name)
	federated.SetUID(removal.UID)
	federated.SetAnnotations(annotations)

	head := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: object.Name}}
	head.SetGroupVersionKind(config.GVK())
	spec := federated.GetSpec()
	spec.Template.Raw, _ = json.Marshal(head) // Names always encode.
	spec.Withdrawn = []corev1alpha1.Withdrawal{{Cluster: entry.Cluster, SourceDeleted: true, Release: entry.Release}}
	return Delivery{Federated: federated, Type: config, Member: entry.Cluster, HubID: hubID}
}

// MustReplace reports whether the copy of an earlier source cannot become this one's, although the member might accept the write.
func (d Delivery) MustReplace(live *unstructured.Unstructured) bool {
	if resource.RunsOnce(live) {
		return true
	}
	if d.Type.GVK().GroupKind() != resource.ServiceKind {
		return false
	}
	// A merge keeps a Service's address, so a headless one would stay headless.
	headless := func(service *unstructured.Unstructured) bool {
		return resource.StringAt(service.Object, "spec", "clusterIP") == corev1.ClusterIPNone
	}
	wanted, err := d.Copy(nil)
	return err == nil && headless(wanted) != headless(live)
}
