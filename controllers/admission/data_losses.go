package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// warnOfDeletion says in how many members a deletion takes data: that of a volume claim,
// of the claims in a namespace, or of those that a workload takes with it.
func (s *lossState) warnOfDeletion(ctx context.Context, a admission.Attributes) {
	// The request for a collection has no name, and comes here once for each object.
	object, ok := a.GetOldObject().(metav1.Object)
	if !ok {
		return
	}
	ref := resource.Ref{GroupKind: a.GetKind().GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
	stored := s.catalog.Federated(ref)
	var members sets.Set[string]
	switch {
	case ref.GroupKind == resource.NamespaceKind:
		members = s.dataInNamespace(ref.Name, s.copiesDeleted(ctx, a, stored))
	case stored != nil && holdsData(stored):
		members = s.dataOf(stored, s.copiesDeleted(ctx, a, stored), nil)
	}
	if len(members) == 0 {
		return
	}
	effect := "deletes the data of its volume claims"
	if ref.GroupKind == resource.PVCKind {
		effect = "deletes its data"
	} else if _, hasPods := podspec.Path(ref.GroupKind); !hasPods && ref.GroupKind != resource.NamespaceKind {
		effect = "may delete the data of its volume claims" // That is up to its operator.
	}
	warning.AddWarning(ctx, "", fmt.Sprintf("Deleting %s %s %s in %s: %s.",
		strings.ToLower(ref.Kind), ref.Key(), effect, message.Count(len(members), "member", "members"), message.List(sets.List(members), ", ", mostMembersNamed)))
}

const mostMembersNamed = 10

func holdsData(federated corev1alpha1.GenericFederatedObject) bool {
	return resource.SourceRef(federated).GroupKind == resource.PVCKind || len(federated.GetSpec().VolumeClaims) > 0
}

// copiesDeleted returns the members where the request deletes its object's copy. stored may be nil.
func (s *lossState) copiesDeleted(ctx context.Context, a admission.Attributes, stored corev1alpha1.GenericFederatedObject) sets.Set[string] {
	if stored == nil {
		return nil
	}
	ref := resource.SourceRef(stored)
	source := s.catalog.Source(ref)
	if source == nil || !resource.Generated(stored) {
		return nil
	}
	// The orphan annotation is often set just before, and the cache may not have it yet.
	source = source.DeepCopy()
	source.SetAnnotations(a.GetOldObject().(metav1.Object).GetAnnotations())
	source.SetDeletionTimestamp(new(metav1.Now()))
	if options, ok := a.GetOperationOptions().(*metav1.DeleteOptions); ok && ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan {
		source.SetFinalizers(append(source.GetFinalizers(), metav1.FinalizerOrphanDependents))
	}
	settings := s.hub.settings
	settings.Now = time.Now()
	result, err := decide.Federate(ctx, &preview{hubState: s.hub, ctx: ctx, source: source}, settings, ref)
	if err != nil || result.Object == nil {
		return nil
	}
	return s.deletedAmong(resource.Placed(stored.GetSpec()).Difference(resource.Placed(result.Object.GetSpec())), stored, result.Object)
}

// dataInNamespace returns the members that lose data with a namespace's contents. deleted are those where the namespace is to go too.
func (s *lossState) dataInNamespace(namespace string, deleted sets.Set[string]) sets.Set[string] {
	contents, members := s.catalog.FederatedIn(namespace), sets.New[string]()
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
			members = members.Union(s.dataOf(federated, s.deletedAmong(resource.Placed(federated.GetSpec()), federated, federated), emptied))
		}
	}
	return members
}

// dataOf returns the members where a claim's or a workload's data goes, given those where its copy goes and those where the whole namespace does.
func (s *lossState) dataOf(federated corev1alpha1.GenericFederatedObject, copyGoes, namespaceGoes sets.Set[string]) sets.Set[string] {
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
