package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// A binding is where a machine belongs.
type binding struct {
	// Either cluster or blocker is set.
	cluster *infrav1.KinkCluster
	blocker *blocker
	// owner is the machine's Machine, if it has one.
	owner  *capi.Object
	paused bool
}

func (s *Sandboxes) bind(ctx context.Context, machine *infrav1.KinkMachine) (binding, error) {
	clusters, err := s.capi.Clusters(ctx, machine.Namespace)
	if err != nil {
		return binding{}, err
	}
	owner, err := s.capi.MachineOf(ctx, machine)
	if err != nil {
		return binding{}, err
	}
	return bindingOf(machine, owner, s.clusters.ByIndex(machine.Namespace), clusters), nil
}

func bindingOf(machine *infrav1.KinkMachine, owner *capi.Object, candidates []*infrav1.KinkCluster, clusters capi.Clusters) binding {
	b := binding{owner: owner}
	clusterName := machine.Labels[infrav1.ClusterNameLabel]
	if owner != nil {
		clusterName = cmp.Or(clusterName, owner.Spec.ClusterName)
	}
	recorded := machine.Status.KinkCluster
	if group := metav1.GetControllerOf(machine); group != nil && group.Kind == "KinkCluster" {
		recorded = cmp.Or(recorded, group.Name)
	}

	matches := slices.DeleteFunc(slices.Clone(candidates), func(c *infrav1.KinkCluster) bool {
		if recorded != "" {
			return c.Name != recorded
		}
		return clusterName != "" && labelValue(clusters.NameOf(c)) != labelValue(clusterName)
	})
	switch {
	case len(matches) == 1:
		b.cluster, clusterName = matches[0], clusters.NameOf(matches[0])
	case recorded != "":
		b.blocker = &blocker{infrav1.ClusterNotFoundReason, fmt.Sprintf("The machine belongs to KinkCluster %s, which is gone. Delete the machine.", recorded)}
	case clusterName != "":
		b.blocker = &blocker{infrav1.ClusterNotFoundReason, fmt.Sprintf(
			"%d KinkClusters in this namespace have the cluster name %s; exactly one must. Check the %s labels.", len(matches), clusterName, infrav1.ClusterNameLabel)}
	default:
		b.blocker = &blocker{infrav1.ClusterNotFoundReason, fmt.Sprintf(
			"This namespace has %d KinkClusters. Create one, or name one in the machine's %s label.", len(matches), infrav1.ClusterNameLabel)}
	}
	b.paused = clusters.Pauses(machine, clusterName)
	return b
}
