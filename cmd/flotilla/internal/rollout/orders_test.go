package rollout

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
)

type edit = func(*fleetv1alpha1.FleetRollout)

// inCanary is revision 2 under way in stage canary, after a good revision 1.
func inCanary(edits ...edit) *fleetv1alpha1.FleetRollout {
	r := &fleetv1alpha1.FleetRollout{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "main", Generation: 1},
		Spec:       fleetv1alpha1.FleetRolloutSpec{Policy: corev1alpha1.PolicyReference{Kind: "PropagationPolicy", Namespace: "shop", Name: "main"}},
		Status: fleetv1alpha1.FleetRolloutStatus{
			ObservedGeneration: 1, Phase: fleetv1alpha1.RolloutProgressing, Revision: 2, GoodRevision: 1,
			Stages: []fleetv1alpha1.StageStatus{{Name: "canary", State: fleetv1alpha1.StageProgressing}, {Name: "rest", State: fleetv1alpha1.StageWaiting}},
			Members: []fleetv1alpha1.RolloutMember{
				{Cluster: "lima", Stage: "rest", Revision: 1, State: fleetv1alpha1.MemberWaiting},
				{Cluster: "oslo", Stage: "canary", Revision: 2, State: fleetv1alpha1.MemberUpdating},
			},
			History: []fleetv1alpha1.RevisionSummary{{Revision: 1, Outcome: stages.OutcomeComplete}, {Revision: 2}},
		},
	}
	for _, change := range edits {
		change(r)
	}
	return r
}

func ended(outcome string) edit {
	return func(r *fleetv1alpha1.FleetRollout) {
		r.Status.History[1].Outcome, r.Status.Phase = outcome, fleetv1alpha1.RolloutPhase(outcome)
		if outcome == stages.OutcomeComplete {
			r.Status.GoodRevision = 2
		}
	}
}

func atGate(r *fleetv1alpha1.FleetRollout) {
	r.Status.Stages[0].State, r.Status.Stages[1].State = fleetv1alpha1.StagePassed, fleetv1alpha1.StageWaitingForApproval
}

func paused(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = true }

func unpaused(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = false }

func canaryFailed(r *fleetv1alpha1.FleetRollout) {
	r.Status.Members[1].State = fleetv1alpha1.MemberFailed
}

func neverGood(r *fleetv1alpha1.FleetRollout) {
	r.Status.GoodRevision, r.Status.History[0].Outcome = 0, stages.OutcomeSuperseded
}

func onlyOneGood(r *fleetv1alpha1.FleetRollout) {
	r.Status.History[0].Outcome = stages.OutcomeSuperseded
}

func approved(revision int64) edit {
	return func(r *fleetv1alpha1.FleetRollout) {
		r.Spec.Approvals = []fleetv1alpha1.Approval{{Revision: revision, Stage: "rest"}}
	}
}

func requested(id int64, action fleetv1alpha1.RolloutAction) edit {
	return func(r *fleetv1alpha1.FleetRollout) {
		r.Spec.Request = &fleetv1alpha1.RolloutRequest{ID: id, Action: action, Revision: 2}
	}
}

func handled(id int64) edit {
	return func(r *fleetv1alpha1.FleetRollout) { r.Status.HandledRequest = id }
}

func TestOrders(t *testing.T) {
	gated, undo, retry := []string{"rest"}, requested(1, fleetv1alpha1.ActionUndo), requested(1, fleetv1alpha1.ActionRetry)
	complete, failed, rolledBack := ended(stages.OutcomeComplete), ended(stages.OutcomeFailed), ended(stages.OutcomeRolledBack)
	for name, tt := range map[string]struct {
		order         Order
		given, writes []edit
		says, refuses string
	}{
		"pause":                            {order: Pause, writes: []edit{paused}, says: "Paused"},
		"pause twice":                      {order: Pause, given: []edit{paused}, says: "paused already"},
		"resume lifts a pause":             {order: Resume, given: []edit{paused}, writes: []edit{unpaused}, says: "lifted"},
		"resume retries a failure":         {order: Resume, given: []edit{failed, canaryFailed}, writes: []edit{retry}, says: "tried again in oslo"},
		"resume retries a tolerated one":   {order: Resume, given: []edit{complete, canaryFailed}, writes: []edit{retry}, says: "tried again in oslo"},
		"resume does both":                 {order: Resume, given: []edit{rolledBack, paused}, writes: []edit{unpaused, retry}, says: "lifted. Revision 2 is tried again"},
		"resume with nothing to do":        {order: Resume, says: "nothing to resume"},
		"undo under way":                   {order: Undo, writes: []edit{undo}, says: "Revision 2 is undone"},
		"undo when complete":               {order: Undo, given: []edit{complete}, writes: []edit{undo}, says: "Revision 2 is undone"},
		"undo twice":                       {order: Undo, given: []edit{rolledBack}, says: "rolled back already, to revision 1"},
		"undo of the only good one":        {order: Undo, given: []edit{complete, onlyOneGood}, refuses: "no complete revision before it"},
		"undo of a first one that failed":  {order: Undo, given: []edit{failed, neverGood}, refuses: "no good revision"},
		"a request gets a new ID":          {order: Undo, given: []edit{handled(4)}, writes: []edit{requested(5, fleetv1alpha1.ActionUndo)}, says: "undone"},
		"also after the greatest":          {order: Undo, given: []edit{handled(math.MaxInt64)}, writes: []edit{undo}, says: "undone"},
		"approve the stage that waits":     {order: Approve("", gated), given: []edit{atGate, approved(1)}, writes: []edit{approved(2)}, says: "Stage rest is approved for revision 2."},
		"approve is not ahead by accident": {order: Approve("", gated), refuses: `"--stage rest"`},
		"approve ahead":                    {order: Approve("rest", gated), writes: []edit{approved(2)}, says: "when its turn comes"},
		"approve ahead, policy unread":     {order: Approve("rest", nil), writes: []edit{approved(2)}, says: "when its turn comes"},
		"approve twice":                    {order: Approve("rest", gated), given: []edit{approved(2)}, says: "already"},
		"approve a stage without a gate":   {order: Approve("rest", []string{}), refuses: "needs no approval"},
		"approve a mistyped stage":         {order: Approve("rset", gated), refuses: `Did you mean "rest"?`},
		"approve when complete":            {order: Approve("", gated), given: []edit{complete}, refuses: "revision 2 is complete"},
		"approve when failed":              {order: Approve("rest", gated), given: []edit{failed}, refuses: "flotilla rollout resume propagationpolicy/main -n shop"},
	} {
		t.Run(name, func(t *testing.T) {
			stored := inCanary(tt.given...)
			said, err := tt.order(stored)
			if tt.refuses != "" {
				assert.ErrorContains(t, err, tt.refuses)
			} else if assert.NoError(t, err) {
				assert.Contains(t, said, tt.says)
			}
			assert.Equal(t, inCanary(append(tt.given, tt.writes...)...), stored)
		})
	}
}

