// Package overview works out what runs where and what is wrong, from what a hub holds.
//
// The commands and the dashboard are all drawn from the types in this file, and
// "-o json" prints them as they are, so a JSON name here is a promise. Times are
// absolute, so a value changes only when the facts do. Every string may hold
// text from an object or a member, and must be shown as text.
package overview

import "time"

// Fleet is everything that runs, and where. Its lists are sorted: problems with
// errors first, the rest by namespace and then name.
type Fleet struct {
	Problems   []Problem   `json:"problems"`
	Members    []Member    `json:"members"`
	Behind     []Absence   `json:"behind"`
	Workloads  []Workload  `json:"workloads"`
	Rollouts   []Rollout   `json:"rollouts"`
	Services   []Service   `json:"services"`
	Locations  []Location  `json:"locations"`
	Placements []Placement `json:"placements"`
	Removals   []Removal   `json:"removals"`
	OwedJobs   []OwedJob   `json:"owedJobs"`
}

// Ref names an object on the hub.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Health sums something up in one word.
type Health string

// The values of Health.
const (
	Healthy     Health = "Healthy"
	Progressing Health = "Progressing" // on its way, with nothing known to be wrong
	Degraded    Health = "Degraded"    // working in part
	Failed      Health = "Failed"
	Idle        Health = "Idle"     // a service whose workloads are scaled to zero
	Unknown     Health = "Unknown"  // its member is not ready
	NotRun      Health = "NotRun"   // a Job or Pod that ended on the hub without this member, which does not owe it
	Unplaced    Health = "Unplaced" // only on the hub, and nothing asks for more
)

// Severity says how soon a problem needs a person.
type Severity string

// The values of Severity.
const (
	Error   Severity = "Error"
	Warning Severity = "Warning"
)

// Problem is something wrong with an object, or with a FederatedCluster.
type Problem struct {
	Severity Severity `json:"severity"`
	Object   Ref      `json:"object"`
	Member   string   `json:"member,omitempty"` // where it happens, if in one member
	Reason   string   `json:"reason"`           // stable, for scripts
	Message  string   `json:"message"`
}

