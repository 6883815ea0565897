package kinds

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

type schemaNode = apiextensionsv1.JSONSchemaProps

// Match is what a schema has at a path that is meant to lead to a pod template.
type Match int

const (
	// NoTemplate is a path at which no object of the kind can have a pod template.
	NoTemplate Match = iota
	// PossibleTemplate is a path at which the schema allows anything.
	PossibleTemplate
	// DescribedTemplate is a path at which the schema has the fields of a pod.
	DescribedTemplate
)

// PodTemplates returns the sorted paths at which a version of a CRD has pod templates or pod specs. Where
// the schema allows anything, it goes by a field's name, and by where a Deployment has its template.
func PodTemplates(crd *apiextensionsv1.CustomResourceDefinition, version string) []string {
	// What pods use is in their namespace, and a cluster-scoped object does not say which that is.
	if crd.Spec.Scope == apiextensionsv1.ClusterScoped {
		return nil
	}
	root := schemaOf(crd, version)
	var paths []string
	for name, field := range root.Properties {
		if name != "status" && name != "metadata" {
			paths = append(paths, podTemplatesIn(field, []string{name})...)
		}
	}
	const usual = "spec.template"
	if len(paths) == 0 && MatchPodTemplate(crd, version, usual) == PossibleTemplate {
		return []string{usual}
	}
	slices.Sort(paths)
	return paths
}

func podTemplatesIn(node schemaNode, path []string) (paths []string) {
	dotted, name := strings.Join(path, "."), strings.ToLower(path[len(path)-1])
	namedForPods := name == "template" || slices.ContainsFunc([]string{"podtemplate", "podtemplatespec", "podspec"}, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
	spec := node.Properties["spec"]
	switch {
	case strings.Contains(name, "."):
		return nil // No dotted path can name it.
	case isPodSpec(spec), namedForPods && (isOpen(node) || isOpen(spec)):
		// The path to a template covers its spec, but not the templates within that.
		within := podTemplatesUnder(node, path)
		return append(slices.DeleteFunc(within, func(found string) bool { return found == dotted+".spec" }), dotted)
	case isPodSpec(node):
		paths = []string{dotted}
	case name == "jobtemplate" && (isOpen(node) || isOpen(spec)):
		return []string{dotted + ".spec.template"}
	}
	return append(paths, podTemplatesUnder(node, path)...)
}

func podTemplatesUnder(node schemaNode, path []string) (paths []string) {
	for name, child := range childrenOf(node) {
		paths = append(paths, podTemplatesIn(child, append(slices.Clip(path), name))...)
	}
	return paths
}

// childrenOf returns the schemas one step down, by that step.
func childrenOf(node schemaNode) map[string]schemaNode {
	switch {
	case node.Items != nil && node.Items.Schema != nil:
		return map[string]schemaNode{podspec.Each: *node.Items.Schema}
	case node.AdditionalProperties != nil && node.AdditionalProperties.Schema != nil:
		return map[string]schemaNode{podspec.Each: *node.AdditionalProperties.Schema}
	}
	return node.Properties
}

// isPodSpec goes by what the lists hold, since other things than pods have containers and volumes.
func isPodSpec(node schemaNode) bool {
	holds := func(list string, fields ...string) bool {
		return node.Properties[list].Type == "array" && hasAny(childrenOf(node.Properties[list])[podspec.Each], fields...)
	}
	containers := node.Properties["containers"]
	return holds("containers", "env", "envFrom", "image") || holds("initContainers", "env", "envFrom", "image") ||
		holds("volumes", "configMap", "secret") || isOpen(containers) || isOpen(childrenOf(containers)[podspec.Each])
}

func hasAny(node schemaNode, fields ...string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(node.Properties)), func(name string) bool { return slices.Contains(fields, name) })
}

// isOpen reports whether the API server keeps fields that the schema does not describe.
func isOpen(node schemaNode) bool { return ptr.Deref(node.XPreserveUnknownFields, false) }

// schemaOf is empty for a version that the CRD lacks.
func schemaOf(crd *apiextensionsv1.CustomResourceDefinition, version string) schemaNode {
	validation, err := apihelpers.GetSchemaForVersion(crd, version)
	if err != nil || validation == nil {
		return schemaNode{}
	}
	return ptr.Deref(validation.OpenAPIV3Schema, schemaNode{})
}

// MatchPodTemplate says what a version of a CRD has at a dotted path.
func MatchPodTemplate(crd *apiextensionsv1.CustomResourceDefinition, version, path string) Match {
	return matchIn(schemaOf(crd, version), strings.Split(path, "."))
}

func matchIn(node schemaNode, path []string) (match Match) {
	if len(path) == 0 {
		// These are the fields that podspec.At reads.
		fields := []string{"containers", "initContainers", "volumes", "env", "envFrom", "imagePullSecrets", "serviceAccountName", "serviceAccount"}
		if spec := node.Properties["spec"]; hasAny(node, fields...) || hasAny(spec, fields...) {
			return DescribedTemplate
		} else if isOpen(node) || isOpen(spec) {
			return PossibleTemplate
		}
		return NoTemplate
	}
	described := false
	for name, child := range childrenOf(node) {
		isKeyOfMap := name == podspec.Each && node.Type != "array"
		if path[0] == name || path[0] == podspec.Each || isKeyOfMap {
			described, match = true, max(match, matchIn(child, path[1:]))
		}
	}
	if !described && isOpen(node) {
		return PossibleTemplate
	}
	return match
}

// PodTemplateMistakes has a message for each of a type config's pod templates that its CRD does not have.
func PodTemplateMistakes(c *corev1alpha1.FederatedTypeConfig, crd *apiextensionsv1.CustomResourceDefinition) (mistakes []string) {
	kind := c.Spec.SourceType
	if !apihelpers.HasServedCRDVersion(crd, kind.Version) {
		return nil // That is a mistake of its own.
	}
	for _, path := range c.Spec.PathDefinition.PodTemplates {
		if MatchPodTemplate(crd, kind.Version, path) == NoTemplate {
			mistakes = append(mistakes, fmt.Sprintf("%s has no pod template at %s, so nothing follows from there. Correct spec.pathDefinition.podTemplates of FederatedTypeConfig %s.%s",
				kind.Kind, path, c.Name, message.Hint(path, PodTemplates(crd, kind.Version))))
		}
	}
	return mistakes
}

// AddPodTemplates adds the paths of a CRD's pod templates that a type config lacks, and returns them.
func AddPodTemplates(c *corev1alpha1.FederatedTypeConfig, crd *apiextensionsv1.CustomResourceDefinition) []string {
	paths := &c.Spec.PathDefinition
	added := slices.DeleteFunc(PodTemplates(crd, c.Spec.SourceType.Version), func(path string) bool { return slices.Contains(paths.PodTemplates, path) })
	paths.PodTemplates = append(paths.PodTemplates, added...)
	return added
}