func TestAnOrderThatWasOvertakenIsNotReportedAsDone(t *testing.T) {
	undo := requested(1, fleetv1alpha1.ActionUndo)
	newer := func(r *fleetv1alpha1.FleetRollout) { r.Status.Revision = 3 }
	for name, tt := range map[string]struct {
		order edit
		then  []edit
		want  string
	}{
		"an undo that was done":            {undo, []edit{handled(1), ended(stages.OutcomeRolledBack)}, ""},
		"an undo and a newer revision":     {undo, []edit{handled(1), newer}, "revision 3 has meanwhile"},
		"an undo and another request":      {undo, []edit{handled(2)}, "somebody else's request"},
		"an undo that only stopped it":     {undo, []edit{handled(1), neverGood, ended(stages.OutcomeFailed)}, "is stopped, but cannot be undone"},
		"an undo that was declined":        {undo, []edit{handled(1)}, "declined"},
		"an approval and a newer revision": {approved(2), []edit{newer}, "revision 3 has meanwhile"},
		"a pause holds a newer revision":   {paused, []edit{newer}, ""},
		"a pause that was lifted":          {paused, []edit{unpaused}, "somebody else's request"},
	} {
		err := checkActed(inCanary(), inCanary(tt.order), inCanary(append([]edit{tt.order}, tt.then...)...))
		if tt.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, tt.want, name)
		}
	}
}

// replies answers each Get with the next of its rollouts and errors.
type replies struct {
	client.Reader
	left []any
}

func (r *replies) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	next := r.left[0]
	r.left = r.left[1:]
	if err, failed := next.(error); failed {
		return err
	}
	next.(*fleetv1alpha1.FleetRollout).DeepCopyInto(into.(*fleetv1alpha1.FleetRollout))
	return nil
}

func TestFollowEndsOnlyWithTheRollout(t *testing.T) {
	t.Parallel()
	kind := schema.GroupResource{Resource: "fleetrollouts"}
	retried := func(r *fleetv1alpha1.FleetRollout) { r.Generation++ }
	back := func(r *fleetv1alpha1.FleetRollout) { r.Status.Members[1].State = fleetv1alpha1.MemberRolledBack }
	hub := &replies{left: []any{
		errors.New("connection refused"), apierrors.NewForbidden(kind, "main", errors.New("roles are not loaded")),
		apierrors.NewGenericServerResponse(404, "GET", kind, "main", "404 page not found", 0, true),
		inCanary(ended(stages.OutcomeFailed), retried), inCanary(ended(stages.OutcomeRolledBack)), inCanary(ended(stages.OutcomeRolledBack), back),
	}}
	outages, show := 0, func(*fleetv1alpha1.FleetRollout) error { return nil }
	last, err := Follow(t.Context(), hub, inCanary(), show, func(error) { outages++ })
	require.NoError(t, err)
	assert.Equal(t, inCanary(ended(stages.OutcomeRolledBack), back), last)
	assert.Equal(t, 1, outages)

	_, err = Follow(t.Context(), &replies{left: []any{apierrors.NewNotFound(kind, "main")}}, inCanary(), show, nil)
	assert.ErrorContains(t, err, "FleetRollout shop/main has been deleted")
}

func TestTextFromAMemberCannotSteerTheTerminal(t *testing.T) {
	const escape = "\x1b[2J\nComplete: "
	stored := inCanary(func(r *fleetv1alpha1.FleetRollout) {
		r.Status.Message, r.Status.Members[1].Message, r.Status.History[1].Changes = escape, escape, escape
		r.Status.Stages[0].Name, r.Status.Members[1].Stage = escape, escape
	})
	status := StatusOf(stored)
	for _, text := range []string{status.Text(), status.Progress(Status{}), Result{Status: status, Effect: escape}.Text(), HistoryOf(stored).Text(time.Now())} {
		assert.Contains(t, text, `\x1b[2J\nComplete`)
		assert.NotContains(t, text, "\x1b")
	}
}
