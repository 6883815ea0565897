package embed

import "context"

type gatewayParts struct{}

func prepareGateway(*parts) error { return nil }

func setupGateway(context.Context, *parts) error { return nil }

func readyGateway(context.Context, *parts) error { return nil }
