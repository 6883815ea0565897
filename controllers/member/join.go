package member

import (
	"context"
	"fmt"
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

func (m *monitor) bid() access.Bid {
	f := m.fleet
	return NewBid(f.reader, f.options.HubID, f.options.Address, m.name, m.cluster.Load())
}

// join makes sure that the member is ours, and that the hub's token for it is
// the right one. It reports whether it has stored a new token.
func (l *link) join(ctx context.Context) (stored bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := l.monitor.stake(ctx, l.conn.kube); err != nil {
		return false, err
	}
	l.refused.Store(false)

	held := l.settings.accountToken
	switch {
	case !l.settings.useAccount:
		return false, nil
	case held == "":
		err := l.mint(ctx)
		return err == nil, err
	case time.Since(l.renewed) < renewPeriod:
		return false, nil
	}
	l.renewed = time.Now().Round(0) // Tokens age while the machine is suspended.
	token, err := access.Renew(ctx, l.conn.kube, held, time.Now())
	if err == nil && token != held {
		if err = l.storeToken(ctx, token); err == nil {
			return true, nil
		}
	}
	if err != nil && ctx.Err() == nil {
		// The present token still works, so this is no reason to call the member unhealthy.
		l.monitor.log.Error(err, "Cannot renew the hub's token for the member; retrying")
	}
	return false, nil
}

func (m *monitor) stake(ctx context.Context, kube kubernetes.Interface) error {
	id, err := m.bid().Stake(ctx, kube)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.clusterID != id {
		m.clusterID, m.findings.claimed = id, true
		m.edited.raise()
	}
	return nil
}

// mint trades the user's credentials for a token of the hub's own.
func (l *link) mint(ctx context.Context) error {
	config, err := l.settings.bootstrap().config()
	if err != nil {
		return err
	}
	token, err := access.Grant(ctx, config, l.monitor.fleet.options.HubID)
	if err != nil {
		return err
	}
	return l.storeToken(ctx, token)
}

// replaceRejectedToken reports whether the user's credentials, if the Secret
// still has them, have won a new token. The old one stays unless they have.
func (l *link) replaceRejectedToken(ctx context.Context) bool {
	if l.settings.accountToken == "" || !l.settings.hasBootstrap() || time.Since(l.minted) < claimPeriod {
		return false
	}
	l.minted = time.Now()
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	conn, err := connect(l.monitor.name, l.settings.bootstrap(), nil, func() {})
	if err != nil {
		return false
	}
	defer conn.sockets.CloseAll()
	l.notOurs = nil
	if err = l.monitor.stake(ctx, conn.kube); err != nil && newFailure("", err).refused() {
		l.notOurs = err
	}
	return err == nil && l.mint(ctx) == nil
}

// storeToken erases the token if it is given none.
func (l *link) storeToken(ctx context.Context, token string) error {
	f, secret := l.monitor.fleet, &corev1.Secret{}
	if err := f.reader.Get(ctx, client.ObjectKey{Namespace: access.Namespace, Name: l.settings.secret}, secret); err != nil {
		return fmt.Errorf("read its Secret: %w", err)
	}
	if token == "" {
		delete(secret.Data, corev1alpha1.ServiceAccountTokenKey)
	} else {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[corev1alpha1.ServiceAccountTokenKey] = []byte(token)
	}
	if err := f.client.Update(ctx, secret); err != nil {
		return fmt.Errorf("store the token in its Secret: %w", err)
	}
	return nil
}
