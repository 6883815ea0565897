package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// KinkMachine is a simulated node in a sandbox. Its pods report Running, but no
// container starts.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta1=v1alpha1"
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.status.kinkCluster`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.status.failureDomain`
// +kubebuilder:printcolumn:name=Provider-ID,type=string,JSONPath=`.spec.providerID`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KinkMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The node's size, labels and taints.
	// +optional
	Spec KinkMachineSpec `json:"spec"`
	// The node's sandbox, address and health.
	Status KinkMachineStatus `json:"status,omitzero"`
}

// KinkMachineList is a list of KinkMachine objects.
//
// +kubebuilder:object:root=true
type KinkMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KinkMachine `json:"items"`
}

// KinkMachineSpec describes a simulated node.
type KinkMachineSpec struct {
	// The Node's provider ID. Filled in if unset, then fixed.
	ProviderID *string `json:"providerID,omitempty"`
	// The node's size. Resources left out come from resources, else cpu 4, memory 16Gi,
	// ephemeral-storage 100Gi and pods 110.
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// Labels to keep on the Node.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Taints to keep on the Node.
	Taints []corev1.Taint `json:"taints,omitempty"`
	// The Node's zone, unless the Machine that owns this one has a failure domain.
	Zone string `json:"zone,omitempty"`
	// Simulates a dead node.
	Stopped bool `json:"stopped,omitempty"`
	// Limits, then requests, stand in for what capacity leaves out.
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Has no effect: the node is simulated.
	Image string `json:"image,omitempty"`
	// Has no effect: the node is simulated.
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// Has no effect: the node is simulated.
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// Has no effect: the node is simulated.
	Affinity *runtime.RawExtension `json:"affinity,omitempty"`
	// Has no effect: the node is simulated.
	Persistence *Persistence `json:"persistence,omitempty"`
}

// Persistence is accepted so that existing manifests apply.
type Persistence struct {
	// Has no effect: the node is simulated.
	EmptyDir *runtime.RawExtension `json:"emptyDir,omitempty"`
	// Has no effect: the node is simulated.
	PersistentVolumeClaim *runtime.RawExtension `json:"persistentVolumeClaim,omitempty"`
}

// KinkMachineStatus says where a simulated node is and whether it runs.
type KinkMachineStatus struct {
	// Turns true once, and stays true. The Ready condition has the live health.
	Ready bool `json:"ready,omitempty"`
	// The same, where newer Cluster API versions look for it.
	Initialization Initialization `json:"initialization,omitzero"`
	// The KinkCluster that the machine belongs to, for good.
	KinkCluster string `json:"kinkCluster,omitempty"`
	// The Node's addresses, which lead nowhere.
	Addresses []MachineAddress `json:"addresses,omitempty"`
	// The Node's zone.
	FailureDomain string `json:"failureDomain,omitempty"`
	// Ready and Paused.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MachineAddress is one address of a node.
type MachineAddress struct {
	// InternalIP or Hostname.
	Type string `json:"type"`
	// The address.
	Address string `json:"address"`
}
