package schedule

import (
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// A SelectorTypo is an edit of the selector or the affinity that drops a member while it adds a value that no member has.
type SelectorTypo struct {
	// Annotation is the one that would hold the value, if the object has it. If not, the policy holds it.
	Annotation string
	// Wanted describes the value, as in "label region=lmia".
	Wanted  string
	Dropped string
	// Hint is as message.Hint returns it.
	Hint string
}

// wantedValue is something that the selector or the affinity asks a member to have.
type wantedValue struct {
	annotation string
	// key is "" for the member's name.
	key, value string
	// anyValue asks only for the key.
	anyValue bool
}

// wanted leaves out NotIn and DoesNotExist, since a typo in those drops no member.
func (w *workload) wanted() (all []wantedValue) {
	if !w.filtersByLabels {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(w.selector)) {
		all = append(all, wantedValue{annotation: corev1alpha1.ClusterSelectorAnnotation, key: key, value: w.selector[key]})
	}
	add := func(key string, requirement corev1alpha1.ClusterSelectorRequirement) {
		switch requirement.Operator {
		case "In":
			for _, value := range requirement.Values {
				all = append(all, wantedValue{annotation: corev1alpha1.AffinityAnnotation, key: key, value: value})
			}
		case "Exists", "Gt", "Lt":
			all = append(all, wantedValue{annotation: corev1alpha1.AffinityAnnotation, key: key, anyValue: true})
		}
	}
	for _, term := range w.required {
		for _, requirement := range term.MatchExpressions {
			add(requirement.Key, requirement)
		}
		for _, requirement := range term.MatchFields {
			add("", requirement)
		}
	}
	return all
}

func (v wantedValue) String() string {
	switch {
	case v.key == "":
		return "the name " + v.value
	case v.anyValue:
		return "label " + v.key
	}
	return "label " + v.key + "=" + v.value
}

func (v wantedValue) hash() string { return hash(v.key, v.value, v.anyValue) }

func (w *workload) hashWanted() (hashes []string) {
	for _, want := range w.wanted() {
		hashes = append(hashes, want.hash())
	}
	return hashes
}

// valuesIn returns what the members have under the key.
func (v wantedValue) valuesIn(members []*corev1alpha1.FederatedCluster) (values []string) {
	for _, cluster := range members {
		if v.key == "" {
			values = append(values, cluster.Name)
		} else if value, ok := cluster.Labels[v.key]; ok {
			values = append(values, value)
		}
	}
	return values
}

func (v wantedValue) existsIn(members []*corev1alpha1.FederatedCluster) bool {
	values := v.valuesIn(members)
	return slices.Contains(values, v.value) || (v.anyValue && len(values) > 0)
}

// hint offers the nearest value or, if no member has the label at all, the nearest key.
func (v wantedValue) hint(members []*corev1alpha1.FederatedCluster) string {
	if values := v.valuesIn(members); len(values) > 0 {
		return message.Hint(v.value, values)
	}
	var keys []string
	for _, cluster := range members {
		keys = slices.AppendSeq(keys, maps.Keys(cluster.Labels))
	}
	return message.Hint(v.key, keys)
}

// newUnknownValue finds a value that no member has, and that the last decision to choose members did not ask for.
func (w *workload) newUnknownValue() (wantedValue, bool) {
	for _, want := range w.wanted() {
		if !want.existsIn(w.Members) && !slices.Contains(w.last.Wanted, want.hash()) {
			return want, true
		}
	}
	return wantedValue{}, false
}

// findTypo returns nil unless a new decision looks like the result of a typo.
func findTypo(w *workload, f fleet, next *draft) *SelectorTypo {
	i := slices.IndexFunc(f, func(m *member) bool { return m.deselected && next.entries[m.Name].Reason == ReasonLabelsMismatch })
	if i < 0 {
		return nil
	}
	want, found := w.newUnknownValue()
	if !found {
		return nil
	}
	return &SelectorTypo{Annotation: want.annotation, Wanted: want.String(), Dropped: f[i].Name, Hint: want.hint(w.Members)}
}
