package schedule

import (
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// IgnoresDrain reports whether a workload stays in a drained member in any case: it is sticky, or tolerates the taint for ever.
func IgnoresDrain(in Input) bool {
	w, _ := readWorkload(in) // Decide returns the error, and the settings are read before it arises.
	tolerated, seconds := tolerance(w.tolerations, &corev1.Taint{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute})
	return w.sticky || (tolerated && seconds == nil)
}
