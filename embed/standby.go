package embed

import "context"

// awaitTurn returns when this hub may be the active one.
func awaitTurn(context.Context, *parts) error { return nil }
