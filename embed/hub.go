// Package embed runs a hub inside a Go program, and decides how its parts are
// wired together. "flotilla up" is [Start] plus flags and signals.
//
//	hub, err := embed.Start(ctx, embed.Options{Sandboxes: 2})
//	if err != nil {
//		return err
//	}
//	defer hub.Close()
//	c, err := client.New(hub.RESTConfig(), client.Options{Scheme: embed.Scheme()})
//
// Any number of hubs can share a process. None installs a signal handler, sets
// a process-wide logger or ends the process.
package embed

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
)

// Hub is a running hub. Its methods are safe for concurrent use.
type Hub struct {
	parts *parts
	done  chan struct{}

	closing  sync.Once
	failure  error
	closeErr error
}

// Start returns once the API, the controllers and the sandboxes asked for are
// ready. ctx bounds the start only: the hub runs until Close. A start that fails
// or is cancelled leaves nothing running, and no temporary file.
func Start(ctx context.Context, options Options) (*Hub, error) {
	options, err := options.complete()
	if err != nil {
		return nil, err
	}
	p := newParts(options)

	starting, cancel := context.WithCancelCause(logr.NewContext(ctx, p.log))
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(context.Cause(p.life)) })()
	if err := p.start(starting); err != nil {
		if starting.Err() != nil {
			// Whichever step noticed first, its error only hides the cause.
			if cause := context.Cause(starting); ctx.Err() == nil || !errors.Is(err, cause) {
				err = fmt.Errorf("start the hub: %w", cause)
			}
		}
		return nil, errors.Join(err, p.close())
	}

	h := &Hub{parts: p, done: make(chan struct{})}
	context.AfterFunc(p.life, func() { _ = h.Close() }) // Close repeats its error to the caller
	return h, nil
}

// RESTConfig returns an administrator's configuration for the hub, with no rate
// limit. It stays good for a later hub on the same DataDir and address.
func (h *Hub) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: h.parts.localAddress,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   h.parts.authority.CertPEM(),
			CertData: h.parts.admin.CertPEM,
			KeyData:  h.parts.admin.KeyPEM,
		},
		QPS: -1,
	}
}

// Kubeconfig returns the path of a file for kubectl and Helm. Its current
// context is the hub, and each member has a context named after it.
func (h *Hub) Kubeconfig() string { return h.parts.dir.Path(adminKubeconfig) }

// Address returns the URL at which members are told to reach the hub.
func (h *Hub) Address() string { return h.parts.address }

// Done is closed once the hub has stopped, through Close or by itself.
func (h *Hub) Done() <-chan struct{} { return h.done }

// Err says why the hub stopped by itself, as when another took over its
// datastore. It is nil while the hub runs, and if Close stopped it.
func (h *Hub) Err() error {
	select {
	case <-h.done:
		return h.failure
	default:
		return nil
	}
}

// Close stops the hub and its sandboxes, and returns when their ports and files
// are free. What runs in real members goes on running. It may be called twice.
func (h *Hub) Close() error {
	h.closing.Do(func() {
		h.failure = context.Cause(h.parts.life)
		h.closeErr = h.parts.close()
		close(h.done)
	})
	return h.closeErr
}
