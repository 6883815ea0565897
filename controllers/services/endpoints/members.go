package endpoints

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Member is what matters of a FederatedCluster to those who move endpoints.
type Member struct {
	Name                     string
	UID                      types.UID
	Joined, Ready, Simulated bool
	// Surveyed says that its nodes have been seen. Until then it may yet prove simulated.
	Surveyed bool
	// Silent says that it has not been ready for longer than the grace period.
	Silent bool
	// Leaving says that it is being unjoined, and Emptying that its copies are to go too.
	Leaving, Emptying bool
}

// Members returns the fleet, sorted by name. The result must not be changed.
func (c *Collector) Members() []Member {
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

func (c *Collector) setCluster(object any) {
	if cluster, ok := object.(*corev1alpha1.FederatedCluster); ok {
		c.mu.Lock()
		c.clusters[cluster.Name] = cluster
		c.mu.Unlock()
		c.review()
	}
}

func (c *Collector) removeCluster(object any) {
	if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
		c.mu.Lock()
		delete(c.clusters, name.Name)
		c.mu.Unlock()
		c.review()
	}
}

// review works out the members anew, and tells everyone if they differ.
func (c *Collector) review() {
	c.mu.Lock()
	var members []Member
	var next time.Time
	now := time.Now()
	for _, name := range slices.Sorted(maps.Keys(c.clusters)) {
		m, silentAt := describe(c.clusters[name], c.grace, c.started, now)
		members = append(members, m)
		if !silentAt.IsZero() && (next.IsZero() || silentAt.Before(next)) {
			next = silentAt
		}
	}
	c.wakeAt(next)
	same := slices.Equal(members, c.members)
	c.members = members
	c.forgetOrigins()
	listeners := c.onMembers
	c.mu.Unlock()

	if same {
		return
	}
	for _, changed := range listeners {
		changed()
	}
	c.notifyAll("")
}

// wakeAt needs the lock held. The zero time means never.
func (c *Collector) wakeAt(when time.Time) {
	if c.silence != nil {
		c.silence.Stop()
	}
	if !when.IsZero() {
		c.silence = time.AfterFunc(time.Until(when), c.review)
	}
}

// describe also returns when the member will turn silent, if it is on its way there.
func describe(cluster *corev1alpha1.FederatedCluster, grace time.Duration, started, now time.Time) (Member, time.Time) {
	m := Member{
		Name: cluster.Name, UID: cluster.UID, Joined: cluster.IsJoined(), Ready: cluster.IsReady(), Simulated: cluster.Status.Simulated,
		Surveyed: cluster.Status.Resources.SchedulableNodes != nil,
		Leaving:  cluster.DeletionTimestamp != nil, Emptying: cluster.DeletionTimestamp != nil && cluster.Cascades(),
	}
	if m.Ready {
		return m, time.Time{}
	}
	// The hub's own downtime says nothing about a member.
	since := started
	if ready := cluster.Condition(corev1alpha1.ClusterReady); ready != nil && ready.LastTransitionTime.After(since) {
		since = ready.LastTransitionTime.Time
	}
	if silentAt := since.Add(grace); now.Before(silentAt) {
		return m, silentAt
	}
	m.Silent = true
	return m, time.Time{}
}
