package embed

import "context"

type serviceParts struct{}

func prepareServices(*parts) error { return nil }

func setupServices(context.Context, *parts) error { return nil }

func readyServices(context.Context, *parts) error { return nil }
