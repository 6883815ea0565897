package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// ConfigReference is a ConfigMap or Secret, and the keys in it, that a pod refers to.
type ConfigReference struct {
	Kind, Name string
	Optional   *bool
	Items      []corev1.KeyToPath
}

// ConfigReferences returns what a pod mounts, and then what its containers take into their environment.
func ConfigReferences(spec *corev1.PodSpec) []ConfigReference {
	var references []ConfigReference
	add := func(kind, name string, optional *bool, items ...corev1.KeyToPath) {
		references = append(references, ConfigReference{kind, name, optional, items})
	}
	for _, volume := range spec.Volumes {
		switch {
		case volume.ConfigMap != nil:
			add("ConfigMap", volume.ConfigMap.Name, volume.ConfigMap.Optional, volume.ConfigMap.Items...)
		case volume.Secret != nil:
			add("Secret", volume.Secret.SecretName, volume.Secret.Optional, volume.Secret.Items...)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if c := source.ConfigMap; c != nil {
					add("ConfigMap", c.Name, c.Optional, c.Items...)
				}
				if s := source.Secret; s != nil {
					add("Secret", s.Name, s.Optional, s.Items...)
				}
			}
		}
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if c := from.ConfigMapRef; c != nil {
				add("ConfigMap", c.Name, c.Optional)
			}
			if s := from.SecretRef; s != nil {
				add("Secret", s.Name, s.Optional)
			}
		}
		for _, env := range container.Env {
			switch from := env.ValueFrom; {
			case from == nil:
			case from.ConfigMapKeyRef != nil:
				add("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional, corev1.KeyToPath{Key: from.ConfigMapKeyRef.Key})
			case from.SecretKeyRef != nil:
				add("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Optional, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
			}
		}
	}
	return references
}
