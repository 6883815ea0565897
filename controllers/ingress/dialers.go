package ingress

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

// dialers keeps each member's latest session after it has ended, because pods
// often go on serving while their API server is down.
type dialers struct {
	mu     sync.RWMutex
	latest map[string]session
}

type session struct {
	*member.Member
	ended func() bool
}

func (d *dialers) remember(ctx context.Context, m *member.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest == nil {
		d.latest = map[string]session{}
	}
	d.latest[m.Name] = session{m, func() bool { return ctx.Err() != nil }}
}

func (d *dialers) of(name string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		d.mu.RLock()
		m, ok := d.latest[name]
		d.mu.RUnlock()
		if !ok {
			return nil, fmt.Errorf("member %s has not been reached", name)
		}
		return m.DialPod(ctx, address)
	}
}

// review forgets members that have left, and says which of the rest offer no way to their pods.
func (d *dialers) review(members []corev1alpha1.FederatedCluster) map[string]error {
	d.mu.Lock()
	defer d.mu.Unlock()
	unreachable := map[string]error{}
	for name, m := range d.latest {
		if m.ended() && !slices.ContainsFunc(members, func(c corev1alpha1.FederatedCluster) bool { return c.UID == m.UID }) {
			delete(d.latest, name)
		} else if err := m.NoPodTraffic(); err != nil {
			unreachable[name] = err
		}
	}
	return unreachable
}
