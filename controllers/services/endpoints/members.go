package endpoints

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// MemberState is the part of a FederatedCluster that decides where endpoints go.
type MemberState struct {
	Name                     string
	Incarnation              types.UID
	Joined, Ready, Simulated bool
	// NodesListed says that the hub has seen its nodes. Until then it may yet prove to be simulated.
	NodesListed bool
	// Failed says that it has been unavailable for longer than the grace period, as package health counts it.
	Failed bool
	// Leaving says that it is being unjoined, and Cascading that its copies are to be deleted too.
	Leaving, Cascading bool
}

// Members returns the fleet, sorted by name. The result must not be changed.
func (c *Collector) Members() []MemberState {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.members
}

// OnMembers calls changed, which must not block, whenever Members gives another answer.
func (c *Collector) OnMembers(changed func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onMembers = append(c.onMembers, changed)
}

// refreshMembers reads the members, tells every subscriber if they differ, and returns when to read them again.
func (c *Collector) refreshMembers() time.Duration {
	members, nextFailure := memberStates(c.catalog.Members(), c.grace, c.started, time.Now())
	c.mu.Lock()
	same := slices.Equal(members, c.members)
	c.members = members
	c.forgetDeparted()
	listeners, namespaces := c.onMembers, slices.Collect(maps.Keys(c.subscribers))
	c.mu.Unlock()

	if !same {
		for _, changed := range listeners {
			changed()
		}
		for _, namespace := range namespaces {
			c.notify(namespace)
		}
	}
	return nextFailure
}

// memberStates also returns how long it is until the next member counts as failed, or 0 if none will.
func memberStates(clusters []*corev1alpha1.FederatedCluster, grace time.Duration, started, now time.Time) (members []MemberState, nextFailure time.Duration) {
	fleet := health.NewFleet(clusters, started)
	for _, cluster := range clusters {
		failsAt, leaving := fleet.TrafficLeavesAt(cluster, grace), cluster.DeletionTimestamp != nil
		members = append(members, MemberState{
			Name: cluster.Name, Incarnation: health.Incarnation(cluster), Joined: cluster.IsJoined(), Ready: cluster.IsReady(), Simulated: cluster.Status.Simulated,
			NodesListed: cluster.Status.Resources.SchedulableNodes != nil, Failed: !failsAt.IsZero() && !now.Before(failsAt),
			Leaving: leaving, Cascading: leaving && cluster.Cascades(),
		})
		if left := failsAt.Sub(now); left > 0 && (nextFailure == 0 || left < nextFailure) {
			nextFailure = left
		}
	}
	return members, nextFailure
}
