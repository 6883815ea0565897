package rebalance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const mostMembersShown = 8

// Change is what a rebalance made of one object.
type Change struct {
	// Object is namespace/kind/name.
	Object string `json:"object"`
	// Before and After have the replicas of each chosen member; null stands for the whole object.
	Before map[string]*int64 `json:"before"`
	After  map[string]*int64 `json:"after"`
	// Held are the members that keep what they run until the move is over.
	Held     []string `json:"held,omitempty"`
	Problems []string `json:"problems,omitempty"`
}

// Changes compares the objects that Run returned with those that it was given.
func Changes(before, after Objects) []Change {
	changes := []Change{}
	for ref, federated := range after {
		spec := federated.GetSpec()
		change := Change{Object: ref.Path(), Before: shares(before[ref].GetSpec()), After: shares(spec)}
		for _, held := range spec.Held {
			change.Held = append(change.Held, held.Cluster)
		}
		for _, problem := range spec.Problems {
			change.Problems = append(change.Problems, problem.Message)
		}
		changes = append(changes, change)
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Object, b.Object) })
	return changes
}

func shares(spec *corev1alpha1.GenericFederatedObjectSpec) map[string]*int64 {
	byMember := map[string]*int64{}
	for _, entry := range entries(spec) {
		if entry.Chosen {
			byMember[entry.Cluster] = entry.Replicas
		}
	}
	return byMember
}

func entries(spec *corev1alpha1.GenericFederatedObjectSpec) []corev1alpha1.MemberDecision {
	return cmp.Or(spec.Decision, &corev1alpha1.Decision{}).Members
}

func describeShares(byMember map[string]*int64) []string {
	names := slices.Sorted(maps.Keys(byMember))
	for i, name := range names {
		if replicas := byMember[name]; replicas != nil {
			names[i] = fmt.Sprintf("%s=%d", name, *replicas)
		}
	}
	return names
}

// DescribeChanges lists the objects of a policy that move, and gives each problem once.
func DescribeChanges(policy string, changes []Change) string {
	rows, held, troubled := [][]string{{"OBJECT", "BEFORE", "NOW"}}, sets.New[string](), map[string][]string{}
	for _, change := range changes {
		if before, after := describeShares(change.Before), describeShares(change.After); !slices.Equal(before, after) {
			rows = append(rows, []string{change.Object, message.List(before, ", ", mostMembersShown), message.List(after, ", ", mostMembersShown)})
		}
		held.Insert(change.Held...)
		for _, problem := range change.Problems {
			troubled[problem] = append(troubled[problem], change.Object)
		}
	}
	text := fmt.Sprintf("%s binds %s, and none has changed.\n", policy, message.Count(len(changes), "object", "objects"))
	if len(rows) > 1 {
		text = fmt.Sprintf("%s binds %s, and the rebalance has changed %d.\n\n%s", policy, message.Count(len(changes), "object", "objects"), len(rows)-1, view.Table(rows))
	}
	if len(held) > 0 {
		text += fmt.Sprintf("\nWhat leaves %s keeps running until its replacement is ready.\n", message.List(sets.List(held), ", ", mostMembersShown))
	}
	for _, problem := range slices.Sorted(maps.Keys(troubled)) {
		text += fmt.Sprintf("\n%s:\n  %s\n", message.List(troubled[problem], ", ", 3), view.Plain(problem))
	}
	return text
}

// DescribeSplit gives the reason for each member of one object. typed is its KIND/NAME.
func DescribeSplit(typed string, spec *corev1alpha1.GenericFederatedObjectSpec) string {
	rows := [][]string{{"MEMBER", "REPLICAS", "WHY"}}
	for _, member := range entries(spec) {
		replicas := ""
		if member.Chosen && member.Replicas != nil {
			replicas = fmt.Sprint(*member.Replicas)
		} else if member.Chosen {
			replicas = "all"
		}
		rows = append(rows, []string{member.Cluster, replicas, member.Message})
	}
	text := view.Table(rows)
	if spec.Decision == nil {
		text = fmt.Sprintf("%s is placed in %s.\n", typed, cmp.Or(message.List(sets.List(resource.Placed(spec)), ", ", mostMembersShown), "no member"))
	}
	if len(spec.Held) > 0 {
		text += "\n"
	}
	for _, held := range spec.Held {
		text += held.Cluster + " keeps its replicas until their replacements are ready.\n"
	}
	for _, problem := range spec.Problems {
		text += "\n" + view.Plain(problem.Message) + "\n"
	}
	return text
}

// DescribeLeftOut tells of the members that one object has gained, while its policy keeps the rest of its application out of them.
func DescribeLeftOut(before Objects, rebalanced corev1alpha1.GenericFederatedObject) string {
	policy := PolicyOf(rebalanced)
	if policy == nil {
		return ""
	}
	gained := sets.KeySet(shares(rebalanced.GetSpec())).Difference(sets.KeySet(shares(before[resource.SourceRef(rebalanced)].GetSpec())))
	members, objects := sets.New[string](), sets.New[resource.Ref]()
	for ref, other := range BoundTo(before, *policy, applicationOf(rebalanced)) {
		decision := other.GetSpec().Decision
		if ref == resource.SourceRef(rebalanced) || decision == nil || decision.Mode == corev1alpha1.SchedulingModeDivide {
			continue
		}
		for member := range gained {
			// A decision has no entry for a member that joined after it, and an old one for a member that came to match.
			i := slices.IndexFunc(decision.Members, func(entry corev1alpha1.MemberDecision) bool { return entry.Cluster == member })
			if i < 0 || decision.Members[i].Reason == schedule.ReasonNotAdmitted || decision.Members[i].Reason == schedule.ReasonLabelsMismatch {
				members.Insert(member)
				objects.Insert(ref)
			}
		}
	}
	if len(objects) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe policy also binds %s missing from %s. To rebalance them all:\n  %s\n",
		message.Count(len(objects), "object that is", "objects that are"), message.List(sets.List(members), ", ", mostMembersShown), schedule.RebalanceCommand(policy.Namespace, policy.Name))
}
