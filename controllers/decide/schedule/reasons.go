package schedule

// Reasons why a member was chosen.
const (
	// ReasonSelected is a member that gets the whole object.
	ReasonSelected = "Selected"
	// ReasonWeighted is a share of the replicas under Spread.
	ReasonWeighted = "Weighted"
	// ReasonPacked is a share of the replicas under Binpack.
	ReasonPacked = "Packed"
	// ReasonUndisturbed is a share, perhaps none, that a rebalance would change.
	ReasonUndisturbed = "Undisturbed"
	// ReasonScaledToZero is a copy with no replicas.
	ReasonScaledToZero = "ScaledToZero"
	// ReasonSticky is a member of a workload that never moves.
	ReasonSticky = "Sticky"
	// ReasonKept is a member that stays because no member fits.
	ReasonKept = "Kept"
	// ReasonUnmatched is a member whose labels have stopped matching. It keeps what it runs, and gets no edits.
	ReasonUnmatched = "NoLongerMatches"
	// ReasonRejoined is a member that left the fleet and came back with its copy, whose work others have taken over.
	ReasonRejoined = "Rejoined"
	// ReasonStranded is a failed member whose work has nowhere to go.
	ReasonStranded = "Stranded"
)

// Reasons why a member was left out.
const (
	ReasonAPIMissing            = "APIMissing"
	ReasonTainted               = "Tainted"
	ReasonNotInPlacement        = "NotInPlacement"
	ReasonLabelsMismatch        = "LabelsMismatch"
	ReasonNotReady              = "NotReady"
	ReasonTerminating           = "Terminating"
	ReasonEvicted               = "Evicted"
	ReasonInsufficientResources = "InsufficientResources"
	ReasonFailedOver            = "FailedOver"
	ReasonWebhookRejected       = "WebhookRejected"
	ReasonMaxClusters           = "MaxClusters"
	ReasonNotAdmitted           = "NotAdmitted"
	ReasonNoReplicas            = "NoReplicas"
)

// Reasons of problems.
const (
	// ProblemNoMemberFits means that the previous members, if any, were kept.
	ProblemNoMemberFits = "NoMemberFits"
	// ProblemUnplacedReplicas means that bounds leave no room for some replicas.
	ProblemUnplacedReplicas = "InsufficientCapacity"
	// ProblemNowhereToFailOver means that a failed member keeps its work.
	ProblemNowhereToFailOver = "NowhereToFailOver"
	// ProblemInvalidMigration means that the last valid configuration stays in force.
	ProblemInvalidMigration = "ParseMigrationConfiguration"
	// ProblemNotDivisible means that the object is duplicated instead.
	ProblemNotDivisible = "NotDivisible"
	// ProblemUnsupported means that the object asks for a feature that is left out.
	ProblemUnsupported = "Unsupported"
	// ProblemAwaitsRebalance means that a rule of a newer release would add or remove a copy, and waits for the user.
	ProblemAwaitsRebalance = "AwaitsRebalance"
	// ProblemUnmatched means that a member's labels have stopped matching, so that its copy gets no edits.
	ProblemUnmatched = "NoLongerMatches"
	// ProblemSurplus means that a member has rejoined with a copy that is more than the policy asks for.
	ProblemSurplus = "RejoinedWithSurplus"
	// ProblemNoScheduling means that scheduling was switched off before any member was chosen.
	ProblemNoScheduling = "SchedulingFrozen"
)
