package embed

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status"
)

// pipelineParts take an object from "kubectl apply" to the members, and its status back.
type pipelineParts struct {
	admission admission.Plugin
	catalog   *catalog.Catalog
	deliverer *deliver.Deliverer
	settings  decide.Settings
}

func preparePipeline(p *parts) error {
	p.server.Admission = append(p.server.Admission, &p.pipeline.admission)
	p.server.Propagated = admission.Propagated
	p.server.OwnershipRanks = map[schema.GroupResource]int{
		corev1alpha1.Resource("federatedobjects"): 1, corev1alpha1.Resource("collectedstatuses"): 2, corev1alpha1.Resource("propagatedversions"): 2,
	}
	p.server.Packed = slices.Collect(maps.Keys(p.server.OwnershipRanks))
	return nil
}

func setupPipeline(ctx context.Context, p *parts) error {
	hub := client.WithFieldOwner(p.client, resource.FieldManager)
	if err := kinds.Install(ctx, hub, kinds.Defaults()); err != nil {
		return err
	}
	sources, err := dynamic.NewForConfig(p.ownConfig())
	if err != nil {
		return err
	}
	contents := catalog.New(p.client, sources)
	delay := deliver.NewDelayHistogram()
	if err := p.metrics.Register(delay); err != nil {
		return fmt.Errorf("register the pipeline's metrics: %w", err)
	}
	p.pipeline.catalog = contents
	p.pipeline.settings = decide.Settings{HubStarted: p.started, FailoverAfter: p.options.FailoverAfter, HandoverTimeout: p.options.HandoverTimeout}

	events, fleet := p.manager.GetEventRecorder(resource.FieldManager), p.members.fleet
	deliverer := &deliver.Deliverer{Catalog: contents, Fleet: fleet, Hub: hub, Events: events, Delay: delay, HubID: p.hubID}
	p.pipeline.deliverer = deliverer
	for _, stage := range []manager.Runnable{
		contents,
		manager.RunnableFunc(func(ctx context.Context) error {
			p.problems.Run(ctx, p.members.kube.CoreV1())
			return nil
		}),
		&federate.Controller{Catalog: contents, Copies: deliverer, Fleet: fleet, Hub: hub, Events: events, Problems: p.problems, Settings: p.pipeline.settings},
		deliverer,
		&status.Controller{Catalog: contents, Copies: deliverer, Hub: hub, Problems: p.problems},
	} {
		if err := p.manager.Add(stage); err != nil {
			return err
		}
	}
	return nil
}

func readyPipeline(ctx context.Context, p *parts) error {
	if !p.pipeline.catalog.Wait(ctx) {
		return ctx.Err()
	}
	p.pipeline.admission.Connect(p.pipeline.catalog, p.client, p.pipeline.settings)
	return nil
}
