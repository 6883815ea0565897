package simulate

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// surroundings is all that a pod's status depends on besides the pod.
type surroundings struct {
	now    time.Time
	hostIP netip.Addr
	// podIP is invalid if the node has no address left.
	podIP netip.Addr
	// missing names a ConfigMap or Secret that the pod cannot start without.
	missing string
}

// A moment is one look at one pod.
type moment struct {
	pod    *corev1.Pod
	script script
	// now is in whole seconds, as stored, so that a second look changes nothing.
	now    metav1.Time
	exact  time.Time
	status corev1.PodStatus
	wake   time.Time
}

// podStatus returns the status that an unfinished pod should have, and when it
// will next change of its own accord: zero for never.
func podStatus(pod *corev1.Pod, s surroundings) (corev1.PodStatus, time.Time) {
	m := &moment{pod: pod, now: metav1.NewTime(s.now.Truncate(time.Second)), exact: s.now, status: *pod.Status.DeepCopy()}
	var badScript error
	m.script, badScript = scriptOf(pod)

	status := &m.status
	status.ObservedGeneration, status.Message = pod.Generation, ""
	if badScript != nil {
		status.Message = badScript.Error()
	}
	if status.StartTime == nil {
		status.StartTime = &m.now
	}
	status.HostIP, status.HostIPs = s.hostIP.String(), []corev1.HostIP{{IP: s.hostIP.String()}}
	if s.podIP.IsValid() {
		status.PodIP, status.PodIPs = s.podIP.String(), []corev1.PodIP{{IP: s.podIP.String()}}
	}
	m.listContainers()

	pending := status.Phase != corev1.PodRunning
	deadline := pod.Spec.ActiveDeadlineSeconds
	switch {
	case pod.DeletionTimestamp != nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
		m.end(corev1.PodSucceeded, 0)
	case pod.DeletionTimestamp != nil:
		m.end(corev1.PodFailed, exitTerminated)
	case deadline != nil && m.due(status.StartTime.Add(time.Duration(*deadline)*time.Second)):
		m.end(corev1.PodFailed, exitTerminated)
		status.Reason, status.Message = "DeadlineExceeded", "The pod ran for longer than its activeDeadlineSeconds."
	case pending && !s.podIP.IsValid():
		m.hold("ContainerCreating", fmt.Sprintf("node %s has no pod address left", pod.Spec.NodeName))
		m.due(s.now.Add(renewEvery))
	case pending && badScript != nil:
		m.hold(reasonConfigError, badScript.Error())
	case pending && s.missing != "":
		m.hold(reasonConfigError, s.missing)
	default:
		m.run()
	}
	m.setConditions()
	return m.status, m.wake
}

// due reports whether t has come, and otherwise asks for another look then.
func (m *moment) due(t time.Time) bool {
	if !m.exact.Before(t) {
		return true
	}
	if m.wake.IsZero() || t.Before(m.wake) {
		m.wake = t
	}
	return false
}

func (m *moment) setConditions() {
	status := &m.status
	live := status.Phase == corev1.PodRunning || status.Phase == corev1.PodPending
	whyNot := "ContainersNotReady"
	switch status.Phase {
	case corev1.PodSucceeded:
		whyNot = "PodCompleted"
	case corev1.PodFailed:
		whyNot = "PodFailed"
	}
	initialized := !slices.ContainsFunc(status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil })
	containersReady := !slices.ContainsFunc(status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready })
	gatesOpen := !slices.ContainsFunc(m.pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		i := m.condition(gate.ConditionType)
		return i < 0 || status.Conditions[i].Status != corev1.ConditionTrue
	})

	m.setCondition(corev1.PodScheduled, true, "")
	m.setCondition(corev1.PodReadyToStartContainers, live && status.PodIP != "", "")
	m.setCondition(corev1.PodInitialized, initialized, "ContainersNotInitialized")
	m.setCondition(corev1.ContainersReady, containersReady, whyNot)
	if containersReady {
		whyNot = "ReadinessGatesNotReady"
	}
	m.setCondition(corev1.PodReady, containersReady && gatesOpen, whyNot)
}

func (m *moment) condition(kind corev1.PodConditionType) int {
	return slices.IndexFunc(m.status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}

func (m *moment) setCondition(kind corev1.PodConditionType, holds bool, whyNot string) {
	want := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, ObservedGeneration: m.pod.Generation, LastTransitionTime: m.now}
	if !holds {
		want.Status, want.Reason = corev1.ConditionFalse, whyNot
	}
	i := m.condition(kind)
	if i < 0 {
		m.status.Conditions = append(m.status.Conditions, want)
		return
	}
	if m.status.Conditions[i].Status == want.Status {
		want.LastTransitionTime = m.status.Conditions[i].LastTransitionTime
	}
	m.status.Conditions[i] = want
}
