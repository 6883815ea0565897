package choose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// selectNamespaces applies the spec's selector or, while that matches nothing,
// the last one that did, so that a typo does not even stop edits.
func (p *planner) selectNamespaces(c *choice) {
	asked, last := c.Spec.NamespaceSelector, c.Status.NamespaceSelector
	if c.namespaces = p.matching(asked); len(c.namespaces) > 0 {
		c.namespaceSelector = asked
		return
	}
	if c.namespaces = p.matching(last); len(c.namespaces) > 0 {
		c.namespaceSelector = last
	}

	stays := ""
	if c.namespaceSelector != nil && !equality.Semantic.DeepEqual(asked, last) {
		stays = fmt.Sprintf(" The last one that matched (%s) stays in force until you correct this one or delete the Placement.", describe(last))
	}
	_, err := parse(asked)
	switch {
	case err != nil:
		c.notReady(schedulingv1alpha1.InvalidSelectorReason, "spec.namespaceSelector is malformed: %v.%s", err, stays)
	case asked == nil:
		c.whyNoNamespace = "spec.namespaceSelector is missing, so it matches no namespace; {} matches all." + stays
	default:
		c.whyNoNamespace = fmt.Sprintf("spec.namespaceSelector (%s) matches no namespace.%s", describe(asked), stays)
	}
}

func (p *planner) matching(selector *metav1.LabelSelector) []*namespaceState {
	parsed, err := parse(selector)
	if err != nil {
		return nil
	}
	var matched []*namespaceState
	for _, n := range p.namespaces {
		if n.DeletionTimestamp == nil && parsed.Matches(labels.Set(n.Labels)) {
			matched = append(matched, n)
		}
	}
	return matched
}

// candidates returns the Locations that the Placement may use. With a malformed
// selector that is the one it has.
func (p *planner) candidates(c *choice) []*pool {
	if err := malformedSelector(c.Spec.LocationSelectors); err != nil {
		c.notReady(schedulingv1alpha1.InvalidSelectorReason, "%v.", err)
		return slices.DeleteFunc(slices.Clone(p.pools), func(l *pool) bool { return l.Name != c.location })
	}
	return slices.DeleteFunc(slices.Clone(p.pools), func(l *pool) bool {
		return l.DeletionTimestamp != nil || !slices.ContainsFunc(c.Spec.LocationSelectors, func(selector metav1.LabelSelector) bool {
			parsed, err := parse(&selector)
			return err == nil && parsed.Matches(labels.Set(l.Labels))
		})
	})
}

// malformedSelector says what is wrong with the first of a Placement's location selectors that cannot be read.
func malformedSelector(selectors []metav1.LabelSelector) error {
	for i := range selectors {
		if _, err := parse(&selectors[i]); err != nil {
			return fmt.Errorf("spec.locationSelectors[%d] is malformed: %w", i, err)
		}
	}
	return nil
}

func describe(selector *metav1.LabelSelector) string {
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return "{}"
	}
	return metav1.FormatLabelSelector(selector)
}

// PlacementWarnings names the selectors of a Placement that can match nothing.
func PlacementWarnings(spec *schedulingv1alpha1.PlacementSpec) []string {
	var warnings []string
	if spec.NamespaceSelector == nil {
		warnings = append(warnings, "spec.namespaceSelector is missing, so it matches no namespace; {} matches all")
	} else if _, err := parse(spec.NamespaceSelector); err != nil {
		warnings = append(warnings, fmt.Sprintf("spec.namespaceSelector is malformed and matches nothing: %v", err))
	}
	if len(spec.LocationSelectors) == 0 {
		warnings = append(warnings, "spec.locationSelectors is missing, so it matches no Location; [{}] matches all")
	}
	for i := range spec.LocationSelectors {
		if _, err := parse(&spec.LocationSelectors[i]); err != nil {
			warnings = append(warnings, fmt.Sprintf("spec.locationSelectors[%d] is malformed and matches nothing: %v", i, err))
		}
	}
	return warnings
}

// LocationWarnings names the selector of a Location if it can match nothing.
func LocationWarnings(spec *schedulingv1alpha1.LocationSpec) []string {
	if _, err := parse(spec.InstanceSelector); err != nil {
		return []string{fmt.Sprintf("spec.instanceSelector is malformed and matches nothing: %v", err)}
	}
	return nil
}
