package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/simulate"
)

// reconcileMachine stores in the KinkMachine all that its Node depends on, which
// the sandbox's kubelet reads from there, and puts the kubelet's report in its status.
func (s *Sandboxes) reconcileMachine(ctx context.Context, key types.NamespacedName) (time.Duration, error) {
	machine := s.machines.Get(key).DeepCopy()
	if machine == nil {
		// It may have gone without waiting for its finalizer, and left its Node.
		for _, cluster := range s.clusters.ByIndex(key.Namespace) {
			if plane := s.plane(cluster.UID); plane != nil && plane.Kubelet.HasNode(key.Name) {
				plane.Kubelet.Wake(key.Name)
			}
		}
		return 0, nil
	}
	b, err := s.bind(ctx, machine)
	if err != nil {
		return 0, err
	}
	var kubelet *simulate.Kubelet
	if b.cluster != nil {
		if plane := s.plane(b.cluster.UID); plane != nil {
			kubelet = plane.Kubelet
			kubelet.Wake(machine.Name)
		}
	}

	status := machine.Status.DeepCopy()
	setPaused(&status.Conditions, machine.Generation, b.paused)
	switch {
	case b.paused:
	case machine.DeletionTimestamp != nil:
		// A sandbox that does not run removes the Node when it next starts.
		if kubelet == nil || !kubelet.HasNode(machine.Name) || b.cluster.DeletionTimestamp != nil {
			return 0, s.releaseMachine(ctx, machine)
		}
		setCondition(&status.Conditions, machine.Generation, infrav1.ReadyCondition, "", &blocker{infrav1.DeletingReason, "The Node and its pods are being deleted."})
	default:
		if err := s.completeMachine(ctx, machine, b); err != nil {
			return 0, err
		}
		reportMachine(status, machine, b, kubelet)
	}
	if equality.Semantic.DeepEqual(*status, machine.Status) {
		return 0, nil
	}
	machine.Status = *status
	return 0, s.client.Status().Update(ctx, machine)
}

func (s *Sandboxes) releaseMachine(ctx context.Context, machine *infrav1.KinkMachine) error {
	if !controllerutil.RemoveFinalizer(machine, infrav1.MachineFinalizer) {
		return nil
	}
	return client.IgnoreNotFound(s.client.Update(ctx, machine))
}

func (s *Sandboxes) completeMachine(ctx context.Context, machine *infrav1.KinkMachine, b binding) error {
	if b.cluster == nil || capi.ManagedElsewhere(b.cluster) || s.options.SharedDatastore {
		return nil
	}
	before := machine.DeepCopy()
	controllerutil.AddFinalizer(machine, infrav1.MachineFinalizer)
	if providerID(machine) == "" {
		machine.Spec.ProviderID = new(defaultProviderID(machine, b.cluster.Name))
	}
	// Cluster API passes its Machines' labels on only when it made the Machines itself.
	if b.owner != nil && metav1.HasLabel(b.owner.ObjectMeta, infrav1.ControlPlaneLabel) {
		metav1.SetMetaDataLabel(&machine.ObjectMeta, infrav1.ControlPlaneLabel, b.owner.Labels[infrav1.ControlPlaneLabel])
	}
	if equality.Semantic.DeepEqual(before, machine) {
		return nil
	}
	return s.client.Update(ctx, machine)
}

func reportMachine(status *infrav1.KinkMachineStatus, machine *infrav1.KinkMachine, b binding, kubelet *simulate.Kubelet) {
	if b.cluster != nil {
		status.KinkCluster = b.cluster.Name
	}
	status.FailureDomain = machine.Spec.Zone
	if b.owner != nil {
		status.FailureDomain = cmp.Or(b.owner.Spec.FailureDomain, machine.Spec.Zone)
	}
	var report simulate.Report
	if kubelet != nil {
		if latest := kubelet.Report(machine.Name); latest.Machine == machine.UID {
			report = latest
		}
	}
	if report.Address.IsValid() {
		status.Addresses = []infrav1.MachineAddress{{Type: "InternalIP", Address: report.Address.String()}, {Type: "Hostname", Address: machine.Name}}
	}

	notReady := b.blocker
	switch {
	case machine.Spec.Stopped:
		notReady = &blocker{infrav1.StoppedReason, "The node is silent, as if it had died. Clear spec.stopped to bring it back."}
	case notReady != nil:
	case kubelet == nil:
		notReady = &blocker{infrav1.ClusterNotReadyReason, fmt.Sprintf("KinkCluster %s is not running; its Ready condition says why.", b.cluster.Name)}
	case report.Err != nil:
		notReady = nodeBlocker(report.Err)
	case !report.Ready:
		notReady = &blocker{infrav1.StartingReason, "The Node is not Ready yet."}
	}
	message := "The simulated Node is Ready."
	if fields := ignoredFields(&machine.Spec); len(fields) > 0 {
		message += " These fields have no effect on it: " + strings.Join(fields, ", ") + "."
	}
	setCondition(&status.Conditions, machine.Generation, infrav1.ReadyCondition, message, notReady)
	if notReady == nil {
		status.Ready, status.Initialization = true, infrav1.Initialization{Provisioned: new(true)}
	}
}

func nodeBlocker(cause error) *blocker {
	switch {
	case errors.Is(cause, simulate.ErrDuplicateProviderID):
		return &blocker{infrav1.DuplicateProviderIDReason, fmt.Sprintf("The %v. Create the machine again with another spec.providerID, or none.", cause)}
	case errors.Is(cause, simulate.ErrAddressesExhausted):
		return &blocker{infrav1.AddressesExhaustedReason, fmt.Sprintf("The sandbox is full, since %v. Delete a machine, or use a sandbox with a larger spec.podCIDR.", cause)}
	case errors.Is(cause, simulate.ErrNameTaken):
		return &blocker{infrav1.NameConflictReason, fmt.Sprintf("The %v. Delete that Node from the sandbox.", cause)}
	}
	return &blocker{infrav1.StartFailedReason, fmt.Sprintf("The sandbox refuses the Node: %v.", cause)}
}
