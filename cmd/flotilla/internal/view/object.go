package view

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// object is a federated object with its JSON decoded. That is most of the cost
// of a large fleet, so it is done once for each version.
type object struct {
	Ref
	version   [3]string
	federated corev1alpha1.GenericFederatedObject
	spec      *corev1alpha1.GenericFederatedObjectSpec
	placed    []string
	runsPods  bool
	// replicas is the template's count, if the kind has one.
	replicas *int64
	// podLabels are a workload's, and selector is a Service's.
	podLabels, selector map[string]string
	// reports is nil if the kind's status is not collected.
	reports map[string]report
}

// report is what one member says of its copy.
type report struct {
	replicas *Replicas
	// settled means that a rollout is complete, or a run has ended well.
	settled bool
	failure string
}

func versionOf(federated corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig, collected *corev1alpha1.CollectedStatus) (version [3]string) {
	version[0] = federated.GetResourceVersion()
	if config != nil {
		version[1] = config.ResourceVersion
	}
	if collected != nil {
		version[2] = collected.ResourceVersion
	}
	return version
}

func newObject(federated corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig, collected *corev1alpha1.CollectedStatus) *object {
	ref, spec := resource.SourceRef(federated), federated.GetSpec()
	o := &object{Ref: refTo(ref.GroupKind, ref.Namespace, ref.Name), version: versionOf(federated, config, collected), federated: federated, spec: spec, placed: spec.Clusters()}
	var paths corev1alpha1.PathDefinition
	if config != nil {
		paths = config.Spec.PathDefinition
	}
	podPath, hasPods := podspec.Path(ref.GroupKind)
	o.runsPods = hasPods || paths.ReplicasSpec != ""
	if !o.runsPods && ref.GroupKind != resource.ServiceKind {
		return o
	}

	template := decode(spec.Template.Raw)
	if !o.runsPods {
		o.selector, _, _ = unstructured.NestedStringMap(template, "spec", "selector")
		return o
	}
	if hasPods {
		o.podLabels, _, _ = unstructured.NestedStringMap(template, slices.Concat(podPath[:len(podPath)-1], []string{"metadata", "labels"})...)
	}
	if count, ok := template.number(paths.ReplicasSpec); ok {
		o.replicas = &count
	}
	if config != nil && config.IsStatusCollectionEnabled() && ref.Namespace != "" {
		o.reports = map[string]report{}
	}
	if collected != nil && o.reports != nil {
		for _, entry := range collected.Clusters {
			o.reports[entry.Cluster] = reportOf(ref.GroupKind, paths, decode(entry.CollectedFields.Raw))
		}
	}
	return o
}

func reportOf(kind schema.GroupKind, paths corev1alpha1.PathDefinition, f fields) report {
	observed, observes := f.number("status.observedGeneration")
	current := !observes || observed >= f.count("metadata.generation")
	counted := func(ready, desired int64, updatedPath string) report {
		updated, known := f.number(updatedPath)
		rolledOut := updated >= desired || !known && kind.Kind != "Deployment"
		return report{replicas: &Replicas{ready, desired}, settled: current && rolledOut && ready >= desired}
	}

	switch kind.String() {
	case "Job.batch":
		return report{settled: f.condition("Complete", "True") != "", failure: f.condition("Failed", "True")}
	case "Pod":
		phase, _, _ := unstructured.NestedString(f, "status", "phase")
		switch {
		case phase == "Succeeded":
			return report{settled: true}
		case phase == "Failed":
			return report{failure: "The pod has failed."}
		case f.condition("Ready", "True") != "":
			return report{replicas: &Replicas{1, 1}, settled: true}
		}
		return report{replicas: &Replicas{0, 1}}
	case "DaemonSet.apps":
		r := counted(f.count("status.numberReady"), f.count("status.desiredNumberScheduled"), "status.updatedNumberScheduled")
		r.settled = r.settled && observes
		return r
	}
	desired, ok := f.number(paths.ReplicasSpec)
	if !ok || paths.ReadyReplicasStatus == "" {
		return report{settled: true}
	}
	r := counted(f.count(paths.ReadyReplicasStatus), desired, "status.updatedReplicas")
	if r.failure = f.condition("ReplicaFailure", "True"); r.failure == "" && kind.Kind == "Deployment" {
		r.failure = f.condition("Progressing", "False")
	}
	return r
}

// fields is an object of any kind. What it lacks reads as absent.
type fields map[string]any

func decode(raw []byte) fields {
	var f map[string]any
	_ = json.Unmarshal(raw, &f) // what is not an object has no fields
	return f
}

func (f fields) number(dotted string) (int64, bool) {
	value, found, _ := unstructured.NestedInt64(f, strings.Split(dotted, ".")...)
	return value, found
}

func (f fields) count(dotted string) int64 {
	value, _ := f.number(dotted)
	return value
}

// condition describes the condition of that type and status, if there is one.
func (f fields) condition(conditionType, status string) string {
	conditions, _, _ := unstructured.NestedFieldNoCopy(f, "status", "conditions")
	list, _ := conditions.([]any)
	for _, entry := range list {
		if c, _ := entry.(map[string]any); c["type"] == conditionType && c["status"] == status {
			if message, _ := c["message"].(string); message != "" {
				return message
			}
			return fmt.Sprintf("%s is %s.", conditionType, status)
		}
	}
	return ""
}
