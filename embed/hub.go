// Package embed runs a hub inside a Go program. "flotilla up" is [Start] plus
// flags and signals.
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
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

// Hub is a running hub. Its methods are safe for concurrent use.
type Hub struct {
	// life ends when the hub begins to stop. It carries the logger and the queues' metrics.
	life context.Context
	// fail ends life, with a cause for Err.
	fail    context.CancelCauseFunc
	log     logr.Logger
	metrics *prometheus.Registry

	dir         *storage.Dir
	authority   *pki.Authority
	kubeconfigs *kubeconfig.Files
	sandboxes   *sandbox.Sandboxes
	catalog     *catalog.Catalog
	// address is the hub's URL for members, and localAddress for this machine.
	address, localAddress string
	// client reads from the API server, not from a cache.
	client client.WithWatch

	closers           []func() error
	closing           sync.Once
	done              chan struct{}
	failure, closeErr error
}

// SetLibraryLogger sets the process-wide loggers of klog and controller-runtime,
// which Start leaves alone. Kubernetes writes a few lines there that cannot be
// tied to one hub, and by default they go to standard error. With this they go
// to log, at V(2) unless they are errors; the zero Logger discards them.
//
// Call it first thing in main or TestMain, unless the program sets those loggers itself.
func SetLibraryLogger(log logr.Logger) {
	klog.SetLoggerWithOptions(logfilter.Library(context.Background(), log), klog.ContextualLogger(true))
	ctrllog.SetLogger(klog.Background())
}

// Start returns once the API, the controllers and the sandboxes asked for are
// ready. ctx bounds the start only: the hub runs until Close. A start that fails
// or is cancelled leaves nothing running, and no temporary file.
func Start(ctx context.Context, options Options) (*Hub, error) {
	options, err := options.complete()
	if err != nil {
		return nil, err
	}
	h := &Hub{metrics: prometheus.NewRegistry(), done: make(chan struct{})}
	queues := queue.NewMetrics()
	h.metrics.MustRegister(queues)
	h.life, h.fail = context.WithCancelCause(queue.WithMetrics(context.Background(), queues))
	h.log = logfilter.Own(h.life, options.Logger)
	h.life = logr.NewContext(h.life, h.log)

	starting, cancel := context.WithCancelCause(logr.NewContext(ctx, h.log))
	defer cancel(nil)
	defer context.AfterFunc(h.life, func() { cancel(context.Cause(h.life)) })()
	if err := h.start(starting, options); err != nil {
		if starting.Err() != nil {
			// Whichever step noticed first, its error only hides the cause.
			if cause := context.Cause(starting); ctx.Err() == nil || !errors.Is(err, cause) {
				err = fmt.Errorf("start the hub: %w", cause)
			}
		}
		return nil, errors.Join(err, h.Close())
	}
	context.AfterFunc(h.life, func() { _ = h.Close() }) // Close repeats its error to the caller
	return h, nil
}

// RESTConfig returns an administrator's configuration for the hub, with no rate
// limit. It stays good for a later hub on the same DataDir and address.
func (h *Hub) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: h.localAddress,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   h.authority.CertPEM(),
			CertData: h.kubeconfigs.Admin.CertPEM,
			KeyData:  h.kubeconfigs.Admin.KeyPEM,
		},
		QPS: -1,
	}
}

// Kubeconfig returns the path of a file for kubectl and Helm. Its current context
// is the hub until the user changes it, and each member has a context named after it.
func (h *Hub) Kubeconfig() string { return h.dir.Path(kubeconfig.AdminFile) }

// Address returns the URL at which members are told to reach the hub.
func (h *Hub) Address() string { return h.address }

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
		h.failure = context.Cause(h.life)
		h.fail(nil)
		for _, closer := range slices.Backward(h.closers) {
			h.closeErr = errors.Join(h.closeErr, closer())
		}
		close(h.done)
	})
	return h.closeErr
}

// onClose adds a step to Close. The steps run last first, also after a failed start.
func (h *Hub) onClose(closer func() error) { h.closers = append(h.closers, closer) }
