package simulate

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
)

// A Node remembers whose it is, and which labels and taints came from its
// machine, so that those can be taken away again without touching the rest.
const (
	machineAnnotation = "flotilla.sh/kink-machine-uid"
	labelsAnnotation  = "flotilla.sh/machine-labels"
	taintsAnnotation  = "flotilla.sh/machine-taints"
)

func machineOf(node *corev1.Node) types.UID {
	if node == nil {
		return ""
	}
	return types.UID(node.Annotations[machineAnnotation])
}

// desiredNode returns a copy of node with the machine's metadata and spec.
func desiredNode(node *corev1.Node, machine *Machine, state nodeState) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.ProviderID = machine.ProviderID
	if node.Spec.PodCIDR == "" {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = state.podCIDR.String(), []string{state.podCIDR.String()}
	}

	for key := range strings.SplitSeq(node.Annotations[labelsAnnotation], ",") {
		delete(node.Labels, key)
	}
	node.Labels = labels.Merge(node.Labels, machine.Labels)

	var ours []string
	for _, taint := range machine.Taints {
		ours = append(ours, taintID(taint))
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	earlier := strings.Split(node.Annotations[taintsAnnotation], ",")
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return slices.Contains(earlier, taintID(t)) && !slices.Contains(ours, taintID(t))
	})

	metav1.SetMetaDataAnnotation(&node.ObjectMeta, machineAnnotation, string(machine.UID))
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, labelsAnnotation, strings.Join(slices.Sorted(maps.Keys(machine.Labels)), ","))
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, taintsAnnotation, strings.Join(ours, ","))
	return node
}

func taintID(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// nodeStatus returns the status of a healthy node. It equals the node's own
// unless something changed or the periodic report is due.
func nodeStatus(node *corev1.Node, machine *Machine, state nodeState, version string, now time.Time) corev1.NodeStatus {
	status := *node.Status.DeepCopy()
	if !machine.Paused || status.Capacity == nil {
		status.Capacity, status.Allocatable = machine.Capacity, machine.Capacity
	}
	status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: state.address().String()},
		{Type: corev1.NodeHostName, Address: machine.Name},
	}
	status.NodeInfo = corev1.NodeSystemInfo{
		MachineID:               string(machine.UID),
		SystemUUID:              string(machine.UID),
		OSImage:                 "flotilla simulated node",
		ContainerRuntimeVersion: runtimeName + "://" + strings.TrimPrefix(version, "v"),
		KubeletVersion:          version,
		OperatingSystem:         node.Labels[corev1.LabelOSStable],
		Architecture:            node.Labels[corev1.LabelArchStable],
	}
	// The scheduler keeps pods that use a newer kubelet feature off nodes that do not declare it.
	status.DeclaredFeatures = nil
	for _, feature := range features.AllFeatures {
		status.DeclaredFeatures = append(status.DeclaredFeatures, feature.Name())
	}
	slices.Sort(status.DeclaredFeatures)

	for _, want := range []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure"},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID"},
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"},
	} {
		want.Message = "The node is simulated."
		want.LastHeartbeatTime, want.LastTransitionTime = metav1.NewTime(now), metav1.NewTime(now)
		i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == want.Type })
		switch {
		case i < 0:
			status.Conditions = append(status.Conditions, want)
		case status.Conditions[i].Status != want.Status:
			status.Conditions[i] = want
		case now.Sub(status.Conditions[i].LastHeartbeatTime.Time).Abs() >= reportEvery:
			status.Conditions[i].LastHeartbeatTime = want.LastHeartbeatTime
		}
	}
	return status
}

// nodeIsReady reports whether node is Ready and rid of the taints that Kubernetes
// puts on new and silent nodes.
func nodeIsReady(node *corev1.Node) bool {
	return node != nil &&
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
		})
}
