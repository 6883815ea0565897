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

// configReference is a ConfigMap or Secret, and the keys in it, that a pod refers to.
type configReference struct {
	kind, name string
	optional   *bool
	items      []corev1.KeyToPath
}

// missingConfig names the first required ConfigMap, Secret or key that is
// absent, and is empty if the pod can start.
func missingConfig(spec *corev1.PodSpec, lookUp func(kind, name string) (hasKey func(string) bool, found bool)) string {
	for _, n := range slices.Concat(volumeReferences(spec), environmentReferences(spec)) {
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

func volumeReferences(spec *corev1.PodSpec) []configReference {
	var references []configReference
	for _, volume := range spec.Volumes {
		if c := volume.ConfigMap; c != nil {
			references = append(references, configReference{configMapKind, c.Name, c.Optional, c.Items})
		}
		if s := volume.Secret; s != nil {
			references = append(references, configReference{secretKind, s.SecretName, s.Optional, s.Items})
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if c := source.ConfigMap; c != nil {
				references = append(references, configReference{configMapKind, c.Name, c.Optional, c.Items})
			}
			if s := source.Secret; s != nil {
				references = append(references, configReference{secretKind, s.Name, s.Optional, s.Items})
			}
		}
	}
	return references
}

func environmentReferences(spec *corev1.PodSpec) []configReference {
	var references []configReference
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if c := from.ConfigMapRef; c != nil {
				references = append(references, configReference{configMapKind, c.Name, c.Optional, nil})
			}
			if s := from.SecretRef; s != nil {
				references = append(references, configReference{secretKind, s.Name, s.Optional, nil})
			}
		}
		for _, env := range container.Env {
			if env.ValueFrom == nil {
				continue
			}
			if c := env.ValueFrom.ConfigMapKeyRef; c != nil {
				references = append(references, configReference{configMapKind, c.Name, c.Optional, []corev1.KeyToPath{{Key: c.Key}}})
			}
			if s := env.ValueFrom.SecretKeyRef; s != nil {
				references = append(references, configReference{secretKind, s.Name, s.Optional, []corev1.KeyToPath{{Key: s.Key}}})
			}
		}
	}
	return references
}
