package simulate

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
)

const (
	forever       = annotation.Forever
	defaultRunFor = 2 * time.Second
)

// behavior is what a pod's containers pretend to do.
type behavior struct {
	runFor   time.Duration
	exitCode int32
	ready    bool
}

// behaviorOf reads the pod's annotations. One that cannot be read is left out of
// the result and named in the error.
func behaviorOf(pod *corev1.Pod) (behavior, error) {
	s := behavior{runFor: defaultRunFor, ready: true}
	problems := []error{read(pod, infrav1.ExitCodeAnnotation, annotation.ParseExitCode, &s.exitCode)}
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		s.runFor = forever
		if s.exitCode != 0 {
			// Were it ready for a moment, a rollout would carry on over the good pods.
			s.runFor = 0
		}
	}
	problems = append(problems,
		read(pod, infrav1.RunForAnnotation, annotation.ParseRunFor, &s.runFor),
		read(pod, infrav1.ReadyAnnotation, annotation.ParseBoolean, &s.ready))
	return s, errors.Join(problems...)
}

// read gives a setting the value of its annotation, if that is there and can be read.
func read[T any](pod *corev1.Pod, key string, parse func(string) (T, error), setting *T) error {
	text, set := pod.Annotations[key]
	if !set {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("annotation %s is %q, but %w", key, text, err)
	}
	*setting = value
	return nil
}

func (s behavior) restarts(policy corev1.RestartPolicy) bool {
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && s.exitCode != 0
}
