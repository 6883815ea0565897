package embed

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/controllers/member/roles"
)

const joinKubeconfig = "join.kubeconfig"

type memberParts struct {
	fleet  *member.Fleet
	agents enroll.Server
	proxy  proxy.Handler
	kube   kubernetes.Interface

	// files orders writes to the two kubeconfigs, and guards token.
	files sync.Mutex
	token enroll.Token
}

func prepareMembers(p *parts) error {
	m := &p.members
	m.fleet = member.NewFleet()
	m.proxy.Fleet = m.fleet
	p.server.Admission = append(p.server.Admission, m.fleet.Admission())
	p.server.Confine, p.server.Intercept, p.server.RenewalPath = m.agents.Confine, m.proxy.Intercept, enroll.RenewPath
	return nil
}

func setupMembers(ctx context.Context, p *parts) (err error) {
	m := &p.members
	if m.kube, err = kubernetes.NewForConfig(p.ownConfig()); err != nil {
		return err
	}
	if err := roles.Install(ctx, m.kube); err != nil {
		return err
	}
	if err := p.loadJoinToken(ctx); err != nil {
		return err
	}
	m.proxy.Authorizer = p.plane.Authorizer()
	m.agents.Start(enroll.Options{
		HubID: p.hubID, Address: p.address, Authority: p.authority, Kube: m.kube, Client: p.client, TunnelServer: m.fleet.TunnelServer,
	})

	changed := make(chan struct{}, 1)
	if err := m.fleet.Setup(p.manager, member.Options{
		HubID: p.hubID, Address: p.address, UnreadyAfter: p.options.UnreadyAfter,
		Client: p.client, SandboxDialer: p.sandboxes.all.PodDialer,
		Metrics: p.metrics, Log: p.log.WithName("member"),
		Changed: func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		},
	}); err != nil {
		return err
	}
	return p.manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
			case <-time.After(time.Minute): // For a token that has expired, or a write that failed.
			}
			if err := p.writeKubeconfigs(ctx); err != nil && ctx.Err() == nil {
				p.log.Error(err, "Cannot update the kubeconfigs in the data directory; retrying")
			}
		}
	}))
}

func readyMembers(ctx context.Context, p *parts) error { return p.writeKubeconfigs(ctx) }

// loadJoinToken keeps the token of the last start, unless it has expired or been revoked.
func (p *parts) loadJoinToken(ctx context.Context) error {
	old, _ := clientcmd.LoadFromFile(p.dir.Path(joinKubeconfig)) // A missing or damaged file is replaced.
	if old == nil {
		return nil
	}
	for _, user := range old.AuthInfos {
		token, valid, err := enroll.LookUpToken(ctx, p.members.kube, enroll.TokenID(user.Token))
		if err != nil {
			return err
		}
		if valid && token.Value == user.Token {
			p.members.token = token
		}
	}
	return nil
}

// writeKubeconfigs brings both files up to date, once the members are known.
func (p *parts) writeKubeconfigs(ctx context.Context) (err error) {
	m := &p.members
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-m.fleet.Started():
	}
	m.files.Lock()
	defer m.files.Unlock()

	servers := map[string]string{}
	for _, name := range m.fleet.Names() {
		servers[member.Context(name)] = p.localAddress + proxy.Path(name)
	}
	if err := p.writeAdminKubeconfig(servers); err != nil {
		return err
	}
	left := time.Until(m.token.Expires)
	if left > 2*enroll.DefaultTokenLife {
		// A clock that ran ahead made it, and it would last for years.
		if err := m.kube.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, m.token.Secret(), metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return err
		}
		left = 0
	}
	if left <= 0 {
		if m.token, err = enroll.NewToken(ctx, m.kube, enroll.DefaultTokenLife); err != nil {
			return err
		}
	}
	return p.writeKubeconfig(joinKubeconfig, m.token.Kubeconfig(p.address, p.authority.CertPEM()))
}
