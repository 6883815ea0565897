package simulate

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

var someHost = nodeState{podCIDR: netip.MustParsePrefix("10.128.4.0/24")}

func TestANodeFollowsItsMachineAndKeepsWhatOthersSet(t *testing.T) {
	taint := func(key, value string) corev1.Taint {
		return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
	}
	machine := &Machine{Labels: map[string]string{"dropped": "1", "edited": "1"}, Taints: []corev1.Taint{taint("dropped", ""), taint("edited", "1")}}
	node := desiredNode(&corev1.Node{}, machine, someHost)
	node.Labels["theirs"], node.Annotations["theirs"] = "x", "x"
	node.Spec.Taints = append(node.Spec.Taints, taint("theirs", ""))

	machine.Labels, machine.Taints = map[string]string{"edited": "2"}, []corev1.Taint{taint("edited", "2")}
	node = desiredNode(node, machine, someHost)
	assert.Equal(t, map[string]string{"edited": "2", "theirs": "x"}, node.Labels)
	assert.Equal(t, []corev1.Taint{taint("edited", "2"), taint("theirs", "")}, node.Spec.Taints)
	assert.Equal(t, "x", node.Annotations["theirs"])
	assert.Equal(t, node, desiredNode(node, machine, someHost))
}

func TestNodeStatusIsWrittenOnChangeAndEveryFiveMinutes(t *testing.T) {
	node, machine := &corev1.Node{}, &Machine{Name: "n"}
	at := func(d time.Duration) corev1.NodeStatus {
		return nodeStatus(node, machine, someHost, "v1", epoch.Add(d))
	}
	node.Status = at(0)
	assert.True(t, nodeIsReady(node))
	assert.Equal(t, "10.128.4.1", node.Status.Addresses[0].Address)
	assert.Equal(t, node.Status, at(5*time.Minute-time.Second))
	assert.NotEqual(t, node.Status, at(5*time.Minute))

	for i := range node.Status.Conditions {
		node.Status.Conditions[i].Status = corev1.ConditionUnknown
	}
	assert.False(t, nodeIsReady(node))
	node.Status = at(time.Minute)
	assert.True(t, nodeIsReady(node))
}
