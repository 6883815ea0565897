package decide

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// mostClaimsRecorded bounds a member's entry in spec.volumeClaims, and with it the writes that a large StatefulSet costs.
const mostClaimsRecorded = 10

// workloadClaims is what a decision knows of a workload's volume claims.
type workloadClaims struct {
	// recorded is spec.volumeClaims as it should be.
	recorded []corev1alpha1.MemberClaims
	// unseen are the members that may hold claims which are not recorded.
	unseen sets.Set[string]
}

func (c workloadClaims) in(member string) corev1alpha1.MemberClaims {
	return resource.ClaimsIn(&corev1alpha1.GenericFederatedObjectSpec{VolumeClaims: c.recorded}, member)
}

// findClaims looks for the source's bound claims in the members that have, or have had, a copy.
// What is stored of a member stands for as long as its claims cannot be seen.
func (f *federation) findClaims() workloadClaims {
	if !f.mayHaveClaims() {
		return workloadClaims{}
	}
	found, members := workloadClaims{unseen: sets.New[string]()}, resource.Involved(f.previous)
	for _, entry := range f.previous.VolumeClaims {
		members.Insert(entry.Cluster)
	}
	for _, name := range sets.List(members) {
		member := f.member(name)
		if member == nil {
			continue
		}
		entry, seen := resource.ClaimsIn(f.previous, name), f.world.Claims(name, f.ref.Namespace)
		switch seen.State {
		case ClaimsCurrent:
			entry = corev1alpha1.MemberClaims{Claims: f.ownClaims(name, seen)}
		case ClaimsForbidden:
			if health.JustReplaced(member) {
				entry.Claims = nil
			}
			entry.Unreadable = resource.IsPlaced(f.previous, name) && slices.ContainsFunc(f.versionsIn(name), resource.UsesClaims)
		case ClaimsUnknown:
			found.unseen.Insert(name)
		case ClaimsUnwatched:
			// A pin with no claim on record shows that the hub could not see the claims.
			if !member.IsReady() || (resource.IsPinnedByClaim(f.previous, name) && len(entry.Claims) == 0) {
				found.unseen.Insert(name)
			}
		}
		if entry.Cluster = name; len(entry.Claims) > 0 || entry.Unreadable {
			found.recorded = append(found.recorded, entry)
		}
	}
	return found
}

// mayHaveClaims spares most objects the reading of claims, and the decisions that each change of one would bring.
func (f *federation) mayHaveClaims() bool {
	if f.stored == nil || f.ref.Namespace == "" {
		return false
	}
	if _, hasPods := podspec.Path(f.ref.GroupKind); !hasPods {
		return resource.IsCustom(f.ref.GroupKind) // Any custom resource may own some.
	}
	copiesDiffer := len(f.previous.Frozen) > 0 || len(patchesBy(f.previous, corev1alpha1.OverridePolicyController)) > 0
	return len(f.previous.VolumeClaims) > 0 || copiesDiffer || resource.UsesClaims(f.source)
}

// ownClaims picks the source's claims from those of its namespace in a member.
func (f *federation) ownClaims(member string, seen Claims) (own []corev1alpha1.BoundClaim) {
	if len(seen.Bound) == 0 {
		return nil
	}
	users := f.versionsIn(member)
	var usedByTemplates []resource.Ref
	for _, version := range users {
		usedByTemplates = append(usedByTemplates, resource.UsedByPodTemplates(version, f.config)...)
	}
	for _, set := range seen.OwnedStatefulSets {
		if f.owns(set) {
			users = append(users, set)
		}
	}
	// Once the copy has gone, neither its patches nor its ownership say which claims it had.
	left := sets.New[string]()
	if !resource.IsPlaced(f.previous, member) {
		for _, claim := range resource.ClaimsIn(f.previous, member).Claims {
			left.Insert(claim.Name)
		}
	}

	var movable []corev1alpha1.BoundClaim
	for _, claim := range seen.Bound {
		uses := func(user *unstructured.Unstructured) bool { return resource.UsesClaim(user, claim.Name) }
		inTemplate := slices.Contains(usedByTemplates, resource.Ref{GroupKind: resource.PVCKind, Namespace: f.ref.Namespace, Name: claim.Name})
		switch {
		case !left.Has(claim.Name) && !f.owns(claim) && !inTemplate && !slices.ContainsFunc(users, uses):
		case resource.Movable(claim):
			movable = append(movable, corev1alpha1.BoundClaim{Name: claim.Name, Movable: true})
		default:
			own = append(own, corev1alpha1.BoundClaim{Name: claim.Name})
		}
	}
	own = append(own, movable...)
	return own[:min(len(own), mostClaimsRecorded)]
}

// owns reports whether the source's copy owns an object in a member.
func (f *federation) owns(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Name == f.ref.Name && schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == f.ref.GroupKind
	})
}

// versionsIn returns the source, and a member's version of it if that is older or has overrides.
func (f *federation) versionsIn(member string) []*unstructured.Unstructured {
	versions := []*unstructured.Unstructured{f.source}
	var patches []corev1alpha1.OverridePatch
	for _, entry := range patchesBy(f.previous, corev1alpha1.OverridePolicyController) {
		if entry.Cluster == member {
			patches = entry.Patches
		}
	}
	if len(patches) == 0 && !resource.Frozen(f.previous).Has(member) {
		return versions
	}
	template, _ := templateFor(f.previous, member)
	theirs := &unstructured.Unstructured{}
	if cmp.Or(theirs.UnmarshalJSON(template.Raw), override.Apply(theirs, patches)) != nil {
		return versions // Delivery reports a version that cannot be made.
	}
	return append(versions, theirs)
}
