package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

const mostMembersNamed = 10

// deletionWarnings say what a deletion leaves without a binding, or in how many members it takes data.
func (h *hubState) deletionWarnings(ctx context.Context, a admission.Attributes) []string {
	// The request for a collection has no name, and comes here once for each object.
	object, ok := a.GetOldObject().(metav1.Object)
	if !ok {
		return nil
	}
	ref := resource.Ref{GroupKind: a.GetKind().GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
	// The deletion of a namespace has had its warning, and the hub is now emptying it.
	if namespace := h.Namespace(ref.Namespace); namespace != nil && namespace.DeletionTimestamp != nil {
		return nil
	}
	switch {
	case ref.GroupKind == placementKind:
		return h.deselectionWarnings(ref.Name, nil)
	case ref.Group == corev1alpha1.GroupName && strings.HasSuffix(ref.Kind, "PropagationPolicy"):
		return h.policyDeletionWarnings(ctx, ref)
	}

	options, _ := a.GetOperationOptions().(*metav1.DeleteOptions)
	asRequested := func(source *unstructured.Unstructured) {
		// The orphan annotation is often set just before, and the cache may not have it yet.
		source.SetAnnotations(object.GetAnnotations())
		if options != nil && ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan {
			source.SetFinalizers(append(source.GetFinalizers(), metav1.FinalizerOrphanDependents))
		}
	}
	var members sets.Set[string]
	effect := "deletes the data of its volume claims"
	switch stored := h.Federated(ref); {
	case ref.GroupKind == resource.NamespaceKind:
		members = h.dataInNamespace(ctx, ref.Name, h.copiesDeleted(ctx, stored, asRequested))
	case stored != nil && holdsData(stored):
		members = dataOf(stored, h.copiesDeleted(ctx, stored, asRequested), nil)
		if ref.GroupKind == resource.PVCKind {
			effect = "deletes its data"
		} else if _, hasPods := podspec.Path(ref.GroupKind); !hasPods {
			effect = "may delete the data of its volume claims" // That is up to its operator.
		}
	}
	if len(members) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Deleting %s %s %s in %s: %s.%s",
		strings.ToLower(ref.Kind), ref.Key(), effect, message.Count(len(members), "member", "members"), message.List(sets.List(members), ", ", mostMembersNamed), keptUntilTurn(h.Federated(ref)))}
}

func holdsData(federated corev1alpha1.GenericFederatedObject) bool {
	return resource.SourceRef(federated).GroupKind == resource.PVCKind || len(federated.GetSpec().VolumeClaims) > 0
}

// copiesDeleted returns the members where the deletion of a source deletes its copy. stored may be nil. amend may change the source first.
func (h *hubState) copiesDeleted(ctx context.Context, stored corev1alpha1.GenericFederatedObject, amend func(*unstructured.Unstructured)) sets.Set[string] {
	if stored == nil || !resource.Generated(stored) {
		return nil
	}
	ref := resource.SourceRef(stored)
	source := h.Source(ref).DeepCopy()
	if source == nil {
		return nil
	}
	amend(source)
	source.SetDeletionTimestamp(new(metav1.Now()))
	result, err := decide.Federate(ctx, &preview{hubState: h, ctx: ctx, source: source}, h.currentSettings(), ref)
	if err != nil || result.Object == nil {
		return nil
	}
	return h.deletedAmong(placed(stored), stored, result.Object)
}

// dataInNamespace returns the members that lose data with a namespace's contents. deleted are those where the namespace is to go too.
func (h *hubState) dataInNamespace(ctx context.Context, namespace string, deleted sets.Set[string]) sets.Set[string] {
	contents, members := h.FederatedIn(namespace), sets.New[string]()
	// A namespace stays in a member where something in it is left running.
	emptied := deleted.Clone()
	for _, federated := range contents {
		for member := range emptied {
			if resource.IsPlaced(federated.GetSpec(), member) && decide.Orphans(federated, member, &metav1.ObjectMeta{}) {
				emptied.Delete(member)
			}
		}
	}
	for _, federated := range contents {
		if holdsData(federated) {
			copyGoes := h.copiesDeleted(ctx, federated, func(*unstructured.Unstructured) {})
			copyStays := placed(federated).Difference(copyGoes)
			members = members.Union(dataOf(federated, copyGoes, emptied.Difference(copyStays)))
		}
	}
	// No federated object records the claims of a workload that was deleted earlier.
	for member := range emptied {
		if h.copies.HasLeftClaims(member, namespace) {
			members.Insert(member)
		}
	}
	return members
}

// dataOf returns the members where a claim's or a workload's data goes, given those where its copy goes and those where the whole namespace does.
func dataOf(federated corev1alpha1.GenericFederatedObject, copyGoes, namespaceGoes sets.Set[string]) sets.Set[string] {
	ref := resource.SourceRef(federated)
	if ref.GroupKind == resource.PVCKind {
		return copyGoes
	}
	members := sets.New[string]()
	workload, err := federated.GetSpec().TemplateObject()
	if err != nil {
		return members
	}
	_, hasPods := podspec.Path(ref.GroupKind)
	for _, entry := range federated.GetSpec().VolumeClaims {
		// A claim that the workload only mounts is the member's own, or a copy that is counted as such.
		made := slices.ContainsFunc(entry.Claims, func(claim corev1alpha1.BoundClaim) bool {
			owned := !hasPods && !slices.Contains(resource.MountedClaims(workload), claim.Name)
			return owned || resource.ClaimTemplate(workload, claim.Name) != nil
		})
		mayHaveMade := entry.Unreadable && len(resource.ClaimTemplates(workload)) > 0
		goes := namespaceGoes.Has(entry.Cluster) || (copyGoes.Has(entry.Cluster) && takesItsClaims(workload))
		if goes && (made || mayHaveMade) {
			members.Insert(entry.Cluster)
		}
	}
	return members
}

// takesItsClaims reports whether the claims that a workload made go with it. One without claim templates has made them as their owner.
func takesItsClaims(workload *unstructured.Unstructured) bool {
	whenDeleted := resource.StringAt(workload.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	return whenDeleted == string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType) || len(resource.ClaimTemplates(workload)) == 0
}
