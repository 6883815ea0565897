package decide

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"path"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// The kinds that have rules of their own.
var (
	NamespaceKind = schema.GroupKind{Kind: "Namespace"}
	CRDKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	ServiceKind   = schema.GroupKind{Kind: "Service"}

	configMapKind          = schema.GroupKind{Kind: "ConfigMap"}
	secretKind             = schema.GroupKind{Kind: "Secret"}
	claimKind              = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	volumeKind             = schema.GroupKind{Kind: "PersistentVolume"}
	serviceAccountKind     = schema.GroupKind{Kind: "ServiceAccount"}
	podKind                = schema.GroupKind{Kind: "Pod"}
	jobKind                = schema.GroupKind{Group: "batch", Kind: "Job"}
	cronJobKind            = schema.GroupKind{Group: "batch", Kind: "CronJob"}
	ingressKind            = schema.GroupKind{Group: "networking.k8s.io", Kind: "Ingress"}
	autoscalerKind         = schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	roleKind               = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "Role"}
	roleBindingKind        = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "RoleBinding"}
	clusterRoleKind        = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	clusterRoleBindingKind = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRoleBinding"}
	mutatingWebhookKind    = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "MutatingWebhookConfiguration"}
	validatingWebhookKind  = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration"}
	apiServiceKind         = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	serviceImportKind      = schema.GroupKind{Group: "multicluster.x-k8s.io", Kind: "ServiceImport"}
)

// Ref names a source, and with it its federated object and its copies.
type Ref struct {
	schema.GroupKind
	Namespace, Name string
}

// String is unique for each Ref.
func (r Ref) String() string {
	return r.GroupKind.String() + " " + r.Key()
}

// Key is "namespace/name", or the name of a cluster-scoped object.
func (r Ref) Key() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// GetNamespace is empty for a cluster-scoped object.
func (r Ref) GetNamespace() string {
	return r.Namespace
}

// RefOf names a source or a copy.
func RefOf(object *unstructured.Unstructured) Ref {
	return Ref{object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName()}
}

// NeedRef names what a need refers to.
func NeedRef(need corev1alpha1.Need) Ref {
	return Ref{schema.GroupKind{Group: need.Group, Kind: need.Kind}, need.Namespace, need.Name}
}

// SourceRef names the source of a federated object. The namespace is always
// the object's own, whatever a hand-written template says.
func SourceRef(federated corev1alpha1.GenericFederatedObject) Ref {
	if owner := metav1.GetControllerOfNoCopy(federated); owner != nil && Generated(federated) {
		return Ref{schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind(), federated.GetNamespace(), owner.Name}
	}
	head := TemplateHead(federated)
	return Ref{head.GroupVersionKind().GroupKind(), federated.GetNamespace(), head.Name}
}

// TemplateHead returns the kind and metadata of the template, empty if it has none.
func TemplateHead(federated corev1alpha1.GenericFederatedObject) *metav1.PartialObjectMetadata {
	var head metav1.PartialObjectMetadata
	if json.Unmarshal(federated.GetSpec().Template.Raw, &head) != nil {
		return &metav1.PartialObjectMetadata{}
	}
	return &head
}

// Generated tells a federated object that the hub made for a source from one written by hand.
func Generated(federated metav1.Object) bool {
	return federated.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] != ""
}

// SourceUID is the identity that copies carry.
func SourceUID(federated metav1.Object) types.UID {
	if uid := federated.GetAnnotations()[corev1alpha1.SourceUIDAnnotation]; uid != "" {
		return types.UID(uid)
	}
	return federated.GetUID()
}

var notInName = regexp.MustCompile(`[^a-z0-9-]+`)

// A dot beside a dash is not a legal name.
var dotAtDash = regexp.MustCompile(`[.-]*(\.-|-\.)[.-]*`)

// ObjectName is the name of a source's federated object, and of its
// CollectedStatus and PropagatedVersion. A hash keeps names apart whenever
// characters had to be replaced or cut.
func ObjectName(source, typeConfig string) string {
	legal := notInName.ReplaceAllString(strings.ToLower(source), ".")
	name := strings.TrimLeft(dotAtDash.ReplaceAllString(legal+"-", "-"), ".-") + typeConfig
	if name != source+"-"+typeConfig {
		name += hashSuffix(source)
	}
	if len(name) > validation.DNS1123SubdomainMaxLength {
		suffix := hashSuffix(name)
		name = strings.TrimSuffix(name[:validation.DNS1123SubdomainMaxLength-len(suffix)], ".") + suffix
	}
	return name
}

func hashSuffix(text string) string {
	hash := fnv.New32()
	hash.Write([]byte(text))
	return fmt.Sprintf("-%d", hash.Sum32())
}

func policyName(policy corev1alpha1.PolicyReference) string {
	return policy.Kind + " " + path.Join(policy.Namespace, policy.Name)
}
