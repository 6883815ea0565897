package choose

import (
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

// mark takes one namespace a step towards its wanted members, making before it
// breaks. members maps keys to names.
func (p *planner) mark(namespace *corev1.Namespace, selecting []*choice, members map[string]string) {
	before := MarksOf(namespace)
	// A namespace being deleted needs its marks until its objects are gone.
	if namespace.DeletionTimestamp != nil || len(selecting)+len(before.Labels)+len(before.Annotations) == 0 && condition(namespace) == nil {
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
	// A removal may go on only while nothing has changed about what replaces it.
	unsettled := arriving || (len(selecting) > 0 && len(result.Marks.Labels) == 0)

	staying := len(result.Marks.Labels)
	for _, label := range slices.Sorted(maps.Keys(before.Labels)) {
		key := strings.TrimPrefix(label, schedulingv1alpha1.StateLabelPrefix)
		outgoing, exists := members[key]
		if _, wanted := result.Marks.Labels[label]; wanted || !exists {
			continue
		}
		annotation := schedulingv1alpha1.DeletionAnnotationPrefix + key
		began, err := time.Parse(time.RFC3339, before.Annotations[annotation])
		announced := err == nil && !began.After(p.Now) && !unsettled
		if !announced {
			if p.holdsOn(namespace.Name, outgoing, selecting) || unsettled {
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

// holdsOn reports whether a wanted member has yet to catch up with an outgoing
// one, and tells the Placements concerned what they wait for.
func (p *planner) holdsOn(namespace, outgoing string, selecting []*choice) bool {
	held := false
	for _, c := range selecting {
		if c.member == "" {
			continue
		}
		if lacking := p.Behind(namespace, outgoing, c.member); lacking != "" {
			held = true
			start := fmt.Sprintf("Namespace %s stays on ", namespace)
			if len(c.holds) == 0 || !strings.HasPrefix(c.holds[len(c.holds)-1], start) {
				c.holds = append(c.holds, fmt.Sprintf("%s%s until %s has caught up: %s.", start, outgoing, c.member, lacking))
			}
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
	if was := condition(namespace); was != nil && was.Status == c.Status {
		c.LastTransitionTime = was.LastTransitionTime
	}
	return c
}

func condition(namespace *corev1.Namespace) *corev1.NamespaceCondition {
	for i := range namespace.Status.Conditions {
		if namespace.Status.Conditions[i].Type == schedulingv1alpha1.NamespaceScheduled {
			return &namespace.Status.Conditions[i]
		}
	}
	return nil
}

// Conditions returns a namespace's conditions with ours set or removed.
func (n Namespace) Conditions(stored []corev1.NamespaceCondition) []corev1.NamespaceCondition {
	conditions := slices.Clone(stored)
	at := slices.IndexFunc(conditions, func(c corev1.NamespaceCondition) bool { return c.Type == schedulingv1alpha1.NamespaceScheduled })
	switch {
	case at >= 0 && n.Condition != nil:
		conditions[at] = *n.Condition
	case at >= 0:
		conditions = slices.Delete(conditions, at, at+1)
	case n.Condition != nil:
		conditions = append(conditions, *n.Condition)
	}
	return conditions
}
