package choose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mostClaimsRecorded keeps the record well within the size of a namespace's annotations.
const mostClaimsRecorded = 200

// seenClaims returns the claims whose data would stay behind in a member, or nil while they cannot be seen.
func (p *planner) seenClaims(namespace, member string) *record.Claims {
	if p.Claims == nil {
		return nil
	}
	claims, current := p.Claims(member, namespace)
	if !current {
		return nil
	}
	var names []string
	for _, claim := range claims {
		// An ephemeral volume goes with its pod in any case.
		owner := metav1.GetControllerOfNoCopy(claim)
		if ephemeral := owner != nil && owner.Kind == "Pod"; !ephemeral && !movable(claim) {
			names = append(names, claim.Name)
		}
	}
	return &record.Claims{Names: names[:min(len(names), mostClaimsRecorded)], More: len(names) > mostClaimsRecorded}
}

// obstacle is what keeps a namespace in a member that it is asked to leave. The zero value keeps nothing.
type obstacle struct {
	message string
	// pins is false for a wait that should end by itself.
	pins bool
}

// dataIn says whether a namespace must stay in a member for the sake of its volume claims.
func (p *planner) dataIn(n *namespaceState, name string) obstacle {
	member, entry := p.members[name], n.before[name]
	// Nothing can stay in a member that leaves the fleet.
	if entry.Leaving || member.DeletionTimestamp != nil || resource.LeavesData(member) || movable(n) || !p.runsIn(n.Name, name) {
		return obstacle{}
	}
	stays := fmt.Sprintf("Namespace %s stays on %s", n.Name, name)
	wayOut := func(annotate string) string {
		return fmt.Sprintf(`To move it without its data, annotate %s %s=true, or run "flotilla drain %s --leave-data".`, annotate, corev1alpha1.MovableAnnotation, name)
	}
	if entry.Claims != nil {
		held := p.unmovable(n.Name, entry.Claims.Names)
		switch {
		case entry.Claims.More:
			return obstacle{fmt.Sprintf("%s, where over %d volume claims are bound. %s", stays, mostClaimsRecorded, wayOut("the namespace")), true}
		case len(held) > 0:
			return obstacle{fmt.Sprintf("%s, where it has bound volume claims (%s). %s", stays, message.List(held, ", ", 3), wayOut("the claims, their workloads or the namespace")), true}
		}
	}
	switch ready := health.MemberReady(member); {
	case ready && p.Claims != nil && p.seenClaims(n.Name, name) == nil:
		return obstacle{message: fmt.Sprintf("%s until the hub can list its volume claims there. %s", stays, wayOut("the namespace"))}
	case !ready && entry.Claims == nil:
		return obstacle{fmt.Sprintf("%s, where the hub has never seen whether it has volume claims. %s", stays, wayOut("the namespace")), true}
	}
	return obstacle{}
}

// unmovable returns the claims that are not annotated as movable on the hub, themselves or through every workload that uses them.
func (p *planner) unmovable(namespace string, claims []string) []string {
	if len(claims) == 0 {
		return nil
	}
	var workloads []*unstructured.Unstructured
	for _, federated := range p.objectsOf(namespace) {
		if source := p.Source(resource.SourceRef(federated)); source != nil && resource.UsesClaims(source) && !resource.Finished(source) {
			workloads = append(workloads, source)
		}
	}
	return slices.DeleteFunc(slices.Clone(claims), func(claim string) bool {
		if source := p.Source(resource.Ref{GroupKind: resource.PVCKind, Namespace: namespace, Name: claim}); source != nil && movable(source) {
			return true
		}
		used := false
		for _, workload := range workloads {
			if !resource.UsesClaim(workload, claim) {
				continue
			}
			template := resource.ClaimTemplate(workload, claim)
			if allowed := movable(workload) || (template != nil && movable(template)); !allowed {
				return false
			}
			used = true
		}
		return used
	})
}

func movable(object metav1.Object) bool {
	return corev1alpha1.AnnotationIsTrue(object.GetAnnotations(), corev1alpha1.MovableAnnotation)
}

// dataKeeps returns what keeps each of a Placement's namespaces in its member, or nil if any of them is free to move.
func (p *planner) dataKeeps(c *choice) map[string]obstacle {
	var obstacles map[string]obstacle
	for _, n := range c.namespaces {
		if _, there := n.before[c.member]; !there {
			return nil
		}
		found := p.dataIn(n, c.member)
		if found.message == "" {
			return nil
		}
		if obstacles == nil {
			obstacles = map[string]obstacle{}
		}
		obstacles[n.Name] = found
	}
	return obstacles
}

// unusable reports whether it is a fault that a Placement's namespace is in a member.
func (p *planner) unusable(c *choice, name string) bool {
	member := p.members[name]
	return !health.MemberReady(member) || taint(member, corev1.TaintEffectNoExecute) != nil || !c.pool.has(name)
}
