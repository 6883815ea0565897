package simulate

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	runtimeName       = "simulated"
	reasonConfigError = "CreateContainerConfigError"
	reasonCrashLoop   = "CrashLoopBackOff"
	exitTerminated    = 143 // killed by SIGTERM
	longestBackOff    = 5 * time.Minute
)

// listContainers gives each container of the spec a status, in the spec's order.
func (m *moment) listContainers() {
	var debuggers []corev1.Container
	for _, c := range m.pod.Spec.EphemeralContainers {
		debuggers = append(debuggers, corev1.Container(c.EphemeralContainerCommon))
	}
	m.status.InitContainerStatuses = statusesFor(m.pod.Spec.InitContainers, m.status.InitContainerStatuses)
	m.status.ContainerStatuses = statusesFor(m.pod.Spec.Containers, m.status.ContainerStatuses)
	m.status.EphemeralContainerStatuses = statusesFor(debuggers, m.status.EphemeralContainerStatuses)
}

func statusesFor(containers []corev1.Container, known []corev1.ContainerStatus) []corev1.ContainerStatus {
	var statuses []corev1.ContainerStatus
	for _, container := range containers {
		status := corev1.ContainerStatus{Name: container.Name, Image: container.Image}
		if i := slices.IndexFunc(known, func(s corev1.ContainerStatus) bool { return s.Name == container.Name }); i >= 0 {
			status = known[i]
		}
		// A resize takes effect at once.
		status.Resources, status.AllocatedResources = container.Resources.DeepCopy(), container.Resources.Requests
		statuses = append(statuses, status)
	}
	return statuses
}

func (m *moment) eachContainer(visit func(*corev1.ContainerStatus)) {
	for _, statuses := range [][]corev1.ContainerStatus{m.status.InitContainerStatuses, m.status.ContainerStatuses, m.status.EphemeralContainerStatuses} {
		for i := range statuses {
			visit(&statuses[i])
		}
	}
}

// hold keeps the pod from starting.
func (m *moment) hold(reason, message string) {
	m.status.Phase = corev1.PodPending
	m.eachContainer(func(c *corev1.ContainerStatus) { wait(c, reason, message) })
}

// end finishes the pod, and whatever in it has not yet exited.
func (m *moment) end(phase corev1.PodPhase, exitCode int32) {
	m.status.Phase, m.wake = phase, time.Time{}
	m.eachContainer(func(c *corev1.ContainerStatus) {
		if c.State.Terminated == nil {
			m.exit(c, exitCode)
		}
	})
}

func (m *moment) run() {
	m.status.Phase = corev1.PodRunning
	for i, container := range m.pod.Spec.InitContainers {
		c := &m.status.InitContainerStatuses[i]
		sidecar := ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		if sidecar || c.State.Terminated == nil {
			m.keepRunning(c, container.Image)
		}
		if !sidecar && c.State.Terminated == nil {
			m.exit(c, 0)
		}
		c.Ready = true
	}
	for i, container := range m.pod.Spec.EphemeralContainers {
		m.keepRunning(&m.status.EphemeralContainerStatuses[i], container.Image)
	}

	over, phase := true, corev1.PodSucceeded
	for i, container := range m.pod.Spec.Containers {
		c := &m.status.ContainerStatuses[i]
		m.play(c, container.Image)
		if exit := c.State.Terminated; exit == nil {
			over = false
		} else if exit.ExitCode != 0 {
			phase = corev1.PodFailed
		}
	}
	if over {
		m.end(phase, 0)
	}
}

// play moves one of the pod's main containers along its script.
func (m *moment) play(c *corev1.ContainerStatus, image string) {
	if c.State.Terminated != nil {
		return
	}
	if c.State.Waiting != nil && c.LastTerminationState.Terminated != nil {
		if c.Image == image && !m.due(restartTime(c)) {
			return
		}
		c.RestartCount++
	}
	m.keepRunning(c, image)
	c.Ready = m.script.ready
	if m.script.runFor == forever || !m.due(c.State.Running.StartedAt.Add(m.script.runFor)) {
		return
	}
	m.exit(c, m.script.exitCode)
	if m.script.restarts(m.pod.Spec.RestartPolicy) {
		c.LastTerminationState = c.State
		wait(c, reasonCrashLoop, fmt.Sprintf("container %s exited with %d and will be restarted", c.Name, m.script.exitCode))
		m.due(restartTime(c))
	}
}

// restartTime backs off from one second rather than a kubelet's ten, so that a
// test soon sees the count grow. A long run starts the back-off afresh.
func restartTime(c *corev1.ContainerStatus) time.Time {
	exit := c.LastTerminationState.Terminated
	if exit.FinishedAt.Sub(exit.StartedAt.Time) >= 2*longestBackOff {
		return exit.FinishedAt.Add(time.Second)
	}
	return exit.FinishedAt.Add(min(time.Second<<min(max(c.RestartCount, 0), 10), longestBackOff))
}

// keepRunning starts the container, or restarts it if its image was edited.
func (m *moment) keepRunning(c *corev1.ContainerStatus, image string) {
	if c.State.Running != nil {
		if c.Image == image {
			return
		}
		m.exit(c, 0)
		c.LastTerminationState = c.State
		c.RestartCount++
	}
	c.Image, c.ImageID = image, runtimeName+"://"+image
	c.ContainerID = fmt.Sprintf("%s://%s-%s-%d", runtimeName, m.pod.UID, c.Name, c.RestartCount)
	c.State, c.Started = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: m.now}}, new(true)
}

func (m *moment) exit(c *corev1.ContainerStatus, code int32) {
	exit := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Completed", StartedAt: m.now, FinishedAt: m.now, ContainerID: c.ContainerID}
	if code != 0 {
		exit.Reason = "Error"
	}
	if c.State.Running != nil {
		exit.StartedAt = c.State.Running.StartedAt
	}
	c.State, c.Started, c.Ready = corev1.ContainerState{Terminated: exit}, new(false), false
}

func wait(c *corev1.ContainerStatus, reason, message string) {
	c.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.Started, c.Ready = new(false), false
}
