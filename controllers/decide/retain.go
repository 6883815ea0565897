package decide

import (
	"encoding/base64"
	"encoding/pem"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file has the exceptions to the rule of package merge: what that rule cannot know.

// allocated are the fields that a member fills in once. They stay unless the source sets them, whoever wrote them.
var allocated = map[schema.GroupKind][]string{
	resource.ServiceKind:       {"spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies", "spec.ipFamilyPolicy", "spec.healthCheckNodePort", "spec.loadBalancerClass"},
	resource.ServiceImportKind: {"spec.ips", "spec.ipFamilies"},
	resource.PVCKind:           {"spec.storageClassName", "spec.volumeName"},
	resource.PVKind:            {"spec.claimRef"},
	resource.JobKind:           {"spec.selector"},
}

// setOnSite are the fields in which a person's addition stays too, since only the member's keeper has the value.
var setOnSite = map[schema.GroupKind][]string{
	resource.ConfigMapKind:      {"data", "binaryData"},
	resource.SecretKind:         {"data"},
	resource.ServiceAccountKind: {"secrets", "imagePullSecrets"},
	resource.ServiceKind:        {"spec.ports.nodePort"},
	resource.IngressKind:        {"spec.ingressClassName"},
	resource.PVCKind:            {"spec.volumeAttributesClassName"},
}

// ownedWhole are the kinds in which any addition grants something.
var ownedWhole = []schema.GroupKind{
	resource.NetworkPolicyKind, resource.RoleKind, resource.ClusterRoleKind, resource.RoleBindingKind, resource.ClusterRoleBindingKind,
}

const (
	caBundleField = "caBundle"
	// restartedAtAnnotation is what "kubectl rollout restart" puts in a pod template.
	restartedAtAnnotation = "kubectl.kubernetes.io/restartedAt"
)

// OwnsWhole reports whether the hub undoes whatever anyone adds to the copy. An aggregated ClusterRole still has its rules from the member.
func (d Delivery) OwnsWhole() bool { return slices.Contains(ownedWhole, d.Type.GVK().GroupKind()) }

// rules says how an object that the hub sends is merged with its copy.
func (d Delivery) rules(object *unstructured.Unstructured) merge.Rules {
	kind := d.Type.GVK().GroupKind()
	rules := merge.Rules{Retained: d.retainedPaths(), Secret: kind == resource.SecretKind, Whole: d.OwnsWhole()}
	if kind == resource.ClusterRoleKind && object.Object["aggregationRule"] != nil {
		rules.Retained = append(rules.Retained, "rules")
	}
	// An operator's webhook fills in each section of a custom resource, and what it filled in would keep the section switched on.
	rules.Sectioned = resource.MayHaveCRD(kind)
	rules.Stays = func(fields []string) bool {
		name := fields[len(fields)-1]
		inMetadata := len(fields) > 1 && fields[len(fields)-2] == "metadata"
		return (inMetadata && (name == "labels" || name == "annotations")) || name == caBundleField || slices.Contains(setOnSite[kind], strings.Join(fields, "."))
	}
	rules.Yields = func(clash merge.Clash) bool {
		switch clash.Fields[len(clash.Fields)-1] {
		case caBundleField:
			return !HoldsCertificate(clash.Wanted) && HoldsCertificate(clash.Live)
		case restartedAtAnnotation:
			// The later restart counts, wherever it was ordered.
			return clash.Resent
		}
		// A TLS Secret must have its keys before a controller can fill them.
		return rules.Secret && clash.Fields[0] == "data" && clash.Wanted == "" && clash.Resent && !clash.ByHand
	}
	return rules
}

// HoldsCertificate reports whether a value is PEM in base64, as a caBundle or a Secret has it.
func HoldsCertificate(value any) bool {
	text, _ := value.(string)
	bundle, _ := base64.StdEncoding.DecodeString(text) // What cannot be decoded holds none.
	block, _ := pem.Decode(bundle)
	return block != nil
}

// retainedPaths are the fields that keep the member's value, whatever the source says.
func (d Delivery) retainedPaths() []string {
	paths := slices.Clip(d.Type.Spec.RetainFields)
	if text, set := d.Federated.GetAnnotations()[corev1alpha1.RetainFieldsAnnotation]; set {
		own, _ := annotation.ParseRetainFields(text) // What cannot be read is the object's problem already.
		paths = append(paths, own...)
	}
	if replicas := d.Type.Spec.PathDefinition.ReplicasSpec; replicas != "" && corev1alpha1.AnnotationMayBeTrue(d.Federated.GetAnnotations(), corev1alpha1.RetainReplicasAnnotation) {
		paths = append(paths, replicas)
	}
	return paths
}

// Retains reports whether a dotted path is left to the member, by itself or as part of another.
func (d Delivery) Retains(path string) bool {
	return covers(d.retainedPaths(), path)
}

// keepAllocated gives an object what the member has allocated to its copy.
func keepAllocated(object, live *unstructured.Unstructured) {
	for _, path := range allocated[object.GroupVersionKind().GroupKind()] {
		if value := resource.ValueAt(object.Object, strings.Split(path, ".")...); value == nil || value == "" {
			keep(object.Object, live.Object, path)
		}
	}
}

// keep copies the value at a path from the member's object, if that has one.
func keep(object, live map[string]any, dotted string) {
	path := strings.Split(dotted, ".")
	if value := resource.ValueAt(live, path...); value != nil {
		// This fails only if the source has something other than an object along the path, and then the source's value stands.
		_ = unstructured.SetNestedField(object, value, path...)
	}
}
