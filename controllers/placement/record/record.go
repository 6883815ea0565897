// Package record reads and writes the annotation in which the hub notes, for each member
// that has a Placement's namespace, why it has it and what keeps it there.
//
// The record outlasts the Placements, a restart of the hub and an outage of the member.
package record

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// Record has one namespace's entries, by member.
type Record map[string]Entry

// Entry is what is known of a namespace in one member.
type Entry struct {
	// Placements are those that sent the namespace there.
	Placements []string `json:"placements,omitempty"`
	// Unbound says that none of them selects it any more. The member has no state label then.
	Unbound bool `json:"unbound,omitempty"`
	// Selector is the last instanceSelector of their Locations that the member matched.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Leaving says that a move away from the member has begun. Volume claims no longer stop it.
	Leaving bool `json:"leaving,omitempty"`
	// Claims is nil until the member's volume claims have been seen.
	Claims *Claims `json:"claims,omitempty"`
	// Pinned says why the namespace stays although it was asked to move.
	Pinned string `json:"pinned,omitempty"`
}

// Claims are the bound volume claims that a member was last seen to have in the namespace.
type Claims struct {
	Names []string `json:"names,omitempty"`
	// More says that there were too many to name them all.
	More bool `json:"more,omitempty"`
}

// Unmatched reports whether a member's labels have stopped matching the selector that chose it.
func (e Entry) Unmatched(member metav1.Object) bool {
	selector, err := metav1.LabelSelectorAsSelector(e.Selector)
	return e.Selector != nil && err == nil && !selector.Matches(labels.Set(member.GetLabels()))
}

// Of returns a namespace's record. It is empty if there is none that can be read.
func Of(namespace metav1.Object) Record {
	var r Record
	if err := json.Unmarshal([]byte(namespace.GetAnnotations()[schedulingv1alpha1.RecordAnnotation]), &r); err != nil || r == nil {
		return Record{}
	}
	return r
}

// String is the value of the annotation.
func (r Record) String() string {
	text, _ := json.Marshal(r) // Names and selectors always encode.
	return string(text)
}
