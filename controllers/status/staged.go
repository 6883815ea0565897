package status

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// This file makes the status of a source wait for its staged rollout. Jobs have their own rule, in jobs.go.

// holdPriority gets a hold onto a source before the tool that made the edit looks at it.
const holdPriority = queue.Urgent

// stagedChanged queues the objects whose status depends on a change to a rollout, or to something that they use.
func (c *Controller) stagedChanged(change catalog.Change) {
	switch change.Topic {
	case catalog.Rollout:
		refs := catalog.Refs(c.Catalog.InUnit(change.Ref))
		if before, after := change.RolloutBefore, change.RolloutAfter; before != nil && after != nil && before.Status.Phase != after.Status.Phase {
			c.queue.Add(change.Priority, slices.DeleteFunc(slices.Clone(refs), func(ref resource.Ref) bool { return !c.waitsForStages(ref) })...)
		}
		c.queue.AddAfter(batch, change.Priority, refs...)
	case catalog.Source, catalog.Federated:
		federated := c.Catalog.Federated(change.Ref)
		if _, staged := resource.UnitOf(federated); !staged || change.Priority == queue.Backlog {
			return
		}
		// A workload's generation tells of its own edits, but not of those to its configuration and overrides.
		if isConfig(change.Ref) {
			c.queue.Add(holdPriority, catalog.Refs(c.Catalog.Needing(change.Ref))...)
		} else if change.Before != nil && c.waitsForStages(change.Ref) && !equality.Semantic.DeepEqual(change.Before.GetSpec().Overrides, federated.GetSpec().Overrides) {
			c.queue.Add(holdPriority, change.Ref)
		}
	}
}

func isConfig(ref resource.Ref) bool {
	return ref.GroupKind == resource.ConfigMapKind || ref.GroupKind == resource.SecretKind
}

// waitsForStages reports whether a kind has a status from which tools read the end of a rollout.
func (c *Controller) waitsForStages(ref resource.Ref) bool {
	config := c.Catalog.Type(ref.GroupKind)
	if config == nil || !config.IsStatusAggregationEnabled() || slices.Contains([]string{"Job.batch", "CronJob.batch", "Pod"}, ref.GroupKind.String()) {
		return false
	}
	return resource.HasPods(ref.GroupKind, config) || c.hasStatusSubresource(config)
}

// hold returns what keeps a source from being done, or nil if its present version and what that uses have been through all the stages.
func (c *Controller) hold(a aggregator, source *unstructured.Unstructured) *rollup.Hold {
	if source == nil || a.rollout == nil || !steps(a.federated) || !c.waitsForStages(resource.RefOf(source)) {
		return nil
	}
	status, parts := &a.rollout.Status, c.partsOf(a)
	unit, _ := resource.UnitOf(a.federated)
	revisions := c.Catalog.Revisions(unit)
	numbered := func(number int64) *fleetv1alpha1.FleetRevision {
		if i := slices.IndexFunc(revisions, func(r *fleetv1alpha1.FleetRevision) bool { return r.Spec.Revision == number }); i >= 0 {
			return revisions[i]
		}
		return nil
	}
	latest := numbered(status.Revision)
	collecting := &rollup.Hold{Message: "New edits are being collected into a revision."}
	if slices.ContainsFunc(parts[1:], c.awaitsDecision) {
		return collecting
	}
	unproven := latest != nil && status.Revision != status.GoodRevision && revision.Changed(numbered(status.GoodRevision), latest).HasAny(parts...)
	if !unproven && !c.anyOutdated(a, parts) {
		return nil
	}

	stopped := status.Failure != "" && stages.Outcome(status) != "" && stages.Outcome(status) != stages.OutcomeComplete
	switch edited := !a.describes(source) || latest == nil || slices.ContainsFunc(parts, func(ref resource.Ref) bool { return c.differsFrom(latest, ref) }); {
	case status.Collecting:
		return &rollup.Hold{Message: status.Message}
	case edited:
		// The rollout has yet to notice, so what it says is about an earlier version.
		return collecting
	}
	return &rollup.Hold{Failed: stopped, Message: status.Message}
}

// steps reports whether a change to an object starts a revision.
func steps(federated corev1alpha1.GenericFederatedObject) bool {
	mark := federated.GetSpec().Rollout
	return mark != nil && !mark.Hook && !mark.Joining
}

// partsOf returns an object, and then what it uses of its own unit.
func (c *Controller) partsOf(a aggregator) []resource.Ref {
	unit, _ := resource.UnitOf(a.federated)
	parts, used := []resource.Ref{resource.SourceRef(a.federated)}, decide.Delivery{Federated: a.federated, Type: a.config}.Configs()
	for _, need := range a.federated.GetSpec().Needs {
		used = append(used, resource.NeedRef(need))
	}
	for _, ref := range used {
		federated := c.Catalog.Federated(ref)
		// A hook that a workload needs is staged like the rest.
		needed := resource.HasNeed(a.federated.GetSpec().Needs, ref)
		if its, _ := resource.UnitOf(federated); its == unit && (steps(federated) || needed && !federated.GetSpec().Rollout.Joining) && !slices.Contains(parts, ref) {
			parts = append(parts, ref)
		}
	}
	return parts
}

