package embed

import "context"

func preparePlacement(*parts) error { return nil }

func setupPlacement(context.Context, *parts) error { return nil }

func readyPlacement(context.Context, *parts) error { return nil }
