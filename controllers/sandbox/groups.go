package sandbox

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

// groupMachines returns the names of the machines that a group asks for.
func groupMachines(cluster *infrav1.KinkCluster, group infrav1.MachineGroup) []string {
	var names []string
	for i := range ptr.Deref(group.Replicas, 1) {
		names = append(names, objectName(cluster.Name, fmt.Sprintf("-%s-%d", group.Name, i)))
	}
	return names
}

// reconcileGroups makes the machines that the groups lack, and deletes those that they no longer ask for.
func (s *Sandboxes) reconcileGroups(ctx context.Context, cluster *infrav1.KinkCluster, clusterName string) error {
	surplus := map[string]*infrav1.KinkMachine{}
	for _, machine := range s.machines.ByIndex(cluster.Namespace) {
		surplus[machine.Name] = machine
	}

	// One group's blocker does not hold up the others.
	var first *blocker
	for _, group := range cluster.Spec.MachineGroups {
		for _, name := range groupMachines(cluster, group) {
			p, err := splitBlocker(s.reconcileGroupMachine(ctx, cluster, clusterName, group, name, surplus[name]))
			if err != nil {
				return err
			}
			first = cmp.Or(first, p)
			delete(surplus, name)
		}
	}
	for _, machine := range surplus {
		if metav1.IsControlledBy(machine, cluster) && machine.Labels[groupLabel] != "" {
			if err := s.delete(ctx, machine); err != nil {
				return err
			}
		}
	}
	if first != nil {
		return first
	}
	return nil
}

func (s *Sandboxes) reconcileGroupMachine(ctx context.Context, cluster *infrav1.KinkCluster, clusterName string,
	group infrav1.MachineGroup, name string, machine *infrav1.KinkMachine,
) error {
	switch {
	case machine == nil:
		return s.createGroupMachine(ctx, cluster, clusterName, group, name)
	case machine.DeletionTimestamp != nil:
		return nil // it returns once it has gone
	case !metav1.IsControlledBy(machine, cluster):
		return blockedf(infrav1.NameConflictReason, "Group %s needs the name %s, which another KinkMachine has. Delete that machine, or rename the group.", group.Name, name)
	case machine.Labels[infrav1.ClusterNameLabel] != labelValue(clusterName):
		machine = machine.DeepCopy()
		metav1.SetMetaDataLabel(&machine.ObjectMeta, infrav1.ClusterNameLabel, labelValue(clusterName))
		return s.client.Update(ctx, machine)
	}
	return nil
}

func (s *Sandboxes) createGroupMachine(ctx context.Context, cluster *infrav1.KinkCluster, clusterName string, group infrav1.MachineGroup, name string) error {
	machine := &infrav1.KinkMachine{ObjectMeta: metav1.ObjectMeta{
		Namespace:       cluster.Namespace,
		Name:            name,
		Labels:          map[string]string{infrav1.ClusterNameLabel: labelValue(clusterName), groupLabel: group.Name},
		OwnerReferences: []metav1.OwnerReference{ownedBy(cluster)},
		Finalizers:      []string{infrav1.MachineFinalizer},
	}}
	if group.TemplateName != "" {
		var template infrav1.KinkMachineTemplate
		if err := s.getTemplate(ctx, cluster.Namespace, group.TemplateName, "KinkMachineTemplate", &template); err != nil {
			return err
		}
		copyMetadata(&machine.ObjectMeta, template.Spec.Template.ObjectMeta, template.Name, "KinkMachineTemplate")
		machine.Spec = template.Spec.Template.Spec
	}
	machine.Spec.ProviderID = new(defaultProviderID(machine, cluster.Name))
	switch err := s.client.Create(ctx, machine); {
	case apierrors.IsInvalid(err):
		return blockedf(infrav1.StartFailedReason, "A machine of group %s is refused: %v. Correct its template.", group.Name, err)
	case client.IgnoreAlreadyExists(err) != nil:
		return fmt.Errorf("create KinkMachine %s: %w", name, err)
	}
	return nil
}

func ownedBy(cluster *infrav1.KinkCluster) metav1.OwnerReference {
	return *metav1.NewControllerRef(cluster, infrav1.GroupVersion.WithKind("KinkCluster"))
}

// delete deletes this very object, and not a successor with its name.
func (s *Sandboxes) delete(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := s.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
	}
	return nil
}
