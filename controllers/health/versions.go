package health

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// DeploymentRevisionAnnotation is equal on a Deployment and on the ReplicaSet of its present template.
	DeploymentRevisionAnnotation = "deployment.kubernetes.io/revision"
	// templateGenerationLabel is on a DaemonSet's pods, and equals appsv1.DeprecatedTemplateGeneration on its present ones.
	templateGenerationLabel = "pod-template-generation"
)

// PodFinding is a fault, with what tells whether its pod is a new one.
type PodFinding struct {
	corev1alpha1.CopyProblem
	// Version is that of the template which the pod was made from. It is empty if its owner has none.
	Version string
	Created time.Time
}

// PodVersion returns the version of a pod with these labels. replicaSetRevision is its owner's DeploymentRevisionAnnotation.
func PodVersion(labels map[string]string, replicaSetRevision string) string {
	return cmp.Or(replicaSetRevision, labels[templateGenerationLabel], labels[appsv1.StatefulSetRevisionLabel])
}

// Version returns the PodVersion of the pods that a whole copy makes now. It is empty for a kind that has no versions.
func (c Checker) Version(object map[string]any) string {
	switch c.Kind.String() {
	case "Deployment.apps":
		return resource.StringAt(object, "metadata", "annotations", DeploymentRevisionAnnotation)
	case "DaemonSet.apps":
		return resource.StringAt(object, "metadata", "annotations", appsv1.DeprecatedTemplateGeneration)
	case "StatefulSet.apps":
		return resource.StringAt(object, "status", "updateRevision")
	}
	return ""
}

// OfNewPods returns the faults of the pods that run a copy's present spec. status and version are the
// copy's. Without a version, a pod counts as new if it was made after since.
func (f Findings) OfNewPods(status Status, version string, since time.Time) []PodFinding {
	// Until then, the copy may still name the version before.
	if !status.Observed() || (version != "" && status.Replicas != nil && status.Replicas.Updated == 0) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.Pods), func(pod PodFinding) bool {
		if version != "" {
			return pod.Version != version
		}
		return pod.Created.Before(since.Truncate(time.Second))
	})
}

// CannotStart reports whether the kubelet refuses the pod as it is specified.
func (f PodFinding) CannotStart() bool {
	return slices.Contains([]string{ReasonImagePull, "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CreateContainerError"}, f.Reason)
}

// Plain reports whether the pod itself is at fault. Any other trouble may pass, as when a node is added or an application warms up.
func (f PodFinding) Plain() bool {
	return f.CannotStart() || f.Reason == ReasonCrashLoop || f.Reason == ReasonOOMKilled
}
