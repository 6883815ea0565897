package view

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/snapshot"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Read returns the fleet as it is now. An empty namespace means all.
func Read(ctx context.Context, hub *hubclient.Client, namespace string) (*Fleet, error) {
	s, err := readState(ctx, hub, namespace)
	if err != nil {
		return nil, err
	}
	return s.fleet(), nil
}

// state is all that a Fleet is made from. It is not changed once it has been made.
type state struct {
	*snapshot.Contents
	polled
	// objects are sorted by namespace and name.
	objects  []*object
	objectOf map[resource.Ref]*object
}

// polled is the part of a state that Live does not watch, because the caller may not be allowed to read it.
type polled struct {
	exports []Service
	events  map[Ref][]Problem
}

func readState(ctx context.Context, hub *hubclient.Client, namespace string) (*state, error) {
	contents, err := snapshot.Load(ctx, hub, namespace, snapshot.StatusKinds()...)
	if err != nil {
		return nil, err
	}
	p, err := poll(ctx, hub, contents.Clusters, namespace)
	return newState(contents, p, nil), err
}

func poll(ctx context.Context, hub *hubclient.Client, members []*corev1alpha1.FederatedCluster, namespace string) (polled, error) {
	events, err := snapshot.ProblemEvents(ctx, hub, namespace)
	return polled{readExports(ctx, hub, members, namespace), eventProblems(events)}, err
}

// newState reuses those of the decoded objects that have not changed.
func newState(contents *snapshot.Contents, p polled, decoded map[resource.Ref]*object) *state {
	s := &state{Contents: contents, polled: p, objectOf: map[resource.Ref]*object{}}
	for key, federated := range contents.AllFederated {
		ref := resource.SourceRef(federated)
		o, config, collected := decoded[ref], s.Type(ref.GroupKind), s.Collected[key]
		if o == nil || o.version != versionOf(federated, config, collected) {
			o = newObject(federated, config, collected)
		}
		if s.objects = append(s.objects, o); s.Objects[ref] == federated {
			s.objectOf[ref] = o
		}
	}
	slices.SortFunc(s.objects, func(a, b *object) int {
		return cmp.Or(a.compare(b.Ref), cmp.Compare(a.federated.GetName(), b.federated.GetName()))
	})
	return s
}

func (s *state) fleet() *Fleet {
	f := &Fleet{Problems: []Problem{}, Members: []Member{}, Workloads: []Workload{}, Services: []Service{}, Locations: []Location{}, Placements: []Placement{}}
	for _, cluster := range s.Clusters {
		f.Members = append(f.Members, memberOf(cluster))
		f.Problems = append(f.Problems, memberProblems(cluster)...)
	}
	for _, o := range s.objects {
		workload, problems := s.workload(o)
		f.Problems = append(f.Problems, problems...)
		if o.runsPods {
			f.Workloads = append(f.Workloads, workload)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(s.PropagationPolicies), func(a, b types.NamespacedName) int { return policyRef(a).compare(policyRef(b)) }) {
		f.Problems = append(f.Problems, s.unknownMembers(policyRef(key))...)
	}
	for _, e := range s.exposures() {
		f.Services, f.Problems = append(f.Services, e.Service), append(f.Problems, e.problems...)
	}
	for _, location := range s.Locations {
		f.Locations = append(f.Locations, s.location(location))
	}
	for _, stored := range s.Placements {
		placement, problems := s.placement(stored)
		f.Placements, f.Problems = append(f.Placements, placement), append(f.Problems, problems...)
	}
	for _, found := range s.servicesWithoutPods() {
		f.Problems = append(f.Problems, found.Problem)
	}
	f.Problems = s.withEvents(f.Problems, slices.SortedFunc(maps.Keys(s.events), Ref.compare)...)
	// The sort is stable, so a member's problem stays ahead of those that it may cause.
	slices.SortStableFunc(f.Problems, func(a, b Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return f
}

func (s *state) isReady(member string) bool {
	return s.Member(member) != nil && health.MemberReady(s.Member(member))
}
