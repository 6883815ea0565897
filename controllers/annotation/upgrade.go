package annotation

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// formerly says how the releases before booleans were read in any letter case understood those that can move a copy or a pod.
var formerly = map[string]func(text string) (value, readable bool){
	corev1alpha1.NoFederatedResourceAnnotation: anyTextIsTrue,
	corev1alpha1.NoSchedulingAnnotation:        anyTextIsTrue,
	corev1alpha1.DisableFollowingAnnotation:    onlyTrueIsTrue,
	corev1alpha1.NoAutoPropagationAnnotation:   onlyTrueIsTrue,
	corev1alpha1.RetainReplicasAnnotation:      onlyTrueIsTrue,
	corev1alpha1.StickyClusterAnnotation: func(text string) (value, readable bool) {
		return text == "true", text == "true" || text == "false"
	},
}

func anyTextIsTrue(text string) (value, readable bool)  { return text != "", true }
func onlyTrueIsTrue(text string) (value, readable bool) { return text == "true", true }

// Reinterpreted returns, sorted, the annotations whose values meant something else in those releases.
func Reinterpreted(kind schema.GroupKind, annotations map[string]string) (keys []string) {
	for key, readFormerly := range formerly {
		now, readable := corev1alpha1.ParseBoolean(annotations[key])
		if then, wasReadable := readFormerly(annotations[key]); readable && rules[key].appliesTo(kind) && (!wasReadable || then != now) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
