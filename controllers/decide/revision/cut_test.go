package revision

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/test/seed"
)

// revisionListing builds a revision from entries such as "web=1>account,settings": a name, a digest and needs. Those that end in "hook" are hooks.
func revisionListing(number int64, entries string) *fleetv1alpha1.FleetRevision {
	revision := &fleetv1alpha1.FleetRevision{Spec: fleetv1alpha1.FleetRevisionSpec{Revision: number}}
	for text := range strings.FieldsSeq(entries) {
		text, needs, _ := strings.Cut(text, ">")
		name, digest, _ := strings.Cut(text, "=")
		entry := fleetv1alpha1.RevisionObject{Name: name, Digest: digest, Hook: strings.HasSuffix(name, "hook")}
		for need := range strings.SplitSeq(needs, ",") {
			entry.Needs = append(entry.Needs, corev1alpha1.Need{Name: need})
		}
		revision.Spec.Objects = append(revision.Spec.Objects, entry)
	}
	return revision
}

func TestComparingTwoRevisions(t *testing.T) {
	const before = "web=1>account,hook account=1>token token=1 api=1>optional hook=1 lonehook=1"
	tests := map[string]struct {
		after, changed string
		restores       bool
	}{
		"nothing differs":                 {before, "", true},
		"a workload is edited":            {strings.Replace(before, "api=1", "api=2", 1), "api", false},
		"a change passes along the needs": {strings.Replace(before, "token=1", "token=2", 1), "account token web", false},
		"what was lacking is added":       {before + " optional=1", "api optional", false},
		"what is needed is deleted":       {strings.Replace(before, "token=1", "", 1), "account web", false},
		"a hook that a workload uses":     {strings.Replace(before, "hook=1", "hook=2", 1), "hook web", false},
		"a hook that nothing uses":        {strings.Replace(before, "lonehook=1", "lonehook=2", 1), "lonehook", true},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			earlier, later := revisionListing(1, before), revisionListing(2, tt.after)
			var changed []string
			for ref := range Changed(earlier, later) {
				changed = append(changed, ref.Name)
			}
			assert.ElementsMatch(t, strings.Fields(tt.changed), changed)
			assert.Equal(t, tt.restores, Restores(later, earlier))

			later.Spec.Jobs = []types.UID{"migrate"}
			assert.False(t, Restores(later, earlier), "a Job is a change")
			assert.Len(t, Changed(nil, later), len(later.Spec.Objects))
		})
	}
}

func TestPruningKeepsWhatIsNamedAndABoundedRest(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		latest := rapid.Int64Range(1, 40).Draw(t, "latest")
		number := rapid.Int64Range(0, latest)
		status := &fleetv1alpha1.FleetRolloutStatus{Revision: latest, GoodRevision: number.Draw(t, "good")}
		var stored []*fleetv1alpha1.FleetRevision
		for n := int64(1); n <= latest; n++ {
			stored = append(stored, revisionListing(n, rapid.SampledFrom([]string{"web=1", "web=1 legacy=1"}).Draw(t, "objects")))
			outcome := rapid.SampledFrom([]string{stages.OutcomeComplete, stages.OutcomeRolledBack}).Draw(t, "outcome")
			status.History = append(status.History, fleetv1alpha1.RevisionSummary{Revision: n, Outcome: outcome})
		}
		named := sets.New(latest, status.GoodRevision, stages.UndoTarget(status), beforeGood(status))
		for range rapid.IntRange(0, 3).Draw(t, "members") {
			member := fleetv1alpha1.RolloutMember{Revision: number.Draw(t, "held"), Reached: number.Draw(t, "reached"), Leaving: rapid.SliceOfN(number, 0, 2).Draw(t, "leaving")}
			status.Members = append(status.Members, member)
			named.Insert(member.Revision, member.Reached).Insert(member.Leaving...)
		}
		named.Delete(0)

		kept := Kept(stored, status).Delete(0)
		assert.Empty(t, named.Difference(kept))
		assert.LessOrEqual(t, len(kept), len(named)+KeptHistory+1, "one more may say where legacy was placed")
		assert.GreaterOrEqual(t, len(kept), min(int(latest), len(named)+KeptHistory))

		left := slices.DeleteFunc(stored, func(r *fleetv1alpha1.FleetRevision) bool { return !kept.Has(r.Spec.Revision) })
		assert.Equal(t, kept, Kept(left, status).Delete(0), "a second pass prunes nothing")
	})
}

func TestTheLastPlacementOfADeletedObjectOutlastsTheHistory(t *testing.T) {
	stored := []*fleetv1alpha1.FleetRevision{revisionListing(1, "web=1 legacy=1"), revisionListing(2, "web=2 legacy=1"), revisionListing(3, "web=3 legacy=1")}
	for n := range int64(KeptHistory + 2) {
		stored = append(stored, revisionListing(4+n, "web=4"))
	}
	kept := Kept(stored, &fleetv1alpha1.FleetRolloutStatus{Revision: int64(len(stored)), GoodRevision: 1})
	assert.Equal(t, []bool{true, false, true, false}, []bool{kept.Has(1), kept.Has(2), kept.Has(3), kept.Has(4)})
}