// Member is a cluster of the fleet.
type Member struct {
	Name   string `json:"name"`
	Health Health `json:"health"`
	// Message says why it is not healthy.
	Message string `json:"message,omitempty"`
	Version string `json:"version,omitempty"`
	// Connection is Direct, Agent or Sandbox.
	Connection string            `json:"connection"`
	Simulated  bool              `json:"simulated,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Taints are written as kubectl writes them: key=value:effect.
	Taints []string `json:"taints,omitempty"`
	// Drained members are being emptied and get no gateway traffic.
	Drained bool `json:"drained,omitempty"`
	// Paused members get no writes. PauseReason is Requested, Restored or OtherHub.
	Paused      bool   `json:"paused,omitempty"`
	PauseReason string `json:"pauseReason,omitempty"`
	// Nodes counts the schedulable ones, and capacity is theirs.
	Nodes       int64    `json:"nodes"`
	MilliCPU    Capacity `json:"milliCPU"`
	MemoryBytes Capacity `json:"memoryBytes"`
	// StaleSince is set while the member is not ready: its figures date from then.
	StaleSince time.Time `json:"staleSince,omitzero"`
	// BehindSince is set while the member is not ready or is paused: it has got no change since.
	BehindSince time.Time `json:"behindSince,omitzero"`
}

// Capacity is how much of a resource pods may request, and how much is left.
type Capacity struct {
	Total int64 `json:"total"`
	Free  int64 `json:"free"`
}

// Replicas counts pods.
type Replicas struct {
	Ready   int64 `json:"ready"`
	Desired int64 `json:"desired"`
}

// Workload is an object that runs pods, or would if it were placed.
type Workload struct {
	Ref
	Health Health `json:"health"`
	// BoundBy is the policy or Placement that places it.
	BoundBy Ref `json:"boundBy,omitzero"`
	// Replicas is the total. A stale copy's replicas do not count as ready.
	// It is nil for a kind with nothing to count.
	Replicas *Replicas `json:"replicas,omitempty"`
	Copies   []Copy    `json:"copies"`
}

// Copy is a workload in one member.
type Copy struct {
	Member   string    `json:"member"`
	Health   Health    `json:"health"`
	Replicas *Replicas `json:"replicas,omitempty"`
	// Stale says that Replicas is the last report of a member that is not ready.
	Stale bool `json:"stale,omitempty"`
	// Leaving says that the copy stays only until its replacement is ready.
	Leaving bool `json:"leaving,omitempty"`
	// Frozen says that the copy gets no edits.
	Frozen bool `json:"frozen,omitempty"`
	// Behind is a sentence, set while the member is behind. Outdated says that it lacks the current version.
	Behind   string `json:"behind,omitempty"`
	Outdated bool   `json:"outdated,omitempty"`
	// OwesRun says that the member has missed a Job, and has yet to run it to its end.
	OwesRun bool `json:"owesRun,omitempty"`
	// Revision is the one that the member is to hold, if the workload's changes come in stages.
	Revision int64 `json:"revision,omitempty"`
	// Waiting says that the member's turn for the workload's present version has not come.
	Waiting bool `json:"waiting,omitempty"`
	// Images are those of the copy's containers, as the member last reported them.
	Images []string `json:"images,omitempty"`
}

// Rollout is how far the latest revision of what one policy binds in one namespace has come. Its Ref names the FleetRollout.
type Rollout struct {
	Ref
	Policy Ref `json:"policy"`
	// Phase is Progressing, WaitingForApproval, Paused, Failed, RolledBack or Complete.
	Phase  string `json:"phase"`
	Health Health `json:"health"`
	// Message says what it waits for, or why it has stopped.
	Message      string `json:"message,omitempty"`
	Revision     int64  `json:"revision"`
	GoodRevision int64  `json:"goodRevision,omitempty"`
	// Stage names the one that is under way, or at which it stopped.
	Stage  string  `json:"stage,omitempty"`
	Stages []Stage `json:"stages"`
}

// Stage is a group of members that get a revision before those of later stages.
type Stage struct {
	Name string `json:"name"`
	// State is Empty, Waiting, WaitingForApproval, Progressing, Passed or Failed.
	State   string        `json:"state"`
	Message string        `json:"message,omitempty"`
	Members []StageMember `json:"members"`
}

// StageMember is where one member stands in a rollout.
type StageMember struct {
	Name string `json:"name"`
	// Revision is the one that it is to hold, or zero for none.
	Revision int64 `json:"revision"`
	// State is Waiting, Updating, Soaking, Passed, Failed, PassedOver or RolledBack.
	State   string `json:"state"`
	Reason  string `json:"reason,omitempty"` // of a failure; stable, for scripts
	Message string `json:"message,omitempty"`
}

// Removal is a copy, of any kind, that has been ordered removed and that its member has yet to remove.
type Removal struct {
	Ref
	Member string `json:"member"`
	// Message says what it waits for.
	Message string `json:"message"`
	// Deleted says that the object has been deleted on the hub. Another may have its name by now.
	Deleted bool `json:"deleted,omitempty"`
}

// OwedJob is a run that a member has missed, and makes up for when it catches up. The Job may have left the hub.
type OwedJob struct {
	Ref
	Member string    `json:"member"`
	Made   time.Time `json:"made"`
	// State is Waiting, Running, Suspended, Blocked, Stalled or Failed.
	State   string `json:"state"`
	Message string `json:"message"`
}

// Service is a way in to pods from outside their own member: a
// MultiClusterService, a MultiClusterIngress or an exported Service.
type Service struct {
	Ref
	// Type is CrossCluster, LoadBalancer, Ingress or Export.
	Type   string `json:"type"`
	Health Health `json:"health"`
	// Providers and Consumers are member names. The providers of a LoadBalancer or an Ingress
	// are the members with ready endpoints. Their consumer is the hub's gateway, so they list none.
	Providers []string `json:"providers"`
	Consumers []string `json:"consumers"`
	// Blocked are the providers that get no traffic now.
	Blocked []string `json:"blocked,omitempty"`
	// Hosts are the names that an Ingress answers to.
	Hosts []string `json:"hosts,omitempty"`
	// Addresses are where the gateway serves it, as host:port.
	Addresses []string `json:"addresses,omitempty"`
}

// Location is a named pool of members.
type Location struct {
	Name        string            `json:"name"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Members     []string          `json:"members"`
	// Available counts the members that could be chosen now.
	Available int `json:"available"`
}

// Placement sends whole namespaces to one member of one Location.
type Placement struct {
	Name   string `json:"name"`
	Health Health `json:"health"`
	// Phase is Pending, Unbound or Bound.
	Phase      string   `json:"phase"`
	Location   string   `json:"location,omitempty"`
	Member     string   `json:"member,omitempty"`
	Namespaces []string `json:"namespaces"`
}
