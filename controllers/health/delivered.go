package health

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons for Propagated=False that are no failure. Any other, except CheckClusters, is one.
const (
	ReasonNotPlaced          = "NotPlaced"
	ReasonDryRun             = "DryRun"
	ReasonPendingControllers = "PendingControllers"
	ReasonTypeNotEnabled     = "TypeNotEnabled"
)

// Propagation says whether something keeps the hub from delivering an object to any member.
// It is Complete if nothing does, and Progressing if the hub waits for a controller or a type config.
func Propagation(federated corev1alpha1.GenericFederatedObject) Status {
	c := federated.GetStatus().Condition(corev1alpha1.PropagationConditionType)
	if c == nil || c.Status != corev1.ConditionFalse {
		return Status{State: Complete}
	}
	switch c.Reason {
	case corev1alpha1.CheckClusters, ReasonNotPlaced, ReasonDryRun:
		// The members' entries or the spec's problems give the cause, or the user asked for it.
		return Status{State: Complete}
	case ReasonPendingControllers, ReasonTypeNotEnabled:
		return Status{State: Progressing, Reason: string(c.Reason), Message: c.Message}
	}
	return Status{State: Failing, Reason: string(c.Reason), Message: c.Message}
}

// DeliveryFailed reports whether a member's entry needs a person. An unknown status does.
// An unready or paused member does not count: that is a problem of the member, not of each of its objects.
func DeliveryFailed(entry corev1alpha1.PropagationStatus) bool {
	return !slices.Contains([]corev1alpha1.PropagationStatusType{
		corev1alpha1.ClusterPropagationOK, corev1alpha1.PendingCreate, corev1alpha1.WaitingForRemoval,
		corev1alpha1.WaitingForCascadingDeletion, corev1alpha1.ClusterNotReady, corev1alpha1.ClusterTerminating, corev1alpha1.WaitingForResume,
		corev1alpha1.WaitingForTurn,
	}, entry.Status)
}

// InOrder reports whether an entry says that its member holds what it should: the present version, or that of its own revision.
func InOrder(entry corev1alpha1.PropagationStatus) bool {
	return entry.Status == corev1alpha1.ClusterPropagationOK || entry.Status == corev1alpha1.WaitingForTurn && entry.Revision > 0
}

// Delivery returns a member's entry in an object's status, or the zero value if it has none.
func Delivery(federated corev1alpha1.GenericFederatedObject, member string) corev1alpha1.PropagationStatus {
	for _, entry := range federated.GetStatus().Clusters {
		if entry.Cluster == member {
			return entry
		}
	}
	return corev1alpha1.PropagationStatus{}
}

// LacksCopy reports whether a member where an object is placed is known to hold no copy of it:
// the name is taken there, or it is a CRD that the member has no need of the hub for.
func LacksCopy(federated corev1alpha1.GenericFederatedObject, member string) bool {
	entry := Delivery(federated, member)
	// A CRD that has been delivered has no message.
	unneeded := resource.SourceRef(federated).GroupKind == resource.CRDKind && entry.Status == corev1alpha1.ClusterPropagationOK && entry.Message != ""
	return entry.Status.Occupied() || unneeded
}

// Delivered returns nil if the stored version of an object has reached the named
// members or, with none named, all that it is placed in. Otherwise it says why not.
func Delivered(federated corev1alpha1.GenericFederatedObject, members ...string) error {
	status := federated.GetStatus()
	propagated := status.Condition(corev1alpha1.PropagationConditionType)
	switch {
	case propagated != nil && propagated.Status != corev1.ConditionTrue && (len(members) == 0 || Propagation(federated).State == Failing):
		return errors.New(propagated.Message)
	case propagated == nil || status.SyncedGeneration != federated.GetGeneration():
		return errors.New("its members have not answered yet")
	}
	for _, member := range members {
		if entry := Delivery(federated, member); entry.Cluster == "" {
			return fmt.Errorf("it is not placed in %s", member)
		} else if entry.Status != corev1alpha1.ClusterPropagationOK {
			return fmt.Errorf("%s reports %s: %s", member, entry.Status, entry.Message)
		}
	}
	return nil
}

// CopyState says whether a member runs the stored version of an object, or that of its own revision, in full. reported is what
// the member last said of its copy, and generation is the copy's generation in that report, or zero if it is not known.
func CopyState(federated corev1alpha1.GenericFederatedObject, member string, reported State, generation int64) State {
	entry := Delivery(federated, member)
	reportIsOld := generation != 0 && generation < entry.LastObservedGeneration
	switch {
	case len(Failures(entry)) > 0 || (entry.Cluster != "" && DeliveryFailed(entry)):
		return Failing
	case !InOrder(entry) || reportIsOld:
		return Progressing
	case reported == Complete && federated.GetStatus().SyncedGeneration != federated.GetGeneration():
		return Progressing
	}
	return reported
}
