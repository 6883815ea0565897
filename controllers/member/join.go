package member

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

const (
	// joinTimeout bounds one attempt to join or to leave.
	joinTimeout = time.Minute
	// renewPeriod suits the shortest life that a member can give a token, an hour.
	renewPeriod = 10 * time.Minute
)

func (m *monitor) claimRequest() access.ClaimRequest {
	options := m.fleet.options
	request := access.NewClaimRequest(options.Client, options.HubID, options.Address, m.name, m.cluster())
	request.ClusterID = m.clusterID()
	request.Found, request.Written = m.observeClaim, func(written access.Claim) { m.fence.claim.Store(&written) }
	return request
}

// join makes sure that the member is ours, and that the hub's token for it is
// the right one. It reports whether it has stored a new token.
func (c *connection) join(ctx context.Context) (stored bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := c.monitor.acquireClaim(ctx, c.kube); err != nil {
		return false, err
	}
	c.refused.Store(false)

	held := c.settings.accountToken
	switch {
	case !c.settings.useAccount:
		c.monitor.clearProblem(tokenReporter)
		return false, nil
	case held == "":
		err := c.obtainToken(ctx)
		if errors.Is(err, ErrPaused) {
			return false, nil // The user's credentials serve for reading meanwhile.
		}
		return err == nil, err
	case time.Since(c.renewedAt) < renewPeriod:
		return false, nil
	}
	c.renewedAt = time.Now().Round(0) // Tokens age while the machine is suspended.
	token, err := access.Renew(ctx, c.kube, held, time.Now())
	if err == nil && token != held {
		err = c.storeToken(ctx, token)
	}
	// The present token still works, so a failure is no reason to call the member unhealthy.
	err = c.monitor.reportProblem(ctx, tokenReporter, "TokenRenewalFailed", "The hub's token for this member will expire", err)
	return err == nil && token != held, nil
}

func (m *monitor) acquireClaim(ctx context.Context, kube kubernetes.Interface) error {
	id, err := m.claimRequest().Acquire(asClaimWrite(ctx), kube)
	if errors.Is(err, ErrPaused) && m.claimed() {
		return nil // The member is still read, and its claim is mended when it is resumed.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && m.observed.claimedID != id {
		m.observed.claimedID = id
		m.enqueue()
	}
	return err
}

func (m *monitor) claimedID() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.observed.claimedID
}

// claimed reports whether the cluster holds our claim, and so needs cleaning when it leaves.
func (m *monitor) claimed() bool { return m.claimedID() != "" || m.cluster().Status.JoinPerformed }

// behindGate is for the requests that are made with the user's own credentials.
func (c *connection) behindGate(next http.RoundTripper) http.RoundTripper {
	return &gatedTransport{next: c.identified(next), gate: &c.monitor.gate}
}

// obtainToken trades the user's credentials for a token of the hub's own.
func (c *connection) obtainToken(ctx context.Context) error {
	config, err := c.settings.bootstrap().config(nil)
	if err != nil {
		return err
	}
	config.Wrap(c.behindGate)
	token, err := access.Grant(ctx, config, c.monitor.fleet.options.HubID)
	if err != nil {
		return err
	}
	return c.storeToken(ctx, token)
}

// replaceRejectedToken gets a new token with the user's credentials, if the
// Secret still has them, and reports whether it did.
func (c *connection) replaceRejectedToken(ctx context.Context) bool {
	hasBootstrap := c.settings.bootstrapToken != "" || c.settings.certificate != ""
	if c.settings.accountToken == "" || !hasBootstrap || time.Since(c.replacedAt) < claimPeriod {
		return false
	}
	c.replacedAt = time.Now()
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	asUser, err := newClients(c.monitor.name, c.settings.bootstrap(), nil, func() {})
	if err != nil {
		return false
	}
	defer asUser.sockets.CloseAll()
	asUser.guard.next = c.behindGate(asUser.guard.next)
	c.refusal = nil
	if err = c.monitor.acquireClaim(ctx, asUser.kube); errors.As(err, new(*access.Refusal)) {
		c.refusal = err
	}
	return err == nil && c.obtainToken(ctx) == nil
}

// storeToken erases the token if it is given none.
func (c *connection) storeToken(ctx context.Context, token string) error {
	hub, secret := c.monitor.fleet.options.Client, &corev1.Secret{}
	if err := hub.Get(ctx, client.ObjectKey{Namespace: access.Namespace, Name: c.settings.secret}, secret); err != nil {
		return fmt.Errorf("read its Secret: %w", err)
	}
	delete(secret.Data, corev1alpha1.ServiceAccountTokenKey)
	if token != "" {
		secret.StringData = map[string]string{corev1alpha1.ServiceAccountTokenKey: token}
	}
	if err := hub.Update(ctx, secret); err != nil {
		return fmt.Errorf("store the token in its Secret: %w", err)
	}
	return nil
}
