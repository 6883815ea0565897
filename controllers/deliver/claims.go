package deliver

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var (
	claimsKind   = corev1alpha1.APIResource{Version: "v1", Kind: resource.PVCKind.Kind, PluralName: "persistentvolumeclaims", Scope: apiextensionsv1.NamespaceScoped}
	statefulSets = appsv1.SchemeGroupVersion.WithResource("statefulsets")
)

// copyClaim is a volume claim that a copy has made, directly or through what it owns.
type copyClaim struct {
	memberObject
	// endangered says that an owner or a retention policy may delete it when the copy goes or shrinks.
	endangered bool
}

// keepClaims makes a copy's claims outlive its removal or its shrinking.
//
// Taking their owners away would not do: a controller puts them back, and the garbage collector may act
// in between. So each gets its namespace as one more owner, since an object goes only when all its owners have.
func (s *session) keepClaims(ctx context.Context, t task, live *unstructured.Unstructured) error {
	claims, err := s.claimsOf(ctx, live)
	if err != nil {
		return err
	}
	var saved []string
	for _, claim := range claims {
		owners := claim.GetOwnerReferences()
		if claim.endangered && !slices.ContainsFunc(owners, isNamespace) {
			namespace, err := s.member.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).Get(ctx, claim.ref.Namespace, metav1.GetOptions{})
			if err != nil {
				return fmt.Errorf("keep volume claim %s: %w", claim.ref.Key(), err)
			}
			owners = append(owners, metav1.OwnerReference{APIVersion: "v1", Kind: resource.NamespaceKind.Kind, Name: namespace.Name, UID: namespace.UID})
			saved = append(saved, describe(claim.ref, t.ref.Namespace))
		}
		if err := s.writeClaim(ctx, claim.memberObject, owners); err != nil {
			return err
		}
		s.noteKept(claim.ref)
	}
	if len(saved) > 0 {
		s.event(t, corev1.EventTypeNormal, "ClaimsKept", "Keep", "Its copy in %s goes or shrinks, but its data stays there until you delete it: %s.", t.Member, message.List(saved, ", ", objectsNamed))
	}
	return nil
}

// exposeClaims undoes keepClaims, so that the user's own deletion does to the claims what it would on one cluster.
func (s *session) exposeClaims(ctx context.Context, live *unstructured.Unstructured) error {
	if !makesLastingClaims(live) {
		return nil
	}
	claims, err := s.claimsOf(ctx, live)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if err := s.writeClaim(ctx, claim.memberObject, slices.DeleteFunc(slices.Clone(claim.GetOwnerReferences()), isNamespace)); err != nil {
			return err
		}
	}
	return nil
}

// makesLastingClaims reports whether a kind may make claims that outlive its pods. Of Kubernetes' own, only a StatefulSet does.
func makesLastingClaims(object *unstructured.Unstructured) bool {
	return object.GetKind() == "StatefulSet" || resource.IsCustom(object.GroupVersionKind().GroupKind())
}

// prepareShrink runs before an update, and keeps the claims of the replicas that it takes away.
func (s *session) prepareShrink(ctx context.Context, t task, live, wanted *unstructured.Unstructured) error {
	replicas := t.Type.Spec.PathDefinition.ReplicasSpec
	if replicas == "" || resource.CountAt(wanted, replicas) >= resource.CountAt(live, replicas) || !makesLastingClaims(live) {
		return nil
	}
	// The same write may bring the retention policy.
	if deletesClaims(wanted) {
		return s.keepClaims(ctx, t, wanted)
	}
	return s.keepClaims(ctx, t, live)
}

// writeClaim gives a claim these owners, and records that it came from a copy, which nothing else will tell once that has gone.
func (s *session) writeClaim(ctx context.Context, claim memberObject, owners []metav1.OwnerReference) error {
	// A claim that is a copy itself goes only with its own source.
	recorded := s.leftByCopy(claim) || (claim.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] != "" && !resource.Inherited(claim))
	if recorded && len(owners) == len(claim.GetOwnerReferences()) {
		return nil
	}
	metadata := map[string]any{"resourceVersion": claim.GetResourceVersion(), "ownerReferences": owners}
	if !recorded {
		metadata["annotations"] = map[string]string{resource.ClaimOfCopyAnnotation: s.HubID}
	}
	patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // Names always encode.
	_, err := s.member.Metadata.Resource(claimsKind.GVR()).Namespace(claim.ref.Namespace).
		Patch(ctx, claim.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("set the owners of volume claim %s: %w", claim.ref.Key(), err)
	}
	return nil
}

