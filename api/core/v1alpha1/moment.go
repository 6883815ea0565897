package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Moment is the place of one write in the hub's history.
type Moment struct {
	// When it was, to the second.
	Time metav1.Time `json:"time"`
	// The hub's resource version then, which orders writes that are close together.
	Revision int64 `json:"revision,omitempty"`
}
