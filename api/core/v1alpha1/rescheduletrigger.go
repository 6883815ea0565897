package v1alpha1

import "encoding/json"

// rescheduleTriggerJSON is the stored form of a RescheduleTrigger. Decisions
// hold a digest of it, so changing the order of its fields counts as an edit of every policy.
//
// +kubebuilder:object:generate=false
type rescheduleTriggerJSON struct {
	PolicyContentChanged       bool  `json:"policyContentChanged"`
	ClusterJoined              *bool `json:"clusterJoined,omitempty"`
	ClusterLabelsChanged       *bool `json:"clusterLabelsChanged,omitempty"`
	ClusterAPIResourcesChanged bool  `json:"clusterAPIResourcesChanged"`
}

// MarshalJSON leaves out the fields that are unset.
func (t RescheduleTrigger) MarshalJSON() ([]byte, error) {
	stored := rescheduleTriggerJSON{PolicyContentChanged: t.PolicyContentChanged, ClusterAPIResourcesChanged: t.ClusterAPIResourcesChanged}
	if t.ClusterJoined || t.ClusterJoinedSet {
		stored.ClusterJoined = &t.ClusterJoined
	}
	if t.ClusterLabelsChanged || t.ClusterLabelsChangedSet {
		stored.ClusterLabelsChanged = &t.ClusterLabelsChanged
	}
	return json.Marshal(stored)
}

// UnmarshalJSON notes which fields are present, so that reading a policy and writing it back changes nothing.
func (t *RescheduleTrigger) UnmarshalJSON(data []byte) error {
	var stored rescheduleTriggerJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*t = RescheduleTrigger{PolicyContentChanged: stored.PolicyContentChanged, ClusterAPIResourcesChanged: stored.ClusterAPIResourcesChanged}
	if stored.ClusterJoined != nil {
		t.ClusterJoined, t.ClusterJoinedSet = *stored.ClusterJoined, true
	}
	if stored.ClusterLabelsChanged != nil {
		t.ClusterLabelsChanged, t.ClusterLabelsChangedSet = *stored.ClusterLabelsChanged, true
	}
	return nil
}
