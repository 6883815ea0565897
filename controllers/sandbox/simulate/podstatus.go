package simulate

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// podEnvironment is all that a pod's status depends on besides the pod.
type podEnvironment struct {
	now    time.Time
	hostIP netip.Addr
	// podIP is invalid if the node has no address left.
	podIP netip.Addr
	// missing names a ConfigMap or Secret that the pod cannot start without.
	missing string
}

// podSync computes the status of one pod at one time.
type podSync struct {
	pod      *corev1.Pod
	behavior behavior
	// now is in whole seconds, as stored, so that a second sync changes nothing.
	now    metav1.Time
	exact  time.Time
	status corev1.PodStatus
	wake   time.Time
}

// podStatus returns the status that an unfinished pod should have, and when it
// will next change of its own accord: zero for never.
func podStatus(pod *corev1.Pod, s podEnvironment) (corev1.PodStatus, time.Time) {
	p := &podSync{pod: pod, now: metav1.NewTime(s.now.Truncate(time.Second)), exact: s.now, status: *pod.Status.DeepCopy()}
	var badAnnotations error
	p.behavior, badAnnotations = behaviorOf(pod)

	status := &p.status
	status.ObservedGeneration, status.Message = pod.Generation, ""
	if badAnnotations != nil {
		status.Message = badAnnotations.Error()
	}
	if status.StartTime == nil {
		status.StartTime = &p.now
	}
	status.HostIP, status.HostIPs = s.hostIP.String(), []corev1.HostIP{{IP: s.hostIP.String()}}
	if s.podIP.IsValid() {
		status.PodIP, status.PodIPs = s.podIP.String(), []corev1.PodIP{{IP: s.podIP.String()}}
	}
	p.listContainers()

	pending := status.Phase != corev1.PodRunning
	deadline := pod.Spec.ActiveDeadlineSeconds
	switch {
	case pod.DeletionTimestamp != nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
		p.end(corev1.PodSucceeded, 0)
	case pod.DeletionTimestamp != nil:
		p.end(corev1.PodFailed, exitTerminated)
	case deadline != nil && p.due(status.StartTime.Add(time.Duration(*deadline)*time.Second)):
		p.end(corev1.PodFailed, exitTerminated)
		status.Reason, status.Message = "DeadlineExceeded", "The pod ran for longer than its activeDeadlineSeconds."
	case pending && !s.podIP.IsValid():
		p.keepPending("ContainerCreating", fmt.Sprintf("node %s has no pod address left", pod.Spec.NodeName))
		p.due(s.now.Add(renewEvery))
	case pending && badAnnotations != nil:
		p.keepPending(reasonConfigError, badAnnotations.Error())
	case pending && s.missing != "":
		p.keepPending(reasonConfigError, s.missing)
	default:
		p.run()
	}
	p.setConditions()
	return p.status, p.wake
}

// due reports whether t has come, and otherwise asks for another sync then.
func (p *podSync) due(t time.Time) bool {
	if !p.exact.Before(t) {
		return true
	}
	if p.wake.IsZero() || t.Before(p.wake) {
		p.wake = t
	}
	return false
}

func (p *podSync) setConditions() {
	status := &p.status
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
	gatesOpen := !slices.ContainsFunc(p.pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		_, condition := podutil.GetPodCondition(status, gate.ConditionType)
		return condition == nil || condition.Status != corev1.ConditionTrue
	})

	p.setCondition(corev1.PodScheduled, true, "")
	p.setCondition(corev1.PodReadyToStartContainers, live && status.PodIP != "", "")
	p.setCondition(corev1.PodInitialized, initialized, "ContainersNotInitialized")
	p.setCondition(corev1.ContainersReady, containersReady, whyNot)
	if containersReady {
		whyNot = "ReadinessGatesNotReady"
	}
	p.setCondition(corev1.PodReady, containersReady && gatesOpen, whyNot)
}

func (p *podSync) setCondition(kind corev1.PodConditionType, holds bool, whyNot string) {
	want := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, ObservedGeneration: p.pod.Generation, LastTransitionTime: p.now}
	if !holds {
		want.Status, want.Reason = corev1.ConditionFalse, whyNot
	}
	_, was := podutil.GetPodCondition(&p.status, kind)
	if was == nil {
		p.status.Conditions = append(p.status.Conditions, want)
		return
	}
	if was.Status == want.Status {
		want.LastTransitionTime = was.LastTransitionTime
	}
	*was = want
}
