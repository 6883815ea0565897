package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// pendingBatch lets a whole release's deletions share one write to each member.
	pendingBatch = time.Second
	pendingNamed = 10
)

// reportPending shows on each member what it has yet to remove and to run.
func (c *Controller) reportPending(context.Context, struct{}, queue.Priority) (time.Duration, error) {
	removals, owed := c.Catalog.AllRemovals(), c.Catalog.AllOwed()
	for _, cluster := range c.Catalog.Members() {
		for _, condition := range pendingConditions(cluster, removals, owed) {
			c.Fleet.Report(cluster.Name, condition)
		}
	}
	return 0, nil
}

// pendingConditions leaves out the removals of a member that has been current all along, which would cost a write
// for each deletion. A member that has never had anything pending gets no condition.
func pendingConditions(cluster *corev1alpha1.FederatedCluster, removals []*fleetv1alpha1.Removal, owed []*fleetv1alpha1.OwedJob) (conditions []metav1.Condition) {
	var copies, runs []string
	for _, removal := range removals {
		if order, _ := resource.OrderFor(removal, cluster); order.Behind {
			copies = append(copies, resource.RemovedRef(removal).Path())
		}
	}
	for _, job := range owed {
		if resource.Owes(job, cluster) {
			runs = append(runs, resource.KeptRef(job.Spec.Job).Path())
		}
	}
	add := func(kind corev1alpha1.ClusterConditionType, names []string, some, none string) {
		slices.Sort(names)
		if names = slices.Compact(names); len(names) > 0 {
			text := fmt.Sprintf("%s: %s.", some, message.List(names, ", ", pendingNamed))
			conditions = append(conditions, metav1.Condition{Type: string(kind), Status: metav1.ConditionTrue, Reason: "Missed", Message: text})
		} else {
			conditions = append(conditions, metav1.Condition{Type: string(kind), Status: metav1.ConditionFalse, Reason: "CaughtUp", Message: none})
		}
	}
	add(member.ConditionPendingRemovals, copies, "These were deleted while it was behind, and it has yet to remove them", "It has made up for every deletion that it missed.")
	add(member.ConditionOwedJobs, runs, "It has yet to run these Jobs to their end", "It owes no Job.")
	return slices.DeleteFunc(conditions, func(c metav1.Condition) bool {
		return c.Status == metav1.ConditionFalse && cluster.Condition(corev1alpha1.ClusterConditionType(c.Type)) == nil
	})
}
