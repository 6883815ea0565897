package simulate

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

const (
	forever       = time.Duration(-1)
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
	var problems []error
	refuse := func(annotation, want string) {
		problems = append(problems, fmt.Errorf("annotation %s is %q, but must be %s", annotation, pod.Annotations[annotation], want))
	}

	if text, ok := pod.Annotations[infrav1.ExitCodeAnnotation]; ok {
		if code, err := strconv.ParseUint(text, 10, 8); err == nil {
			s.exitCode = int32(code)
		} else {
			refuse(infrav1.ExitCodeAnnotation, "a number from 0 to 255")
		}
	}
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		s.runFor = forever
		if s.exitCode != 0 {
			// Were it ready for a moment, a rollout would carry on over the good pods.
			s.runFor = 0
		}
	}
	if text, ok := pod.Annotations[infrav1.RunForAnnotation]; ok {
		switch duration, err := time.ParseDuration(text); {
		case text == "forever":
			s.runFor = forever
		case err == nil && duration >= 0:
			s.runFor = duration
		default:
			refuse(infrav1.RunForAnnotation, `a duration such as "30s", or "forever"`)
		}
	}
	if text, ok := pod.Annotations[infrav1.ReadyAnnotation]; ok {
		if ready, err := strconv.ParseBool(strings.ToLower(text)); err == nil {
			s.ready = ready
		} else {
			refuse(infrav1.ReadyAnnotation, `"true" or "false"`)
		}
	}
	return s, errors.Join(problems...)
}

func (s behavior) restarts(policy corev1.RestartPolicy) bool {
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && s.exitCode != 0
}
