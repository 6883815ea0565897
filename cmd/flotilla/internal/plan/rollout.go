package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const mostNamedInRollout = 8

// Rollout is the order in which the change to one unit would arrive.
type Rollout struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Objects are those of the plan whose changes belong to the revision, as KIND/NAME.
	Objects []string `json:"objects,omitempty"`
	// SkipsStages says why every member would get the change at once. There are then no Stages.
	SkipsStages string   `json:"skipsStages,omitempty"`
	Stages      []Stage  `json:"stages,omitempty"`
	Notes       []string `json:"notes,omitempty"`
}

// Stage is one step of a Rollout. One without members is skipped.
type Stage struct {
	Name          string           `json:"name"`
	Members       []string         `json:"members"`
	MaxConcurrent int              `json:"maxConcurrent"`
	Soak          *metav1.Duration `json:"soak,omitempty"`
	Approval      bool             `json:"approval,omitempty"`
}

// unitChange is what a plan does to one unit.
type unitChange struct {
	policy  corev1alpha1.PolicyReference
	objects []string
	// members are those that lose or get one of the objects.
	members sets.Set[string]
	// switchedOn says that one of the objects has copies, and is edited by the same change that gives it stages.
	switchedOn bool
}

// rollouts describes the units that a plan changes, and those whose unfinished rollouts it switches off.
func rollouts(hub *snapshot.Contents, before map[resource.Ref]corev1alpha1.GenericFederatedObject, changes map[resource.Ref]*unitChange) (all []Rollout) {
	for unit, change := range changes {
		all = append(all, rolloutOf(hub, unit, change))
	}
	released := map[resource.Ref][]string{}
	for ref, was := range before {
		unit, staged := resource.UnitOf(was)
		if now := hub.Objects[ref]; staged && now != nil && now.GetSpec().Rollout == nil && len(now.GetSpec().Placements) > 0 && stages.Unfinished(hub.Rollout(unit)) {
			released[unit] = append(released[unit], ref.KindName())
		}
	}
	for unit, objects := range released {
		slices.Sort(objects)
		all = append(all, Rollout{Namespace: unit.Namespace, Name: unit.Name, Objects: objects,
			SkipsStages: fmt.Sprintf("they leave it while it is %s, and take their latest version along", hub.Rollout(unit).Status.Phase)})
	}
	slices.SortFunc(all, func(a, b Rollout) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.SkipsStages, b.SkipsStages))
	})
	return all
}

func rolloutOf(hub *snapshot.Contents, unit resource.Ref, change *unitChange) Rollout {
	rollout := Rollout{Namespace: unit.Namespace, Name: unit.Name, Objects: change.objects, SkipsStages: whyNoGate(hub, unit)}
	policy := hub.PropagationPolicy(change.policy.Namespace, change.policy.Name)
	switch {
	case rollout.SkipsStages != "":
		return rollout
	case policy == nil || policy.Rollout == nil:
		rollout.Notes = []string{"Its policy has gone, so the change waits until that is back."}
		return rollout
	}

	involved := maps.Clone(change.members)
	for _, federated := range hub.InUnit(unit) {
		maps.Copy(involved, resource.Placed(federated.GetSpec()))
	}
	members := slices.DeleteFunc(slices.Clone(hub.Clusters), func(member *corev1alpha1.FederatedCluster) bool { return !involved.Has(member.Name) })
	for _, stage := range stages.Assign(policy.Rollout, members) {
		planned := Stage{Name: stage.Name, Members: append([]string{}, stage.Members...), MaxConcurrent: stage.MaxConcurrent, Approval: stage.Approval}
		if stage.Soak > 0 {
			planned.Soak = &metav1.Duration{Duration: stage.Soak}
		}
		rollout.Stages = append(rollout.Stages, planned)
	}
	rollout.Notes = slices.Concat(memberNotes(hub, rollout.Stages), stateNotes(hub.Rollout(unit), change), []string{failureNote(policy.Rollout, len(members))})
	return rollout
}

