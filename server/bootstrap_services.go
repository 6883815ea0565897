package server

import (
	"context"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kubernetes/pkg/controlplane/controller/defaultservicecidr"
	netutils "k8s.io/utils/net"
)

// bootstrapServiceRange makes the default ServiceCIDR, and then leaves it to the
// stock controller. That could make it too, but races with its own cache when it
// does, and records the failure as an event.
func (p *Plane) bootstrapServiceRange(ctx context.Context) error {
	ranges, client := p.api.serviceRanges, p.client.NetworkingV1().ServiceCIDRs()
	cidr := &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: defaultservicecidr.DefaultServiceCIDRName}}
	for _, r := range ranges {
		if r.IP != nil {
			cidr.Spec.CIDRs = append(cidr.Spec.CIDRs, r.String())
		}
	}
	if err := Ensure(ctx, client, cidr); err != nil {
		return err
	}
	cidr, err := client.Get(ctx, cidr.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if len(cidr.Status.Conditions) == 0 {
		meta.SetStatusCondition(&cidr.Status.Conditions, metav1.Condition{
			Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue, Reason: "Default", Message: "Cluster IPs come from this range.",
		})
		if _, err := client.UpdateStatus(ctx, cidr, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	p.workers.Go(func() { defaultservicecidr.NewController(ranges[0], ranges[1], p.client).Start(ctx) })
	return nil
}

// bootstrapService makes default/kubernetes, which also shows that addresses can be allocated.
func (p *Plane) bootstrapService(ctx context.Context) error {
	address, err := netutils.GetIndexedIP(&p.api.serviceRanges[0], 1)
	if err != nil {
		return err
	}
	// A plane that has moved to another port keeps the old one here: nothing dials it.
	_, portText, _ := net.SplitHostPort(p.frontend.address)
	port, _ := strconv.Atoi(portText)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Labels: map[string]string{"provider": "kubernetes", "component": "apiserver"}},
		Spec: corev1.ServiceSpec{
			ClusterIP: address.String(),
			Ports:     []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt(port)}},
		},
	}
	// The allocator learns of its range a moment after that is stored.
	if await(ctx, func() bool {
		err = Ensure(ctx, p.client.CoreV1().Services(metav1.NamespaceDefault), service)
		return !apierrors.IsInvalid(err) && !apierrors.IsInternalError(err)
	}) != nil && err == nil {
		return ctx.Err()
	}
	return err
}