// HasLeftClaims reports whether a member is seen to have bound claims that copies have made, which go when their namespace is deleted.
func (d *Deliverer) HasLeftClaims(member, namespace string) bool {
	s := d.session(member)
	return s != nil && slices.ContainsFunc(s.member.Claims(namespace).Bound, func(claim *corev1.PersistentVolumeClaim) bool { return d.leftByCopy(claim) })
}

// leftByCopy reports whether writeClaim has recorded that a claim came from a copy.
func (d *Deliverer) leftByCopy(claim metav1.Object) bool {
	return claim.GetAnnotations()[resource.ClaimOfCopyAnnotation] == d.HubID
}

// claimsOf returns the claims that descend from a copy, or that a StatefulSet which does has made from its templates.
func (s *session) claimsOf(ctx context.Context, live *unstructured.Unstructured) ([]copyClaim, error) {
	v := s.survey(live.GetNamespace())
	claims, err := v.list(ctx, claimsKind)
	if err != nil || len(claims) == 0 {
		return nil, client.IgnoreNotFound(err)
	}
	sets, err := v.statefulSetsOf(ctx, live)
	if err != nil {
		return nil, err
	}

	var found []copyClaim
	for _, claim := range claims {
		if claim.GetDeletionTimestamp() != nil {
			continue
		}
		owned, err := v.descends(ctx, claim, live.GetUID())
		if err == nil && owned {
			var scratch bool
			scratch, err = s.isEphemeral(ctx, claim)
			owned = !scratch
		}
		if err != nil {
			return nil, err
		}
		set := slices.IndexFunc(sets, func(set *unstructured.Unstructured) bool { return makesClaim(set, claim) })
		if owned || set >= 0 {
			found = append(found, copyClaim{claim, owned || deletesClaims(sets[set])})
		}
	}
	return found, nil
}

// statefulSetsOf returns the StatefulSets that descend from a copy, and the copy, which may have claim templates itself.
func (v *survey) statefulSetsOf(ctx context.Context, live *unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	all, _, err := v.listWhole(ctx, statefulSets, v.namespace)
	if err != nil {
		return nil, err
	}
	sets := []*unstructured.Unstructured{live}
	for _, set := range all {
		if owned, err := v.descends(ctx, set, live.GetUID()); err != nil {
			return nil, err
		} else if owned {
			sets = append(sets, set)
		}
	}
	return sets, nil
}

// makesClaim reports whether a claim is one of a StatefulSet's. The controller labels the claims that it makes. One that
// somebody made beforehand under such a name is the member's own, unless the retention policy takes it over.
func makesClaim(set *unstructured.Unstructured, claim memberObject) bool {
	if set.GetNamespace() != claim.ref.Namespace || resource.ClaimTemplate(set, claim.ref.Name) == nil {
		return false
	}
	given, _, _ := unstructured.NestedStringMap(set.Object, "spec", "selector", "matchLabels")
	return deletesClaims(set) || labels.SelectorFromSet(given).Matches(labels.Set(claim.GetLabels()))
}

func deletesClaims(set *unstructured.Unstructured) bool {
	policy, deletes := resource.ObjectAt(set.Object, "spec", "persistentVolumeClaimRetentionPolicy"), string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType)
	return policy["whenDeleted"] == deletes || policy["whenScaled"] == deletes
}

// isEphemeral reports whether a claim is a generic ephemeral volume. That is a pod's scratch space, which goes
// whenever the pod does: no later pod could mount it, and one of the same name would refuse to start.
func (s *session) isEphemeral(ctx context.Context, claim memberObject) (bool, error) {
	owner, volume, looksEphemeral := resource.EphemeralVolume(claim)
	if !looksEphemeral {
		return false, nil
	}
	pod, err := s.member.Dynamic.Resource(pods).Namespace(claim.ref.Namespace).Get(ctx, owner, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	return slices.ContainsFunc(resource.ListAt(pod.Object, "spec", "volumes"), func(v map[string]any) bool {
		return v["name"] == volume && v["ephemeral"] != nil
	}), nil
}
