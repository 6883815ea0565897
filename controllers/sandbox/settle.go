package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// settle fills in and stores, in one write, all that a sandbox needs before it may start.
func (s *Sandboxes) settle(ctx context.Context, cluster *infrav1.KinkCluster, clusters capi.Clusters) error {
	if s.options.SharedDatastore {
		return problemf(infrav1.StartFailedReason, noSandboxesOnSharedDatastore)
	}
	settled := cluster.DeepCopy()
	if err := s.applyTemplate(ctx, settled); err != nil {
		return err
	}
	claim, err := s.claim(settled)
	if err != nil {
		return err
	}
	controllerutil.AddFinalizer(settled, infrav1.ClusterFinalizer)
	spec := &settled.Spec
	spec.MemberName = cmp.Or(spec.MemberName, clusters.NameOf(settled))
	spec.PodCIDR, spec.ServiceCIDR = claim.Pods.String(), claim.Services.String()
	spec.ControlPlaneEndpoint = infrav1.APIEndpoint{Host: cmp.Or(settled.Spec.ControlPlaneEndpoint.Host, loopback), Port: claim.Port}
	if equality.Semantic.DeepEqual(settled, cluster) {
		return nil
	}
	if err := s.client.Update(ctx, settled); apierrors.IsInvalid(err) {
		return problemf(infrav1.StartFailedReason, "The filled-in KinkCluster is refused: %v.", err)
	} else if err != nil {
		return fmt.Errorf("store the sandbox's name, port and ranges: %w", err)
	}
	*cluster = *settled
	return nil
}

func (s *Sandboxes) claim(cluster *infrav1.KinkCluster) (allocate.Claim, error) {
	var wishes []allocate.Claim
	for _, other := range s.clusters.List() {
		wishes = append(wishes, claimOf(other))
	}
	claim, err := s.ledger.Grant(string(cluster.UID), claimOf(cluster), wishes)
	switch {
	case errors.Is(err, allocate.ErrLimit):
		return claim, problemf(infrav1.StartFailedReason, "There is no room for this sandbox: %v. Delete another KinkCluster.", err)
	case errors.Is(err, allocate.ErrPortInUse):
		return claim, problemf(infrav1.PortInUseReason, "The sandbox cannot listen: %v. Change spec.controlPlaneEndpoint.port.", err)
	case errors.Is(err, allocate.ErrOverlap):
		return claim, problemf(infrav1.NetworkConflictReason, "The sandbox cannot have its ranges: %v. Create it again with other ranges, or with none to have free ones chosen.", err)
	case errors.Is(err, allocate.ErrExhausted):
		return claim, problemf(infrav1.AddressesExhaustedReason, "No range could be chosen: %v. Set spec.podCIDR and spec.serviceCIDR.", err)
	}
	return claim, err
}

func claimOf(cluster *infrav1.KinkCluster) allocate.Claim {
	claim := allocate.Claim{Holder: client.ObjectKeyFromObject(cluster).String(), Port: cluster.Spec.ControlPlaneEndpoint.Port}
	// Admission has refused any range that does not parse, so these fail only when unset.
	claim.Pods, _ = allocate.ParseRange(cluster.Spec.PodCIDR)
	claim.Services, _ = allocate.ParseRange(cluster.Spec.ServiceCIDR)
	return claim
}

// bySeniority puts first the sandboxes with the better right to a disputed port.
func bySeniority(a, b infrav1.KinkCluster) int {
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
	stamp := template.Spec.Template
	stampMetadata(&cluster.ObjectMeta, stamp.ObjectMeta, name, "KinkClusterTemplate")
	spec := &cluster.Spec
	spec.Join, spec.Stopped = cmp.Or(spec.Join, stamp.Spec.Join), cmp.Or(spec.Stopped, stamp.Spec.Stopped)
	if len(spec.MachineGroups) == 0 {
		spec.MachineGroups = stamp.Spec.MachineGroups
	}
	return nil
}

func (s *Sandboxes) getTemplate(ctx context.Context, namespace, name, kind string, template client.Object) error {
	err := s.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, template)
	if apierrors.IsNotFound(err) {
		return problemf(infrav1.TemplateNotFoundReason, "There is no %s %s in namespace %s. Create it, and the sandbox carries on.", kind, name, namespace)
	}
	return err
}

// stampMetadata adds the labels and annotations that object lacks, and says where they came from.
func stampMetadata(object *metav1.ObjectMeta, stamp infrav1.ObjectMeta, name, kind string) {
	for key, value := range stamp.Labels {
		if !metav1.HasLabel(*object, key) {
			metav1.SetMetaDataLabel(object, key, value)
		}
	}
	for key, value := range stamp.Annotations {
		if !metav1.HasAnnotation(*object, key) {
			metav1.SetMetaDataAnnotation(object, key, value)
		}
	}
	metav1.SetMetaDataAnnotation(object, infrav1.ClonedFromNameAnnotation, name)
	metav1.SetMetaDataAnnotation(object, infrav1.ClonedFromGroupKindAnnotation, kind+"."+infrav1.GroupName)
}
