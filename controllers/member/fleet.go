package member

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Fleet is every member of one hub.
type Fleet struct {
	sessions
	reports map[string]map[string]metav1.Condition
}

// Report keeps another controller's condition on a member's FederatedCluster.
func (f *Fleet) Report(member string, c metav1.Condition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reports == nil {
		f.reports = map[string]map[string]metav1.Condition{}
	}
	if f.reports[member] == nil {
		f.reports[member] = map[string]metav1.Condition{}
	}
	f.reports[member][c.Type] = c
}
