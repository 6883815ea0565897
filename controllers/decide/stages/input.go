// Package stages decides which revision each member of a unit is to hold, and when a rollout has failed.
//
// It does no I/O and reads no clock. All that it remembers is in the FleetRollout's
// status, so a hub that restarts goes on where it stopped.
package stages

import (
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// Input is all that Next reads. Next changes none of it.
type Input struct {
	// Rollout gives the spec and its generation.
	Rollout *fleetv1alpha1.FleetRollout
	// Status is the stored one, with collecting, jobs and the history's entries brought up to date.
	Status fleetv1alpha1.FleetRolloutStatus
	// Strategy is nil while the policy is missing, or has none. No further member then gets the latest revision.
	Strategy *corev1alpha1.RolloutStrategy
	// Latest is the newest stored revision. It is zero while there is none.
	Latest Revision
	// Members are those that get an entry in the status, in any order.
	Members []Member
	// Ended says that the unit is over, so that no member has a revision any more.
	Ended bool
	// Started is when the hub started. It may be zero.
	Started time.Time
	Now     time.Time
}

// Revision is one stored revision.
type Revision struct {
	Number int64
	// Baseline says that it is good as it stands, such as what the members held before the unit was staged.
	Baseline bool
	// Restores says that it is a return to the good revision's content, and brings no new Job but hooks.
	// It is read once, when the revision becomes the latest.
	Restores bool
}

// Member is one member of a unit.
type Member struct {
	// Cluster gives the name, UID and labels, and says whether the member is behind.
	Cluster *corev1alpha1.FederatedCluster
	// Idle says that the policy sends nothing there, and would not if the member were Ready. It counts in no stage.
	Idle bool
	// Frozen says that its copies get no edits, so it is passed over.
	Frozen bool
	// RunsChanged says that it is to run pods of a workload or Job that is Changed. It goes by
	// placement, so it is also set for a member that is behind, or whose turn has not come.
	RunsChanged bool
	// Left lists the revisions in its entry's leaving whose objects it has removed.
	Left     []int64
	Observed Observation
}

// Observation is what a member has of the revision that its stored entry names. The zero value is unknown.
type Observation struct {
	// Known is false while the hub cannot tell, as just after its start. Nothing passes or fails meanwhile, so it must not last.
	Known bool
	// Revision is the revision that the observation is about.
	Revision int64
	// Heard is when the member last answered. A soak counts only up to then. Zero means now.
	Heard time.Time
	// Taken says that the member has accepted some write of this revision.
	Taken bool
	// Missing is a sentence on what it lacks of the revision. It is empty once the member holds all of it.
	Missing string
	// Workloads are the unit's workloads in the member, and the Jobs that are due there, in a fixed order.
	Workloads []Workload
}

// Workload is one workload or Job in one member.
type Workload struct {
	// Name is as in "Deployment web".
	Name string
	// Changed says that it, or configuration that it uses, differs between the good revision and the latest.
	// A Job of a revision after the good one is changed, and so is everything while there is no good revision.
	Changed bool
	// Replicas is how many pods the member's copy asks for.
	Replicas int64
	// State is Failing only if the pods of the observed revision plainly fail, or the Job has failed.
	State health.State
	// Reason is one word and Message a sentence, as in health.Status.
	Reason, Message string
}

// Output is what Next decides.
type Output struct {
	Status fleetv1alpha1.FleetRolloutStatus
	// Wake is when to decide again although nothing has changed. It is zero if no clock runs.
	Wake time.Time
	// Events are to be recorded once Status is stored.
	Events []Event
}

// Event is a step of a rollout, for people.
type Event struct {
	Warning         bool
	Reason, Message string
}

// The reasons of events.
const (
	EventStarted            = "RolloutStarted"
	EventMemberStarted      = "MemberStarted"
	EventMemberPassed       = "MemberPassed"
	EventMemberFailed       = "MemberFailed"
	EventStagePassed        = "StagePassed"
	EventWaitingForApproval = "WaitingForApproval"
	EventPaused             = "RolloutPaused"
	EventRetried            = "RolloutRetried"
	EventDeclined           = "RequestDeclined"
	EventFailed             = "RolloutFailed"
	EventRolledBack         = "RolledBack"
	EventComplete           = "RolloutComplete"
)

// The conditions of a FleetRollout.
const (
	ConditionComplete = "Complete"
	ConditionFailed   = "Failed"
)

// The outcomes in a rollout's history.
const (
	OutcomeComplete   = "Complete"
	OutcomeFailed     = "Failed"
	OutcomeRolledBack = "RolledBack"
	OutcomeSuperseded = "Superseded"
)

// Why a member has failed, unless a workload gives the reason.
const (
	ReasonDeadline = health.ReasonDeadlineExceeded
	ReasonSilent   = "FellSilent"
)

// ReasonNoChangedPods marks a member that soaks without a pod of the changed workloads. Its soak starts again if it gets one.
const ReasonNoChangedPods = "NoChangedPods"

// Why a member is passed over, unless it is behind.
const (
	ReasonIdle   = "NotPlaced"
	ReasonFrozen = "Frozen"
)
