package embed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/ctrl"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

// parts is what every part of a hub is handed.
type parts struct {
	// options have their defaults filled in.
	options  Options
	log      logr.Logger
	metrics  *prometheus.Registry
	queues   *queue.Metrics
	problems *problem.Recorder
	// life ends when the hub begins to stop. fail stops it, with a cause for Hub.Err.
	life context.Context
	fail context.CancelCauseFunc

	dir *storage.Dir
	// temporary means that dir goes when the hub stops.
	temporary bool
	store     *storage.Store
	authority *pki.Authority
	admin     pki.KeyPair
	// address is the hub's URL for members, and localAddress for this machine.
	address, localAddress string
	// started is when this hub became the active one.
	started time.Time
	// server is added to by each part's prepare.
	server server.Config

	// These are set after prepare and before setup.
	plane   *server.Plane
	manager ctrl.Manager
	// client reads from the API server, not from the manager's cache.
	client client.WithWatch
	// hubID is the UID of the hub's kube-system.
	hubID string

	members   memberParts
	pipeline  pipelineParts
	sandboxes sandboxParts
	services  serviceParts
	gateway   gatewayParts

	closers []func() error
}

// A part is wired in three steps. Their contexts bound the start only.
type part struct {
	// prepare runs before the API server starts.
	prepare func(*parts) error
	// setup runs when every CRD is served, before the manager starts.
	setup func(context.Context, *parts) error
	// ready returns when the part can do its work.
	ready func(context.Context, *parts) error
}

var wiring = []part{
	{prepareSandbox, setupSandbox, readySandbox},
	{prepareMembers, setupMembers, readyMembers},
	{preparePipeline, setupPipeline, readyPipeline},
	{preparePlacement, setupPlacement, readyPlacement},
	{prepareServices, setupServices, readyServices},
	{prepareGateway, setupGateway, readyGateway},
}

func newParts(options Options) *parts {
	p := &parts{options: options, metrics: prometheus.NewRegistry()}
	p.life, p.fail = context.WithCancelCause(context.Background())
	p.log = logr.New(calmSink{options.Logger.WithCallDepth(2), p.life.Done()})
	p.queues = queue.NewMetrics()
	p.metrics.MustRegister(p.queues)
	p.problems = problem.NewRecorder(queue.WithMetrics(logr.NewContext(p.life, p.log), p.queues))
	return p
}

// onClose adds a step to stopping. Steps run last first, also after a failed
// start: one added in setup runs after the manager has stopped and before the
// API server does, and one added in prepare after both.
func (p *parts) onClose(step func() error) { p.closers = append(p.closers, step) }

func (p *parts) close() (err error) {
	p.fail(nil)
	for _, step := range slices.Backward(p.closers) {
		err = errors.Join(err, step())
	}
	return err
}

func (p *parts) start(ctx context.Context) error {
	for _, step := range []func(context.Context) error{p.openStorage, p.startPlane, p.install, p.startControllers} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *parts) openStorage(ctx context.Context) (err error) {
	path := p.options.DataDir
	if p.temporary = path == ""; p.temporary {
		if path, err = os.MkdirTemp("", "flotilla-"); err != nil {
			return fmt.Errorf("make a temporary data directory: %w", err)
		}
		p.onClose(func() error { return os.RemoveAll(path) })
	} else if entries, _ := os.ReadDir(path); len(entries) == 0 {
		// In a directory that has been used, a second hub must hear of the lock instead.
		if err := tryAddresses(ctx, p.options); err != nil {
			return err
		}
	}
	if p.dir, err = storage.OpenDir(path); err != nil {
		return err
	}
	p.onClose(p.dir.Close)

	p.store, err = p.dir.OpenHub(ctx, storage.Config{
		URL: p.options.Datastore, Disposable: p.temporary, Log: p.log.WithName("storage"), Metrics: p.metrics,
	})
	if err != nil {
		return err
	}
	p.onClose(p.store.Close)

	if p.authority, err = pki.Open(p.dir.Path(storage.Keys)); err != nil {
		return err
	}
	if err := awaitTurn(ctx, p); err != nil {
		return err
	}
	p.started = time.Now()
	return nil
}

func (p *parts) startPlane(ctx context.Context) error {
	listener, err := listen(ctx, "--listen", p.options.Listen)
	if err != nil {
		return err
	}
	if err := p.prepare(listener); err != nil {
		return errors.Join(err, listener.Close())
	}
	if p.plane, err = server.Start(ctx, p.server); err != nil {
		return err
	}
	p.onClose(p.plane.Close)
	return nil
}

func (p *parts) prepare(listener net.Listener) (err error) {
	// A machine that will not list its addresses is advertised on loopback.
	own, _ := net.InterfaceAddrs()
	var host string
	if p.localAddress, host, p.address, err = addresses(p.options.Advertise, listener.Addr().(*net.TCPAddr).AddrPort(), own); err != nil {
		return err
	}
	if err := p.loadAdmin(); err != nil {
		return err
	}
	p.server = server.Config{
		Name: "hub", Role: server.Hub, Store: p.store, Authority: p.authority,
		Listener: listener, Hosts: append([]string{host}, p.options.TLSSANs...),
		Metrics: p.metrics, Log: p.log,
	}
	for _, part := range wiring {
		if err := part.prepare(p); err != nil {
			return err
		}
	}
	return nil
}

func (p *parts) startControllers(ctx context.Context) (err error) {
	if p.manager, err = newManager(p); err != nil {
		return fmt.Errorf("set up controllers: %w", err)
	}
	for _, part := range wiring {
		if err := part.setup(ctx, p); err != nil {
			return err
		}
	}
	if err := runManager(ctx, p); err != nil {
		return err
	}
	for _, part := range wiring {
		if err := part.ready(ctx, p); err != nil {
			return err
		}
	}
	return nil
}
