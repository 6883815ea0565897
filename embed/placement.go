package embed

import (
	"context"

	"github.com/flotilla-sh/flotilla/controllers/placement"
)

func preparePlacement(p *parts) error {
	p.server.Admission = append(p.server.Admission, placement.Admission())
	return nil
}

func setupPlacement(ctx context.Context, p *parts) error {
	if err := placement.CreateDefaultLocation(ctx, p.client); err != nil {
		return err
	}
	return placement.Setup(p.manager, placement.Config{
		Catalog: p.pipeline.catalog, Deliverer: p.pipeline.deliverer, HubStarted: p.started, FailoverAfter: p.options.FailoverAfter,
	})
}

func readyPlacement(context.Context, *parts) error { return nil }
