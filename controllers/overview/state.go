package overview

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// Hub is the way to a hub, with the caller's own rights.
type Hub struct {
	client.Reader
	// REST reaches the members, through the hub's proxy.
	REST rest.Interface
}

// State is all that a Fleet is made from. It is not changed once it has been made.
type State struct {
	*snapshot.Contents
	Polled
	// Decoded are the federated objects, sorted by namespace and name.
	Decoded  []*Object
	ObjectOf map[resource.Ref]*Object
	// workloadsIn has, by namespace, those of Decoded that run pods.
	workloadsIn map[string][]*Object
	// placementsOf has, by namespace, the Placements that select it.
	placementsOf map[string][]*schedulingv1alpha1.Placement
	// failed are the members that have an error of their own.
	failed sets.Set[string]
}

// Polled is the part of a state that a follower of the hub does not watch, because the caller may not be allowed to read it.
type Polled struct {
	Exports []Exposure
	Events  map[Ref][]Problem
	// Undecided are the workloads that have no federated object, sorted.
	Undecided []*unstructured.Unstructured
}

// Read returns the state as it is now. An empty namespace means all.
func Read(ctx context.Context, hub Hub, namespace string) (*State, error) {
	contents, err := snapshot.Load(ctx, hub, namespace, snapshot.StatusKinds()...)
	if err != nil {
		return nil, err
	}
	p, err := Poll(ctx, hub, contents, namespace)
	return NewState(contents, p, nil), err
}

// Poll reads the rest of a state, given its contents.
func Poll(ctx context.Context, hub Hub, contents *snapshot.Contents, namespace string) (Polled, error) {
	events, err := snapshot.ProblemEvents(ctx, hub, namespace)
	return Polled{readExports(ctx, hub, contents.Clusters, namespace), eventProblems(events), readUndecided(ctx, hub, contents, namespace)}, err
}

// NewState reuses those of the decoded objects that have not changed.
func NewState(contents *snapshot.Contents, p Polled, decoded map[resource.Ref]*Object) *State {
	s := &State{Contents: contents, Polled: p, ObjectOf: map[resource.Ref]*Object{}, placementsOf: placementsByNamespace(contents), failed: sets.New[string]()}
	for _, cluster := range contents.Clusters {
		if slices.ContainsFunc(memberProblems(cluster), func(p Problem) bool { return p.Severity == Error }) {
			s.failed.Insert(cluster.Name)
		}
	}
	// A workload may have been decided since the poll.
	s.Undecided = slices.DeleteFunc(slices.Clone(p.Undecided), func(source *unstructured.Unstructured) bool { return contents.Objects[resource.RefOf(source)] != nil })
	for key, federated := range contents.AllFederated {
		ref := resource.SourceRef(federated)
		o, config, collected := decoded[ref], s.Type(ref.GroupKind), s.Collected[key]
		if o == nil || o.version != versionOf(federated, config, collected) {
			o = newObject(federated, config, collected)
		}
		if s.Decoded = append(s.Decoded, o); s.Objects[ref] == federated {
			s.ObjectOf[ref] = o
		}
	}
	slices.SortFunc(s.Decoded, func(a, b *Object) int {
		return cmp.Or(a.compare(b.Ref), cmp.Compare(a.Federated.GetName(), b.Federated.GetName()))
	})
	s.workloadsIn = map[string][]*Object{}
	for _, o := range s.Decoded {
		if o.RunsPods {
			s.workloadsIn[o.Namespace] = append(s.workloadsIn[o.Namespace], o)
		}
	}
	return s
}

// Fleet is the one place where problems are found. The commands, the dashboard and the metric all show its list.
func (s *State) Fleet() *Fleet {
	f := s.survey()
	f.Problems = slices.DeleteFunc(f.Problems, s.isEffect)
	f.Behind = s.Absences()
	return f
}

// survey is the fleet with the effects of failed members still among its problems.
func (s *State) survey() *Fleet {
	f := &Fleet{Problems: []Problem{}, Members: []Member{}, Workloads: []Workload{}, Rollouts: []Rollout{}, Services: []Service{}, Locations: []Location{}, Placements: []Placement{}, Removals: []Removal{}, OwedJobs: []OwedJob{}}
	for _, cluster := range s.Clusters {
		f.Members = append(f.Members, MemberOf(cluster))
		f.Problems = append(f.Problems, memberProblems(cluster)...)
		f.Problems = append(f.Problems, s.discoveryProblems(cluster)...)
	}
	for _, stored := range s.Rollouts {
		f.Rollouts, f.Problems = append(f.Rollouts, RolloutOf(stored)), append(f.Problems, rolloutProblems(stored)...)
	}
	for _, o := range s.Decoded {
		workload, problems := s.Workload(o)
		f.Problems, f.Removals = append(f.Problems, problems...), append(f.Removals, withdrawals(o)...)
		if o.RunsPods {
			f.Workloads = append(f.Workloads, workload)
		}
	}
	deletions, stuck := s.deletions()
	owed, failed := s.owedJobs()
	f.Removals, f.OwedJobs, f.Problems = append(f.Removals, deletions...), append(f.OwedJobs, owed...), append(append(f.Problems, failed...), stuck...)
	slices.SortStableFunc(f.Removals, func(a, b Removal) int { return a.compare(b.Ref) })
	for _, source := range s.Undecided {
		workload, problems := s.unplaced(source)
		f.Workloads, f.Problems = append(f.Workloads, workload), append(f.Problems, problems...)
	}
	slices.SortStableFunc(f.Workloads, func(a, b Workload) int { return a.compare(b.Ref) })
	for _, key := range slices.SortedFunc(maps.Keys(s.PropagationPolicies), func(a, b types.NamespacedName) int { return PolicyRef(a).compare(PolicyRef(b)) }) {
		f.Problems = append(f.Problems, s.unknownMembers(PolicyRef(key))...)
	}
	for _, e := range s.Exposures() {
		f.Services, f.Problems = append(f.Services, e.Service), append(f.Problems, e.Problems...)
	}
	for _, location := range s.Locations {
		f.Locations = append(f.Locations, s.Location(location))
	}
	for _, stored := range s.Placements {
		placement, problems := s.Placement(stored)
		f.Placements, f.Problems = append(f.Placements, placement), append(f.Problems, problems...)
	}
	for _, found := range s.servicesWithoutPods() {
		f.Problems = append(f.Problems, found.Problem)
	}
	f.Problems = s.withEvents(withoutRepeats(f.Problems), slices.SortedFunc(maps.Keys(s.Events), Ref.compare)...)
	// The sort is stable, so a member's problem stays ahead of those that it may cause.
	slices.SortStableFunc(f.Problems, func(a, b Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return f
}

func (s *State) isReady(member string) bool {
	return s.Member(member) != nil && health.MemberAvailable(s.Member(member))
}

// withoutRepeats drops a problem if an earlier one has said the same of its object in that member, or that and more.
func withoutRepeats(problems []Problem) []Problem {
	said := map[Problem][]string{}
	return slices.DeleteFunc(problems, func(p Problem) bool {
		subject := Problem{Object: p.Object, Member: p.Member}
		repeated := slices.ContainsFunc(said[subject], func(earlier string) bool { return earlier == p.Message || strings.HasPrefix(earlier, p.Message+" ") })
		if !repeated {
			said[subject] = append(said[subject], p.Message)
		}
		return repeated
	})
}
