package embed

import (
	"context"

	"github.com/flotilla-sh/flotilla/controllers/services"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
)

type serviceParts struct {
	endpoints  *endpoints.Collector
	controller *services.Controller
}

func prepareServices(p *parts) error {
	p.server.Admission = append(p.server.Admission, services.Admission())
	return nil
}

func setupServices(ctx context.Context, p *parts) (err error) {
	if p.services.endpoints, err = endpoints.Setup(ctx, p.manager, p.members.fleet, p.options.FailoverAfter, p.started); err != nil {
		return err
	}
	p.services.controller, err = services.Setup(ctx, p.manager, services.Options{
		Fleet: p.members.fleet, Endpoints: p.services.endpoints, HubID: p.hubID, Started: p.started,
	})
	return err
}

func readyServices(ctx context.Context, p *parts) error {
	return p.services.controller.AwaitSimulated(ctx)
}
