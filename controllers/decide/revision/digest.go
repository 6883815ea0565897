package revision

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Digest fingerprints an object's content: its template and its override rules, replicas and generation aside.
// The salt is its unit's. The type config may be nil.
func Digest(salt string, template apiextensionsv1.JSON, config *corev1alpha1.FederatedTypeConfig, policies []override.Policy) string {
	return contentDigest(salt, contentOf(template, config).digest, config, policies)
}

// RulesOf returns the override policies of one of a revision's objects, as they were.
func RulesOf(revision *fleetv1alpha1.FleetRevision, object fleetv1alpha1.RevisionObject) []override.Policy {
	if object.Binding == nil {
		return nil
	}
	find := func(namespace, name string) *corev1alpha1.OverridePolicySpec {
		for i, stored := range revision.Spec.OverridePolicies {
			if stored.Policy.Namespace == namespace && stored.Policy.Name == name {
				return &revision.Spec.OverridePolicies[i].Spec
			}
		}
		return nil
	}
	policies, _ := override.Bound(find, resource.RevisionRef(object).GroupKind, object.Labels, object.Binding.OverridePolicies) // A revision holds all that its objects name.
	return policies
}

// content is what a revision needs to know of a template.
type content struct {
	// digest has no salt, and must not be stored.
	digest   string
	replicas *int64
}

func contentOf(template apiextensionsv1.JSON, config *corev1alpha1.FederatedTypeConfig) (c content) {
	object, err := corev1alpha1.DecodeTemplate(template)
	if err != nil {
		return content{digest: resource.Digest(template.Raw)} // Delivery reports a template that cannot be read.
	}
	object.SetGeneration(0)
	if path := contentReplicaFields(config); path != nil {
		if replicas, ok := resource.ValueAt(object.Object, path...).(int64); ok {
			c.replicas = &replicas
		}
		unstructured.RemoveNestedField(object.Object, path...)
	}
	c.digest = resource.Digest(object.Object)
	return c
}

// contentDigest leaves out the policies' names, and the rules that only scale.
func contentDigest(salt, template string, config *corev1alpha1.FederatedTypeConfig, policies []override.Policy) string {
	replicas := contentReplicaPointer(config)
	var rules []corev1alpha1.OverrideRule
	for _, policy := range policies {
		for _, rule := range policy.Spec.OverrideRules {
			if rule.Overriders == nil {
				continue
			}
			overriders := *rule.Overriders
			overriders.JsonPatch = slices.DeleteFunc(slices.Clone(overriders.JsonPatch), func(patch corev1alpha1.JsonPatchOverrider) bool {
				return replicas != "" && patch.Path == replicas
			})
			if !equality.Semantic.DeepEqual(overriders, corev1alpha1.Overriders{}) {
				rules = append(rules, corev1alpha1.OverrideRule{TargetClusters: rule.TargetClusters, Overriders: &overriders})
			}
		}
	}
	return resource.Digest(salt, template, rules)
}

// contentReplicaFields is nil for a kind without replicas.
func contentReplicaFields(config *corev1alpha1.FederatedTypeConfig) []string {
	if config == nil || config.Spec.PathDefinition.ReplicasSpec == "" {
		return nil
	}
	return strings.Split(config.Spec.PathDefinition.ReplicasSpec, ".")
}

// contentReplicaPointer is "" for a kind without replicas.
func contentReplicaPointer(config *corev1alpha1.FederatedTypeConfig) string {
	return strings.Join(append([]string{""}, contentReplicaFields(config)...), "/")
}
