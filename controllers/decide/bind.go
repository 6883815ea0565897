package decide

import (
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Bind says what sends a source to members on its own account: its label, else
// its namespace's default policy, else a Placement. Via is empty if nothing
// does; the object may then still follow another.
func Bind(world HubState, source *unstructured.Unstructured) corev1alpha1.Binding {
	if resource.KeptOnHub(source) {
		return corev1alpha1.Binding{}
	}
	binding := corev1alpha1.Binding{OverridePolicies: overridePolicies(world, source)}
	labels, namespace := source.GetLabels(), source.GetNamespace()

	if name := labels[corev1alpha1.PropagationPolicyNameLabel]; name != "" && namespace != "" {
		binding.Via, binding.Policy = corev1alpha1.BoundByLabel, new(policyReference("PropagationPolicy", namespace, name))
		return binding
	}
	if name := labels[corev1alpha1.ClusterPropagationPolicyNameLabel]; name != "" {
		binding.Via, binding.Policy = corev1alpha1.BoundByLabel, new(policyReference("PropagationPolicy", "", name))
		return binding
	}

	for _, name := range candidateNamespaces(source) {
		namespace := world.Namespace(name)
		if !takesAlong(namespace, source) || !inheritsBinding(world, source) {
			continue
		}
		binding.Via, binding.Namespace = corev1alpha1.BoundByPlacement, name
		if policy := defaultPolicy(world, namespace); policy != nil {
			binding.Via, binding.Policy = corev1alpha1.BoundByNamespace, policy
		}
		break
	}
	return binding
}

// candidateNamespaces are the namespaces whose application an object may be part of, nearest first.
func candidateNamespaces(source *unstructured.Unstructured) []string {
	names := []string{source.GetNamespace(), source.GetAnnotations()[resource.HelmReleaseNamespaceAnnotation]}
	// The hub seldom has a default ServiceAccount for a binding to follow.
	for _, subject := range resource.ServiceAccountSubjects(source) {
		if subject.Name == "default" {
			names = append(names, subject.Namespace)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// placedAsWhole reports whether a default policy or a Placement sends a namespace's objects to members.
func placedAsWhole(namespace *corev1.Namespace) bool {
	if namespace == nil || resource.ReservedNamespace(namespace.Name) {
		return false
	}
	_, placed := namespace.Annotations[schedulingv1alpha1.PlacementAnnotationKey]
	return placed || namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel] != "" || hasMarks(namespace)
}

// bindsReleases reports whether a namespace is kube-system with a default policy. The hub keeps
// objects of its own there, so that policy binds only what Helm has installed in it.
func bindsReleases(namespace *corev1.Namespace) bool {
	return namespace != nil && namespace.Name == metav1.NamespaceSystem && namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel] != ""
}

// ofSystemRelease reports whether an object is part of a Helm release in kube-system. Helm does not say whose a hook is.
func ofSystemRelease(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	release := annotations[resource.HelmReleaseNamespaceAnnotation]
	return release == metav1.NamespaceSystem || (release == "" && annotations[resource.HelmHookAnnotation] != "")
}

// takesAlong reports whether a namespace, which may be nil, has a binding that is meant for an object.
func takesAlong(namespace *corev1.Namespace, object metav1.Object) bool {
	return placedAsWhole(namespace) || (bindsReleases(namespace) && ofSystemRelease(object))
}

func defaultPolicy(world HubState, namespace *corev1.Namespace) *corev1alpha1.PolicyReference {
	return namedBy(namespace, corev1alpha1.DefaultPropagationPolicyLabel, "PropagationPolicy", world.PropagationPolicy)
}

// namedBy reads a namespace's label as its own policy or, failing that, as a cluster-wide one.
func namedBy[P any](namespace *corev1.Namespace, label, kind string, find func(namespace, name string) *P) *corev1alpha1.PolicyReference {
	name := namespace.Labels[label]
	if name == "" {
		return nil
	}
	if find(namespace.Name, name) == nil && find("", name) != nil {
		return new(policyReference(kind, "", name))
	}
	return new(policyReference(kind, namespace.Name, name))
}

// overridePolicies looks for a default only in the source's own namespace.
// Otherwise whoever may edit policies there could rewrite an administrator's
// cluster-scoped objects on their way to members.
func overridePolicies(world HubState, source *unstructured.Unstructured) []corev1alpha1.PolicyReference {
	var policies []corev1alpha1.PolicyReference
	labels, namespace := source.GetLabels(), source.GetNamespace()
	if name := labels[corev1alpha1.ClusterOverridePolicyNameLabel]; name != "" {
		policies = append(policies, policyReference("OverridePolicy", "", name))
	}
	if name := labels[corev1alpha1.OverridePolicyNameLabel]; name != "" && namespace != "" {
		policies = append(policies, policyReference("OverridePolicy", namespace, name))
	}
	takesDefault := !resource.ReservedNamespace(namespace) || (namespace == metav1.NamespaceSystem && ofSystemRelease(source))
	if len(policies) > 0 || namespace == "" || !takesDefault {
		return policies
	}
	if own := world.Namespace(namespace); own != nil {
		if policy := defaultOverridePolicy(world, own); policy != nil && inheritsBinding(world, source) {
			return []corev1alpha1.PolicyReference{*policy}
		}
	}
	return nil
}

func defaultOverridePolicy(world HubState, namespace *corev1.Namespace) *corev1alpha1.PolicyReference {
	return namedBy(namespace, corev1alpha1.DefaultOverridePolicyLabel, "OverridePolicy", world.OverridePolicy)
}

func policyReference(kind, namespace, name string) corev1alpha1.PolicyReference {
	if namespace == "" {
		kind = "Cluster" + kind
	}
	return corev1alpha1.PolicyReference{Kind: kind, Namespace: namespace, Name: name}
}

func policyName(policy corev1alpha1.PolicyReference) string {
	return policy.Kind + " " + path.Join(policy.Namespace, policy.Name)
}

// DefaultPolicyProblems says what is wrong with the default policies that a namespace names.
func DefaultPolicyProblems(world HubState, namespace *corev1.Namespace) []corev1alpha1.Problem {
	var problems []corev1alpha1.Problem
	policy, overrides := defaultPolicy(world, namespace), defaultOverridePolicy(world, namespace)
	if !resource.TakesDefaultPolicies(namespace.Name) && (policy != nil || overrides != nil) {
		return []corev1alpha1.Problem{{Reason: ReasonUnsupported, Message: fmt.Sprintf(
			"Namespace %s is reserved, so its default policy has no effect. Label the objects in it instead.", namespace.Name)}}
	}
	if policy != nil && world.PropagationPolicy(policy.Namespace, policy.Name) == nil {
		problems = append(problems, missing(ReasonPolicyNotFound, *policy, world))
	}
	if overrides != nil && world.OverridePolicy(overrides.Namespace, overrides.Name) == nil {
		problems = append(problems, missing(ReasonOverridePolicyNotFound, *overrides, world))
	}
	return problems
}

func missing(reason string, policy corev1alpha1.PolicyReference, world HubState) corev1alpha1.Problem {
	return corev1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(
		"%s does not exist. Copies stay as they are until you create it or correct the label.%s",
		policyName(policy), message.Hint(policy.Name, world.Names(policy.Kind, policy.Namespace)))}
}
