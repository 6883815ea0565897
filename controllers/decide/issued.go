package decide

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// issuedValues removes from a template the credentials, UIDs and bindings that one cluster issues, and that are
// valid in no other. A source has them from a controller that works on the hub, or from an exported manifest.
type issuedValues struct {
	template map[string]any
	// removed has their paths, without positions in lists, by the dotted form of each.
	removed map[string][]string
}

var issuedByKind = map[schema.GroupKind]func(issuedValues){
	resource.SecretKind:         issuedValues.dropToken,
	resource.ServiceAccountKind: issuedValues.dropTokenNames,
	resource.ConfigMapKind: func(v issuedValues) {
		if resource.StringAt(v.template, "metadata", "name") == "kube-root-ca.crt" {
			v.drop("data", corev1.ServiceAccountRootCAKey)
		}
	},
	// The claim's name stays, and reserves the volume for that claim in each member.
	resource.PVKind: func(v issuedValues) {
		v.dropIdentity("spec.claimRef")
		v.drop("metadata.annotations", boundByControllerAnnotation)
	},
	// A claim that says it is bound, and is not, becomes Lost.
	resource.PVCKind: func(v issuedValues) {
		v.drop("metadata.annotations", "pv.kubernetes.io/bind-completed", boundByControllerAnnotation, "volume.kubernetes.io/selected-node",
			"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner")
	},
	resource.EndpointSliceKind: func(v issuedValues) { v.dropIdentity("endpoints.targetRef") },
	resource.EndpointsKind: func(v issuedValues) {
		v.dropIdentity("subsets.addresses.targetRef")
		v.dropIdentity("subsets.notReadyAddresses.targetRef")
	},
	{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshotContent"}: func(v issuedValues) { v.dropIdentity("spec.volumeSnapshotRef") },
}

const boundByControllerAnnotation = "pv.kubernetes.io/bound-by-controller"

// dropIssued returns the sorted paths of what it has removed from the template.
func dropIssued(template, source *unstructured.Unstructured) []string {
	v := issuedValues{template.Object, map[string][]string{}}
	if rule := issuedByKind[source.GroupVersionKind().GroupKind()]; rule != nil {
		rule(v)
	}
	if uid := string(source.GetUID()); uid != "" {
		v.dropValue("metadata.labels", uid)
		v.dropValue("metadata.annotations", uid)
	}
	return slices.Sorted(maps.Keys(v.removed))
}

// keepIssued gives an object the issued values that its copy has and it lacks, whoever wrote them. Taking
// a token out of a copy would revoke it, and taking out a binding would offer the volume to another claim.
func keepIssued(object, live *unstructured.Unstructured) {
	rule := issuedByKind[object.GroupVersionKind().GroupKind()]
	if rule == nil {
		return
	}
	v := issuedValues{live.DeepCopy().Object, map[string][]string{}}
	rule(v)
	for _, path := range v.removed {
		// What is within a list is left to the merge.
		value, isText := resource.ValueAt(live.Object, path...).(string)
		if isText && resource.ValueAt(object.Object, path...) == nil {
			_ = unstructured.SetNestedField(object.Object, value, path...) // As in keep.
		}
	}
}

// dropOutdatedBinding serves a volume that is now reserved for another claim. With the UID
// of the earlier one, the member would take the new claim for deleted, and reclaim the volume.
func dropOutdatedBinding(merged, live *unstructured.Unstructured) {
	if merged.GroupVersionKind().GroupKind() != resource.PVKind {
		return
	}
	now, before := resource.ObjectAt(merged.Object, "spec", "claimRef"), resource.ObjectAt(live.Object, "spec", "claimRef")
	if now["uid"] == before["uid"] && (now["namespace"] != before["namespace"] || now["name"] != before["name"]) {
		delete(now, "uid")
		delete(now, "resourceVersion")
	}
}

// dropToken leaves a service-account token Secret for the member's token controller to fill.
// That controller would delete one with another account's UID, and never replaces a token that is there.
func (v issuedValues) dropToken() {
	if v.template["type"] == string(corev1.SecretTypeServiceAccountToken) {
		v.drop("data", corev1.ServiceAccountTokenKey, corev1.ServiceAccountRootCAKey, corev1.ServiceAccountNamespaceKey)
		v.drop("metadata.annotations", corev1.ServiceAccountUIDKey)
		v.drop("metadata.labels", "kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since")
	}
}

// generatedSuffix has the alphabet of the names that Kubernetes generates.
var generatedSuffix = regexp.MustCompile(`-token-[bcdfghjklmnpqrstvwxz2456789]{5}$`)

// dropTokenNames removes the Secrets that a token controller has made for a ServiceAccount. Those that a user lists stay.
func (v issuedValues) dropTokenNames() {
	account := resource.StringAt(v.template, "metadata", "name")
	secrets, _ := v.template["secrets"].([]any)
	kept := slices.DeleteFunc(slices.Clone(secrets), func(entry any) bool {
		reference, _ := entry.(map[string]any)
		name := resource.StringAt(reference, "name")
		return name != account && generatedSuffix.ReplaceAllString(name, "") == account
	})
	switch {
	case len(kept) == len(secrets):
	case len(kept) == 0:
		v.drop("", "secrets")
	default:
		v.template["secrets"] = kept
		v.removed["secrets"] = []string{"secrets"}
	}
	v.dropIdentity("secrets")
}

// dropIdentity leaves the object references at a path with only the kind and name of their objects.
func (v issuedValues) dropIdentity(dotted string) {
	v.drop(dotted, "uid", "resourceVersion")
}

// dropValue removes the keys that have a value from the map at a path.
func (v issuedValues) dropValue(dotted, unwanted string) {
	for key, value := range resource.ObjectAt(v.template, strings.Split(dotted, ".")...) {
		if value == unwanted {
			v.drop(dotted, key)
		}
	}
}

// drop removes keys from the maps at a path, which passes through lists.
func (v issuedValues) drop(dotted string, keys ...string) {
	path := strings.FieldsFunc(dotted, func(r rune) bool { return r == '.' })
	for _, key := range keys {
		if field := slices.Concat(path, []string{key}); removeField(v.template, field) {
			v.removed[strings.Join(field, ".")] = field
		}
	}
}

// removeField reports whether it has removed anything. A map that it leaves empty goes too, as it would in a member.
func removeField(node any, path []string) (removed bool) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			removed = removeField(item, path) || removed
		}
	case map[string]any:
		child, found := node[path[0]]
		removed = found && (len(path) == 1 || removeField(child, path[1:]))
		if fields, isMap := child.(map[string]any); removed && (len(path) == 1 || (isMap && len(fields) == 0)) {
			delete(node, path[0])
		}
	}
	return removed
}
