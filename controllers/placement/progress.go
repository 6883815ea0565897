package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// progress tells, for one pass, how far the copies of moving namespaces have come.
type progress struct {
	*Controller
	// bound holds the objects that each namespace's Placements send; nil until asked for.
	bound map[string][]corev1alpha1.GenericFederatedObject
}

// behind names the first object that keeps a namespace on its outgoing member.
func (p *progress) behind(namespace, outgoing, incoming string) string {
	if member := p.Catalog.Member(incoming); member == nil || !health.MemberAvailable(member) {
		return "it is not ready"
	} else if member.IsPaused() {
		return "it is paused"
	}
	member := p.Catalog.Member(outgoing)
	outgoingReady := member != nil && health.MemberAvailable(member)
	awaitsNodes := member != nil && health.LacksReadyNodes(member) && !resource.Drained(member) && member.DeletionTimestamp == nil
	for _, federated := range p.boundIn(namespace) {
		ref := resource.SourceRef(federated)
		stored, config, listed := p.Catalog.Lookup(ref)
		if config != nil && !listed {
			return fmt.Sprintf("the hub has not read %s %s yet", ref.Kind, ref.Name)
		}
		// An object that is deleted, finished or no longer the namespace's is not sent to the incoming member.
		// The source is asked, since the stored decision may be from before the namespace was bound again.
		source := stored.Decode()
		if source == nil || source.GetDeletionTimestamp() != nil || resource.Finished(source) || decide.Bind(p.Catalog, source).Via != corev1alpha1.BoundByPlacement {
			continue
		}
		if awaitsNodes && ref.GroupKind == resource.DaemonSetKind {
			return fmt.Sprintf("%s has no ready node, and DaemonSet %s may be what its nodes wait for", outgoing, ref.Name)
		}
		next := p.Copies.State(incoming, ref, federated)
		switch {
		case next.View.AwaitsStage():
		case next.Tried && next.Status != corev1alpha1.ClusterPropagationOK && next.Message != "":
			return fmt.Sprintf("%s %s cannot be applied (%s)", ref.Kind, ref.Name, strings.TrimSuffix(next.Message, "."))
		case !next.Current() || !resource.IsPlaced(federated.GetSpec(), incoming):
			return fmt.Sprintf("%s %s is not applied yet", ref.Kind, ref.Name)
		case config != nil && config.Spec.PathDefinition.ReadyReplicasStatus != "":
			checker := health.Checker{Kind: ref.GroupKind, Paths: config.Spec.PathDefinition}
			if lacking := replicasLacking(checker, next, p.Copies.State(outgoing, ref, federated), outgoingReady); lacking != "" {
				return fmt.Sprintf("%s %s %s", ref.Kind, ref.Name, lacking)
			}
		}
	}
	return ""
}

// replicasLacking says why a workload's incoming copy cannot replace its outgoing one yet, or "" if it can.
func replicasLacking(checker health.Checker, incoming, outgoing deliver.CopyState, outgoingReady bool) string {
	// An outgoing copy that is not known yet, as after a restart, may be serving in full.
	serving := int64(health.AllReplicas)
	failed := outgoing.Tried && outgoing.Status != corev1alpha1.ClusterPropagationOK
	if !outgoingReady || (outgoing.Copy == nil && failed) {
		serving = 0
	} else if outgoing.Copy != nil {
		serving = ptr.Deref(checker.Check(outgoing.Copy.Decode().Object).Replicas, health.Replicas{}).Ready
	}
	switch status := checker.Check(incoming.Copy.Decode().Object); {
	case status.CanReplace(serving):
		return ""
	case status.State == health.Failing:
		return fmt.Sprintf("has too few ready replicas (%s)", strings.TrimSuffix(status.Message, "."))
	case status.Reason == health.ReasonRollingOut:
		return "has too few ready replicas of its current version"
	}
	return "has too few ready replicas"
}

// boundIn returns the objects that a namespace's Placements send, sorted by name.
func (p *progress) boundIn(namespace string) []corev1alpha1.GenericFederatedObject {
	if p.bound != nil {
		return p.bound[namespace]
	}
	p.bound = map[string][]corev1alpha1.GenericFederatedObject{}
	all := p.Catalog.AllFederated()
	slices.SortFunc(all, func(a, b corev1alpha1.GenericFederatedObject) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})
	for _, federated := range all {
		if sentWith, members := choose.SentWith(federated); len(members) > 0 {
			p.bound[sentWith] = append(p.bound[sentWith], federated)
		}
	}
	return p.bound[namespace]
}
