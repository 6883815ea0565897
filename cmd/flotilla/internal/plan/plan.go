// Package plan works out what a change would do in each member, by making the
// hub's own decisions on a snapshot, before and after. It writes nothing.
package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// Action is what would happen to one copy.
type Action string

// Release leaves a copy running unmanaged. Blocked means that it would not be written.
const (
	Create  Action = "create"
	Change  Action = "change"
	Delete  Action = "delete"
	Release Action = "release"
	Blocked Action = "blocked"
)

// Plan is every object whose copies or problems would change.
type Plan struct {
	Objects []Object `json:"objects"`
	// Rollouts give the order in which staged changes would arrive.
	Rollouts []Rollout `json:"rollouts,omitempty"`
	// Removed counts the copies to delete in each member.
	Removed map[string]int `json:"removed,omitempty"`
}

// Object is the effect on one source.
type Object struct {
	overview.Ref
	// MovesFrom and MovesTo are set when some members lose what others gain.
	MovesFrom []string `json:"movesFrom,omitempty"`
	MovesTo   []string `json:"movesTo,omitempty"`
	Copies    []Copy   `json:"copies,omitempty"`
	// Problems are those that the change would bring.
	Problems []string `json:"problems,omitempty"`
	// DataLeft says where a workload that moves leaves its volume claims.
	DataLeft string `json:"dataLeft,omitempty"`
	// Staging says why the change would not simply go through the stages that the object's policy or leader has.
	Staging string `json:"staging,omitempty"`
}

// Copy is the effect in one member.
type Copy struct {
	Member string `json:"member"`
	Action Action `json:"action"`
	// Diff is a unified diff of the copy as YAML, with a Secret's values masked.
	Diff    string `json:"diff,omitempty"`
	Message string `json:"message,omitempty"`
}

// Lookup returns what a member holds under a copy's name, or nil if nothing is known of one.
type Lookup func(member string, config *corev1alpha1.FederatedTypeConfig, ref resource.Ref) *unstructured.Unstructured

// Make returns the difference that change makes to where everything ends up.
func Make(ctx context.Context, hub *snapshot.Contents, now time.Time, lookup Lookup, change func() error) (*Plan, error) {
	if _, err := settle(ctx, hub, now); err != nil {
		return nil, err
	}
	staged := newStaging(hub)
	before, typesBefore := staged.before.Objects, hub.Types
	if err := change(); err != nil {
		return nil, err
	}
	results, err := settle(ctx, hub, now)
	if err != nil {
		return nil, err
	}

	plan := &Plan{Objects: []Object{}, Removed: map[string]int{}}
	for _, ref := range slices.SortedFunc(maps.Keys(sets.KeySet(before).Union(sets.KeySet(hub.Objects)).Union(sets.KeySet(hub.Sources))), inReadingOrder) {
		// Removing a type config, or a member, leaves the copies as they are.
		switch config := hub.Types[ref.GroupKind]; {
		case config != nil && before[ref] != hub.Objects[ref]:
			c := comparison{hub, lookup, ref, cmp.Or(typesBefore[ref.GroupKind], config), config, before[ref], hub.Objects[ref]}
			object := c.object()
			if len(object.Copies) > 0 {
				object.Staging = staged.add(c, results[ref])
			}
			if len(object.Copies)+len(object.Problems) > 0 {
				plan.add(object)
			}
		case config == nil && typesBefore[ref.GroupKind] == nil && isBound(hub, ref):
			plan.add(Object{Ref: overview.RefOf(ref), Problems: []string{admission.NotEnabled(ref.GroupKind)}})
		}
	}
	plan.Rollouts = rollouts(hub, before, staged.changes)
	return plan, nil
}

// Changes reports whether anything would change.
func (p *Plan) Changes() bool { return len(p.Objects)+len(p.Rollouts) > 0 }

func isBound(hub *snapshot.Contents, ref resource.Ref) bool {
	source := hub.Sources[ref]
	return source != nil && !resource.HubGroup(ref.Group) && decide.Bind(hub, source).Via != ""
}

func (p *Plan) add(object Object) {
	p.Objects = append(p.Objects, object)
	for _, effect := range object.Copies {
		if effect.Action == Delete {
			p.Removed[effect.Member]++
		}
	}
}

func inReadingOrder(a, b resource.Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
}

// settle runs every move to its end: new members have caught up, and nothing is held for a handover.
func settle(ctx context.Context, hub *snapshot.Contents, now time.Time) (map[resource.Ref]decide.Result, error) {
	// A namespace leaves a member in steps, with a few seconds between them.
	for step := range 3 {
		outcome := choose.Plan(choose.Input{
			Members: hub.Clusters, Locations: hub.Locations, Placements: hub.Placements,
			Namespaces: slices.Collect(maps.Values(hub.Namespaces)), Behind: func(_, _, _ string) string { return "" },
			Federated: func() []corev1alpha1.GenericFederatedObject { return slices.Collect(maps.Values(hub.Objects)) }, Source: hub.Source, Claims: hub.Claims,
			Now: now.Add(time.Duration(step) * 10 * time.Second), HubStarted: now, FailoverAfter: time.Hour,
		})
		for _, placement := range hub.Placements {
			if decided, ok := outcome.Placements[placement.Name]; ok {
				placement.Status = decided.Status
			}
		}
		for name, namespace := range outcome.Namespaces {
			namespace.Marks.PutOn(hub.Namespaces[name])
		}
	}
	return hub.Settle(ctx, snapshot.Settings(now))
}
