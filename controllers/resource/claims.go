package resource

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// IsStorage reports whether a kind is that of volume claims or of volumes.
func IsStorage(kind schema.GroupKind) bool { return kind == PVCKind || kind == PVKind }

// IsDrainTaint reports whether a taint is the one that "flotilla drain" sets.
func IsDrainTaint(taint corev1.Taint) bool { return taint.Key == corev1alpha1.DrainTaint }

// Drained reports whether a member, which may be nil, has the drain's taint.
func Drained(member *corev1alpha1.FederatedCluster) bool {
	return member != nil && slices.ContainsFunc(member.Spec.Taints, IsDrainTaint)
}

// LeavesData reports whether a member is drained with --leave-data.
func LeavesData(member *corev1alpha1.FederatedCluster) bool {
	return Drained(member) && corev1alpha1.AnnotationIsTrue(member.Annotations, corev1alpha1.LeaveDataAnnotation)
}

// Movable reports whether a workload, a volume claim or a namespace is annotated to let work move away from its data.
func Movable(object metav1.Object) bool {
	return corev1alpha1.AnnotationIsTrue(object.GetAnnotations(), corev1alpha1.MovableAnnotation)
}

// HoldsData reports whether a claim, which may be nil, is bound and outlives its pod.
func HoldsData(claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil || claim.Status.Phase != corev1.ClaimBound {
		return false
	}
	_, _, ephemeral := EphemeralVolume(claim)
	return !ephemeral
}

// EphemeralVolume reports whether a claim has the owner and the name of a generic ephemeral volume, and of which.
func EphemeralVolume(claim metav1.Object) (pod, volume string, ok bool) {
	owner := metav1.GetControllerOfNoCopy(claim)
	if owner == nil || owner.APIVersion != "v1" || owner.Kind != PodKind.Kind {
		return "", "", false
	}
	volume, ok = strings.CutPrefix(claim.GetName(), owner.Name+"-")
	return owner.Name, volume, ok
}

// ClaimsIn returns what a federated object records of one member's bound claims, or the zero value.
func ClaimsIn(spec *corev1alpha1.GenericFederatedObjectSpec, member string) corev1alpha1.MemberClaims {
	for _, entry := range spec.VolumeClaims {
		if entry.Cluster == member {
			return entry
		}
	}
	return corev1alpha1.MemberClaims{}
}

// IsPinnedByClaim reports whether a workload stays in a member for its data.
func IsPinnedByClaim(spec *corev1alpha1.GenericFederatedObjectSpec, member string) bool {
	return slices.ContainsFunc(spec.Pinned, func(pin corev1alpha1.Pin) bool {
		return pin.Cluster == member && pin.Reason == corev1alpha1.PinnedByClaim
	})
}

// IsWorkload reports whether a federated object's kind has pods, or it is a custom resource with volume claims.
func IsWorkload(federated corev1alpha1.GenericFederatedObject) bool {
	_, hasPods := podspec.Path(SourceRef(federated).GroupKind)
	return hasPods || len(federated.GetSpec().VolumeClaims) > 0
}

// UsesClaims reports whether a workload's pods mount a volume claim that outlives them.
func UsesClaims(workload *unstructured.Unstructured) bool {
	return len(MountedClaims(workload)) > 0 || len(ClaimTemplates(workload)) > 0
}

// UsesClaim reports whether a workload's pods mount a claim of its namespace, or would at some number of replicas.
func UsesClaim(workload *unstructured.Unstructured, claim string) bool {
	return slices.Contains(MountedClaims(workload), claim) || ClaimTemplate(workload, claim) != nil
}

// ClaimTemplate returns the entry of volumeClaimTemplates from which a StatefulSet makes a claim of that name, or nil.
func ClaimTemplate(workload *unstructured.Unstructured, claim string) *unstructured.Unstructured {
	for _, template := range ClaimTemplates(workload) {
		ordinal, ok := strings.CutPrefix(claim, template.GetName()+"-"+workload.GetName()+"-")
		if ok && ordinal != "" && strings.Trim(ordinal, "0123456789") == "" {
			return template
		}
	}
	return nil
}

// ClaimTemplates goes by the field and not the kind, since StatefulSet's look-alikes name their claims as it does.
func ClaimTemplates(workload *unstructured.Unstructured) (templates []*unstructured.Unstructured) {
	for _, fields := range ListAt(workload.Object, "spec", "volumeClaimTemplates") {
		templates = append(templates, &unstructured.Unstructured{Object: fields})
	}
	return templates
}

// MountedClaims returns the claims that a workload's pod volumes name.
func MountedClaims(workload *unstructured.Unstructured) (names []string) {
	for _, volume := range ListAt(workload.Object, volumesPath(workload.GroupVersionKind().GroupKind())...) {
		if name := StringAt(volume, "persistentVolumeClaim", "claimName"); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// volumesPath looks for a custom resource's pod template where a Deployment has its own.
func volumesPath(kind schema.GroupKind) []string {
	if path, hasPods := podspec.Path(kind); hasPods {
		return append(path, "volumes")
	}
	return []string{"spec", "template", "spec", "volumes"}
}
