package embed

import (
	"context"
	"net"
	"net/url"

	"github.com/flotilla-sh/flotilla/controllers/ingress"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

type gatewayParts struct {
	controller *ingress.Controller
}

func prepareGateway(p *parts) error {
	p.server.Admission = append(p.server.Admission, ingress.Admission())
	return nil
}

func setupGateway(ctx context.Context, p *parts) error {
	advertised, err := url.Parse(p.address)
	if err != nil {
		return err
	}
	config := ingress.Config{HubHost: advertised.Hostname(), Fleet: p.members.fleet, Endpoints: p.services.endpoints}
	if p.options.Gateway != "" || p.options.GatewayTLS != "" {
		if config.Gateway, err = openGateway(ctx, p); err != nil {
			return err
		}
	}
	p.gateway.controller, err = ingress.Setup(p.manager, config)
	return err
}

func openGateway(ctx context.Context, p *parts) (*gateway.Gateway, error) {
	plain, err := listenIfAsked(ctx, p, "--gateway", p.options.Gateway)
	if err != nil {
		return nil, err
	}
	secure, err := listenIfAsked(ctx, p, "--gateway-tls", p.options.GatewayTLS)
	if err != nil {
		return nil, err
	}
	g, err := gateway.New(gateway.Config{Listener: plain, TLSListener: secure, Log: p.log.WithName("gateway"), Metrics: p.metrics})
	if err != nil {
		return nil, err
	}
	p.onClose(func() error {
		g.Close()
		return nil
	})
	return g, nil
}

func listenIfAsked(ctx context.Context, p *parts, flag, address string) (listener net.Listener, err error) {
	if address == "" {
		return nil, nil
	}
	if listener, err = listen(ctx, flag, address); err == nil {
		p.onClose(func() error {
			_ = listener.Close() // the gateway has, unless the start failed first
			return nil
		})
	}
	return listener, err
}

func readyGateway(ctx context.Context, p *parts) error {
	select {
	case <-p.gateway.controller.Serving():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
