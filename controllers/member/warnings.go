package member

import (
	"context"
	"slices"
)

// mostWarnings bounds what a member can make the hub keep of one reply.
const mostWarnings = 256

// Warnings are those of the replies to some requests, each once.
type Warnings []string

// WithWarnings returns a context for requests to a member, one at a time, whose warnings are to be kept.
func WithWarnings(ctx context.Context) (context.Context, *Warnings) {
	warnings := &Warnings{}
	return context.WithValue(ctx, warningHandler{}, warnings), warnings
}

// warningHandler serves WithWarnings, and discards the warnings of other requests.
type warningHandler struct{}

// HandleWarningHeaderWithContext implements rest.WarningHandlerWithContext. Kubernetes sends every warning with code 299.
func (key warningHandler) HandleWarningHeaderWithContext(ctx context.Context, code int, _, text string) {
	warnings, wanted := ctx.Value(key).(*Warnings)
	if wanted && code == 299 && text != "" && len(*warnings) < mostWarnings && !slices.Contains(*warnings, text) {
		*warnings = append(*warnings, text)
	}
}
