// Package rollup decides what status a source shows on the hub, given what its
// copies report.
//
// kubectl, Helm, Flux and Argo CD all take a rollout as done when the counts
// equal the spec. So they do here exactly when every copy that is waited for is current
// and complete, and some pod runs; the true totals are in the CollectedStatus. It does no I/O and
// reads no clock, and an unchanged fleet gives an unchanged status.
package rollup

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Report is what is known of the copy in one member that should have it.
type Report struct {
	Member string
	// Copy is nil while the member has none, or has stopped answering.
	Copy *unstructured.Unstructured
	// Current says that the copy was written from the source's present version.
	Current bool
	// Used says that a workload in this member refers to the copy.
	Used bool
}

// Input is everything that a source's status depends on.
type Input struct {
	Source *unstructured.Unstructured
	// Custom is set for a custom resource; Paths then locates its replica counts.
	Custom bool
	Paths  corev1alpha1.PathDefinition
	// Cautious is for a custom resource whose schema has refused the usual status. It keeps to the values that members wrote.
	Cautious bool
	// GuardsPods says that a disruption budget selects Pods that are stored on the hub.
	GuardsPods bool
	// Divided says that the members share the replicas.
	Divided bool
	// Decided says that the decision reflects the source's generation and places all of it.
	Decided bool
	// Hold is set while a staged rollout has yet to bring the source's present version through all its stages.
	Hold *Hold
	// Reports are of the members that the status waits for, and Skipped of those that it does not. Both are sorted by member.
	Reports, Skipped []Report
	Now              metav1.Time
}

// Hold is what keeps a source from being done, whatever its copies say.
type Hold struct {
	// Failed says that the rollout of this very version has stopped.
	Failed  bool
	Message string
}

func (in Input) rolloutFailed() bool { return in.Hold != nil && in.Hold.Failed }

func (in Input) skippedNames() string {
	members := make([]string, len(in.Skipped))
	for i, r := range in.Skipped {
		members[i] = r.Member
	}
	return message.List(members, ", ", mostNamed)
}

// withSkipped makes a rule that reads the skipped members too. It is for what no tool waits on: a paused member's address still serves.
func withSkipped(next rule) rule {
	return func(in Input) (map[string]any, error) {
		in.Reports = slices.SortedFunc(slices.Values(slices.Concat(in.Reports, in.Skipped)), func(a, b Report) int { return cmp.Compare(a.Member, b.Member) })
		in.Skipped = nil
		return next(in)
	}
}

// A rule returns the source's next status, or nil to leave it.
type rule func(Input) (map[string]any, error)

var rules = map[schema.GroupKind]rule{
	{Group: "apps", Kind: "Deployment"}:           typed(deployment),
	{Group: "apps", Kind: "StatefulSet"}:          typed(statefulSet),
	{Group: "apps", Kind: "ReplicaSet"}:           typed(replicaSet),
	{Group: "apps", Kind: "DaemonSet"}:            typed(daemonSet),
	{Group: "batch", Kind: "Job"}:                 typed(job),
	{Group: "batch", Kind: "CronJob"}:             typed(cronJob),
	{Group: "networking.k8s.io", Kind: "Ingress"}: withSkipped(typed(ingress)),
	{Kind: "ReplicationController"}:               typed(replicaSet),
	{Kind: "Pod"}:                                 typed(pod),
	{Kind: "PersistentVolumeClaim"}:               typed(volumeClaim),
	{Kind: "Service"}:                             withSkipped(typed(service)),
	resource.PVKind:                               typed(volume),
	resource.AutoscalerKind:                       typed(autoscaler),
	resource.BudgetKind:                           typed(disruptionBudget),
	resource.APIServiceKind:                       typed(apiService),
}

// Covers reports whether a built-in kind has a rule.
func Covers(kind schema.GroupKind) bool {
	return rules[kind] != nil
}

// Status returns the status that the source should show, or nil if there is nothing to say.
func Status(in Input) (map[string]any, error) {
	in.Decided = in.Decided && in.Hold == nil
	if rule := rules[in.Source.GroupVersionKind().GroupKind()]; rule != nil {
		return rule(in)
	}
	// The hub's own controller writes the status of service exports and imports.
	if in.Custom && in.Source.GroupVersionKind().Group != resource.ServiceImportKind.Group {
		return custom(in), nil
	}
	return nil, nil
}

// report is a Report with its copy decoded and judged. A missing copy is the zero T.
type report[T any] struct {
	progress
	copy          *T
	present, used bool
}

// typed makes a rule of a function over the Go type T, which returns a status of type S.
func typed[T, S any](sum func(in Input, source *T, reports []report[T]) S) rule {
	return func(in Input) (map[string]any, error) {
		source := new(T)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(in.Source.Object, source); err != nil {
			return nil, fmt.Errorf("read the source: %w", err)
		}
		reports := make([]report[T], len(in.Reports))
		for i, r := range in.Reports {
			reports[i] = report[T]{progress: progressOf(in, r), copy: new(T), present: r.Copy != nil, used: r.Used}
			if r.Copy == nil {
				continue
			}
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(r.Copy.Object, reports[i].copy); err != nil {
				return nil, fmt.Errorf("read the copy in %s: %w", r.Member, err)
			}
		}
		status := sum(in, source, reports)
		return runtime.DefaultUnstructuredConverter.ToUnstructured(&status)
	}
}
