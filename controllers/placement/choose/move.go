package choose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// removalGrace is the time between announcing a removal and carrying it out.
const removalGrace = 5 * time.Second

// mark works out a namespace's marks. It adds the chosen members at once, and removes
// another only when those have caught up. members maps cluster keys to names.
func (p *planner) mark(namespace *corev1.Namespace, selecting []*choice, members map[string]string) {
	before := MarksOf(namespace)
	uninvolved := len(selecting)+len(before.Labels)+len(before.Annotations) == 0 && !slices.ContainsFunc(namespace.Status.Conditions, isScheduled)
	// A namespace being deleted needs its marks until its objects are gone.
	if uninvolved || namespace.DeletionTimestamp != nil {
		return
	}

	result := Namespace{Marks: Marks{Labels: map[string]string{}, Annotations: map[string]string{}}}
	arriving := false
	for _, c := range selecting {
		result.Placements = append(result.Placements, c.Name)
		if c.location != "" {
			result.Marks.Annotations[schedulingv1alpha1.PlacementAnnotationKey] = ""
		}
		if c.member != "" {
			label := schedulingv1alpha1.StateLabelPrefix + schedulingv1alpha1.ClusterKey(c.member)
			result.Marks.Labels[label] = schedulingv1alpha1.StateSync
			arriving = arriving || before.Labels[label] == ""
		}
	}
	// A removal that was announced is called off if a member has just been added, or if none is left to take over.
	replacementChanged := arriving || (len(selecting) > 0 && len(result.Marks.Labels) == 0)

	staying := len(result.Marks.Labels)
	for _, label := range slices.Sorted(maps.Keys(before.Labels)) {
		key := strings.TrimPrefix(label, schedulingv1alpha1.StateLabelPrefix)
		outgoing, exists := members[key]
		if _, wanted := result.Marks.Labels[label]; wanted || !exists {
			continue
		}
		annotation := schedulingv1alpha1.DeletionAnnotationPrefix + key
		began, err := time.Parse(time.RFC3339, before.Annotations[annotation])
		announced := err == nil && !began.After(p.Now) && !replacementChanged
		if !announced {
			if p.awaitsMembers(namespace.Name, outgoing, selecting) || replacementChanged {
				result.Marks.Labels[label] = schedulingv1alpha1.StateSync
				staying++
				continue
			}
			began = p.Now.Truncate(time.Second)
		}
		if due := began.Add(removalGrace); p.Now.Before(due) {
			result.Marks.Labels[label] = schedulingv1alpha1.StateSync
			result.Marks.Annotations[annotation] = began.UTC().Format(time.RFC3339)
			p.recheckAt(due)
		}
	}

	if len(selecting) > 0 {
		result.Condition = p.scheduledCondition(namespace, staying > 0, selecting[0].Name)
	}
	p.Outcome.Namespaces[namespace.Name] = result
}

// awaitsMembers reports whether a wanted member has yet to catch up with an outgoing
// one, and tells the Placements concerned what they wait for.
func (p *planner) awaitsMembers(namespace, outgoing string, selecting []*choice) bool {
	held := false
	for _, c := range selecting {
		if c.member == "" {
			continue
		}
		if lacking := p.Behind(namespace, outgoing, c.member); lacking != "" {
			held = true
			c.waiting[namespace] = cmp.Or(c.waiting[namespace], fmt.Sprintf("Namespace %s stays on %s until %s has caught up: %s.", namespace, outgoing, c.member, lacking))
		}
	}
	return held
}

func (p *planner) scheduledCondition(namespace *corev1.Namespace, scheduled bool, placement string) *corev1.NamespaceCondition {
	c := &corev1.NamespaceCondition{Type: schedulingv1alpha1.NamespaceScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(p.Now)}
	if !scheduled {
		c.Status, c.Reason = corev1.ConditionFalse, schedulingv1alpha1.NamespaceUnschedulableReason
		c.Message = fmt.Sprintf("Placement %s has no member. Run \"kubectl describe placement %[1]s\" to see why.", placement)
	}
	if at := slices.IndexFunc(namespace.Status.Conditions, isScheduled); at >= 0 && namespace.Status.Conditions[at].Status == c.Status {
		c.LastTransitionTime = namespace.Status.Conditions[at].LastTransitionTime
	}
	return c
}

func isScheduled(c corev1.NamespaceCondition) bool {
	return c.Type == schedulingv1alpha1.NamespaceScheduled
}

// Conditions returns a namespace's conditions with the scheduled condition set or removed.
func (n Namespace) Conditions(stored []corev1.NamespaceCondition) []corev1.NamespaceCondition {
	conditions := slices.Clone(stored)
	switch at := slices.IndexFunc(conditions, isScheduled); {
	case n.Condition == nil:
		return slices.DeleteFunc(conditions, isScheduled)
	case at >= 0:
		return slices.Replace(conditions, at, at+1, *n.Condition)
	}
	return append(conditions, *n.Condition)
}
