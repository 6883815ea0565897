package deliver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ConditionUnknownCopies is true on a member that holds copies that no stored object accounts for.
const ConditionUnknownCopies = "UnknownCopies"

const (
	// A copy seen just as it goes is no stray, so each must stay one for this long.
	strayConfirmation = 2 * time.Second
	// scanInterval is how often a member is asked for copies of the kinds that are not watched there.
	scanInterval = 10 * time.Minute
	straysNamed  = 10
)

// reportKey is the key of the strays queue that reports. Every other key is a kind to scan.
var reportKey schema.GroupKind

// findStrays tells of copies that the hub has no record of, as after a restore, until ctx ends. It never touches them.
func (s *session) findStrays(ctx context.Context) {
	for _, config := range s.Catalog.Types() {
		s.strays.Add(queue.Normal, config.GVK().GroupKind())
	}
	s.strays.Add(queue.Backlog, reportKey)
	s.strays.Run(ctx, 1, func(ctx context.Context, kind schema.GroupKind, _ queue.Priority) (time.Duration, error) {
		if kind == reportKey {
			return s.reportStrays(), nil
		}
		return s.scan(ctx, kind)
	})
}

// scan starts a watch on a kind if the member holds any copy of it.
func (s *session) scan(ctx context.Context, kind schema.GroupKind) (time.Duration, error) {
	config := s.Catalog.Type(kind)
	if config == nil || s.cache(kind) != nil {
		return 0, nil
	}
	request, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	list, err := s.member.Dynamic.Resource(config.GVR()).List(request, metav1.ListOptions{LabelSelector: managedSelector, Limit: 1})
	if err != nil {
		// A member need not serve or allow a kind that it was never sent, and its monitor tells if it is down.
		logr.FromContextOrDiscard(ctx).V(1).Info("Cannot look for stray copies", "member", s.member.Name, "kind", kind.String(), "cause", err.Error())
	} else if len(list.Items) > 0 || list.GetContinue() != "" {
		s.watch(ctx, config)
	}
	return scanInterval + rand.N(scanInterval/5), nil
}

// isStray reports whether the member holds a copy of ours that no federated object, revision or Removal accounts for.
func (s *session) isStray(live *catalog.Object) bool {
	if live == nil || !live.Managed || live.DeletionTimestamp != nil {
		return false
	}
	view := s.view(live.Ref)
	return !s.involved(view.Federated) && !view.Held && !view.Kept && len(s.pendingOrders(live.Ref)) == 0
}

// noteStray asks for a new report if an object has become a stray, or has stopped being one.
func (s *session) noteStray(ref resource.Ref) {
	s.mu.RLock()
	_, known := s.straySince[ref]
	s.mu.RUnlock()
	if known != s.isStray(s.cached(ref)) {
		s.strays.AddAfter(strayConfirmation/4, queue.Backlog, reportKey)
	}
}

// reportStrays sets the member's condition, and returns when to look at unconfirmed strays again.
func (s *session) reportStrays() (again time.Duration) {
	cluster := s.Catalog.Member(s.member.Name)
	if cluster == nil || cluster.DeletionTimestamp != nil {
		return 0
	}
	since := map[resource.Ref]time.Time{}
	var names []string
	for _, config := range s.Catalog.Types() {
		c := s.cache(config.GVK().GroupKind())
		if c == nil || config.DeletionTimestamp != nil {
			continue
		}
		if c.State().Listing() {
			// The end of the listing asks for a report.
			return 0
		}
		for _, live := range c.List() {
			if !s.isStray(live) {
				continue
			}
			// Only this goroutine writes straySince.
			since[live.Ref] = cmp.Or(s.straySince[live.Ref], time.Now())
			if s.straySince[live.Ref].IsZero() {
				// A member that has rejoined may get this copy back.
				s.notify(live.Ref, queue.Backlog)
			}
			if time.Since(since[live.Ref]) < strayConfirmation {
				again = strayConfirmation
			} else {
				names = append(names, live.Ref.Kind+" "+live.Ref.Key())
			}
		}
	}
	s.mu.Lock()
	// A stray that went during the loop found no entry in straySince, and asked for no report.
	if !maps.Equal(s.straySince, since) {
		s.straySince, again = since, strayConfirmation
	}
	s.mu.Unlock()

	slices.Sort(names)
	if len(names) > 0 {
		s.Fleet.Report(s.member.Name, metav1.Condition{
			Type: ConditionUnknownCopies, Status: metav1.ConditionTrue, Reason: "NotOnHub",
			Message: fmt.Sprintf("The hub has no record of these copies and leaves them running: %s. Apply their manifests to the hub again, or delete them in the member.",
				message.List(names, ", ", straysNamed)),
		})
	} else if len(since) == 0 && cluster.Condition(ConditionUnknownCopies) != nil {
		s.Fleet.Report(s.member.Name, metav1.Condition{
			Type: ConditionUnknownCopies, Status: metav1.ConditionFalse, Reason: "AllKnown", Message: "The hub has a record of every copy.",
		})
	}
	return again
}