// awaitsDecision reports whether a ConfigMap or Secret has data that has yet to reach its federated object.
func (c *Controller) awaitsDecision(ref resource.Ref) bool {
	if !isConfig(ref) {
		return false
	}
	source, federated := c.Catalog.Source(ref), c.Catalog.Federated(ref)
	// A problem may hold an edit back for good, and is reported on that object.
	if source == nil || federated == nil || len(federated.GetSpec().Problems) > 0 || source.GetAnnotations()[corev1alpha1.RolloutAnnotation] == corev1alpha1.RolloutImmediate {
		return false
	}
	stored, err := federated.GetSpec().TemplateObject()
	present := decide.Template(source)
	return err == nil && slices.ContainsFunc([]string{"data", "binaryData"}, func(field string) bool {
		return !equality.Semantic.DeepEqual(resource.ObjectAt(stored.Object, field), resource.ObjectAt(present.Object, field))
	})
}

// anyOutdated reports whether a member that the status waits for has yet to be given the present version of one of some objects.
func (c *Controller) anyOutdated(a aggregator, parts []resource.Ref) bool {
	return slices.ContainsFunc(a.members, func(m memberState) bool {
		return a.places(m) && !m.skipped && slices.ContainsFunc(parts, func(ref resource.Ref) bool { return lags(c.Catalog.For(m.cluster.Name, ref)) })
	})
}

// lags reports whether a member is to hold an earlier version of an object than the hub's, or none yet.
func lags(view revision.View) bool { return view.Outdated || view.Held }

// differsFrom reports whether an object has edits that a revision lacks.
func (c *Controller) differsFrom(latest *fleetv1alpha1.FleetRevision, ref resource.Ref) bool {
	federated := c.Catalog.Federated(ref)
	at := slices.IndexFunc(latest.Spec.Objects, func(object fleetv1alpha1.RevisionObject) bool { return resource.RevisionRef(object) == ref })
	if federated == nil || at < 0 {
		return true
	}
	var policies []override.Policy
	if binding := federated.GetSpec().Binding; binding != nil {
		policies, _ = override.Bound(c.Catalog.OverridePolicy, ref.GroupKind, federated.GetLabels(), binding.OverridePolicies) // A missing one is the object's problem.
	}
	return revision.Digest(latest.Spec.Salt, federated.GetSpec().Template, c.Catalog.Type(ref.GroupKind), policies) != latest.Spec.Objects[at].Digest
}

// holdsAnew reports whether a source has to wait, while tools would take its stored status for the outcome of its present version.
func (a aggregator) holdsAnew(source *unstructured.Unstructured) bool {
	return a.hold != nil && !a.hold.Failed && resource.CountAt(source, "status.observedGeneration") == source.GetGeneration()
}

// awaitingTurn makes the entry of a member that has all it should for now, but not the hub's version.
// It names no member but its own, so that a step of the rollout costs no write for the members that only go on waiting.
func (a aggregator) awaitingTurn(m memberState, entry corev1alpha1.PropagationStatus) corev1alpha1.PropagationStatus {
	has := fmt.Sprintf("It keeps the version of revision %d", m.View.Revision)
	switch {
	case m.View.Held && a.places(m):
		has = "It goes without this object"
		if m.View.Revision > 0 {
			has = fmt.Sprintf("Its revision, %d, lacks this object, so it goes without it", m.View.Revision)
		}
	case m.View.Kept:
		has = fmt.Sprintf("It keeps its copy, which revision %d needs", m.View.Revision)
	default:
		entry.Revision = m.View.Revision
	}
	entry.Status, entry.Message = corev1alpha1.WaitingForTurn, has+", "+a.turnAwaited(m)+"."
	return entry
}

func (a aggregator) turnAwaited(m memberState) string {
	entry, listed := resource.RolloutEntry(a.rollout, m.cluster)
	if !listed || entry.Stage == "" {
		return "until its turn in the rollout comes"
	}
	switch status := a.rollout.Status; {
	case status.Phase == fleetv1alpha1.RolloutFailed:
		return fmt.Sprintf("since revision %d has failed", status.Revision)
	case status.Phase == fleetv1alpha1.RolloutRolledBack:
		return fmt.Sprintf("since revision %d was rolled back", status.Revision)
	case status.Phase == fleetv1alpha1.RolloutPaused:
		return "until the rollout is resumed"
	case status.Phase == fleetv1alpha1.RolloutWaitingForApproval && status.Stage == entry.Stage:
		return fmt.Sprintf("until stage %s is approved", entry.Stage)
	}
	return fmt.Sprintf("until its turn comes in stage %s", entry.Stage)
}
