package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// OwedJob is a Job that some members have missed, with the objects that it needs.
// The hub writes it, and deletes it once no member owes the run.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Job,type=string,JSONPath=`.spec.job.name`
// +kubebuilder:printcolumn:name=Release,type=string,JSONPath=`.spec.release.name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type OwedJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The Job, what it needs, and who owes it.
	Spec OwedJobSpec `json:"spec"`
	// How each member's run stands.
	Status OwedJobStatus `json:"status,omitzero"`
}

// OwedJobList is a list of OwedJob objects.
//
// +kubebuilder:object:root=true
type OwedJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OwedJob `json:"items"`
}

// OwedJobSpec is all that is needed to run the Job, whether or not the hub still holds it.
type OwedJobSpec struct {
	// The Job.
	Job KeptObject `json:"job"`
	// What it needs, as that was when the other members ran it, in the order of writing.
	Needs []KeptObject `json:"needs,omitempty"`
	// When the Job was made.
	Made corev1alpha1.Moment `json:"made"`
	// Where it goes in a member's catching up. Unset means by whether a workload has changed since it was made.
	Turn Turn `json:"turn,omitempty"`
	// The Job has finished on the hub, so deleting it there no longer cancels it.
	Finished bool `json:"finished,omitempty"`
	// The Helm release whose uninstalling cancels it.
	Release *Release `json:"release,omitempty"`
	// The members that owe the run, sorted by name.
	Members []OwingMember `json:"members,omitempty"`
	// The staged rollout that says when each of them runs it. Unset means as soon as it can.
	Rollout *OwedRollout `json:"rollout,omitempty"`
}

// OwedRollout is what a staged rollout needs to know of a Job, even after that has left the hub.
type OwedRollout struct {
	// The policy that the unit is of.
	Policy corev1alpha1.PolicyReference `json:"policy"`
	// The Job is a hook, so it starts no revision.
	Hook bool `json:"hook,omitempty"`
	// The hook was made for a test or an uninstall this time, so it runs everywhere at once and is not owed after its end.
	Exempt bool `json:"exempt,omitempty"`
	// The version of the Helm release that made the hook.
	ReleaseVersion int64 `json:"releaseVersion,omitempty"`
	// From when the hook waits no longer for its release to bring a revision.
	ReleaseEnd *metav1.Time `json:"releaseEnd,omitempty"`
	// That version of the release has failed.
	ReleaseFailed bool `json:"releaseFailed,omitempty"`
	// The Job has failed on the hub, and no retry has completed since.
	Failed bool `json:"failed,omitempty"`
	// Its revision was given up, so no further member runs it.
	Cancelled bool `json:"cancelled,omitempty"`
	// The unit's workloads when the Job got its revision. If they all leave the unit, the Job waits for no stage.
	Workloads []corev1alpha1.Need `json:"workloads,omitempty"`
	// The ID of the rollout's last request that has been applied to the runs.
	HandledRequest int64 `json:"handledRequest,omitempty"`
}

// Turn is a Job's place among a namespace's changes.
//
// +kubebuilder:validation:Enum=BeforeWorkloads;AfterWorkloads
type Turn string

// The turns.
const (
	BeforeWorkloads Turn = "BeforeWorkloads"
	AfterWorkloads  Turn = "AfterWorkloads"
)

// KeptObject is one version of an object, as its federated object held it.
type KeptObject struct {
	// The object's API group.
	Group string `json:"group,omitempty"`
	// The object's kind.
	Kind string `json:"kind"`
	// Empty for a cluster-scoped object.
	Namespace string `json:"namespace,omitempty"`
	// The object's name.
	Name string `json:"name"`
	// The UID that its copies are annotated with.
	UID types.UID `json:"uid"`
	// The annotations of its federated object, which steer delivery.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Its template, members and patches. Unset means that it was too large to keep, so the hub's present version serves.
	Spec *corev1alpha1.GenericFederatedObjectSpec `json:"spec,omitempty"`
}

// Release identifies one installation of a Helm release.
type Release struct {
	// The release's namespace.
	Namespace string `json:"namespace"`
	// The release's name.
	Name string `json:"name"`
	// When it was first deployed, which tells it from a later release of the same name.
	Installed string `json:"installed,omitempty"`
}

// OwingMember is one member's debt.
type OwingMember struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The UID of its FederatedCluster. Another member of the same name owes nothing.
	UID types.UID `json:"uid"`
	// How often a user has asked for another try.
	Retries int32 `json:"retries,omitempty"`
	// A user has let the member go on without the run.
	Skipped bool `json:"skipped,omitempty"`
}

// OwedJobStatus is how far the members have got.
type OwedJobStatus struct {
	// The members that have begun to catch up, sorted by name.
	Members []MemberStatus `json:"members,omitempty"`
}

// The states of an owed run, as the reasons of a MemberStatus.
const (
	RunWaiting   = "Waiting"
	RunRunning   = "Running"
	RunSuspended = "Suspended"
	RunFailed    = "Failed"
	RunComplete  = "Complete"
)
