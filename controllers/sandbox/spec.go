package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// completeSpec fills in and stores, in one write, all that a sandbox needs before it may start.
func (s *Sandboxes) completeSpec(ctx context.Context, cluster *infrav1.KinkCluster, clusters capi.Clusters) error {
	if s.options.SharedDatastore {
		return blockedf(infrav1.StartFailedReason, noSandboxesOnSharedDatastore)
	}
	completed := cluster.DeepCopy()
	if err := s.applyTemplate(ctx, completed); err != nil {
		return err
	}
	allocation, err := s.allocate(completed)
	if err != nil {
		return err
	}
	controllerutil.AddFinalizer(completed, infrav1.ClusterFinalizer)
	spec := &completed.Spec
	spec.MemberName = cmp.Or(spec.MemberName, clusters.NameOf(completed))
	spec.PodCIDR, spec.ServiceCIDR = allocation.Pods.String(), allocation.Services.String()
	spec.ControlPlaneEndpoint = infrav1.APIEndpoint{Host: cmp.Or(completed.Spec.ControlPlaneEndpoint.Host, loopback), Port: allocation.Port}
	if equality.Semantic.DeepEqual(completed, cluster) {
		return nil
	}
	if err := s.client.Update(ctx, completed); apierrors.IsInvalid(err) {
		return blockedf(infrav1.StartFailedReason, "The filled-in KinkCluster is refused: %v.", err)
	} else if err != nil {
		return fmt.Errorf("store the sandbox's name, port and ranges: %w", err)
	}
	*cluster = *completed
	return nil
}

func (s *Sandboxes) allocate(cluster *infrav1.KinkCluster) (allocate.Allocation, error) {
	var requested []allocate.Allocation
	for _, other := range s.clusters.List() {
		requested = append(requested, allocationOf(other))
	}
	allocation, err := s.allocator.Allocate(string(cluster.UID), allocationOf(cluster), requested)
	switch {
	case errors.Is(err, allocate.ErrLimit):
		return allocation, blockedf(infrav1.StartFailedReason, "There is no room for this sandbox: %v. Delete another KinkCluster.", err)
	case errors.Is(err, allocate.ErrPortInUse):
		return allocation, blockedf(infrav1.PortInUseReason, "The sandbox cannot listen: %v. Change spec.controlPlaneEndpoint.port.", err)
	case errors.Is(err, allocate.ErrOverlap):
		return allocation, blockedf(infrav1.NetworkConflictReason, "The sandbox cannot have its ranges: %v. Create it again with other ranges, or with none to have free ones chosen.", err)
	case errors.Is(err, allocate.ErrExhausted):
		return allocation, blockedf(infrav1.AddressesExhaustedReason, "No range could be chosen: %v. Set spec.podCIDR and spec.serviceCIDR.", err)
	}
	return allocation, err
}

func allocationOf(cluster *infrav1.KinkCluster) allocate.Allocation {
	allocation := allocate.Allocation{Holder: client.ObjectKeyFromObject(cluster).String(), Port: cluster.Spec.ControlPlaneEndpoint.Port}
	// Admission has refused any range that does not parse, so these fail only when unset.
	allocation.Pods, _ = allocate.ParseRange(cluster.Spec.PodCIDR)
	allocation.Services, _ = allocate.ParseRange(cluster.Spec.ServiceCIDR)
	return allocation
}

// byPortPrecedence puts first the sandboxes that keep a port which several ask for: those that had it, then the oldest.
func byPortPrecedence(a, b infrav1.KinkCluster) int {
	waiting := func(c infrav1.KinkCluster) int {
		if readyReason(c.Status.Conditions) == infrav1.PortInUseReason {
			return 1
		}
		return 0
	}
	return cmp.Or(waiting(a)-waiting(b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
}

// applyTemplate fills in what the cluster leaves unset, once and before its first start.
func (s *Sandboxes) applyTemplate(ctx context.Context, cluster *infrav1.KinkCluster) error {
	name := cluster.Spec.TemplateName
	if name == "" || cluster.Annotations[infrav1.ClonedFromNameAnnotation] == name || cluster.Status.Ready {
		return nil
	}
	var template infrav1.KinkClusterTemplate
	if err := s.getTemplate(ctx, cluster.Namespace, name, "KinkClusterTemplate", &template); err != nil {
		return err
	}
	from := template.Spec.Template
	copyMetadata(&cluster.ObjectMeta, from.ObjectMeta, name, "KinkClusterTemplate")
	spec := &cluster.Spec
	spec.Join, spec.Stopped = cmp.Or(spec.Join, from.Spec.Join), cmp.Or(spec.Stopped, from.Spec.Stopped)
	if len(spec.MachineGroups) == 0 {
		spec.MachineGroups = from.Spec.MachineGroups
	}
	return nil
}

func (s *Sandboxes) getTemplate(ctx context.Context, namespace, name, kind string, template client.Object) error {
	err := s.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, template)
	if apierrors.IsNotFound(err) {
		return blockedf(infrav1.TemplateNotFoundReason, "There is no %s %s in namespace %s. Create it, and the sandbox carries on.", kind, name, namespace)
	}
	return err
}

// copyMetadata adds the labels and annotations that object lacks, and says where they came from.
func copyMetadata(object *metav1.ObjectMeta, from infrav1.ObjectMeta, name, kind string) {
	object.Labels = labels.Merge(from.Labels, object.Labels)
	object.Annotations = labels.Merge(from.Annotations, object.Annotations)
	metav1.SetMetaDataAnnotation(object, infrav1.ClonedFromNameAnnotation, name)
	metav1.SetMetaDataAnnotation(object, infrav1.ClonedFromGroupKindAnnotation, kind+"."+infrav1.GroupName)
}
