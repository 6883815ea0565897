package decide

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// localKinds are those that each cluster makes for itself.
var localKinds = []schema.GroupKind{
	{Kind: "Event"}, {Group: "events.k8s.io", Kind: "Event"}, {Kind: "Endpoints"},
	{Group: "coordination.k8s.io", Kind: "Lease"}, {Group: "discovery.k8s.io", Kind: "EndpointSlice"},
	{Group: "apps", Kind: "ControllerRevision"}, resource.ServiceImportKind, resource.NamespaceKind,
}

// hubSecretTypes hold credentials for the hub or for members, or Helm's records.
var hubSecretTypes = []string{
	"kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token", "cluster.x-k8s.io/secret", "helm.sh/release.v1",
}

// inheritsBinding reports whether an object without a label of its own takes its namespace's policy or Placement.
func inheritsBinding(world HubState, source *unstructured.Unstructured) bool {
	ref := resource.RefOf(source)
	return kindInheritsBinding(ref.GroupKind) && !resource.Builtin(ref, source) && !hubSecret(source) && !recreatedByOwner(world, source)
}

func kindInheritsBinding(kind schema.GroupKind) bool {
	clusterAPI := strings.HasSuffix("."+kind.Group, ".cluster.x-k8s.io")
	return !clusterAPI && !resource.HubGroup(kind.Group) && !slices.Contains(localKinds, kind)
}

func hubSecret(source *unstructured.Unstructured) bool {
	if source.GroupVersionKind().GroupKind() != resource.SecretKind {
		return false
	}
	return slices.Contains(hubSecretTypes, resource.StringAt(source.Object, "type")) || source.GetLabels()["cluster.x-k8s.io/cluster-name"] != ""
}

// recreatedByOwner reports whether the object's controller goes to members too, and makes it again there.
func recreatedByOwner(world HubState, source *unstructured.Unstructured) bool {
	owner := metav1.GetControllerOfNoCopy(source)
	if owner == nil {
		return false
	}
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	config := world.Type(kind)
	switch {
	case config == nil:
		return false
	case config.IsNamespaced():
		parent := world.Source(resource.Ref{GroupKind: kind, Namespace: source.GetNamespace(), Name: owner.Name})
		return (parent == nil || !resource.KeptOnHub(parent)) && (kindInheritsBinding(kind) || kind == resource.ServiceImportKind)
	default:
		return world.Federated(resource.Ref{GroupKind: kind, Name: owner.Name}) != nil
	}
}
