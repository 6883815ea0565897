package simulate

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	configMapKind = "configmap"
	secretKind    = "secret"
)

// A need is a ConfigMap or Secret, and the keys in it, that a pod refers to.
type need struct {
	kind, name string
	optional   *bool
	items      []corev1.KeyToPath
}

// missingConfig names the first required ConfigMap, Secret or key that is
// absent, and is empty if the pod can start.
func missingConfig(spec *corev1.PodSpec, lookUp func(kind, name string) (hasKey func(string) bool, found bool)) string {
	for _, n := range slices.Concat(volumeNeeds(spec), environmentNeeds(spec)) {
		if ptr.Deref(n.optional, false) {
			continue
		}
		hasKey, found := lookUp(n.kind, n.name)
		if !found {
			return fmt.Sprintf("%s %q not found", n.kind, n.name)
		}
		for _, item := range n.items {
			if !hasKey(item.Key) {
				return fmt.Sprintf("%s %q has no key %q", n.kind, n.name, item.Key)
			}
		}
	}
	return ""
}

func volumeNeeds(spec *corev1.PodSpec) []need {
	var needs []need
	for _, volume := range spec.Volumes {
		if c := volume.ConfigMap; c != nil {
			needs = append(needs, need{configMapKind, c.Name, c.Optional, c.Items})
		}
		if s := volume.Secret; s != nil {
			needs = append(needs, need{secretKind, s.SecretName, s.Optional, s.Items})
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if c := source.ConfigMap; c != nil {
				needs = append(needs, need{configMapKind, c.Name, c.Optional, c.Items})
			}
			if s := source.Secret; s != nil {
				needs = append(needs, need{secretKind, s.Name, s.Optional, s.Items})
			}
		}
	}
	return needs
}

func environmentNeeds(spec *corev1.PodSpec) []need {
	var needs []need
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if c := from.ConfigMapRef; c != nil {
				needs = append(needs, need{configMapKind, c.Name, c.Optional, nil})
			}
			if s := from.SecretRef; s != nil {
				needs = append(needs, need{secretKind, s.Name, s.Optional, nil})
			}
		}
		for _, env := range container.Env {
			if env.ValueFrom == nil {
				continue
			}
			if c := env.ValueFrom.ConfigMapKeyRef; c != nil {
				needs = append(needs, need{configMapKind, c.Name, c.Optional, []corev1.KeyToPath{{Key: c.Key}}})
			}
			if s := env.ValueFrom.SecretKeyRef; s != nil {
				needs = append(needs, need{secretKind, s.Name, s.Optional, []corev1.KeyToPath{{Key: s.Key}}})
			}
		}
	}
	return needs
}
