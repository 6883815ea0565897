package revision

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Amended returns the stored revisions that must change in place, oldest first, as they should be. They take in
// the objects that members have already, give up those that have left the unit alive, and follow what is not content.
func (u *Unit) Amended() (amended []*fleetv1alpha1.FleetRevision) {
	late, inNewer := u.lateFollowers(), sets.New[resource.Ref]()
	for _, stored := range slices.Backward(u.Stored) {
		listings, changed := listingsOf(stored), false
		for ref := range u.departed {
			if _, isListed := listings[ref]; isListed {
				delete(listings, ref)
				changed = true
			}
		}
		for ref, now := range u.present {
			was, isListed := listings[ref]
			joins := now.federated.GetSpec().Rollout.Joining && was.entry.Digest != now.entry.Digest
			switch {
			case joins || (!isListed && late.Has(ref) && u.followsUnchanged(now, listings)):
				listings[ref], changed = now, true
			case !isListed:
				continue
			case was.refresh(now.entry, !inNewer.Has(ref)):
				listings[ref], changed = was, true
			}
			inNewer.Insert(ref)
		}
		if changed {
			amended = append(amended, withListings(stored, listings))
		}
	}
	slices.Reverse(amended)
	return amended
}

// lateFollowers returns the followers that only placement has brought into the unit, such as
// the pull Secret of a site that has just joined. They were on the hub before the latest revision.
func (u *Unit) lateFollowers() sets.Set[resource.Ref] {
	late := sets.New[resource.Ref]()
	for ref, now := range u.present {
		_, isListed := u.listed[ref]
		bound := now.entry.Binding != nil && now.entry.Binding.Via != ""
		if isListed || bound || now.entry.Hook || !u.followsUnchanged(now, u.listed) {
			continue
		}
		if source := u.hub.Source(ref); source != nil && source.GetCreationTimestamp().Time.Before(u.Latest.CreationTimestamp.Time) {
			late.Insert(ref)
		}
	}
	return late
}

// followsUnchanged reports whether an object follows a leader whose present version is among the listings.
func (u *Unit) followsUnchanged(follower listing, listings map[resource.Ref]listing) bool {
	return slices.ContainsFunc(follower.federated.GetSpec().Follows, func(leader corev1alpha1.LeaderReference) bool {
		now, isPresent := u.present[resource.LeaderRef(leader)]
		return isPresent && listings[resource.LeaderRef(leader)].entry.Digest == now.entry.Digest
	})
}

// refresh takes over from the present entry what is not content, and reports whether that changed anything.
// Only the newest revision that lists an object says where it was placed.
func (l *listing) refresh(now fleetv1alpha1.RevisionObject, newest bool) bool {
	was, entry := l.entry, &l.entry
	if !newest && entry.Digest != now.Digest {
		return false
	}
	if entry.Digest == now.Digest {
		entry.UID, entry.Needs = now.UID, withNeeds(entry.Needs, now.Needs)
		// An object that a workload has used stays part of the content until a revision says otherwise.
		entry.Hook = entry.Hook && now.Hook
	}
	if newest {
		entry.Placement, entry.Unplaced, entry.Replicas = now.Placement, now.Unplaced, now.Replicas
		if !maps.Equal(entry.Annotations, now.Annotations) {
			entry.Annotations = now.Annotations
		}
		if entry.Binding != nil && now.Binding != nil && now.Binding.Via != "" {
			binding := *now.Binding
			binding.OverridePolicies = entry.Binding.OverridePolicies
			entry.Binding = &binding
		}
	}
	return !reflect.DeepEqual(was, *entry)
}

// withNeeds adds to an entry's needs. None is taken away, since members keep a follower until a revision drops it.
func withNeeds(listed, now []corev1alpha1.Need) []corev1alpha1.Need {
	for _, need := range now {
		at := slices.IndexFunc(listed, func(known corev1alpha1.Need) bool { return resource.NeedRef(known) == resource.NeedRef(need) })
		switch {
		case at < 0:
			listed = append(slices.Clip(listed), need)
		case !slices.Equal(listed[at].Clusters, need.Clusters):
			listed = slices.Clone(listed)
			listed[at].Clusters = need.Clusters
		}
	}
	return listed
}

// MissingTemplates returns the templates that these revisions name and the hub lacks, in so far as present objects can supply them.
func (u *Unit) MissingTemplates(revisions ...*fleetv1alpha1.FleetRevision) (missing []*fleetv1alpha1.RevisionTemplate) {
	seen := sets.New[string]()
	for _, revision := range revisions {
		for _, entry := range revision.Spec.Objects {
			now := u.present[resource.RevisionRef(entry)]
			if now.entry.Template != entry.Template || seen.Has(entry.Template) {
				continue
			}
			if seen.Insert(entry.Template); u.hub.RevisionTemplate(u.ref.Namespace, entry.Template) == nil {
				missing = append(missing, &fleetv1alpha1.RevisionTemplate{
					ObjectMeta: metav1.ObjectMeta{Namespace: u.ref.Namespace, Name: entry.Template},
					Spec:       fleetv1alpha1.RevisionTemplateSpec{Policy: u.policy, Template: *now.federated.GetSpec().Template.DeepCopy()},
				})
			}
		}
	}
	return missing
}
