package embed

import (
	"context"
	"fmt"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox"
)

type sandboxParts struct{ all *sandbox.Sandboxes }

func prepareSandbox(p *parts) error {
	p.sandboxes.all = sandbox.New(sandbox.Options{
		Dir: p.dir, Disposable: p.temporary, SharedDatastore: p.options.Datastore != "", Log: p.log.WithName("sandbox"),
	})
	p.server.Admission = append(p.server.Admission, p.sandboxes.all.Admission())
	return nil
}

func setupSandbox(ctx context.Context, p *parts) error {
	p.onClose(p.sandboxes.all.Close)
	if err := p.sandboxes.all.Setup(ctx, p.manager); err != nil {
		return err
	}
	for i := range p.options.Sandboxes {
		if err := p.sandboxes.all.Ensure(ctx, numberedSandbox(i)); err != nil {
			return err
		}
	}
	return nil
}

func readySandbox(ctx context.Context, p *parts) error {
	for i := range p.options.Sandboxes {
		if err := p.sandboxes.all.Await(ctx, numberedSandbox(i)); err != nil {
			return err
		}
	}
	return nil
}

func numberedSandbox(i int) *infrav1.KinkCluster {
	return sandbox.Standard(fmt.Sprintf("member-%d", i+1))
}
