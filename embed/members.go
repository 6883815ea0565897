package embed

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
)

// MemberRESTConfig returns an administrator's configuration for a member, with
// no rate limit. A sandbox is reached directly, and any other member through
// the hub.
func (h *Hub) MemberRESTConfig(name string) (*rest.Config, error) {
	ctx, c := h.life, h.client
	var cluster corev1alpha1.FederatedCluster
	if err := c.Get(ctx, client.ObjectKey{Name: name}, &cluster); err != nil {
		return nil, fmt.Errorf("find member %s: %w", name, err)
	}
	if !health.IsSandbox(&cluster) {
		config := h.RESTConfig()
		config.Host += proxy.Path(name)
		return config, nil
	}

	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: corev1alpha1.SystemNamespace, Name: cluster.Spec.SecretRef.Name}, &secret); err != nil {
		return nil, fmt.Errorf("read the credentials of sandbox %s: %w", name, err)
	}
	return &rest.Config{
		Host: cluster.Spec.APIEndpoint,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   secret.Data[corev1alpha1.CertificateAuthorityKey],
			CertData: secret.Data[corev1alpha1.ClientCertificateKey],
			KeyData:  secret.Data[corev1alpha1.ClientKeyKey],
		},
		QPS: -1,
	}, nil
}

// AddSandbox makes sure of a member with two simulated nodes and these labels,
// and returns when it is Ready. It is the KinkCluster of that name in the
// namespace default, which is deleted again if it is new and cannot start.
func (h *Hub) AddSandbox(ctx context.Context, name string, labels map[string]string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	return h.sandboxes.Add(ctx, h.life, name, labels)
}

// StopSandbox simulates an outage of the named member, and returns when its API
// no longer answers. The hub finds out as it would of any member, after
// Options.UnreadyAfter.
func (h *Hub) StopSandbox(ctx context.Context, name string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	if err := h.sandboxes.SetStopped(ctx, name, true); err != nil {
		return fmt.Errorf("stop sandbox %s: %w", name, err)
	}
	return nil
}

// ResumeSandbox ends an outage, and returns when the member is Ready, with the
// pods and addresses that it had.
func (h *Hub) ResumeSandbox(ctx context.Context, name string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	if err := h.sandboxes.SetStopped(ctx, name, false); err != nil {
		return fmt.Errorf("resume sandbox %s: %w", name, err)
	}
	return nil
}
