package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

// startTimeout ends a start that storage has stopped answering.
const startTimeout = 3 * time.Minute

// Plane is a running control plane.
type Plane struct {
	config Config
	// life ends when Close begins. All background work runs under it.
	life    context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// repairing waits for the first repair of allocated addresses and ports.
	repairing sync.WaitGroup
	closing   sync.Once

	frontend *frontend
	storage  *resourceStorage
	api      *apiServer

	// loopback is how the plane's own controllers and admission reach it.
	loopback  *rest.Config
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
	// tokens holds bootstrap tokens only, which spares a copy of every Secret.
	tokens         informers.SharedInformerFactory
	discoveryIndex *discoveryIndex

	unreadable unreadableCRDs
}

// Start returns a plane that is ready. ctx bounds the start only. A start that
// fails or is cancelled leaves nothing running.
func Start(ctx context.Context, config Config) (*Plane, error) {
	p := &Plane{config: config, unreadable: unreadableCRDs{failing: map[schema.GroupResource]int{}}}
	p.life, p.cancel = context.WithCancel(context.Background())
	p.life = logr.NewContext(p.life, logfilter.Library(p.life, config.Log))

	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.FromContextOrDiscard(p.life)), startTimeout)
	defer cancel()
	if err := p.start(ctx); err != nil {
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		return nil, errors.Join(fmt.Errorf("start the API server of %s: %w", config.Name, err), p.Close())
	}
	return p, nil
}

func (p *Plane) start(ctx context.Context) (err error) {
	if p.config.Store == nil || p.config.Authority == nil || p.config.Listener == nil {
		return errors.New("it needs a store, an authority and a listener")
	}
	if p.frontend, err = newFrontend(p.life, p.config); err != nil {
		return err
	}
	p.loopback = p.RESTConfig()
	p.loopback.ContentType = "application/vnd.kubernetes.protobuf"
	p.loopback.WarningHandlerWithContext = rest.NoWarnings{}
	p.loopback.UserAgent = "kube-apiserver/" + kubernetesVersion
	if p.client, err = kubernetes.NewForConfig(p.loopback); err != nil {
		return err
	}
	p.informers = informers.NewSharedInformerFactoryWithOptions(p.client, 0, informers.WithTransform(effectiveObject))
	p.tokens = bootstrapTokenInformers(p.client)
	p.discoveryIndex = newDiscoveryIndex(p.client.Discovery())
	p.storage = &resourceStorage{client: p.config.Store.Client(), progressOnRead: p.config.Store.SendsProgressOnRead(), packed: p.config.Packed, unreadable: p.reportUnreadable}

	if p.api, err = p.assemble(ctx); err != nil {
		return err
	}
	p.frontend.setHandler(p.api.handler)
	if err := p.bootstrap(ctx); err != nil {
		return err
	}
	if err := p.startControllers(); err != nil {
		return err
	}
	p.workers.Go(p.logAuthorityExpiry)
	p.frontend.serve()
	return nil
}

// RESTConfig returns an administrator's configuration with no rate limit, good
// until Close. Requests made with it are function calls, so they need no
// certificate and no right clock. Upgrades, and copies given other credentials,
// go through the listener.
func (p *Plane) RESTConfig() *rest.Config { return p.frontend.restConfig() }

// Informers returns the caches that admission and authorization use, for
// controllers to share. Objects in them have no managed fields, and webhook
// configurations hold only the webhooks that the plane calls. They run until
// Close, whatever Start is given.
func (p *Plane) Informers() informers.SharedInformerFactory {
	return planeInformers{p.informers, p.life}
}

// Authorizer decides as the plane does for its own requests.
func (p *Plane) Authorizer() authorizer.Authorizer { return p.api.authorizer }

// SetHosts replaces Config.Hosts for new connections.
func (p *Plane) SetHosts(hosts []string) error { return p.frontend.certificate.SetHosts(hosts) }

// Close gives requests under way a moment to finish, ends watches, and stops
// everything that the plane started. It leaves the store open.
func (p *Plane) Close() (err error) {
	p.closing.Do(func() {
		// The repair of addresses and ports cannot be cancelled, and would log its retries against closed storage.
		waitAtMost(closeGrace, p.repairing.Wait)
		p.cancel()
		// An informer that finds the API gone sleeps before it notices its own end.
		waitAtMost(closeGrace, p.workers.Wait)
		switch {
		case p.frontend != nil:
			err = p.frontend.close()
		case p.config.Listener != nil:
			err = p.config.Listener.Close()
		}
		p.workers.Wait()
		if p.storage == nil {
			return
		}
		p.informers.Shutdown()
		p.tokens.Shutdown()
		if p.api != nil {
			p.api.destroy()
		}
		p.storage.close()
	})
	return err
}

type planeInformers struct {
	informers.SharedInformerFactory
	life context.Context
}

func (f planeInformers) Start(<-chan struct{}) { f.SharedInformerFactory.StartWithContext(f.life) }

func (f planeInformers) StartWithContext(context.Context) { f.Start(nil) }

// Shutdown is left to Close: the plane itself still needs the caches.
func (planeInformers) Shutdown() {}

// await polls far more often than client-go does, since each step of a start
// waits for the one before.
func await(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) { return done(), nil })
}
