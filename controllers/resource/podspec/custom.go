package podspec

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Each is the step of a path that stands for every entry of a list or a map.
const Each = "*"

// At returns the pod specs of a custom workload, given the dotted paths of its pod templates or pod specs.
// They hold only the fields that refer to other objects.
func At(workload map[string]any, paths []string) (specs []*corev1.PodSpec) {
	for _, path := range paths {
		for _, found := range objectsAt(workload, strings.Split(path, ".")) {
			specs = append(specs, referringFields(found))
			if spec, isTemplate := found["spec"].(map[string]any); isTemplate {
				specs = append(specs, referringFields(spec))
			}
		}
	}
	return specs
}

func objectsAt(value any, path []string) (found []map[string]any) {
	fields, isObject := value.(map[string]any)
	switch {
	case len(path) == 0 && isObject:
		return []map[string]any{fields}
	case len(path) == 0:
		return nil
	case path[0] != Each:
		return objectsAt(fields[path[0]], path[1:])
	}
	entries, _ := value.([]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		entries = append(entries, fields[key])
	}
	for _, entry := range entries {
		found = append(found, objectsAt(entry, path[1:])...)
	}
	return found
}

// referringFields reads entry by entry. An operator's pod spec only resembles that of
// Kubernetes, and a field that it types differently must not hide the others.
func referringFields(fields map[string]any) *corev1.PodSpec {
	spec := &corev1.PodSpec{
		ImagePullSecrets: decodeEach[corev1.LocalObjectReference](fields["imagePullSecrets"]),
		Volumes:          decodeEach[corev1.Volume](fields["volumes"]),
	}
	if spec.ServiceAccountName, _ = fields["serviceAccountName"].(string); spec.ServiceAccountName == "" {
		spec.ServiceAccountName, _ = fields["serviceAccount"].(string)
	}
	// An operator that writes the main container itself takes its environment from beside the volumes.
	for _, path := range [][]string{{}, {"initContainers", Each}, {"containers", Each}} {
		for _, container := range objectsAt(fields, path) {
			spec.Containers = append(spec.Containers, corev1.Container{
				Env: decodeEach[corev1.EnvVar](container["env"]), EnvFrom: decodeEach[corev1.EnvFromSource](container["envFrom"]),
			})
		}
	}
	return spec
}

// decodeEach returns the entries of a list that have the shape of a T.
func decodeEach[T any](list any) (decoded []T) {
	for _, fields := range objectsAt(list, []string{Each}) {
		var entry T
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &entry) == nil {
			decoded = append(decoded, entry)
		}
	}
	return decoded
}
