package overview

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const (
	present = `{type: Ready, status: "True"}`
	away    = `{type: Ready, status: "Unknown", reason: Away}`
	paused  = present + `, {type: Paused, status: "True"}`
)

func removalOf(t *testing.T, name, order, status string) *fleetv1alpha1.Removal {
	return parse[fleetv1alpha1.Removal](t, `{metadata: {name: `+name+`},
		spec: {object: {version: v1, kind: ConfigMap, namespace: shop, name: old}, members: [`+order+`]}, status: {members: [`+status+`]}}`)
}

func TestTheRemovalsOfDeletedObjects(t *testing.T) {
	old := Ref{Kind: "ConfigMap", Namespace: "shop", Name: "old"}
	const refused = `{cluster: oslo, reason: DeletionFailed, message: Denied.}`
	for name, tt := range map[string]struct {
		member, order, status string
		message               string
		problems              []string
	}{
		"under way":             {member: present, order: `{cluster: oslo}`, message: "It is being removed."},
		"slow":                  {member: present, order: `{cluster: oslo}`, status: `{cluster: oslo, reason: WaitingForRemoval, message: Held.}`, message: "Held."},
		"refused":               {member: present, order: `{cluster: oslo}`, status: refused, message: "Denied.", problems: []string{"old DeletionFailed"}},
		"blocked":               {member: present, order: `{cluster: oslo}`, status: `{cluster: oslo, reason: RemovalBlocked, message: Used.}`, message: "Used.", problems: []string{"old RemovalBlocked"}},
		"refused, and now away": {member: away, order: `{cluster: oslo}`, status: refused, message: "It waits for the member to return.", problems: []string{"oslo Away"}},
		"released when resumed": {member: paused, order: `{cluster: oslo, release: true}`, message: "It waits for the member to be resumed. The copy is left running, no longer managed."},
		"for a former namesake": {member: present, order: `{cluster: oslo, uid: other}`, status: refused},
	} {
		t.Run(name, func(t *testing.T) {
			hub := healthyHub(t)
			hub.setMember(t, tt.member)
			hub.add(removalOf(t, "first", tt.order, tt.status), removalOf(t, "second", tt.order, tt.status))
			s := hub.state(t)
			assert.Equal(t, tt.problems, reasons(s.Fleet().Problems))
			if tt.message == "" {
				assert.Empty(t, s.Fleet().Removals)
				return
			}
			want := []Removal{{Ref: old, Member: "oslo", Message: tt.message, Deleted: true}}
			assert.Equal(t, want, s.Fleet().Removals)
			assert.Equal(t, want, s.Diagnose(old).Removals)
			assert.Equal(t, want, s.Diagnose(RefTo(MemberKind, "", "oslo")).Removals)
			assert.Empty(t, s.Diagnose(web).Removals)
		})
	}
}

func TestOneNamespaceHasOnlyItsOwnRemovals(t *testing.T) {
	for namespace, count := range map[string]int{"": 1, "shop": 1, "other": 0} {
		contents := snapshot.NewIn(namespace)
		require.NoError(t, contents.Set(removalOf(t, "first", `{cluster: oslo}`, ""), true))
		assert.Len(t, contents.Removals, count, namespace)
	}
}

func TestOwedRuns(t *testing.T) {
	for name, tt := range map[string]struct {
		member, debt, reason string
		state                string
		problems             []string
	}{
		"away":                 {member: away, state: "Waiting", problems: []string{"oslo Away"}},
		"running":              {member: present, reason: "Running", state: "Running"},
		"failed":               {member: present, reason: "Failed", state: "Failed", problems: []string{"migrate OwedJobFailed"}},
		"stalled":              {member: present, reason: "Stalled", state: "Stalled", problems: []string{"migrate OwedJobStalled"}},
		"failed, and now away": {member: away, reason: "Failed", state: "Waiting", problems: []string{"oslo Away"}},
		"skipped":              {member: present, debt: ", skipped: true", reason: "Failed"},
		"complete":             {member: present, reason: "Complete"},
	} {
		t.Run(name, func(t *testing.T) {
			hub := healthyHub(t)
			hub.setMember(t, tt.member)
			hub.federated.Status.Clusters[0].Status = corev1alpha1.WaitingForTurn
			hub.add(parse[fleetv1alpha1.OwedJob](t, `{metadata: {namespace: shop, name: migrate-1}, status: {members: [{cluster: oslo, reason: "`+tt.reason+`"}]},
				spec: {job: {group: batch, kind: Job, namespace: shop, name: migrate}, members: [{cluster: oslo`+tt.debt+`}]}}`))
			s := hub.state(t)
			var state string
			for _, run := range s.Fleet().OwedJobs {
				state += run.State
			}
			assert.Equal(t, tt.state, state)
			assert.Equal(t, tt.problems, reasons(s.Fleet().Problems))
			assert.Equal(t, tt.problems, reasons(s.Diagnose(web).Problems), "of the workload that waits")
			assert.Equal(t, tt.problems, reasons(s.Diagnose(RefTo(MemberKind, "", "oslo")).Problems), "of the member")
		})
	}
}
