package schedule

import (
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// IgnoresDrain reports whether a workload stays in a drained member in any case: it tolerates
// the taint for ever, or is sticky. A sticky one does leave a member that has stopped matching.
func IgnoresDrain(in Input) bool {
	w, err := readWorkload(in) // Decide returns the error.
	tolerated, seconds := tolerance(w.tolerations, &corev1.Taint{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute})
	sticks := w.sticky && (err != nil || len(readFleet(w).unmatched()) == 0)
	return sticks || (tolerated && seconds == nil)
}
