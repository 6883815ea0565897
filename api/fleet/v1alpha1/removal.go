package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Removal is the order to remove the copies of one deleted object. The hub writes
// it, and deletes it once every member has carried it out.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.spec.object.kind`
// +kubebuilder:printcolumn:name=Namespace,type=string,JSONPath=`.spec.object.namespace`
// +kubebuilder:printcolumn:name=Object,type=string,JSONPath=`.spec.object.name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Removal struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The deleted object, and the members that may still hold a copy.
	Spec RemovalSpec `json:"spec"`
	// What each member's removal waits for.
	Status RemovalStatus `json:"status,omitzero"`
}

// RemovalList is a list of Removal objects.
//
// +kubebuilder:object:root=true
type RemovalList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Removal `json:"items"`
}

// RemovalSpec is all that is needed to remove the copies. It holds none of the object's content.
type RemovalSpec struct {
	// The object that was deleted.
	Object DeletedObject `json:"object"`
	// Copies that the hub had adopted are left running, no longer managed.
	ReleaseAdopted bool `json:"releaseAdopted,omitempty"`
	// Each copy is deleted without its pods, as an orphaning deletion of a Job does on one cluster.
	OrphanPods bool `json:"orphanPods,omitempty"`
	// The members that have yet to carry out the order, sorted by name.
	Members []RemovalMember `json:"members,omitempty"`
}

// DeletedObject names an object that the hub no longer holds.
type DeletedObject struct {
	// The object's API group.
	Group string `json:"group,omitempty"`
	// The API version in which it was propagated.
	Version string `json:"version"`
	// The object's kind.
	Kind string `json:"kind"`
	// The kind's plural name, since its type config may go first.
	Resource string `json:"resource"`
	// Empty for a cluster-scoped object.
	Namespace string `json:"namespace,omitempty"`
	// The object's name.
	Name string `json:"name"`
	// The UID that its copies are annotated with.
	UID types.UID `json:"uid"`
}

// RemovalMember is the order for one member.
type RemovalMember struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The UID of its FederatedCluster. Another member of the same name has no such order.
	UID types.UID `json:"uid"`
	// Leave the copy running, no longer managed, instead of deleting it.
	Release bool `json:"release,omitempty"`
	// The member has been behind since the order was given, so a new object of the same name may take over its copy.
	Behind bool `json:"behind,omitempty"`
}

// RemovalStatus is how far a removal has got.
type RemovalStatus struct {
	// The members that answer and cannot remove their copy at once, sorted by name.
	Members []MemberStatus `json:"members,omitempty"`
}

// MemberStatus says what one member waits for.
type MemberStatus struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The state in one word, for scripts.
	Reason string `json:"reason"`
	// The cause and the way out, for people.
	Message string `json:"message,omitempty"`
}
