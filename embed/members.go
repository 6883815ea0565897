package embed

import (
	"context"

	"github.com/flotilla-sh/flotilla/controllers/member"
)

type memberParts struct{ fleet *member.Fleet }

func prepareMembers(p *parts) error {
	p.members.fleet = member.NewFleet()
	p.server.Intercept = p.members.fleet.Door
	return nil
}

func setupMembers(_ context.Context, p *parts) error {
	secrets := p.plane.Informers().Core().V1().Secrets()
	secrets.Informer()
	p.plane.Informers().Start(p.life.Done())
	return p.members.fleet.Setup(p.manager, member.Options{
		HubID: p.hubID, Address: p.address, UnreadyAfter: p.options.UnreadyAfter, Secrets: secrets, Authorizer: p.plane.Authorizer(),
		SandboxDialer: p.sandboxes.all.PodDialer, Changed: func() {}, Metrics: p.metrics, Log: p.log.WithName("member"),
	})
}

func readyMembers(_ context.Context, p *parts) error { return p.writeAdminKubeconfig(nil) }

// memberPath is where the hub proxies a member's API.
func memberPath(name string) string { return member.ProxyPath(name) }
