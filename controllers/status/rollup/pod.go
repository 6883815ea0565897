package rollup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func pod(in Input, source *corev1.Pod, reports []report[corev1.Pod]) corev1.PodStatus {
	// An end is final, since its copies may go afterwards. One that a running copy belies was written by someone else,
	// unless its message is the hub's: the copy is then in a member that was behind.
	running := slices.ContainsFunc(in.Reports, func(r Report) bool { return r.Copy != nil && !resource.Finished(r.Copy) })
	endedByHub := strings.HasPrefix(source.Status.Message, string(source.Status.Phase)+" in ")
	if resource.Finished(in.Source) && (!running || endedByHub) || len(reports) == 0 {
		return source.Status
	}

	status := corev1.PodStatus{QOSClass: source.Status.QOSClass}
	members := map[corev1.PodPhase][]string{}
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: in.Now}
	for _, r := range reports {
		s := r.copy.Status
		phase := s.Phase
		if phase == "" || phase == corev1.PodUnknown {
			phase = corev1.PodPending
		}
		members[phase] = append(members[phase], r.member)
		status.StartTime = earlier(status.StartTime, s.StartTime)
		status.ContainerStatuses = appendContainers(status.ContainerStatuses, s.ContainerStatuses, r.member)
		status.InitContainerStatuses = appendContainers(status.InitContainerStatuses, s.InitContainerStatuses, r.member)
		if podReady(s).Status != corev1.ConditionTrue {
			ready.Status = corev1.ConditionFalse
		}
	}
	if old := podReady(source.Status); old.Status == ready.Status {
		ready = old
	}
	status.Conditions = []corev1.PodCondition{ready}
	status.ContainerStatuses = withoutRevived(source, source.Status.ContainerStatuses, status.ContainerStatuses)
	status.InitContainerStatuses = withoutRevived(source, source.Status.InitContainerStatuses, status.InitContainerStatuses)

	var phases []string
	// The first phase that any copy is in wins. Failed comes late because it is final, and would
	// remove the ConfigMaps and Secrets of the copies that still run.
	for _, phase := range []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodFailed, corev1.PodSucceeded} {
		if len(members[phase]) == 0 {
			continue
		}
		if len(phases) == 0 {
			status.Phase = phase
		}
		phases = append(phases, fmt.Sprintf("%s in %s", phase, names(members[phase])))
	}
	status.Message = strings.Join(phases, "; ") + "."
	return status
}

func podReady(status corev1.PodStatus) corev1.PodCondition {
	for _, c := range status.Conditions {
		if c.Type == corev1.PodReady {
			return c
		}
	}
	return corev1.PodCondition{}
}

// withoutRevived leaves out, for one write, the containers of a copy that was made again.
// Validation refuses to let a container start that has ended for good.
func withoutRevived(source *corev1.Pod, stored, next []corev1.ContainerStatus) []corev1.ContainerStatus {
	return slices.DeleteFunc(next, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated == nil && slices.ContainsFunc(stored, func(old corev1.ContainerStatus) bool {
			ended, policy := old.State.Terminated, source.Spec.RestartPolicy
			return old.Name == c.Name && ended != nil && (policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && ended.ExitCode == 0)
		})
	})
}

// appendContainers leaves out the details that validation holds against the hub's own pod spec.
func appendContainers(all, reported []corev1.ContainerStatus, member string) []corev1.ContainerStatus {
	for _, c := range reported {
		all = append(all, corev1.ContainerStatus{
			Name:  fmt.Sprintf("%s (%s)", c.Name, member),
			State: c.State, LastTerminationState: c.LastTerminationState,
			Ready: c.Ready, Started: c.Started, RestartCount: c.RestartCount,
			Image: c.Image, ImageID: c.ImageID, ContainerID: c.ContainerID,
			// The API server refuses to resize a Pod whose running containers report none.
			Resources: c.Resources,
		})
	}
	slices.SortFunc(all, func(a, b corev1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
