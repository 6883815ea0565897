// Package choose decides which Location and member each Placement gets, and
// which marks each namespace carries as a result.
//
// It does no I/O and reads no clock. Choices stick. A namespace leaves a member only
// in a move, once its new members have caught up, so no mistake in a selector or a label
// takes an application down. It remembers nothing but the stored statuses and marks.
package choose

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Input is everything that the choices depend on, in any order. Plan changes none of it.
type Input struct {
	Members    []*corev1alpha1.FederatedCluster
	Locations  []*schedulingv1alpha1.Location
	Placements []*schedulingv1alpha1.Placement
	Namespaces []*corev1.Namespace
	// Behind says what a namespace's incoming member still lacks before the
	// outgoing one can be unmarked, or "" if it has caught up.
	Behind func(namespace, outgoing, incoming string) string
	// Federated lists the hub's federated objects, and Source finds a source or returns nil.
	Federated func() []corev1alpha1.GenericFederatedObject
	Source    func(resource.Ref) *unstructured.Unstructured
	// Claims returns what a member reports of a namespace's volume claims.
	Claims func(member, namespace string) decide.Claims
	// No wait is counted from before HubStarted, so a restart moves nothing.
	Now, HubStarted time.Time
	FailoverAfter   time.Duration
}

// Outcome is what should be stored, by object name.
type Outcome struct {
	Locations  map[string]Location
	Placements map[string]Placement
	// Namespaces omits those that need no marks and have none.
	Namespaces map[string]Namespace
	// RecheckAt is when time alone may change the outcome; zero for never.
	RecheckAt time.Time
}

// Location is the state of one Location.
type Location struct {
	Status schedulingv1alpha1.LocationStatus
	// Labels is the value of the annotation that repeats the Location's labels.
	Labels string
	// Problem says why the pool is empty although the fleet is not.
	Problem string
}

// Placement is the state of one Placement.
type Placement struct {
	Status schedulingv1alpha1.PlacementStatus
	// Move names both members and the cause, if this outcome changes the member.
	Move string
}

// Namespace is the state of one namespace.
type Namespace struct {
	Marks Marks
	// Condition is nil unless a Placement selects the namespace.
	Condition *corev1.NamespaceCondition
	// Placements are those that select it.
	Placements []string
}

// planner is the working state of one Plan.
type planner struct {
	Input
	Outcome Outcome
	members map[string]*corev1alpha1.FederatedCluster
	pools   []*pool
	health  health.Fleet
	// load counts the Placements on each member.
	load map[string]int
	// keys has each member's ClusterKey.
	keys map[string]string
	// namespaces are those that may be bound, in the order of Namespaces.
	namespaces []*namespaceState
	// objects holds the answers of objectsOf; nil until one is asked for.
	objects map[string][]corev1alpha1.GenericFederatedObject
}

// Plan decides for all Placements at once, since each choice depends on the others.
func Plan(in Input) Outcome {
	in.Members, in.Locations, in.Placements, in.Namespaces = byName(in.Members), byName(in.Locations), byName(in.Placements), byName(in.Namespaces)
	p := &planner{
		Input: in, members: map[string]*corev1alpha1.FederatedCluster{}, load: map[string]int{}, keys: map[string]string{},
		health:  health.NewFleet(in.Members, in.HubStarted),
		Outcome: Outcome{Locations: map[string]Location{}, Placements: map[string]Placement{}, Namespaces: map[string]Namespace{}},
	}
	for _, member := range in.Members {
		p.members[member.Name], p.keys[member.Name] = member, schedulingv1alpha1.ClusterKey(member.Name)
	}
	for _, location := range in.Locations {
		pool := newPool(location, in.Members)
		p.pools = append(p.pools, pool)
		p.Outcome.Locations[location.Name] = pool.summary(len(in.Members))
	}
	for _, namespace := range in.Namespaces {
		if !resource.ReservedNamespace(namespace.Name) {
			p.namespaces = append(p.namespaces, &namespaceState{Namespace: namespace})
		}
	}

	// Each step needs the one before it to be done for all Placements.
	var choices []*choice
	for _, placement := range in.Placements {
		c := newChoice(placement)
		p.selectNamespaces(c)
		for _, n := range c.namespaces {
			n.selecting = append(n.selecting, c)
		}
		p.load[c.member]++
		choices = append(choices, c)
	}
	for _, n := range p.namespaces {
		p.readRecord(n)
	}
	for _, c := range choices {
		p.choose(c)
	}
	for _, n := range p.namespaces {
		p.mark(n)
	}
	for _, c := range choices {
		p.Outcome.Placements[c.Name] = Placement{Status: c.status(p.Now), Move: c.move}
	}
	return p.Outcome
}

func (p *planner) recheckAt(when time.Time) {
	if p.Outcome.RecheckAt.IsZero() || when.Before(p.Outcome.RecheckAt) {
		p.Outcome.RecheckAt = when
	}
}

func byName[T metav1.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
}
