package catalog

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// memberList is the members, sorted by name, and the names of those that have joined and are not available.
type memberList struct {
	all     []*corev1alpha1.FederatedCluster
	unready []string
}

// Members returns the members, sorted by name.
func (c *Catalog) Members() []*corev1alpha1.FederatedCluster {
	return c.members.Load().all
}

// Member finds a member by name.
func (c *Catalog) Member(name string) *corev1alpha1.FederatedCluster {
	return get[*corev1alpha1.FederatedCluster](c.clusters, "", name)
}

// AnyUnready reports whether a joined member is not available.
func (c *Catalog) AnyUnready() bool { return len(c.members.Load().unready) > 0 }

// AwaitsFailover reports whether an object is placed in a member that is not available, by a policy or Placement that moves it for that.
func (c *Catalog) AwaitsFailover(federated corev1alpha1.GenericFederatedObject) bool {
	if federated == nil || federated.GetSpec().Binding == nil {
		return false
	}
	spec := federated.GetSpec()
	if !slices.ContainsFunc(c.members.Load().unready, func(name string) bool { return resource.IsPlaced(spec, name) }) {
		return false
	}
	if ref := spec.Binding.Policy; ref != nil {
		policy := c.PropagationPolicy(ref.Namespace, ref.Name)
		return policy != nil && policy.Failover != nil
	}
	return spec.Binding.Via == corev1alpha1.BoundByPlacement
}

func (c *Catalog) memberChanged(before, after client.Object, initial bool) {
	members := memberList{all: all[*corev1alpha1.FederatedCluster](c.clusters.List())}
	slices.SortFunc(members.all, func(a, b *corev1alpha1.FederatedCluster) int { return cmp.Compare(a.Name, b.Name) })
	for _, cluster := range members.all {
		if cluster.IsJoined() && !health.MemberAvailable(cluster) {
			members.unready = append(members.unready, cluster.Name)
		}
	}
	c.members.Store(&members)

	topic := Members
	if before != nil && after != nil && sameButForCapacity(before.(*corev1alpha1.FederatedCluster), after.(*corev1alpha1.FederatedCluster)) {
		topic = Capacity
	}
	c.publish(Change{Topic: topic, Priority: queue.PriorityOf(initial)})
}

// sameButForCapacity reports whether a member has changed in nothing that can cause a new decision or status.
func sameButForCapacity(was, is *corev1alpha1.FederatedCluster) bool {
	if was == is {
		return true
	}
	sameState := was.IsJoined() == is.IsJoined() && was.IsReady() == is.IsReady() && was.IsPaused() == is.IsPaused()
	sameNodes := health.LacksReadyNodes(was) == health.LacksReadyNodes(is)
	_, wasBehindSince := health.Behind(was)
	_, behindSince := health.Behind(is)
	return sameState && sameNodes && wasBehindSince.Equal(behindSince) && sameSpec(was, is) && equality.Semantic.DeepEqual(was.Status.APIResourceTypes, is.Status.APIResourceTypes)
}
