package sandbox

import (
	"fmt"
	"maps"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/simulate"
)

// maxPods leaves every pod of a node an address in its /24.
const maxPods = 250

// machineSource shows a sandbox's kubelet the KinkMachines that are bound to it.
type machineSource struct {
	sandboxes *Sandboxes
	cluster   types.NamespacedName
}

func (m machineSource) Names() (names []string) {
	for _, machine := range m.sandboxes.machinesByAge(m.cluster.Namespace) {
		if machine.Status.KinkCluster == m.cluster.Name {
			names = append(names, machine.Name)
		}
	}
	return names
}

func (m machineSource) Get(name string) *simulate.Machine {
	machine := m.sandboxes.machines.Get(types.NamespacedName{Namespace: m.cluster.Namespace, Name: name})
	// The reason, unlike the deletion timestamp, appears only when no pause holds the deletion.
	if machine == nil || machine.Status.KinkCluster != m.cluster.Name || providerID(machine) == "" || readyReason(machine.Status.Conditions) == infrav1.DeletingReason {
		return nil
	}
	return nodeFor(machine.DeepCopy())
}

func (m machineSource) Reported(name string) {
	m.sandboxes.machineQueue.Add(queue.Normal, types.NamespacedName{Namespace: m.cluster.Namespace, Name: name})
}

// nodeFor describes the Node that a bound machine stands for.
func nodeFor(machine *infrav1.KinkMachine) *simulate.Machine {
	node := &simulate.Machine{
		Name:       machine.Name,
		UID:        machine.UID,
		ProviderID: providerID(machine),
		Capacity:   capacityOf(&machine.Spec),
		Labels:     map[string]string{corev1.LabelHostname: labelValue(machine.Name), corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH},
		Taints:     slices.Clone(machine.Spec.Taints),
		Stopped:    machine.Spec.Stopped,
		Paused:     metav1.HasAnnotation(machine.ObjectMeta, infrav1.PausedAnnotation) || meta.IsStatusConditionTrue(machine.Status.Conditions, infrav1.PausedCondition),
	}
	if node.Paused {
		node.Stopped = readyReason(machine.Status.Conditions) == infrav1.StoppedReason
	}
	maps.Copy(node.Labels, machine.Spec.NodeLabels)
	node.Labels[corev1alpha1.SimulatedLabel] = "true"
	if zone := machine.Status.FailureDomain; zone != "" {
		node.Labels[corev1.LabelTopologyZone] = zone
	}
	if metav1.HasLabel(machine.ObjectMeta, infrav1.ControlPlaneLabel) {
		node.Labels[controlPlaneRole] = ""
		node.Taints = append(node.Taints, corev1.Taint{Key: controlPlaneRole, Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}

func capacityOf(spec *infrav1.KinkMachineSpec) corev1.ResourceList {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("4"),
		corev1.ResourceMemory:           resource.MustParse("16Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("100Gi"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	maps.Copy(capacity, spec.Resources.Requests)
	maps.Copy(capacity, spec.Resources.Limits)
	maps.Copy(capacity, spec.Capacity)
	// The API server rounds a Node's quantities, and we must recognise them afterwards.
	for name, quantity := range capacity {
		quantity.RoundUp(resource.Milli)
		capacity[name] = quantity
	}
	return capacity
}

// ignoredFields lists the fields that are set but mean nothing to a simulated node.
func ignoredFields(spec *infrav1.KinkMachineSpec) []string {
	var fields []string
	for field, set := range map[string]bool{
		"affinity":         spec.Affinity != nil,
		"image":            spec.Image != "",
		"imagePullPolicy":  spec.ImagePullPolicy != "",
		"imagePullSecrets": len(spec.ImagePullSecrets) > 0,
		"persistence":      spec.Persistence != nil,
		"resources.claims": len(spec.Resources.Claims) > 0,
	} {
		if set {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	return fields
}

func providerID(machine *infrav1.KinkMachine) string { return ptr.Deref(machine.Spec.ProviderID, "") }

func defaultProviderID(machine *infrav1.KinkMachine, kinkCluster string) string {
	return fmt.Sprintf("kink://%s/%s/%s", machine.Namespace, kinkCluster, machine.Name)
}
