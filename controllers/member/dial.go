package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// A PodDialer opens a TCP connection to a pod's IP:port.
type PodDialer = func(ctx context.Context, address string) (net.Conn, error)

// NoPodTraffic returns why DialPod cannot work for any address, as a clause about the member, or nil.
func (m *Member) NoPodTraffic() error {
	switch cluster := m.monitor.cluster(); {
	case health.IsSandbox(cluster):
	case cluster.Status.Simulated:
		return errors.New("it is simulated, and not a sandbox of this hub")
	case cluster.Spec.Connection == corev1alpha1.ConnectionAgent && !m.monitor.tunnel.Relays():
		return errors.New("its agent was started without --pod-traffic")
	}
	return nil
}

// DialPod connects to a pod's IP:port: directly, through the member's agent, or inside this
// process for a sandbox. It works after the session has ended, as pods outlive their API server.
func (m *Member) DialPod(ctx context.Context, address string) (net.Conn, error) {
	if _, err := ParsePodAddress(address); err != nil {
		return nil, err
	}
	if err := m.NoPodTraffic(); err != nil {
		return nil, fmt.Errorf("member %s takes no pod traffic: %w", m.Name, err)
	}
	switch cluster := m.monitor.cluster(); {
	case health.IsSandbox(cluster):
		if dial, running := m.monitor.fleet.options.SandboxDialer(types.UID(cluster.Annotations[infrav1.KinkClusterUIDAnnotation])); running {
			return dial(ctx, address)
		}
		return nil, fmt.Errorf("sandbox %s is not running", m.Name)
	case cluster.Status.Resources.SchedulableNodes == nil:
		return nil, fmt.Errorf("member %s has not shown its nodes yet, so its pods may be simulated", m.Name)
	case cluster.Spec.Connection == corev1alpha1.ConnectionAgent:
		return m.monitor.tunnel.Connect(ctx, address)
	}
	return DialTCP(ctx, address)
}

// DialTCP is the PodDialer for pods that this machine can reach.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", address)
}

// ParsePodAddress accepts an IP:port that a pod could have. A member chooses its
// endpoints, so addresses that would lead to the dialling machine itself are refused.
func ParsePodAddress(address string) (netip.AddrPort, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not a pod's IP address and port", address)
	}
	ip := parsed.Addr().Unmap()
	if !ip.IsGlobalUnicast() || ip.Zone() != "" {
		return netip.AddrPort{}, fmt.Errorf("%s is a loopback, link-local, multicast or unspecified address, and is never dialled", ip)
	}
	return netip.AddrPortFrom(ip, parsed.Port()), nil
}
