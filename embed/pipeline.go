package embed

import "context"

type pipelineParts struct{}

func preparePipeline(*parts) error { return nil }

func setupPipeline(context.Context, *parts) error { return nil }

func readyPipeline(context.Context, *parts) error { return nil }
