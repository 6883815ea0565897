package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

// IsSandbox reports whether a KinkCluster keeps the member joined.
func IsSandbox(cluster *corev1alpha1.FederatedCluster) bool { return sandboxOf(cluster) != "" }

// sandboxOf returns the UID of the KinkCluster behind a member, if there is one.
func sandboxOf(cluster *corev1alpha1.FederatedCluster) types.UID {
	return types.UID(cluster.Annotations[infrav1.KinkClusterUIDAnnotation])
}

func (m *monitor) noPodTraffic() error {
	switch cluster := m.cluster.Load(); {
	case sandboxOf(cluster) != "":
	case cluster.Status.Simulated:
		return errors.New("it is simulated, and not a sandbox of this hub")
	case cluster.Spec.Connection == corev1alpha1.ConnectionAgent && !m.dock.Relays():
		return errors.New("its agent was started without --pod-traffic")
	}
	return nil
}

func (m *monitor) dialPod(ctx context.Context, address string) (net.Conn, error) {
	cluster := m.cluster.Load()
	if sandbox := sandboxOf(cluster); sandbox != "" {
		if dial, running := m.fleet.options.SandboxDialer(sandbox); running {
			return dial(ctx, address)
		}
		return nil, fmt.Errorf("sandbox %s is not running", m.name)
	}
	if err := m.noPodTraffic(); err != nil {
		return nil, fmt.Errorf("member %s takes no pod traffic: %w", m.name, err)
	}
	switch {
	case cluster.Status.Resources.SchedulableNodes == nil:
		return nil, fmt.Errorf("member %s has not shown its nodes yet, so its pods may be simulated", m.name)
	case cluster.Spec.Connection == corev1alpha1.ConnectionAgent:
		return m.dock.Connect(ctx, address)
	}
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", address)
}