// whyNoGate is a clause that says why a unit's next revision would skip the stages, or "".
func whyNoGate(hub *snapshot.Contents, unit resource.Ref) string {
	if namespace := hub.Namespace(unit.Namespace); namespace == nil {
		return "its namespace is deleted"
	}
	survey := revision.Survey(hub, unit, &revision.Memory{})
	step := survey.Pending().Step
	if step == revision.StepEnd || step == revision.StepUninstall {
		return "the whole application is deleted"
	}
	good := orZero(hub.Rollout(unit)).Status.GoodRevision
	at := slices.IndexFunc(survey.Stored, func(stored *fleetv1alpha1.FleetRevision) bool { return stored.Spec.Revision == good })
	if at >= 0 && step == revision.StepRevise && revision.Restores(survey.Draft(step), survey.Stored[at]) {
		return fmt.Sprintf("it is a return to revision %d, the last good one", good)
	}
	return ""
}

// memberNotes tell of a first stage that is empty, and of the members that are behind.
func memberNotes(hub *snapshot.Contents, planned []Stage) (notes []string) {
	first := slices.IndexFunc(planned, func(stage Stage) bool { return len(stage.Members) > 0 })
	if first > 0 {
		notes = append(notes, fmt.Sprintf("There is no canary: stage %s has no member that gets any of this.", planned[0].Name))
	}
	for i, stage := range planned {
		behind := slices.DeleteFunc(slices.Clone(stage.Members), func(name string) bool { return !health.IsBehind(hub.Member(name)) })
		names := message.List(behind, ", ", mostNamedInRollout)
		if i == first && len(behind) == len(stage.Members) {
			notes = append(notes, fmt.Sprintf("The first stage needs one success, so the change waits while all of it is paused or not ready: %s.", names))
		} else if len(behind) > 0 {
			notes = append(notes, fmt.Sprintf("Stage %s passes over those that are paused or not ready, and they catch up later: %s.", stage.Name, names))
		}
	}
	return notes
}

// stateNotes tell what the stored rollout, which may be nil, means for the change.
func stateNotes(stored *fleetv1alpha1.FleetRollout, change *unitChange) (notes []string) {
	if change.switchedOn {
		notes = append(notes, "The same files give it these stages. An edit that is applied before that goes to every member at once, so apply the policy first.")
	}
	if stages.Unfinished(stored) {
		notes = append(notes, fmt.Sprintf("Revision %d is %s. The differences below are from that one, and members that lack it get its changes too.", stored.Status.Revision, stored.Status.Phase))
	}
	if orZero(stored).Spec.Paused {
		notes = append(notes, `It is paused, so nothing starts before "flotilla rollout resume".`)
	}
	return notes
}

func failureNote(strategy *corev1alpha1.RolloutStrategy, members int) string {
	when, what := "the first failure", "stops"
	if allowed := stages.MaxFailures(strategy, members); allowed > 0 {
		when = "more than " + message.Count(allowed, "failure", "failures")
	}
	if strategy.OnFailure == corev1alpha1.OnFailureRollback {
		what = "rolls back"
	}
	return fmt.Sprintf("Each member has %s to complete it, and it %s after %s.", stages.Deadline(strategy), what, when)
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}

// String is the rollout for a terminal.
func (r Rollout) String() string {
	var text strings.Builder
	objects := message.List(r.Objects, ", ", mostNamedInRollout)
	if r.SkipsStages != "" {
		fmt.Fprintf(&text, "Rollout %s in %s: the change to %s skips the stages, since %s.\n", r.Name, r.Namespace, objects, r.SkipsStages)
	} else {
		fmt.Fprintf(&text, "Rollout %s in %s takes the change to %s in this order:\n", r.Name, r.Namespace, objects)
	}
	for i, stage := range r.Stages {
		fmt.Fprintf(&text, "  %d. %s: %s\n", i+1, stage.Name, stage.describe())
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "  %s\n", note)
	}
	return text.String()
}

func (s Stage) describe() string {
	if len(s.Members) == 0 {
		return "skipped, since it has no members"
	}
	var parts []string
	if s.Approval {
		parts = append(parts, "waits for approval")
	}
	members := strings.Join(s.Members, ", ")
	if len(s.Members) > s.MaxConcurrent {
		members += fmt.Sprintf(", %d at a time", s.MaxConcurrent)
	} else if len(s.Members) > 1 {
		members += ", all at once"
	}
	if parts = append(parts, members); s.Soak != nil {
		parts = append(parts, "soak "+s.Soak.Duration.String())
	}
	return strings.Join(parts, "; ")
}
