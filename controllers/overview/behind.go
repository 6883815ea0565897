package overview

import (
	"slices"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Absence is a member that the hub's changes do not reach, and the changes that it has missed.
type Absence struct {
	Member string `json:"member"`
	// Reason is NotReady or Paused.
	Reason corev1alpha1.BehindReason `json:"reason"`
	Since  time.Time                 `json:"since,omitzero"`
	// Outdated are the objects of which it does not have the current version, the workloads that it runs first.
	Outdated []OutdatedCopy `json:"outdated,omitempty"`
}

// OutdatedCopy is an object as a member that is behind was left with it.
type OutdatedCopy struct {
	Ref
	// Version is "none" if the member has not received the object, and empty if the hub cannot name what it has.
	Version string `json:"version,omitempty"`
}

// Absences lists the joined members that are behind.
func (s *State) Absences() []Absence {
	absences := []Absence{}
	for _, cluster := range s.Clusters {
		reason, since := health.Behind(cluster)
		if reason == "" || !cluster.IsJoined() {
			continue
		}
		var running, missing, others []OutdatedCopy
		for _, o := range s.Decoded {
			switch behind := s.Behind(o, cluster.Name); {
			case behind == nil || !behind.Outdated:
			case o.RunsPods && behind.Version != health.NeverDelivered:
				running = append(running, OutdatedCopy{o.Ref, behind.Version})
			case o.RunsPods:
				missing = append(missing, OutdatedCopy{o.Ref, behind.Version})
			default:
				others = append(others, OutdatedCopy{o.Ref, behind.Version})
			}
		}
		absences = append(absences, Absence{cluster.Name, reason, since.UTC(), slices.Concat(running, missing, others)})
	}
	return absences
}

// Behind says what a member that should hold an object was left with. It is nil if the member is current, even if the object's status has yet to say so.
func (s *State) Behind(o *Object, member string) *corev1alpha1.Behind {
	if cluster := s.Member(member); cluster == nil || !health.IsBehind(cluster) || !resource.IsPlaced(o.Spec, member) {
		return nil
	}
	return health.Delivery(o.Federated, member).Behind
}
